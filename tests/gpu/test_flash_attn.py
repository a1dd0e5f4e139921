"""`import flash_attn`, in environments that `fa-cache install` set up."""

import os
from pathlib import Path

import pytest

from fa_cache.recipes.flash_attention.releases import open_source
from support.cubins import machine_code

pytestmark = pytest.mark.gpu
SCRIPTS = Path(__file__).parent / "in_environment"


HEAD_DIMS = {32: 1, 64: 33, 96: 65, 128: 97, 192: 129, 256: 193}  # and the least that each serves


@pytest.fixture
def sample(gpu_machine, record_property):
    """Runs some of upstream's tests, and counts the features of those that passed."""
    source = open_source(os.environ.get("FA_TEST_SOURCE") or "2.8.3", gpu_machine.cache / "sources")

    def run(python, head_dim, *options):
        script = [SCRIPTS / "upstream_sample.py", source.tree, *options]
        dims = ["--head-dims", HEAD_DIMS[head_dim], head_dim]
        result = gpu_machine.run(python, *script, *dims, expect=None).json
        record_property("passed", result["passed"])
        assert not result["failed"], "\n".join(result["failed"])
        return set(result["passed"])

    return run


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("head_dim", HEAD_DIMS)
def test_a_sample_of_upstreams_tests_passes(installed, sample, head_dim, seed):
    passed = sample(installed("imported"), head_dim, "--cases", 270, "--seed", head_dim + seed)
    assert {"dropout_p", "alibi", "softcap", "local", "paged_kv_block_size"} < passed


def test_a_piece_that_is_compiled_here_passes_too_and_is_the_imported_one(
    gpu_machine, installed, sample
):
    python = installed("compiled")
    assert {"dropout_p", "alibi", "softcap", "local"} < sample(python, 64, "--cases", 200)
    ours, theirs = (each.parents[1] for each in (python, installed("imported")))
    listed = gpu_machine.cli("list", "local", "--dir", ours / "cache").out.splitlines()
    assert [" from " in line for line in listed if "fwd-hdim64-fp16" in line] == [False]
    plain, causal = ours.glob("lib/*/*/*.libs/fa_kernels/fwd-hdim64-fp16-*/*.cubin")
    for path in (plain, causal):
        assert machine_code(path) == machine_code(theirs / path.relative_to(ours))


def test_dropout_with_a_wheel_for_an_old_pytorch(installed, sample):
    python = installed("old wheel")
    lists = list(python.parents[1].glob("lib/*/*/*.libs/fa_kernels/*/features.txt"))
    assert [path.read_text() for path in lists] == ["dropout short-philox\n"] * 2
    only = ["dtype=torch.float16", "alibi=False", "local=False", "softcap=0.0"]
    options = ["--cases", 200, "--only", *only, "--skip", "kvcache", "varlen_causal"]
    assert "dropout_p" in sample(python, 64, *options)


@pytest.mark.parametrize(
    ("kernels", "check"),
    [
        ("imported", "graph_capture"),
        ("imported", "other_stream"),
        ("imported", "compiled"),
        ("imported", "threads"),
        ("imported", "llama"),
        ("old wheel", "graph_capture"),
        ("demo", "demo_forward"),
        ("demo", "demo_refusals"),
    ],
)
def test_check(gpu_machine, installed, kernels, check, record_property):
    ran = gpu_machine.run(installed(kernels), SCRIPTS / "checks.py", check, expect=None)
    record_property("printed", ran.out)
    assert ran.status == 0, ran.err


def test_old_and_new_dropout_states_drop_the_same_weights(gpu_machine, installed):
    old, new = (
        gpu_machine.run(installed(name), SCRIPTS / "checks.py", "dropout_masks").out
        for name in ("old wheel", "imported")
    )
    assert old == new and len(set(new.split())) == 4
