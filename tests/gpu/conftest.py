"""Run with a Python that has a CUDA PyTorch: `pytest -m gpu tests/gpu`.

The kernels come from FA_TEST_STORES, and are imported if that lacks them. With no network,
FA_TEST_SOURCE names the sdist, and FA_TEST_UPSTREAM_WHEEL what support/upstream_wheel.py builds.
"""

import os
import site
import sys
from pathlib import Path

import pytest

from support.machine import Machine
from support.upstream_wheel import OLD_KERNELS, upstream_wheel

collect_ignore_glob = ["in_environment/*"]


@pytest.fixture(scope="session")
def gpu_machine(shared):
    stores, source = (os.environ.get(f"FA_TEST_{name}", "") for name in ("STORES", "SOURCE"))
    machine = Machine(shared("gpu", lambda _: None), FA_CACHE_PREBUILT="pinned")
    return machine.set(FA_CACHE_STORES=stores, FA_CACHE_SOURCE=source)


@pytest.fixture(scope="session")
def libraries(shared, gpu_machine):
    """Gives the `lib` folder of a kernel set."""

    def folder(kernels):
        def make(out):
            gpu_machine.cli("build", "--kernels", kernels, "--out", out)

        return shared(f"libraries-{kernels}", make) / "lib"

    return folder


@pytest.fixture(scope="session")
def installed(shared, gpu_machine):
    """Gives a new environment that sees this one's PyTorch, after `fa-cache install` into it."""

    def environment(name):
        def make(folder):
            gpu_machine.run(sys.executable, "-m", "venv", "--without-pip", folder)
            (packages,) = folder.glob("lib/python*/site-packages")
            (packages / "outer.pth").write_text("\n".join(site.getsitepackages()))
            # With a store or a shared cache, fuller kernels would serve these.
            alone = ["--dir", folder / "cache", "--stores", "none"]
            flags = {
                "imported": list,
                "demo": lambda: [*alone, "--prebuilt", "none", "--kernels", "demo"],
                "compiled": lambda: ["--dir", compiled(folder / "cache"), "--kernels", "64"],
                "old wheel": lambda: [*alone, "--prebuilt", old_wheel(), "--kernels", OLD_KERNELS],
            }[name]()
            ran = gpu_machine.cli("install", *flags, "--python", folder)
            (folder / "install.log").write_text(ran.err)

        return Path(shared(f"env-{name.replace(' ', '-')}", make), "bin", "python")

    def compiled(cache):
        """A cache with one piece that was compiled here, which then wins over the store's."""
        piece = ["--kernels", "fwd:64:fp16", "--mode", "rebuild"]
        gpu_machine.cli("build", *piece, "--dir", cache)
        return cache

    def old_wheel():
        return os.environ.get("FA_TEST_UPSTREAM_WHEEL") or upstream_wheel(shared)

    return environment
