import shutil
import zipfile
from itertools import product

from fa_cache import __version__
from fa_cache.recipes.installed_kernels import InstalledKernels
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
    assert "ok gpus none" in said and "cannot be compiled" in said and "cannot import torch" in said


def test_doctor_names_the_mirror_without_its_login(machine):
    said = machine.set(PIP_INDEX_URL="http://me:hunter2@127.0.0.1:1/simple").cli("doctor").text
    assert "http://127.0.0.1:1/simple" in said and "hunter2" not in said


def test_the_verdict_and_the_failures_come_first_and_defaults_need_verbose(machine):
    said = machine.cli("doctor", "--stores", "nowhere", expect=1).text
    assert said.startswith(f"fa-cache {__version__}: 1 problem, with store FAILED store ")
    assert "stores --stores " in said and "mode default auto" not in said
    said = machine.cli("doctor", "--verbose").text
    assert said.startswith(f"fa-cache {__version__}: no problems") and "mode default auto" in said


def test_the_installed_version_archs_and_kernels_are_shown_even_if_they_do_not_fit(machine, built):
    python, packages = machine.environment_with_torch()
    zipfile.ZipFile(built.wheel).extractall(packages)
    said = machine.cli("doctor", "--python", python, "--archs", "H100", expect=1).text
    version = built.wheel.name.split("-")[1]
    assert f"version {version}, with 1 kernel piece for sm_80 sm_80: fwd; head dim 64; fp16" in said


def test_the_c_apis_library_is_shown_and_an_on_demand_install_says_so(machine, demo):
    machine.cli("fetch", *demo.flags, "--kernels", "demo+on-demand", "--out", "out")
    (check,) = (c for c in machine.cli("doctor", "--json").json["checks"] if c["name"] == "kernel")
    assert (check["version"], check["on_demand"]) == ("2.8.3", True)
    assert check["pieces"] == {"sm_80": ["fwd-hdim64-fp16"]}
    shutil.rmtree(machine.root / "out/lib/fa_kernels/fwd-hdim64-fp16-sm80")
    assert "version 2.8.3, with 0 kernel pieces; on demand" in machine.cli("doctor").text


def test_kernels_are_grouped_and_no_line_claims_one_that_is_absent(tmp_path):
    full = product(("fwd", "split"), (64, 128), ("fp16", "bf16"), (80, 100))
    names = ["{}-hdim{}-{}-sm{}/plain.cubin".format(*each) for each in full]
    names += ["bwd-hdim64-fp16-sm80.so", "fwd-hdim192x128-fp8-paged-sm90a.so", "combine-sm90a.so"]
    write(tmp_path / "fa_kernels", dict.fromkeys([*names, "notes-2.txt"], ""))
    assert InstalledKernels.read(tmp_path).summary() == [
        "sm_80: bwd; head dim 64; fp16",
        "sm_80, sm_100: fwd, split; head dim 64, 128; bf16, fp16",
        "sm_90a: split; head dim 192x128; fp8",
    ]
