"""The portable binding up to each launch, with a real PyTorch and a mock driver."""

import sys
import zipfile
from pathlib import Path

import pytest

from fa_cache.artifact import binary
from support.machine import Machine, from_conda_forge, part, run
from support.programs import build_driver

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def unpacked(shared, imported, built):
    """One wheel's files, with forward, backward and KV-cache kernels."""

    def make(folder):
        stores = f"{imported.store},{built.flags[-1]}"
        flags = ["--archs", "90", "--kernels", "64:fp16", "--stores", stores, "--mode", "require"]
        with zipfile.ZipFile(Machine(folder).cli("wheel", *flags).out.strip()) as wheel:
            wheel.extractall(folder / "unpacked")

    return shared("portable", make) / "unpacked"


@pytest.fixture
def check_calls(machine, shared, unpacked):
    def check(python, *flags, **env):
        machine.run("g++", "-shared", "-fPIC", *flags, HERE / "mock_torch.cpp", "-o", "m.so")
        machine.set(LD_LIBRARY_PATH=shared("mock-driver", build_driver), MOCK_ARCH=90)
        machine.set(MOCK_TORCH=machine.root / "m.so", PYTHONPATH=unpacked, **env)
        machine.run(python, "-c", "import flash_attn")
        said = machine.run(python, HERE / "in_environment/calls.py").err
        assert said.endswith("passed check_nothing_is_leaked\n")

    return check


@pytest.mark.parametrize(
    ("flags", "future"),
    [([], ""), (["-DOLD"], ""), ([], "2.13")],
    ids=["today's generator", "2.1's generator", "only public functions"],
)
def test_calls(check_calls, flags, future):
    check_calls(part("FA_TEST_TORCH_PYTHON"), *flags, FUTURE=future)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("python", "torch"),
    [("3.10", "2.1.*"), ("3.10", "2.5.*"), ("3.13", "2.9.*"), ("3.14", "2.14.*"), ("3", "2.*")],
)
def test_the_same_files_serve_another_pytorch_and_python(machine, check_calls, python, torch):
    """Each installs a CUDA build of several GB."""
    from_conda_forge(machine.root / "env", f"python={python}")
    install = [sys.executable, "-m", "uv", "pip", "install", "--no-cache", "--python", "env"]
    machine.run(*install, f"torch=={torch}", "einops", "setuptools<80")
    machine.set(PYTHONWARNINGS="ignore")
    check_calls(machine.root / "env/bin/python", *["-DOLD"] * (torch == "2.1.*"))


def test_it_needs_only_an_old_glibc_and_pythons_stable_abi(unpacked):
    found = binary.inspect(unpacked)
    assert found.minimums.keys() == {"glibc"} and found.minimums["glibc"] <= (2, 17)
    assert not [name for name in found.libraries if "stdc++" in name or "torch" in name]
    symbols = binary.imported_symbols(unpacked / "flash_attn_2_cuda.abi3.so")
    program = "#define Py_LIMITED_API 0x030a0000\n#include <Python.h>\n"
    of_python = [name for name in symbols if name.lstrip("_").startswith("Py")]
    program += "".join(f"void* use_{name} = (void*)&{name};\n" for name in of_python)
    include = run(sys.executable, "-c", "import sysconfig as s; print(s.get_path('include'))").out
    run("sh", "-c", 'echo "$0" | cc -fsyntax-only -I"$1" -x c -', program, include.strip())
    assert len(of_python) > 20


@pytest.mark.slow
def test_an_older_release_takes_addresses_before_it_changes_the_gpu(machine, check_calls, sources):
    flags = ["--archs", "90", "--kernels", "demo", "--source", sources("2.6.3")]
    zipfile.ZipFile(machine.cli("wheel", *flags).out.strip()).extractall(machine.root / "old")
    check_calls(part("FA_TEST_TORCH_PYTHON"))
    program = """
from calls import MASKS, binding, on, tensor, torch
q, ends = on(1, tensor(8, 4, 64)), on(1, torch.tensor([0, 8], dtype=torch.int32))
binding.varlen_fwd(q, q, q, None, ends, ends, *[None] * 4, 8, 8, 0, 1, False, *MASKS, False, None)
"""
    machine.set(PYTHONPATH=f"{machine.root}/old:{HERE}/in_environment")
    assert "launched" in machine.run(part("FA_TEST_TORCH_PYTHON"), "-c", program).out
