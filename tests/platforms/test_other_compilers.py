"""Wheels from older and newer compilers and toolkits than this machine's."""

import sys

import pytest

from support.machine import REPOSITORY, from_conda_forge, part
from support.programs import build_driver
from support.release import DEMO

pytestmark = pytest.mark.slow
CXX = "bin/x86_64-conda-linux-gnu-c++"


@pytest.fixture
def conda(shared):
    def environment(*packages):
        return (
            shared("-".join(packages), lambda at: from_conda_forge(at / "env", *packages)) / "env"
        )

    return environment


@pytest.mark.parametrize(
    "compiler", ["", "gxx_linux-64=8", "gxx_linux-64=15 sysroot_linux-64=2.39"]
)
def test_the_wheel_needs_glibc_2_17_and_runs_on_2_28(machine, demo, conda, compiler):
    machine.set(CXX=conda(*compiler.split()) / CXX if compiler else "c++")
    demo.without_loader(machine.root / "store")
    wheel = machine.cli("wheel", *DEMO, "--stores", "store", "--target", "glibc=2.17").out.strip()
    assert wheel.endswith("-manylinux_2_17_x86_64.whl")
    machine.run(sys.executable, "-m", "zipfile", "-e", wheel, "unpacked")

    old = conda("python=3.10", "sysroot_linux-64=2.28", "gxx_linux-64=12")
    glibc = old / "x86_64-conda-linux-gnu/sysroot/lib64"
    build_driver(machine.root, old / CXX)
    program = """
import ctypes, os
from support import caller
assert os.confstr("CS_GNU_LIBC_VERSION") == "glibc 2.28"
ctypes.CDLL("unpacked/flash_attn_2_cuda.abi3.so")
library = ctypes.PyDLL("unpacked/flash_attn_2_cuda.libs/libfa_kernels.so")
library.fa_last_error.restype = ctypes.c_char_p
caller.call(library)
caller.call(library, head_dim=128)
"""
    machine.set(PYTHONPATH=f"{REPOSITORY}/tests:{REPOSITORY}/python", MOCK_ARCH=80)
    loader = [glibc / "ld-linux-x86-64.so.2", "--library-path", f"{glibc}:{old}/lib:{machine.root}"]
    printed = machine.run(*loader, old / "bin/python", "-c", program).out
    assert (
        printed.startswith("launched") and '"status": 0' in printed and "not installed" in printed
    )


def test_a_gcc_that_is_too_old_for_pytorch_is_named_before_the_compile(machine, demo, conda):
    machine.set(CXX=conda("gxx_linux-64=8") / CXX, FA_CACHE_BINDING="native")
    python = ["--python", part("FA_TEST_TORCH_PYTHON")]
    for command in (["wheel", *demo.flags], ["doctor"]):
        said = machine.cli(*command, *python, expect=1).text
        assert "needs GCC 10 or newer, for C++20" in said and "gets one with no root" in said
        assert "compiling 1" not in said
    said = machine.set(FA_CACHE_BINDING="").cli("doctor", *python).text
    assert "only the portable one compiles here" in said


def test_a_native_binding_for_cuda_12_needs_no_cusparse_in_the_toolkit(machine, demo, cuda12):
    """Installs a CUDA build of PyTorch, of several GB."""
    assert not list(cuda12.rglob("cusparse.h"))
    machine.run(*machine.pip(), "install", "--no-compile", "torch==2.9.1")
    machine.set(CUDACXX=cuda12 / "bin/nvcc", FA_CACHE_TARGET="driver=580")
    assert (
        "built binding"
        in machine.cli("install", *demo.flags, "--binding=native", "--python=venv").err
    )
