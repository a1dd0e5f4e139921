"""Run with a Python that has a CUDA PyTorch: `pytest -m gpu tests/gpu`.

The kernels come from FA_TEST_STORES, and are imported if that lacks them. With no network,
FA_TEST_SDISTS names a folder with the sdists of 2.5.9.post1, 2.6.3, 2.7.3 and 2.8.3 and those in
support/hopper.py, and FA_TEST_UPSTREAM_WHEEL what support/upstream_wheel.py builds.
"""

import os
from pathlib import Path

import pytest

from fa_cache.recipes.flash_attention.releases import open_source
from support.gpu import SCRIPTS, new_environment, old_wheel, release
from support.machine import Machine
from support.upstream_wheel import OLD_KERNELS

collect_ignore_glob = ["in_environment/*"]


@pytest.fixture(scope="session")
def gpu_machine(shared):
    machine = Machine(shared("gpu", lambda _: None), FA_CACHE_PREBUILT="pinned")
    stores = os.environ.get("FA_TEST_STORES", "")
    return machine.set(FA_CACHE_STORES=stores, FA_CACHE_SOURCE=release("2.8.3"))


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
            new_environment(folder)
            # With a store or a shared cache, fuller kernels would serve these.
            alone = ["--dir", folder / "cache", "--stores", "none"]
            flags = {
                "imported": list,
                "native": lambda: ["--binding", "native"],
                "demo": lambda: [*alone, "--prebuilt", "none", "--kernels", "demo"],
                "compiled": lambda: ["--dir", compiled(folder / "cache"), "--kernels", "64"],
                "old wheel": lambda: [
                    *alone,
                    "--prebuilt",
                    old_wheel(shared),
                    "--kernels",
                    OLD_KERNELS,
                ],
            }[name]()
            ran = gpu_machine.cli("install", *flags, "--python", folder)
            (folder / "install.log").write_text(ran.err)

        return Path(shared(f"env-{name.replace(' ', '-')}", make), "bin", "python")

    def compiled(cache):
        """A cache with one piece that was compiled here, which then wins over the store's."""
        piece = ["--kernels", "fwd:64:fp16", "--mode", "rebuild"]
        gpu_machine.cli("build", *piece, "--dir", cache)
        return cache

    return environment


@pytest.fixture
def sample(gpu_machine, record_property):
    """Runs some of a release's tests, and counts the features of those that passed."""

    def run(python, head_dims, *options, version="2.8.3"):
        source = open_source(release(version), gpu_machine.cache / "sources")
        script = [SCRIPTS / "upstream_sample.py", source.tree, "--head-dims", *head_dims, *options]
        result = gpu_machine.run(python, *script, expect=None).json
        record_property("passed", result["passed"])
        assert not result["failed"], "\n".join(result["failed"])
        return set(result["passed"])

    return run
