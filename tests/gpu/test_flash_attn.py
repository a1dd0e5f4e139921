"""`import flash_attn`, in environments that `fa-cache install` set up."""

import os
from pathlib import Path

import pytest

from fa_cache.recipes.flash_attention.releases import open_source

pytestmark = pytest.mark.gpu
SCRIPTS = Path(__file__).parent / "in_environment"


@pytest.mark.parametrize("seed", range(8))
def test_a_sample_of_upstreams_tests_passes(gpu_machine, installed, seed, record_property):
    source = open_source(os.environ.get("FA_TEST_SOURCE") or "2.8.3", gpu_machine.cache / "sources")
    sample = [SCRIPTS / "upstream_sample.py", source.tree, "--cases", 200, "--seed", seed]
    result = gpu_machine.run(installed("64"), *sample, expect=None).json
    record_property("passed", result["passed"])
    assert result["failed"] == []
    assert {"dropout_p", "alibi", "softcap", "local", "paged_kv_block_size"} < set(result["passed"])


@pytest.mark.parametrize(
    ("kernels", "check"),
    [
        ("64", "graph_capture"),
        ("64", "other_stream"),
        ("64", "compiled"),
        ("demo", "demo_forward"),
        ("demo", "demo_refusals"),
    ],
)
def test_check(gpu_machine, installed, kernels, check, record_property):
    ran = gpu_machine.run(installed(kernels), SCRIPTS / "checks.py", check, expect=None)
    record_property("printed", ran.out)
    assert ran.status == 0, ran.err
