"""Telling builds of PyTorch apart: in a binding's key, and when an installed wheel is imported."""

import itertools
import shlex
import sys
import zipfile

import pytest

from fa_cache.pytorch.environment import find_environment, probe
from fa_cache.wheels.assemble import local_label
from support.machine import part
from support.projects import write
from support.pytorch import pretend_torch

ONE, OTHER = "1" * 40, "2" * 40


@pytest.fixture
def described(machine):
    """Describes a pretended PyTorch, each time in a new folder."""
    numbers = itertools.count()

    def describe(*arguments, **options):
        packages = machine.root / str(next(numbers))
        pretend_torch(packages, *arguments, **options)
        return probe(find_environment(sys.executable, {"PYTHONPATH": str(packages)}))

    return describe


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (["2.7.0a0+1111111111.nv25.02"], ["2.7.0a0+2222222222.nv25.04"]),
        (["2.10.0"], ["2.10.0", ONE]),
        (["2.10.0", ONE], ["2.10.0", OTHER]),
        (["2.10.0", ONE], ["2.10.0+vendor", ONE]),
        (["2.15.0.dev20261201+cu130", ONE], ["2.15.0.dev20261201+cu130", OTHER]),
        (["2.10.0"], ["2.10.0", "Unknown", "13.0", "another library"]),
        (["2.10.0"], ["2.10.0", "Unknown", "13.0", "a", "another header"]),
        (["2.11.0a0+git1111111", ONE], ["2.11.0a0+git1111111", ONE, "13.0", "edited"]),
    ],
)
def test_two_builds_have_two_keys(described, one, other):
    assert described(*one).key != described(*other).key


def test_one_build_has_one_key_in_any_folder(described):
    assert described("2.10.0").key == described("2.10.0").key


def test_pytorchs_own_wheels_of_one_release_and_cuda_major_share_a_key(described):
    assert described("2.9.1", ONE, "12.6").key == described("2.9.1+cu128", ONE, "12.8", "b").key


def test_the_label_names_a_nightly_or_a_custom_build(described):
    assert local_label(described("2.15.0.dev20261201+cu130", ONE)) == "cu130torch2.15.dev20261201"
    custom = described("2.10.0")
    assert local_label(custom) == f"cu130torch2.10.b{custom.custom_build}"


@pytest.mark.parametrize("command", ["install", "wheel", "sdist", "status", "doctor"])
def test_a_pytorch_that_is_too_old_for_the_binding_is_refused_at_once(machine, command):
    pretend_torch(machine.root, "1.12.1")
    machine.set(PYTHONPATH=machine.root, FA_CACHE_ARCHS=80)
    said = machine.cli(command, "--python", sys.executable, expect=1).text
    assert "torch 1.12.1, which is too old" in said and "install a current PyTorch" in said
    assert "compiling 1" not in said and not (machine.root / "vendor").exists()


def test_pytorch_is_asked_for_its_headers(machine):
    pretend_torch(machine.root, "2.10.0")
    write(machine.root, {"torch/utils/cpp_extension.py": "include_paths = lambda: ['/elsewhere']"})
    found = probe(find_environment(sys.executable, {"PYTHONPATH": str(machine.root)}))
    assert found.torch_includes == ["/elsewhere"]


@pytest.mark.parametrize(
    ("now", "words"),
    [
        (["2.13.0+cu130", ONE], "torch 2.13.0 (CUDA 13)"),
        (["2.14.1"], "another build of it"),
    ],
)
def test_under_another_pytorch_the_import_and_doctor_name_the_fix(machine, native, now, words):
    python, packages = machine.environment_with_torch()
    zipfile.ZipFile(native.wheel).extractall(packages)
    pretend_torch(packages, *now)
    write(packages, {"torch/nn.py": ""})
    program = "try: import flash_attn\nexcept ImportError as error: print(error)"
    sentence = machine.run(python, "-c", program).out.strip()
    assert sentence == (
        f"flash_attn was built for torch 2.14.1 (CUDA 13) but this Python has {words}, so run: "
        f"fa-cache install --source 2.8.3 --archs 80 --kernels demo --python {python}"
    )
    said = machine.set(VIRTUAL_ENV=python.parents[1]).cli("doctor", expect=1).text
    assert f"FAILED flash_attn {sentence}" in said


@pytest.mark.slow
def test_after_a_real_change_of_pytorch_that_command_mends_it(machine, native):
    """Installs a second CUDA build of several GB."""
    machine.run(part("FA_TEST_TORCH_PYTHON"), "-m", "venv", "venv")
    python = machine.root / "venv/bin/python"
    machine.run(python, "-m", "pip", "install", "--no-deps", native.wheel)
    machine.run(python, "-m", "pip", "install", "--no-compile", "torch==2.11.0")
    program = "try: import flash_attn\nexcept ImportError as error: print(error)"
    sentence = machine.run(python, "-c", program).out
    assert "this Python has torch 2.11.0" in sentence
    machine.set(FA_CACHE_STORES=native.flags[-1]).run(*shlex.split(sentence.partition("run: ")[2]))
    assert not machine.run(python, "-c", program).out


@pytest.mark.parametrize(
    ("now", "fix"),
    [
        (["2.14.1+cpu", ONE, None], "install a CUDA build of PyTorch"),
        (["2.0.1"], "run: fa-cache install"),
    ],
)
def test_the_portable_wheel_names_the_fix_for_a_pytorch_that_it_cannot_serve(
    machine, built, now, fix
):
    zipfile.ZipFile(built.wheel).extractall(machine.root)
    pretend_torch(machine.root, *now)
    program = "try: import flash_attn_2_cuda\nexcept ImportError as error: print(error)"
    said = machine.run(sys.executable, "-c", program).out
    assert "built for torch 2.1 or later (CUDA)" in said and f", so {fix}" in said
