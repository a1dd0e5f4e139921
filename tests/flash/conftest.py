import json
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from support.channels import OLD
from support.forks import copy_of
from support.machine import Machine
from support.programs import Program, build_driver


@pytest.fixture
def tree(sources, tmp_path):
    """A copy of what matters of 2.8.3, to edit."""
    return copy_of(sources("2.8.3"), tmp_path / "flash-attention")


@pytest.fixture
def program(shared):
    """Starts a program on a machine, by default with the library that is in its folder `out`."""
    started = []

    def start(machine, library="out/lib/libfa_kernels.so", arch=80):
        driver = shared("mock-driver", build_driver)
        started.append(Program(machine, machine.root / library, driver, arch))
        return started[-1]

    yield start
    for each in started:
        each.close()


@pytest.fixture
def user(machine, sources):
    """A machine with the default `prebuilt`, no compiler, and the releases' sources at hand."""
    (machine.cache / "sources").mkdir(parents=True)
    for version in (OLD, "2.8.2", "2.8.3", "2.8.3.post1", "2.8.3.post2"):
        (machine.cache / "sources" / sources(version).name).symlink_to(sources(version))
    return machine.set(FA_CACHE_PREBUILT="", CXX="/nowhere")


@pytest.fixture(scope="session")
def old_install(shared, sources):
    """2.7.4.post1 on demand for driver 550, and its first call. The machine has only CUDA 13."""

    def make(folder):
        user = Machine(folder)
        (user.cache / "sources").mkdir(parents=True)
        (user.cache / "sources" / sources(OLD).name).symlink_to(sources(OLD))
        user.run(sys.executable, "-m", "venv", "--without-pip", "env")
        (next(folder.glob("env/lib/*/site-packages")) / "einops.py").touch()
        flags = ["--source", OLD, "--target=driver=550", "--kernels=on-demand", "--archs=80"]
        seen = {"install": user.cli("install", *flags, "--python=env").err}
        user.cli("publish", "--to=store")
        (library,) = folder.glob("env/lib/*/*/*/libfa_kernels.so")
        with closing(Program(user, library, shared("mock-driver", build_driver))) as program:
            seen |= {"call": program.call(causal=1), "said": program.said}
        (folder / "seen.json").write_text(json.dumps(seen))

    folder = shared("old-install", make)
    seen = json.loads((folder / "seen.json").read_text())
    return SimpleNamespace(**seen, user=Machine(folder), store=folder / "store")
