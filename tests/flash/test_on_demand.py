"""`kernels=on-demand`, from a C call up to the launch, with a mock driver."""

import json
import shutil
import signal
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from fa_cache.artifact.cubin import kernels_in
from fa_cache.recipes.flash_attention.units import SRC
from fa_cache.util import files
from support.cubins import machine_code
from support.machine import REPOSITORY, Machine
from support.programs import Program, build_driver
from support.projects import append, commit, write
from support.servers import free_port

RECORD = "out/lib/fa_kernels/on-demand"
MISSING_KERNELS = 2
NOTICE = "compiling a kernel of bwd-hdim64-fp16-sm80 for its first call, about"
BACKWARD = ["bwd_dot_do_o", "bwd_dq_dk_dv_loop_seqk_parallel", "bwd_convert_dq"]


def install(machine, demo, *flags, kernels="on-demand"):
    """The launcher comes from the store into the local cache first, so that no store is kept."""
    common = ["--archs", "80", "--out", "out"]
    machine.cli("fetch", *common, "--kernels", kernels, "--stores", demo.store)
    return machine.cli("build", *common, "--kernels", kernels, *flags)


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


def compilers_of(program):
    """The processes below `program`, once nvcc is at work among them."""
    while not program.has_a_result:
        children = psutil.Process(program.process.pid).children(recursive=True)
        with suppress(psutil.Error):
            if any("-cubin" in child.cmdline() for child in children):
                return children
        time.sleep(0.05)
    pytest.fail(f"nothing was compiled: {program.result()} {program.said}")


@pytest.fixture(scope="session")
def compiled(shared, demo, sources):
    """One real compile. It is killed, and then eight ranks want it while the store is down."""

    def make(folder):
        machine, driver = Machine(folder), shared("mock-driver", build_driver)
        (machine.cache / "sources").mkdir(parents=True)
        (machine.cache / "sources" / sources("2.8.3").name).symlink_to(sources("2.8.3"))
        install(machine, demo, kernels="demo+on-demand")
        before = stamps(folder / "out")
        machine.set(FA_CACHE_STORES=f"http://127.0.0.1:{free_port()}", NVCC_APPEND_FLAGS="--bad")
        ranks = [Program(machine, folder / "out/lib/libfa_kernels.so", driver) for _ in range(8)]
        with ExitStack() as stack:
            for rank in ranks:
                stack.callback(rank.close)
            ranks[0].start("backward")
            helpers = compilers_of(ranks[0])
            seen = {"meanwhile": ranks[0].call()}
            for each in helpers:
                with suppress(psutil.Error):
                    each.send_signal(signal.SIGKILL)
            seen["killed"] = ranks[0].result()
            for rank in ranks:
                rank.start("backward", deterministic=1)
            seen["ranks"] = [rank.result() for rank in ranks]
            seen["said"] = [rank.said for rank in ranks]
        seen["is_unwritten"] = stamps(folder / "out") == before
        (folder / "seen.json").write_text(json.dumps(seen))
        machine.cli("publish", "--to", folder / "store")

    folder = shared("on-demand", make)
    return SimpleNamespace(**json.loads((folder / "seen.json").read_text()), store=folder / "store")


def test_another_threads_ready_kernel_does_not_wait_for_a_compile(compiled):
    status, _, (launched,) = compiled.meanwhile
    assert status == 0 and "flash_fwd_kernel" in launched


def test_a_killed_compile_is_an_error_that_launches_nothing(compiled):
    status, error, launched = compiled.killed
    assert (status, launched) == (MISSING_KERNELS, []) and "A later call tries again" in error


def test_eight_ranks_compile_it_once_though_the_store_is_down(compiled):
    assert all(result == compiled.ranks[0] for result in compiled.ranks)
    status, _, launched = compiled.ranks[0]
    assert (status, len(launched), launched[0]) == (0, 4, "memset")  # none twice
    assert "".join(compiled.said).count(NOTICE) == 1 + 1  # and the one that was killed
    assert all("warning: outage of" in said for said in compiled.said)
    lines = {line for said in compiled.said for line in said.splitlines()}
    assert not [line for line in lines if not any(w in line for w in (NOTICE, "outage", "waiting"))]


def test_the_install_is_never_written(compiled):
    assert compiled.is_unwritten


def test_another_machine_takes_it_from_the_store_and_the_next_process_from_its_cache(
    machine, demo, compiled, program, serve
):
    server = serve(compiled.store)
    install(machine.without_compiler(), demo, "--stores", server.url)
    assert files.walk(machine.root / "out/lib") == [
        *(
            f"fa_kernels/on-demand/{name}"
            for name in ("command.txt", "kernels.txt", "request.json")
        ),
        "libfa_kernels.so",
    ]
    first = program(machine)
    assert first.call("backward").kernels == BACKWARD and "downloading 1 piece" in first.said
    assert len(server.log) == 2 and not (machine.cache / "sources").exists()  # an index and a blob

    second = program(machine, arch=89)
    assert second.call("backward").kernels == BACKWARD
    assert (second.said, len(server.log)) == ("", 2)
    shutil.rmtree(machine.cache)
    assert second.call("backward", deterministic=1).kernels == ["memset", *BACKWARD]


def test_asked_for_by_name_it_is_that_kernel_and_its_helpers(machine, demo, compiled):
    install(machine, demo, "--stores", compiled.store)
    name = compiled.ranks[0][2][2]
    asking = ["first-call", RECORD, "bwd-hdim64-fp16-sm80"]
    machine.run("sh", "-c", '"$@" >answer', "-", sys.executable, "-m", "fa_cache", *asking, name)
    line, _, cubin = (machine.root / "answer").read_bytes().partition(b"\n")
    assert line == f"fa-cache-answer cubins {len(cubin)}".encode()
    assert name in kernels_in(cubin) and len(kernels_in(cubin)) == 4
    assert "has no kernel _Z3foo" in machine.cli(*asking, "_Z3foo", expect=2).out


@pytest.mark.slow
def test_a_kernel_compiled_alone_has_the_machine_code_of_a_full_build(
    user, demo, imported, program
):
    install(user.set(CXX="", FA_CACHE_PREBUILT="none"), demo)
    running = program(user, arch=90)
    for function in ("forward", "split", "backward"):
        assert running.call(function, causal=1).status == 0
    cubins = list(user.cache.glob("v1/manifests/*/git-*/*.json"))
    for number, path in enumerate(cubins):
        manifest = json.loads(path.read_text())
        if "part" in manifest["key"]:
            blob = user.cache / f"v1/blobs/{manifest['blob']['sha256']}.tar.zst"
            (out := user.root / str(number)).mkdir()
            user.run("cmake", "-E", "chdir", out, "cmake", "-E", "tar", "xf", blob)
            (alone,) = out.rglob("*.cubin")
            whole = imported.prefix / alone.relative_to(out).with_name("causal.cubin")
            ours, theirs = machine_code(alone), machine_code(whole)
            assert {name: theirs[name] for name in ours} == ours
    assert len(list(user.root.glob("[0-9]*"))) == 3


def test_a_whole_piece_serves_with_all_its_kernels(machine, demo, program):
    install(machine.without_compiler(), demo, "--stores", demo.store)
    running = program(machine)
    assert running.call().kernels == ["fwd"]
    shutil.rmtree(machine.cache)
    assert running.call(causal=1).kernels == ["fwd"] and running.said.count("\n") == 1


def test_an_import_serves_with_no_launcher_in_the_cache(user, demo, imported, program):
    install(user, demo, "--prebuilt", imported.package)
    shutil.rmtree(user.cache / "v1")
    running = program(user, arch=90)
    assert running.call("split").kernels == ["fwd_splitkv", "fwd_splitkv_combine"]
    assert "taking the kernels out of" in running.said and "compiling" not in running.said


def test_mode_require_is_kept_and_a_later_call_tries_again(user, demo, compiled, program):
    install(user, demo, "--mode=require", "--stores=store", "--prebuilt=none")
    running = program(user)
    status, error, _ = running.call("backward")
    assert status == MISSING_KERNELS and "set FA_CACHE_MODE to auto" in error
    uneven = running.call("backward", causal=1, seqlen_k=4095).error
    assert "seqk_parallel_kernel with 128x128 tiles (causal, uneven lengths)" in uneven
    shutil.copytree(compiled.store, user.root / "store")
    assert running.call("backward").kernels == BACKWARD


def test_trusted_keys_are_kept(user, demo, compiled, program):
    key = user.cli("keygen", "team").out.strip()
    user.cli("copy", demo.store, "signed", "--signing-key", "team.key")
    flags = ["--archs=80", "--kernels=on-demand", "--out=out", "--trusted-keys", key]
    user.cli("fetch", *flags, "--stores", f"signed,{compiled.store}")
    running = program(user.set(FA_CACHE_MODE="require"))
    assert "it is unsigned" in running.call("backward").error
    user.cli("copy", compiled.store, "signed", "--signing-key", "team.key")
    assert running.call("backward").kernels == BACKWARD


def kept_settings(machine):
    return json.loads((machine.root / RECORD / "request.json").read_text())["settings"]


def test_a_secret_is_not_kept_and_the_other_stores_are(machine, demo, serve):
    url = serve(demo.store).url.replace("//", "//me:hunter2@")
    said = install(machine, demo, "--stores", f"{url},{demo.store}", "--prebuilt", f"{url}/a.whl")
    assert "set FA_CACHE_STORES for the program" in said.err and "hunter2" not in said.err
    assert kept_settings(machine).items() >= {("stores", str(demo.store)), ("prebuilt", "none")}
    install(machine, demo, "--stores=none")
    assert kept_settings(machine)["stores"] == "none"  # or a settings file's would be used


def test_a_cache_that_cannot_be_written_is_read_and_the_users_own_is_filled(
    machine, demo, compiled, program
):
    install(machine, demo)
    machine.cli("copy", compiled.store, "local")
    assert "one kernel only" in machine.cli("list").out
    shutil.rmtree(machine.cache / "locks")
    (machine.cache / "locks").touch()  # unlike a permission, this stops root too
    running = program(machine.set(FA_CACHE_DIR="", XDG_CACHE_HOME=machine.root / "own"))
    assert running.call("backward").kernels == BACKWARD and "warning" not in running.said
    assert list(machine.root.glob("own/fa-cache/v1/blobs/*"))


def test_with_fa_cache_gone_what_is_installed_works_and_the_rest_names_the_fix(
    machine, demo, program
):
    install(machine, demo, kernels="demo+on-demand")
    write(machine.root, {f"{RECORD}/command.txt": f"{sys.executable}\n/gone/engine.py\n"})
    running = program(machine.set(PATH="/nowhere"))
    assert running.call().kernels == running.call("split").kernels == ["fwd"]
    for failed in (running.call("backward"), running.call(dropout=0.5)):
        assert failed.status == MISSING_KERNELS and "Install fa-cache in this" in failed.error


@pytest.mark.parametrize("where", ["environment", "PATH"])
def test_a_moved_install_finds_fa_cache(machine, demo, compiled, program, where):
    install(machine, demo, "--stores", compiled.store)
    (machine.root / RECORD / "command.txt").unlink()
    moved = "env/lib/python3.12/site-packages/libs"
    shutil.copytree(machine.root / "out/lib", machine.root / moved)
    scripts = machine.root / ("env/bin" if where == "environment" else "on-path")
    (machine.root / "env/bin").mkdir()
    if where == "PATH":  # the environment has a release from before `first-call`
        write(machine.root, {"env/bin/fa-cache": "#!/bin/sh\nexit 2\n"})
        (machine.root / "env/bin/fa-cache").chmod(0o755)
        scripts.mkdir()
    (scripts / "fa-cache").symlink_to(Path(sys.executable).with_name("fa-cache"))
    running = program(machine.set(PATH=machine.root / "on-path"), f"{moved}/libfa_kernels.so")
    assert running.call("backward").kernels == BACKWARD


def test_a_checkout_that_changed_since_the_install_is_never_compiled(
    machine, demo, compiled, tree, program
):
    commit(tree)
    install(machine, demo, "--source", tree, "--stores", compiled.store)
    append(tree / SRC / "softmax.h", "#define CHANGED\n")
    running = program(machine)
    assert running.call("backward").kernels == BACKWARD  # by the content that was installed
    error = program(machine.set(FA_CACHE_SOURCE="/no")).call("backward", causal=1).error
    assert f"{tree} has changed since then; the source /no does not exist" in error
    assert "of bwd-hdim64-fp16-sm80 (causal)" in error


def test_an_edited_checkout_does_not_get_its_commits_kernels(
    machine, demo, compiled, tree, program
):
    append(tree / SRC / "flash_bwd_kernel.h", "\n#error changed by the fork\n")
    install(machine, demo, "--source", tree, "--stores", compiled.store)
    error = program(machine).call("backward").error
    assert f"{tree}/{SRC}/flash_bwd_kernel.h" in error and "changed by the fork" in error


def test_cmake_installs_the_record_and_a_later_install_removes_it(machine, demo, compiled, program):
    lists = """
        cmake_minimum_required(VERSION 3.25)
        project(p NONE)
        find_package(FaCache)
        fa_cache_flash_attention(ARCHS 80)
        fa_cache_install(flash_attention)"""
    write(machine.root, {"p/CMakeLists.txt": lists})

    def install_with(kernels):
        options = [f"-DFaCache_DIR={REPOSITORY}/cmake", f"-DFA_CACHE_KERNELS={kernels}"]
        stores = f"-DFA_CACHE_STORES={demo.store},{compiled.store}"
        machine.run("cmake", "-S", "p", "-B", "b", *options, stores)
        machine.run("cmake", "--install", "b", "--prefix", "out")
        return program(machine).call("backward")

    assert install_with("on-demand").kernels == BACKWARD
    assert "are not installed" in install_with("demo").error


@pytest.mark.parametrize(
    ("flags", "env", "why"),
    [
        ("--archs gfx942", {}, "only NVIDIA's kernels"),
        ("--target os=windows", {}, "that needs Linux"),
        ("", {"NVCC_APPEND_FLAGS": "-DX"}, "NVCC_APPEND_FLAGS would change the code"),
    ],
)
def test_where_it_cannot_work_that_is_said_at_the_install(user, flags, env, why):
    asked = ["--archs", "80", "--kernels", "on-demand", *flags.split()]
    assert (
        f"cannot be on-demand, because {why}" in user.set(**env).cli("build", *asked, expect=2).err
    )


@pytest.mark.parametrize(
    ("flags", "env", "why"),
    [
        (["--target=driver=550", "--no-download-toolkit"], {}, "it needs driver 580"),
        (["--no-download-toolkit"], {"CUDACXX": "/nowhere"}, "/nowhere does not work"),
        ([], {"CUDAHOSTCXX": "/nowhere"}, "nvcc failed"),
    ],
)
def test_if_a_first_call_could_not_compile_the_install_warns_and_doctor_fails(
    machine, demo, flags, env, why
):
    asked = ["build", "--archs=80", "--kernels=on-demand", "--stores", demo.store, *flags]
    said = machine.set(**env).cli(*asked).text
    assert "warning: a first call could not compile here" in said and why in said
    assert why in machine.cli("doctor", expect=1).text
    assert "warning" not in machine.cli(*asked, "--mode=require").text
    machine.cli("doctor")


def test_doctor_fails_once_the_installed_source_has_changed(machine, demo, tree):
    machine.cli("build", *demo.flags, "--kernels=on-demand", "--source", tree)
    machine.cli("doctor")
    append(tree / SRC / "softmax.h", "#define CHANGED\n")
    assert "has changed since then" in machine.cli("doctor", expect=1).text


def test_a_first_call_uses_the_toolkit_that_the_install_found(machine, demo, tree, program, nvcc):
    logging = f'#!/bin/sh\necho "$@" >>{machine.root}/nvcc.log\nexec {nvcc} "$@"\n'
    (write(machine.root, {"cuda/bin/nvcc": logging}) / "cuda/bin/nvcc").chmod(0o755)
    append(tree / SRC / "flash_bwd_kernel.h", "\n#error that saves a minute\n")
    install(machine.set(CUDA_HOME=machine.root / "cuda"), demo, "--source", tree)
    del machine.env["CUDA_HOME"]
    assert "that saves a minute" in program(machine).call("backward").error
    assert "-cubin" in (machine.root / "nvcc.log").read_text()


def test_used_is_what_first_calls_have_got_of_this_source(machine, demo, compiled, program, tree):
    flags = ["fetch", "--archs=80,90", "--kernels=used", "--out=used", "--stores=none"]
    assert "no first call has got a kernel of 2.8.3 here" in machine.cli(*flags, expect=2).err
    install(machine.without_compiler(), demo, "--stores", f"{demo.store},{compiled.store}")
    running = program(machine)
    assert running.call().status == running.call("backward").status == 0

    assert "leaving out sm_90" in machine.cli(*flags).err
    shipped = program(machine, "used/lib/libfa_kernels.so")
    assert (
        shipped.call(causal=1).kernels == ["fwd"] and shipped.call("backward").kernels == BACKWARD
    )
    assert "were built without dropout" in shipped.call(dropout=0.5).error
    assert "set archs to sm_80" in machine.cli(*flags, "--archs=90", expect=2).err
    assert "no first call" in machine.cli(*flags, "--source", tree, expect=2).err

    joined = machine.cli("status", "--archs=80", "--kernels=used+bwd:64:fp16", "--json").json
    assert [piece["name"] for piece in joined["pieces"]] == [
        *("bwd-hdim64-fp16-sm80", "fwd-hdim64-fp16-sm80", "loader")
    ]
    assert "would not know" in machine.cli("sdist", "--kernels=used", expect=2).err
    machine.cli("clean")
    assert not list(machine.cache.glob("used/*"))


def test_a_long_compile_is_announced_with_quicker_ways(user):
    def said(kernels, archs="80"):
        flags = ["--archs", archs, "--kernels", kernels, "--prebuilt", "none"]
        return user.set(MAX_JOBS=16).cli("status", *flags).out

    assert "kernels=on-demand would take about 25 s now, and 1 min at each" in said("all")
    assert "kernels=128:bf16 would take about" in said("all")
    assert "kernels=128:bf16+on-demand would" in said("all+on-demand")
    assert "would take" not in said("demo")
    assert "on-demand" not in said("all", "gfx942") and "would take" in said("all", "gfx942")
