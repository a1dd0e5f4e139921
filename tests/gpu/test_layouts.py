"""Older releases and a fork of upstream's main, each installed as `demo+on-demand`."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from fa_cache.recipes.flash_attention.releases import open_source
from support import forks
from support.gpu import SCRIPTS, new_environment, release

pytestmark = pytest.mark.gpu
# Each kernel takes a minute to compile, so the samples keep to a few. They run side by side.
PLAIN = ["dtype=torch.float16", "alibi=False", "local=False", "softcap=0.0"]
SAMPLES = [
    ["causal=False", "dropout_p=0.17", "--having", "dropout_p"],
    ["causal=True", "dropout_p=0.0", "--having", "dropout_p"],
    ["causal=True", "new_kv=True", "--having", "new_kv"],
    ["causal=False", "new_kv=False", "--having", "new_kv"],
]


@pytest.fixture
def passes_samples(gpu_machine, sample, tmp_path):
    def run(source, tests, *only):
        python = new_environment(tmp_path / "env")
        flags = ["--source", source, "--kernels", "demo+on-demand", "--prebuilt", "none"]
        gpu_machine.cli("install", *flags, "--python", python)

        def passed(options):
            options = ["--cases", 50, "--skip", "race", "--only", *PLAIN, *only, *options]
            return sample(python, (64, 64), *options, version=tests)

        with ThreadPoolExecutor() as pool:
            features = set().union(*pool.map(passed, SAMPLES))
        assert {"dropout_p", "causal", "new_kv", "paged_kv_block_size"} < features
        return python

    return run


@pytest.mark.parametrize(
    ("version", "only"), [("2.5.9.post1", ["has_leftpad=False"]), ("2.6.3", []), ("2.7.3", [])]
)
def test_an_older_release(passes_samples, version, only):
    python = passes_samples(release(version), "2.7.3", *only)  # the first sdist that has tests
    assert list(python.parents[1].glob("lib/*/*/flash_attn_2_cuda.abi3.so"))


def test_a_fork_of_main(gpu_machine, passes_samples, tmp_path):
    source = open_source(release("2.8.3"), gpu_machine.cache / "sources")
    tree = forks.like_main(forks.copy_of(source.tree, tmp_path / "fork"))
    python = passes_samples(forks.with_a_pytorch_kernel(forks.with_another_family(tree)), "2.8.3")
    gpu_machine.run(python, SCRIPTS / "checks.py", "added_by_the_fork")
