"""A fork with CUTLASS 4.3 and a flag of its own goes by bundle to a machine with no network and no
toolkit. There its first call compiles, and `kernels=used` makes a wheel of that."""

import json
import os
import shutil
import sys
import tarfile
import zipfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from fa_cache.recipes.flash_attention.units import SRC
from support.forks import copy_of, with_flags
from support.hopper import NEW
from support.machine import Machine
from support.programs import Program, build_driver
from support.projects import append, commit, write

pytestmark = [pytest.mark.namespaces, pytest.mark.nvcc]
LIBRARY = "flash_attn_2_cuda.libs/libfa_kernels.so"
INVALID_ARGUMENT, MISSING_KERNELS = 1, 2


def cut_off(machine):
    """From now on, each command runs with no route to anywhere, and finds no nvcc."""
    homes = {path.resolve() for path in Path("/").glob("usr/local/cuda*")}
    programs = [Path(each, "nvcc") for each in machine.env["PATH"].split(os.pathsep)]
    mounts = [f"mount --bind /dev/null {each}" for each in programs if each.is_file()]
    mounts += [f"mount -t tmpfs none {home}" for home in homes]
    machine.after("; ".join(["true", *mounts])).prefix.insert(1, "--net")
    return machine.set(FA_CACHE_PREBUILT="", CUDA_HOME="", CUDA_PATH="", CUDACXX="")


@pytest.fixture(scope="session")
def trip(shared, sources, hopper):
    def make(folder):
        fork = copy_of(hopper(NEW), folder / "fork", setup_py=sources("2.8.3") / "setup.py")
        assert "CUDA_STD_HEADER" in (fork / "csrc/cutlass/include/cutlass/cutlass.h").read_text()
        append(fork / SRC / "flash_fwd_launch_template.h", "\nstatic_assert(OWN == 3);\n")
        with_flags(fork, """f'-DOWN={os.getenv("KNOB")}', '-DFLASHATTENTION_DISABLE_ALIBI'""")
        append(fork / "setup.py", "os.path.exists('.env') and open('.env').read()")
        commit(fork, {".gitignore": ".env", ".env": "hunter2"})
        flags = ["--source", fork, "--archs=80", "--kernels=on-demand"]
        Machine(folder / "online", KNOB=3).cli("bundle", folder / "made", *flags)
        shutil.rmtree(folder / "online")
        shutil.rmtree(fork)

        far = cut_off(Machine(folder / "far"))
        (folder / "made").rename(far.root / "bundle")
        far.run(sys.executable, "-m", "venv", "env")
        seen = {"install": far.cli("install", "--stores=bundle", "--python=env").err}
        (library,) = far.root.glob(f"env/lib/*/*/{LIBRARY}")
        with closing(Program(far, library, shared("mock-driver", build_driver))) as program:
            seen |= {"call": program.call(causal=1), "alibi": program.call(alibi_slopes=4096)}
            seen["said"] = program.said
        far.cli("wheel", "--stores=bundle", "--kernels=used", "--mode=require")
        (folder / "seen.json").write_text(json.dumps(seen))

    folder = shared("offline", make)
    far = cut_off(Machine(folder / "far"))
    seen = json.loads((folder / "seen.json").read_text())
    return SimpleNamespace(**seen, far=far, wheel=next(far.root.glob("dist/*.whl")))


def test_the_bundle_gives_an_install_with_no_other_setting(trip):
    assert "hit for" in trip.install and "warning" not in trip.install
    assert list(trip.far.root.glob("env/lib/*/*/einops"))
    assert trip.far.run("sh", "-c", "nvcc --version", expect=False)


def test_it_has_no_dotfile_of_the_sources(trip):
    (archive,) = trip.far.root.glob("bundle/files/*.tar.gz")
    with tarfile.open(archive) as tar:
        assert "flash_attn/setup.py" in tar.getnames() and "flash_attn/.env" not in tar.getnames()


def test_and_a_first_calls_compile_with_the_forks_flags(trip):
    status, _, (launched,) = trip.call
    assert status == 0 and "flash_fwd_kernel" in launched
    assert "compiling a kernel of fwd-hdim64-fp16-sm80 (causal)" in trip.said
    assert "warning" not in trip.said


def test_a_feature_that_the_fork_compiles_out_is_refused(trip):
    assert trip.alibi == [INVALID_ARGUMENT, "this source's setup.py compiles out ALiBi", []]


def test_the_used_wheel_runs_that_kernel_alone_and_names_any_other(trip, machine, program):
    with zipfile.ZipFile(trip.wheel) as wheel:
        wheel.extractall(machine.root)
        assert not [name for name in wheel.namelist() if "on-demand" in name]
    running = program(machine.set(PATH="/nowhere"), LIBRARY)
    assert running.call(causal=1).launched == trip.call[2] and trip.wheel.stat().st_size < 10**7
    status, error, _ = running.call(causal=1, seqlen_k=4095)
    assert status == MISSING_KERNELS and "fwd-hdim64-fp16-sm80 (causal)" in error
    assert "flash_fwd_kernel" in error and "bwd kernels" in running.call("backward").error


def test_the_used_kernels_can_be_bundled_for_yet_another_machine(trip, machines):
    second = machines("second")
    flags = ["--stores=bundle", "--kernels=used", "--mode=require"]
    trip.far.cli("bundle", second.root / "next", *flags)
    for origin in ("next", "the local cache"):
        said = second.cli("fetch", "--stores=next", "--out=out").err
        assert "hit for" in said and origin in said
    assert len(list(second.root.glob("out/lib/fa_kernels/*/*.cubin"))) == 1


def test_a_bundles_request_gives_way_to_the_users_own_and_to_trusted_keys(trip, machine):
    def settings(*flags):
        ran = machine.cli(
            "doctor", "--stores", (trip.far.root / "bundle").as_uri(), *flags, "--json", expect=None
        )
        return {name: each["value"] for name, each in ran.json["settings"].items()}, ran.err

    chosen, _ = settings("--archs=90", "--source", trip.far.root.parent / "fork")
    assert (chosen["archs"], chosen["kernels"]) == ("90", "on-demand")
    assert chosen["source"].endswith(".tar.gz")
    chosen, said = settings("--trusted-keys", machine.cli("keygen", "team").out.strip())
    assert chosen["source"] == "2.8.3" and "is unsigned" in said


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["mine"], "neither empty nor a bundle"),
        (["new", "--target=driver=470"], "no compiler to bundle"),
        (["new", "--mode=off"], "mode is off"),
    ],
)
def test_what_cannot_be_bundled_is_said_before_any_work(machine, flags, said):
    write(machine.root, {"mine/notes.txt": ""})
    ran = machine.cli("bundle", "--archs=80", "--kernels=on-demand", *flags, expect=2)
    assert said in ran.err and not (machine.root / "new").exists()
