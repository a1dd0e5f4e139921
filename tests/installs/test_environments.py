"""Which environment a command means, and what an install does to the packages beside it."""

import re
import sys
import zipfile

import pytest

from fa_cache.cli import frontend
from fa_cache.pytorch import environment
from support.machine import REPOSITORY
from support.projects import write

FA4 = {
    "flash_attn/cute/__init__.py": "theirs",
    "flash_attn/layers/rotary.py": "theirs",
    "flash_attn/cute/interface.py": "theirs",
    "flash_attn_4-4.0.0.dist-info/METADATA": "Name: flash-attn-4\nVersion: 4.0.0\n",
    "flash_attn_4-4.0.0.dist-info/RECORD": (
        "flash_attn/cute/interface.py,,\nflash_attn/cute/__init__.py,,\nflash_attn/layers/rotary.py,,\n"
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
    assert (
        "leaving flash_attn/layers/rotary.py to flash_attn_4" in said
        and "`uv sync` may remove" in said
    )
    machine.run(*pip, "uninstall", "--yes", "flash-attn")
    left = {path.name: path.read_text() for path in packages.glob("flash_attn*/**/*.py")}
    assert left == dict.fromkeys(["__init__.py", "interface.py", "rotary.py"], "theirs")


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def bare(machine):
    """The Python and the packages of a new `venv` that has only einops."""
    machine.pip()
    (packages,) = machine.root.glob("venv/lib/python*/site-packages")
    return machine.root / "venv/bin/python", write(packages, {"einops.py": ""})


def test_it_installs_with_no_pytorch_gpu_or_archs_whatever_pip_is_set_to(machine, built, bare):
    write(machine.root, {"pins.txt": "flash-attn==2.7.4.post1"})
    machine.set(PIP_CONSTRAINT="pins.txt", UV_CONSTRAINT="pins.txt", PIP_TARGET="elsewhere")
    flags = ["--kernels", "demo", "--stores", built.flags[-1], "--python", "venv"]
    said = machine.cli("install", *flags).text
    assert (
        "takes all that need no compile: sm_80." in said and "needs a CUDA build of PyTorch" in said
    )
    assert (bare[1] / "flash_attn_2_cuda.abi3.so").is_file()
    said = machine.cli("install", *flags, "--kernels", "all", expect=2).text
    assert "every arch would need a compile" in said and "set archs" in said


@pytest.mark.network
def test_with_no_archs_and_no_store_it_would_import_four(machine, bare):
    found = machine.set(FA_CACHE_PREBUILT="").cli("status", "--python", "venv", "--json").json
    assert found["archs"] == ["sm_80", "sm_90", "sm_100", "sm_120"]


def test_with_no_archs_a_failed_import_starts_no_compile(machine, built, serve):
    machine.set(
        FA_CACHE_PREBUILT="", CONDA_CHANNEL_ALIAS=serve(write(machine.root / "www", {"a": ""})).url
    )
    ran = machine.cli("wheel", "--kernels", "demo", "--stores", built.flags[-1], "--json")
    assert ran.json["archs"] == ["sm_80"] and "compiling" not in ran.err
    assert "set archs" in machine.cli("wheel", "--stores", built.flags[-1], expect=2).text


def test_an_earlier_install_goes_whole_and_a_failed_one_changes_nothing(machine, built, bare):
    record = (
        ".,,\nflash_attn/old/gone.py,,\nflash_attn/__init__.py,,\nflash_attn-1.dist-info/RECORD,,"
    )
    old = [
        "flash_attn/old/gone.py",
        "flash_attn/old/__pycache__/gone.x.pyc",
        "flash_attn/__init__.py",
    ]
    packages = write(
        bare[1], {**dict.fromkeys(old, "old"), "flash_attn-1.dist-info/RECORD": record}
    )
    before = contents(write(packages, {"broken.pth": "import ctypes; ctypes.CDLL = None"}))
    said = machine.cli("install", *built.flags, "--python", "venv", expect=1).text
    assert "flash_attn does not load" in said and contents(packages) == before
    checkout = write(machine.root / "checkout", {"flash_attn/__init__.py": ""})
    (packages / "broken.pth").unlink()
    machine.set(PYTHONPATH=checkout)
    assert (
        f"will import {checkout}" in machine.cli("install", *built.flags, "--python", "venv").text
    )
    assert not (packages / "flash_attn/old").exists()
    assert [path.name for path in packages.glob("*.dist-info")] == ["flash_attn-2.8.3.dist-info"]
    machine.run(*machine.pip(), "uninstall", "--yes", "flash-attn")
    assert [path.name for path in packages.iterdir()] == ["einops.py"]


def test_what_setup_py_installed_is_removed(machine, built, bare):
    info = "flash_attn-1-py3.egg-info"
    listed = {"PKG-INFO": "Metadata-Version: 1.0\nName: flash-attn\nVersion: 1\n"}
    listed["installed-files.txt"] = "../flash_attn/gone.py\nPKG-INFO\n"
    write(write(bare[1], {"flash_attn/gone.py": ""}) / info, listed)
    machine.cli("install", *built.flags, "--python", "venv")
    assert not (bare[1] / info).exists() and not (bare[1] / "flash_attn/gone.py").exists()


def test_a_systems_own_python_is_left_alone_as_by_pip(machine, built, bare):
    stdlib = write(machine.root / "stdlib", {"EXTERNALLY-MANAGED": ""})
    paths = {"stdlib": str(stdlib), "platlib": str(bare[1])}
    script = (
        f"import sys, sysconfig; sys.base_prefix = sys.prefix; sysconfig.get_path = {paths}.get"
    )
    write(bare[1], {"system.pth": script})
    said = machine.cli("install", *built.flags, "--python", "venv", expect=1).text
    assert "is externally managed" in said and "make a virtual environment" in said
    machine.set(PIP_BREAK_SYSTEM_PACKAGES=1).cli("install", *built.flags, "--python", "venv")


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


def test_another_copy_of_the_package_is_never_replaced(machine, built, bare):
    record = {"mine-1.dist-info/RECORD": "flash_attn/__init__.py,,\nflash_attn/ops/a.py,,"}
    before = contents(write(bare[1], {**record, "flash_attn/__init__.py": "mine"}))
    said = machine.cli("install", *built.flags, "--python", "venv", expect=1).text
    assert "run `pip uninstall mine` first" in said and contents(bare[1]) == before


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
