"""Which environment a command means, and what an install does to the packages beside it."""

import re
import sys
import zipfile

import pytest
from fa_cache.wheels.records import Neighbours

from fa_cache.cli import frontend
from fa_cache.pytorch import environment
from support.machine import REPOSITORY
from support.projects import write

FA4 = {
    "flash_attn/cute/__init__.py": "theirs",
    "flash_attn/cute/interface.py": "theirs",
    "flash_attn_4-4.0.0.dist-info/METADATA": "Name: flash-attn-4\nVersion: 4.0.0\n",
    "flash_attn_4-4.0.0.dist-info/RECORD": (
        "flash_attn/cute/interface.py,,\nflash_attn/cute/__init__.py,,\n"
    ),
}


@pytest.mark.parametrize(
    ("active", "chosen"),
    [
        ({"VIRTUAL_ENV": "venv", "CONDA_PREFIX": "conda"}, "venv"),
        ({"CONDA_PREFIX": "conda", "CONDA_DEFAULT_ENV": "train"}, "conda"),
        ({"CONDA_PREFIX": "conda", "CONDA_DEFAULT_ENV": "base"}, ".venv"),
        ({"VIRTUAL_ENV": "deleted"}, ".venv"),
    ],
)
def test_a_tool_with_no_pytorch_means_the_active_environment(tmp_path, monkeypatch, active, chosen):
    for name in ("venv", "conda", ".venv"):
        (tmp_path / name / "bin").mkdir(parents=True)
        (tmp_path / name / "bin/python").symlink_to(sys.executable)
    monkeypatch.chdir(tmp_path / "venv/bin")
    for name, value in active.items():
        monkeypatch.setenv(name, value if name == "CONDA_DEFAULT_ENV" else str(tmp_path / value))
    assert environment.choose_python(None) == str(tmp_path / chosen / "bin/python")
    monkeypatch.syspath_prepend(write(tmp_path / "own", {"torch/__init__.py": ""}))
    assert environment.choose_python(None) == sys.executable


def test_another_packages_folder_outlives_a_reinstall_and_an_uninstall(machine, built):
    python, packages = machine.environment_with_torch()
    pip = [sys.executable, "-m", "pip", "--python", python]
    machine.run(*pip, "install", "--no-deps", "--no-compile", built.wheel)
    write(packages, FA4)
    write(machine.root, {"uv.lock": ""})
    said = machine.cli("install", *built.flags, "--python", python).text
    assert "leaving flash_attn/cute/ to flash_attn_4" in said and "`uv sync` may remove" in said
    machine.run(*pip, "uninstall", "--yes", "flash-attn")
    left = {path.name: path.read_text() for path in packages.glob("flash_attn*/**/*.py")}
    assert left == {"__init__.py": "theirs", "interface.py": "theirs"}


def test_one_file_of_another_package_does_not_claim_its_folder():
    guests = {"pkg/ops/mine.py": "a", "pkg/part/__init__.py": "b", "pkg/part/deep/c.py": "b"}
    assert Neighbours(guests, []).parts == {"pkg/ops/mine.py": "a", "pkg/part/": "b"}


@pytest.mark.parametrize(
    ("command", "is_tool"),
    [
        ("uv --cache-dir c tool uvx --from . fa-cache", True),
        ("uv sync --group tool", False),
        ("uv run tool install", False),
    ],
)
def test_only_uvs_own_command_means_a_tool(monkeypatch, command, is_tool):
    monkeypatch.setattr(frontend, "_command", lambda _: command.split())
    assert frontend.is_installing_a_tool() == is_tool


def test_replacing_another_copy_of_the_package_is_said(machine, built):
    python, packages = machine.environment_with_torch()
    write(packages, {"mine-1.dist-info/RECORD": "flash_attn/__init__.py,,\nflash_attn/ops/a.py,,"})
    write(packages, {"mine-1.dist-info/METADATA": "Name: mine\nVersion: 1\n"})
    assert "replaces files of mine" in machine.cli("install", *built.flags, "--python", python).text
    assert (packages / "flash_attn/ops/layer_norm.py").is_file()


def test_doctor_notices_a_wheel_for_another_gpu(machine, built):
    python, packages = machine.environment_with_torch()
    zipfile.ZipFile(built.wheel).extractall(packages)
    said = machine.cli("doctor", "--python", python, "--archs", "8.6;9.0", expect=1).text
    assert "has no kernels for sm_90; run `fa-cache install --source 2.8.3 --kernels demo" in said
    assert f"--python {python} --archs 86,90`" in said


def test_kernels_that_pip_reused_for_another_arch_are_noticed(machine, demo):
    """pip keeps the wheel of a git commit, whatever a later install asks for."""
    program = [demo.python, "-c", "import fa_cache; fa_cache.library_dir()"]
    assert not machine.set(FA_CACHE_ARCHS="86;all-major").run(*program).err
    machine.set(FA_CACHE_ARCHS="90")
    doctor = [demo.python, "-m", "fa_cache", "doctor"]
    for ran in (machine.run(*program), machine.run(*doctor, expect=1)):
        assert "no kernels for sm_90" in ran.text
        assert "-C fa.archs=90 --force-reinstall --no-cache-dir" in ran.text


def test_the_docs_name_the_extensions_that_the_wheel_lacks(built):
    page = (REPOSITORY / "docs/installing.md").read_text().partition("### What it does not hold")[2]
    wheel = zipfile.ZipFile(built.wheel)
    modules = re.findall(r"`(flash_attn\.ops\.\w+)`", page)
    assert len(modules) == 3
    for module in modules:
        text = wheel.read(module.replace(".", "/") + ".py").decode()
        assert re.search(r"import (dropout_layer_norm|fused_dense_lib)|\.layer_norm import", text)
    assert not [n for n in wheel.namelist() if re.match("hopper|dropout_layer|fused_dense", n)]
