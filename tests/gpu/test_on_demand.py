"""`kernels=on-demand` under PyTorch, with no store and nothing to import."""

import os
import sys
from pathlib import Path

import pytest

from support.gpu import SCRIPTS, new_environment, old_wheel, release
from support.machine import Machine

pytestmark = pytest.mark.gpu
COMPILING = "compiling a kernel of"


def machine_in(folder):
    return Machine(folder, FA_CACHE_SOURCE=release("2.8.3"), FA_CACHE_PREBUILT="none")


def install(machine, *flags):
    new_environment(machine.root / "env")
    machine.cli("install", "--kernels", "on-demand", "--python", "env", *flags)


def check(machine, name):
    return machine.run(machine.root / "env/bin/python", SCRIPTS / "checks.py", name)


@pytest.fixture(scope="session")
def first(shared):
    """A machine that compiled its own install. `core-seconds` has how long that took."""

    def make(folder):
        before = sum(os.times()[2:4])
        install(machine_in(folder))
        (folder / "core-seconds").write_text(f"{sum(os.times()[2:4]) - before:.0f}")

    return machine_in(shared("on-demand", make))


def test_a_llama_compiles_its_few_kernels_once_for_a_whole_team(first, tmp_path, record_property):
    ran = check(first, "llama")
    record_property("core seconds of the install", (first.root / "core-seconds").read_text())
    record_property("printed", ran.out + ran.err)
    assert 2 <= ran.err.count(COMPILING) <= 10
    assert "fa-cache:" not in check(first, "llama").err

    first.cli("publish", "--to", tmp_path / "store")
    second = Machine(tmp_path / "second", FA_CACHE_PREBUILT="none").without_compiler()
    install(second, "--stores", tmp_path / "store")
    assert "compiling" not in check(second, "llama").err
    assert not (second.cache / "sources").exists()

    wheel = Path(first.cli("wheel", "--kernels", "used", "--out", tmp_path / "dist").out.strip())
    third = Machine(tmp_path / "third").without_compiler()
    python = new_environment(third.root / "env")
    third.run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel)
    assert wheel.stat().st_size < 10**7 and "fa-cache:" not in check(third, "llama").err


@pytest.mark.parametrize("name", ["graph_capture", "compiled", "while_another_thread_waits"])
def test_a_first_call_compiles(first, name):
    assert COMPILING in check(first, name).err


def test_a_first_call_imports_kernels_for_an_old_pytorch(first, shared, tmp_path):
    machine = machine_in(tmp_path).set(FA_CACHE_PREBUILT=old_wheel(shared))
    ran = machine.run(first.root / "env/bin/python", SCRIPTS / "checks.py", "graph_capture")
    assert "taking the kernels out of" in ran.err and COMPILING not in ran.err
