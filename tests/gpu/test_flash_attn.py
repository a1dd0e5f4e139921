"""`import flash_attn`, in environments that `fa-cache install` set up."""

import pytest

from support.cubins import machine_code
from support.gpu import SCRIPTS

pytestmark = pytest.mark.gpu
# The least and the greatest head dim that each size of kernel serves.
HEAD_DIMS = [(1, 32), (33, 64), (65, 96), (97, 128), (129, 192), (193, 256)]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("head_dims", HEAD_DIMS, ids=str)
def test_a_sample_of_upstreams_tests_passes(installed, sample, head_dims, seed):
    passed = sample(installed("imported"), head_dims, "--cases", 270, "--seed", head_dims[1] + seed)
    assert {"dropout_p", "alibi", "softcap", "local", "paged_kv_block_size"} < passed


def test_a_piece_that_is_compiled_here_passes_too_and_is_the_imported_one(
    gpu_machine, installed, sample
):
    python = installed("compiled")
    assert {"dropout_p", "alibi", "softcap", "local"} < sample(python, (33, 64), "--cases", 200)
    ours, theirs = (each.parents[1] for each in (python, installed("imported")))
    listed = gpu_machine.cli("list", "local", "-v", "--dir", ours / "cache").out.splitlines()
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
    assert "dropout_p" in sample(python, (33, 64), *options)


@pytest.mark.parametrize(
    ("kernels", "check"),
    [
        ("imported", "graph_capture"),
        ("imported", "an_error_of_pytorchs"),
        ("imported", "other_stream"),
        ("imported", "compiled"),
        ("imported", "threads"),
        ("imported", "llama"),
        ("imported", "dropout_beside_other_threads"),
        ("imported", "wrong_arguments"),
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


def test_dropout_is_the_same_with_no_call_of_pytorchs_cxx(gpu_machine, installed):
    command = [installed("imported"), SCRIPTS / "dropout_by_offset.py"]
    usual, by_offset = (gpu_machine.run(*command, *more).out for more in ([], ["python"]))
    assert usual == by_offset and len(set(usual.split())) == 12


def test_the_portable_binding_gives_the_native_ones_bits(gpu_machine, installed, record_property):
    portable, native = (
        gpu_machine.run(installed(name), SCRIPTS / "fingerprints.py").json
        for name in ("imported", "native")
    )
    assert portable.pop("file").endswith(".abi3.so") and ".cpython-" in native.pop("file")
    record_property("cases", len(portable))
    assert portable == native
