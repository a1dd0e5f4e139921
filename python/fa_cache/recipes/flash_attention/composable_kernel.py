"""The part of a source that ROCm's pieces are made from."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from fa_cache.model.manifest import Content
from fa_cache.source.content import content_digest, source_files
from fa_cache.util.errors import UsageError

CK = "csrc/composable_kernel"
_FMHA = f"{CK}/example/ck_tile/01_fmha"
_GENERATORS = {"fwd": "fmha_fwd.py", "split": "fmha_fwd_splitkv.py", "bwd": "fmha_bwd.py"}
_RELEASES = "ROCm needs flash-attention 2.8.3 or newer"


def content_of(root: Path) -> Content:
    """The files that every ROCm piece is made from: Composable Kernel and its generator."""
    if not (root / _FMHA / "generate.py").is_file():
        raise UsageError(
            f"{root} has no Composable Kernel in {CK}",
            f"{_RELEASES}; in a checkout of one, run `git submodule update --init {CK}`",
        )
    # Not the kinds of file that the sdist leaves out, none of which these kernels include.
    left_out = (".inc", ".md", ".txt", ".sh", ".png", ".in")
    names = source_files(root, [f"{CK}/include", _FMHA, "LICENSE"])
    digest = content_digest(root, [name for name in names if not name.endswith(left_out)])
    return Content(digest, digest)


def check_can_generate(root: Path, families: Iterable[str]) -> None:
    """Raises an error unless the generator can write these families one head dim at a time."""
    for family in sorted(families):
        path = root / _FMHA / "codegen" / "ops" / _GENERATORS[family]
        text = path.read_text(errors="replace") if path.is_file() else ""
        if "optdim_list" not in text or "assert optdim_list == [-1]" in text:
            raise UsageError(
                f"this source's Composable Kernel cannot write {family} kernels for one head dim",
                f"{_RELEASES}: set source to one",
            )
