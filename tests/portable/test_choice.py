"""Which binding an environment and a source get."""

import sys
import tarfile

import pytest

from fa_cache.recipes.flash_attention.units import API_FILE
from fa_cache.recipes.flash_attention.wheel import PORTABLE_FIT
from support import forks
from support.projects import append, commit, write
from support.pytorch import pretend_torch
from support.release import DEMO


@pytest.fixture
def fork(machine, sources):
    return forks.copy_of(sources("2.8.3"), machine.root / "fork")


def binding_of(machine, *flags):
    ran = machine.cli("explain", *DEMO, "--python", sys.executable, *flags, "--json")
    return {piece["name"]: piece["state"] for piece in ran.json["pieces"]}["binding"], ran.err


@pytest.mark.parametrize(
    ("abi", "torch", "why"),
    [
        ("cp310", "2.1.0+cu118", ""),
        ("cp315", "", ""),
        ("cp312", "2.10.0a0+a36e1d3.nv26.01", ""),
        ("cp312", "3.0.0", ""),
        ("cp39", "2.8.0", "Python is older than 3.10"),
        ("cp314t", "2.14.1", "free-threaded Python has no stable ABI"),
        ("cp310", "2.0.1", "torch 2.0.1 is older than 2.1"),
        ("cp310", "2.1.0a0+32f93b1", "torch 2.1.0a0+32f93b1 is older than 2.1"),
    ],
)
def test_what_the_portable_binding_serves(abi, torch, why):
    assert PORTABLE_FIT.why_not_for(abi, torch) == why


@pytest.mark.parametrize(
    ("version", "flags", "state", "lines"),
    [("2.1.0", [], "hit", 0), ("2.0.1", [], "miss", 1), ("2.9.1", ["--binding=native"], "miss", 0)],
)
def test_an_older_pytorch_gets_the_native_one_with_one_line(
    machine, built, version, flags, state, lines
):
    pretend_torch(machine.root, version)
    found, said = binding_of(machine.set(PYTHONPATH=machine.root), *built.flags, *flags)
    assert (found, said.count("using the native binding")) == (state, lines)


def test_a_stored_native_one_serves_where_nothing_may_be_compiled(machine, native, torch):
    flags = [*DEMO, "--stores", native.flags[-1], "--python", torch.executable]
    ran = machine.without_any_compiler().cli("wheel", *flags)
    assert (
        ran.out.strip().endswith(native.wheel.name) and "only that one needs no compile" in ran.err
    )


def test_with_no_compiler_the_fix_needs_no_root(machine, demo):
    flags = [*demo.flags, "--no-download-toolkit"]
    said = machine.set(PATH="/nowhere").cli("wheel", *flags, expect=1).text
    assert "needs GCC 8 or newer" in said and "with no root" in said


def test_a_fork_that_needs_more_of_pytorch_gets_the_native_one(machine, built, fork):
    python, _ = machine.environment_with_torch()
    code = "at::Tensor mha_twice(at::Tensor &values) { return values.mul(2); }"
    forks.edit(
        fork / API_FILE, r"PYBIND11_MODULE.*\n", rf'{code}\n\g<0>m.def("twice", &mha_twice);'
    )
    said = machine.cli("install", *built.flags, "--source", fork, "--python", python).err
    (line,) = (line for line in said.splitlines() if "using the native binding" in line)
    assert "flash_api.cpp:" in line and "no member named" in line and "mul" in line
    program = "import torch, flash_attn_2_cuda as m; print(m.twice(torch.tensor(21)).item())"
    assert machine.run(python, "-c", program).out == "42\n"


def test_the_sdist_of_such_a_fork_is_for_one_pytorch(machine, fork):
    append(fork / API_FILE, "auto more = &at::Tensor::mul;")
    flags = ["--source", f"git+file://{fork}@{commit(fork)}"]
    assert "cannot import torch" in machine.cli("sdist", *flags, expect=1).text
    pretend_torch(machine.root, "2.9.1")
    with tarfile.open(
        machine.set(PYTHONPATH=machine.root).cli("sdist", *flags, "--json").json["sdist"]
    ) as sdist:
        assert b"torch==2.9.1" in sdist.extractfile("flash_attn-2.8.3+torch2.9/PKG-INFO").read()


@pytest.mark.parametrize(
    "code",
    [
        "#if TORCH_VERSION_MINOR > 4\n#endif",
        "#if defined(CUDA_VERSION)\n#endif",
        "#if __has_include(<ATen/ATen.h>)\n#endif",
        "void elsewhere(); __attribute__((constructor)) void call() { elsewhere(); }",
        "int warp() { return at::cuda::getCurrentDeviceProperties()->warpSize; }",
    ],
    ids=["a version", "a macro", "a header", "a symbol", "a field"],
)
def test_nothing_is_built_that_would_differ_from_the_native_one_or_not_load(machine, fork, code):
    write(fork, {API_FILE: f'#include "flash.h"\n{code}\nPYBIND11_MODULE(NAME, m) {{}}'})
    said = machine.cli("wheel", *DEMO, "--source", fork, expect=1).text
    assert "needs more than the portable one has" in said and "cannot import torch" in said


@pytest.mark.parametrize(
    "version",
    ["2.5.8", "main", *(pytest.param(v, marks=pytest.mark.slow) for v in ("2.6.3", "2.7.3"))],
)
def test_other_releases_have_a_portable_binding(machine, sources, version):
    fork = forks.copy_of(sources("2.8.3" if version == "main" else version), machine.root / "fork")
    pinned = commit(forks.with_raw_dropout_state(fork) if version == "main" else fork)
    said = machine.cli("sdist", "--source", f"git+file://{fork}@{pinned}").err
    assert "built binding" in said and "native" not in said
