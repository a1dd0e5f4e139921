"""A git URL's submodules are fetched only for the vendor that uses them."""

import shutil

import pytest

from fa_cache.recipes.flash_attention.composable_kernel import CK, content_of
from fa_cache.recipes.flash_attention.kinds import Kernel
from fa_cache.recipes.flash_attention.layout import Layout
from fa_cache.recipes.flash_attention.releases import open_source
from fa_cache.recipes.flash_attention.units import API_FILE, SRC
from fa_cache.source.git import git_source
from fa_cache.util.errors import UsageError
from support.projects import commit, git, write

SUBMODULES = {
    "csrc/cutlass": "include/cutlass/cutlass.h",
    CK: "example/ck_tile/01_fmha/generate.py",
    "third_party/aiter": "setup.py",
    "third_party/tiles[1]": "tiles.h",
}


@pytest.fixture
def fork(tmp_path):
    """The URL and the commit of a mock with upstream's submodules, and one that it includes."""
    kernel = {
        f"{SRC}/flash_fwd_hdim64_fp16_sm80.cu": '#include "../../../third_party/tiles[1]/tiles.h"'
    }
    commit(folder := tmp_path / "fork", {f"{SRC}/flash.h": "", API_FILE: "", **kernel})
    for path, name in SUBMODULES.items():
        commit(tmp_path / path, {name: path})
        git(folder, "--literal-pathspecs", "submodule", "add", tmp_path / path, path)
    return f"file://{folder}", commit(folder)


def present(tree):
    return {path for path, name in SUBMODULES.items() if (tree / path / name).is_file()}


def test_each_vendor_gets_its_own_and_the_same_content_as_from_a_whole_clone(fork, tmp_path):
    whole = git_source(*fork, tmp_path / "external").tree
    assert present(whole) == set(SUBMODULES)
    shutil.rmtree(tmp_path / "third_party/aiter")
    text = "git+{}@{}".format(*fork)
    cuda, rocm = (open_source(text, tmp_path / "s", vendor).tree for vendor in ("cuda", "rocm"))
    assert present(cuda) == {"csrc/cutlass", "third_party/tiles[1]"}
    assert present(rocm) == {CK, "third_party/tiles[1]"}
    kernel = Kernel("fwd", 64, "fp16")
    assert Layout(cuda).content(kernel) == Layout(whole).content(kernel)
    assert content_of(rocm) == content_of(whole)
    assert Layout(rocm).inventory == Layout(whole).inventory


def test_an_external_project_gets_all_and_its_clone_serves_either_vendor(fork, tmp_path):
    text, sources = "git+{}@{}".format(*fork), tmp_path / "s"
    assert CK not in present(open_source(text, sources).tree)
    whole = git_source(*fork, sources).tree
    assert present(whole) == set(SUBMODULES)
    assert whole.name == f"git-{fork[1][:16]}"  # as earlier releases wrote it
    shutil.rmtree(tmp_path / "fork")
    assert open_source(text, sources, "rocm").tree == whole


def test_a_checkout_needs_only_its_vendors(fork, tmp_path, machine):
    git(tmp_path / "fork", "submodule", "deinit", "--force", CK, "third_party/aiter")
    shutil.rmtree(tmp_path / CK)
    ask = ["status", "--kernels", "demo", "--source", tmp_path / "fork"]
    assert "composable_kernel" not in machine.cli(*ask, "--archs", "80").text
    assert f"update --init {CK}`" in machine.cli(*ask, "--archs", "gfx942", expect=2).text


def test_the_folder_of_flash_attention_3_is_called_that(tmp_path):
    with pytest.raises(UsageError, match="FlashAttention-3"):
        open_source(str(write(tmp_path / "hopper", {"flash.h": ""})), tmp_path)
