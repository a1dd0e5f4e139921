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


def files_of(root: Path) -> list[str]:
    """The files that every ROCm piece is made from: Composable Kernel and its generator."""
    if not (root / _FMHA / "generate.py").is_file():
        raise UsageError(
            f"{root} has no Composable Kernel in {CK}",
            f"{_RELEASES}; in a checkout of one, run `git submodule update --init {CK}`",
        )
    # Not the kinds of file that the sdist leaves out, none of which these kernels include.
    left_out = (".inc", ".md", ".txt", ".sh", ".png", ".in")
    names = source_files(root, [f"{CK}/include", _FMHA, "LICENSE"])
    return [name for name in names if not name.endswith(left_out)]


def content_of(root: Path) -> Content:
    digest = content_digest(root, files_of(root))
    return Content(digest, digest)


def check_can_generate(root: Path, families: Iterable[str]) -> None:
    """Raises an error unless the generator takes what csrc/kernels/rocm/generate.cmake asks."""
    for family in sorted(families):
        path = root / _FMHA / "codegen" / "ops" / _GENERATORS[family]
        text = path.read_text(errors="replace") if path.is_file() else ""
        takes_head_dim = "optdim_list" in text and "assert optdim_list == [-1]" not in text
        if not takes_head_dim or (family != "bwd" and "nlogits" not in text):
            raise UsageError(
                f"this source's Composable Kernel is too old to write one {family} piece at a time",
                f"{_RELEASES}, or 2.8.1 for fwd alone: set source to one",
            )
