import shutil
import sys
from types import SimpleNamespace

import pytest

from support.machine import Machine, run
from support.packages import environment, small_package


@pytest.fixture(scope="session")
def build_tools(shared, nvcc):
    """A folder with what any build needs, so that most tests ask the package index nothing."""

    def make(folder):
        wanted = ["build", "setuptools", "wheel"]
        run(sys.executable, "-m", "pip", "install", "--target", folder, *wanted)

    return shared("build-tools", make)


@pytest.fixture
def user(machine, build_tools):
    machine.packages = environment(machine, tools=build_tools)
    return machine


@pytest.fixture
def small(shared, build_tools, machine, tmp_path):
    """A copy of a package's repository, for a `machine` with no compiler whose store has it."""

    def make(folder):
        builder = Machine(folder)
        environment(builder, tools=build_tools)
        builder.cli("wheel", small_package(folder / "small"), "--stores", "store", "--publish")

    built = shared("small", make)
    packages = environment(machine.without_any_compiler().set(FA_CACHE_STORES=built / "store"))
    source = shutil.copytree(built / "small", tmp_path / "copy")
    return SimpleNamespace(source=source, packages=packages)
