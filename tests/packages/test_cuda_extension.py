"""The whole path, on a CUDA extension that the real PyTorch builds."""

import re
import shutil

import pytest

from fa_cache.util import files
from support.machine import FIXTURES
from support.projects import commit, write

pytestmark = [pytest.mark.nvcc, pytest.mark.torch, pytest.mark.network]


def test_it_misses_and_is_published_and_then_hits_with_no_compiler(machines, tmp_path):
    source = shutil.copytree(FIXTURES / "scale", tmp_path / "checkout")
    commit(source)
    builder = machines("builder", FA_CACHE_STORES=tmp_path / "store", MAX_JOBS=2)
    python, packages = builder.environment_with_torch()
    public = builder.cli("keygen", "team").out.strip()
    flags = ["--python", python, "--archs", "90", "--publish", "--signing-key", "team.key"]
    said = builder.cli("install", source, *flags).err
    assert "miss for scale" in said and "with 2 jobs" in said and "[100%] " in said
    assert "getting build" in said and "warning" not in said
    assert builder.run(python.with_name("scale")).out == "2\n"
    assert {path.name.partition(".")[0] for path in packages.iterdir()} == {
        *("torch", "scale", "scale_cuda", "scale-1")
    }
    assert files.walk(source / "csrc") == files.walk(FIXTURES / "scale/csrc")
    assert not (source / "build").exists()
    listed = builder.cli("list", tmp_path / "store", "--verbose").out
    assert "sm_80,sm_90" in listed and "torch 2.14.1" in listed

    # Its setup.py chose its archs, and an RTX 4090 runs the first.
    user = machines("user", FA_CACHE_STORES=tmp_path / "store", FA_CACHE_TRUSTED_KEYS=public)
    python, _ = user.without_any_compiler().environment_with_torch()
    commit(source, {"README.md": "Now with more words."})
    flags = ["--python", python, "--archs", "89"]
    assert "hit for scale" in user.cli("install", f"git+{source.as_uri()}", *flags).err
    assert user.run(python.with_name("scale")).out == "2\n"

    (manifest, *_) = (tmp_path / "store").glob("v1/manifests/*/*/*")
    asked = re.findall(r'"observed ((?:distribution|file|version): [^"]+)', manifest.read_text())
    assert asked == ["version: CUDA"]  # and nothing that only PyTorch or setuptools has used

    write(source, {"csrc/scale.h": "void scale(float*, int);"})
    assert "it read the source's csrc/scale.h" in user.cli("explain", source, *flags).out
