import zipfile
from functools import partial

import pytest

from fa_cache.target import toolkit
from fa_cache.target.host import this_host
from support.machine import REPOSITORY, from_conda_forge, part
from support.platforms import CallsLikeGccs, ZigBuild, masks_of_the_structs
from support.programs import build_driver


@pytest.fixture
def none_installed(monkeypatch):
    """This process finds no toolkit."""
    monkeypatch.setattr(toolkit, "candidates", lambda *_: [])
    this_host.cache_clear()
    yield
    this_host.cache_clear()


@pytest.fixture(scope="session")
def cuda12(shared):
    """conda-forge's CUDA 12.9, with its g++ and a sysroot of glibc 2.28. For slow tests."""
    packages = ["cuda-nvcc=12.9", "cuda-cudart-static=12.9", "sysroot_linux-64=2.28"]

    def make(folder):
        from_conda_forge(folder / "env", *packages)

    return shared("cuda12", make) / "env"


@pytest.fixture(scope="session")
def zig_build(shared, imported, sources):
    """Gives the `ZigBuild` of a platform. Each takes minutes."""

    def build(platform):
        def make(folder):
            ZigBuild(folder, platform).make(imported.store, sources("2.8.3"))

        return ZigBuild(shared(f"zig-{platform}", make), platform)

    return build


@pytest.fixture
def check_calls(machines, imported, built, sources):
    """Compares an environment with one on x86-64, whose wheel GCC built."""
    machine = machines("gcc", MOCK_ARCH=90, LD_LIBRARY_PATH=".", MOCK_TORCH="./mock.so")
    stores = f"{imported.store},{built.flags[-1]}"
    wheel = machine.cli("wheel", "--archs", "90", "--stores", stores, "--mode", "require").out
    with zipfile.ZipFile(wheel.strip()) as archive:
        archive.extractall(machine.root / "site")
    build_driver(machine.root)
    mock = REPOSITORY / "tests/portable/mock_torch.cpp"
    machine.set(PYTHONPATH="site").run("g++", "-shared", "-fPIC", mock, "-o", "mock.so")
    masks = masks_of_the_structs(sources("2.8.3"), machine.root)
    return CallsLikeGccs(masks, partial(machine.run, part("FA_TEST_TORCH_PYTHON")))
