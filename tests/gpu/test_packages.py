"""Real packages, built by their own setup.py. Each takes minutes, even on many cores."""

import os
import time

import pytest

from support.gpu import SCRIPTS, new_environment
from support.machine import FIXTURES

pytestmark = pytest.mark.gpu
REQUIREMENTS = {
    "scale": [FIXTURES / "scale"],
    "causal-conv1d": ["causal-conv1d==1.7.0"],
    "fused-dense-lib": ["flash-attn", "fused-dense-lib"],
    "dropout-layer-norm": ["flash-attn", "dropout-layer-norm"],
    "mamba-ssm": ["mamba-ssm==2.3.2.post1", "--no-deps"],
    "colossalai": ["colossalai==0.5.0", "--no-deps"],
}


@pytest.mark.parametrize("name", REQUIREMENTS)
def test_a_hit_agrees_with_the_packages_reference(machines, tmp_path, name, record_property):
    stores = f"{tmp_path / 'store'},{os.environ.get('FA_TEST_STORES', '')}"
    env = {"FA_CACHE_STORES": stores, "FA_CACHE_KERNELS": "demo", "BUILD_EXT": 1}
    if sdists := os.environ.get("FA_TEST_SDISTS"):
        env |= {"PIP_FIND_LINKS": sdists, "PIP_NO_INDEX": 1}
    builder = machines("builder", FA_CACHE_PUBLISH="true", **env)
    user = machines("user", FA_CACHE_MODE="require", **env).without_any_compiler()
    for machine in (builder, user):
        python, start = new_environment(machine.root / "venv"), time.monotonic()
        said = machine.cli("install", *REQUIREMENTS[name], "--python", python).err
        record_property(machine.root.name, f"{time.monotonic() - start:.0f} s")
        assert f"{'miss' if machine is builder else 'hit'} for {name}" in said
    compared = int(user.run(python, SCRIPTS / "package_checks.py", name).out.split()[-1])
    record_property("compared", compared)
    assert compared
