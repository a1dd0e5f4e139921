"""FlashAttention-3's sources. No sdist of upstream's has it, so a release is a commit."""

from __future__ import annotations

from pathlib import Path

from fa_cache.config.values import RELEASE
from fa_cache.recipes.flash_attention_3.variables.python import TEXTS
from fa_cache.recipes.shared.sources import RELEASES, REPOSITORY, open_location
from fa_cache.source.base import Source
from fa_cache.source.checkout import Scope, checkout_source
from fa_cache.util.errors import UsageError

SCOPE = Scope(["hopper", "csrc/cutlass", "csrc/flash_attn", *TEXTS])
_UNUSED_SUBMODULES = ("csrc/composable_kernel", "third_party/aiter")


def repository_in(folder: Path) -> Path:
    """The top of upstream's repository: `folder`, or the one copy that it vendors."""
    for above in ("", "*/", "*/*/"):
        found = sorted(path.parents[1] for path in folder.glob(f"{above}hopper/flash.h"))
        if len(found) > 1:
            raise UsageError(
                f"{folder} has several copies of FlashAttention-3",
                f"name one, such as {found[0] / 'hopper'}",
            )
        if found:
            return found[0]
    raise UsageError(
        f"{folder} has no FlashAttention-3: there is no hopper/flash.h",
        "name upstream's repository or a fork of it, as a checkout, git+URL@ref or just a release "
        "(flash-attn's sdists leave it out); for a submodule, run `git submodule update --init`",
    )


def _open_folder(path: Path) -> Source:
    path = path.resolve()
    is_hopper = path.name == "hopper" and (path / "flash.h").is_file()
    return checkout_source(path.parent if is_hopper else repository_in(path), SCOPE)


def open_source(text: str, sources: Path) -> Source:
    """Identifies the source. Its files are fetched, into `sources`, only when needed."""
    if match := RELEASE.fullmatch(text):
        known = RELEASES.get(match[1])
        text = f"git+{REPOSITORY}@{(known and known.commit) or f'v{match[1]}'}"
    return open_location(
        text,
        sources,
        left_out=_UNUSED_SUBMODULES,
        commit_of=lambda _sha256: None,
        open_folder=_open_folder,
    )
