from support.projects import write
from support.servers import free_port


def test_doctor_reports_the_machine_each_store_and_where_settings_came_from(machine, store, serve):
    dead = f"http://me:hunter2@127.0.0.1:{free_port()}"
    write(machine.root, {"fa-cache.toml": "kernels = 'demo'"})
    ran = machine.set(FA_CACHE_STORES=f"{serve(store).url},{dead}").cli(
        "doctor", "--archs=80", "--json", expect=1
    )
    checks = {check["name"]: check["found"] for check in ran.json["checks"]}
    assert (
        "CUDA 1" in checks["toolkits"] and "glibc 2." in checks["host"] and "core" in checks["jobs"]
    )
    assert [(c["name"], c["found"][-18:]) for c in ran.json["checks"] if not c["ok"]] == [
        ("store", "connection refused")
    ]
    origins = {name: each["from"] for name, each in ran.json["settings"].items()}
    assert (origins["archs"], origins["stores"], origins["mode"]) == (
        "--archs",
        "FA_CACHE_STORES",
        "default",
    )
    assert "fa-cache.toml" in origins["kernels"] and "hunter2" not in ran.text


def test_a_machine_with_no_gpu_compiler_or_torch_is_healthy(machine):
    said = machine.without_compiler().set(CXX="nothing", CUDA_VISIBLE_DEVICES="").cli("doctor").text
    assert (
        "ok gpus none" in said and "only hits will work" in said and "cannot import torch" in said
    )


def test_doctor_names_the_mirror_without_its_login(machine):
    said = machine.set(PIP_INDEX_URL="http://me:hunter2@127.0.0.1:1/simple").cli("doctor").text
    assert "http://127.0.0.1:1/simple" in said and "hunter2" not in said
