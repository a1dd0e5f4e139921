"""FlashAttention-2's sources. A release is its sdist on the package index."""

from __future__ import annotations

from pathlib import Path

from fa_cache.config.values import RELEASE
from fa_cache.recipes.flash_attention.layout import check_is_flash_attention
from fa_cache.recipes.flash_attention.scope import UNUSED_SUBMODULES, scope_of
from fa_cache.recipes.shared.sources import PROJECT, RELEASES, open_location
from fa_cache.source import checkout, sdist
from fa_cache.source.base import Source


def _commit_of(sha256: str) -> str | None:
    return next((each.commit for each in RELEASES.values() if each.sha256 == sha256), None)


def open_source(text: str, sources: Path, vendor: str = "cuda") -> Source:
    """Identifies the source. Its files are fetched, into `sources`, only when needed."""
    if match := RELEASE.fullmatch(text):
        known = RELEASES.get(match[1])
        sha256, commit = (known.sha256, known.commit) if known else (None, None)
        return sdist.release_source(PROJECT, match[1], sha256, commit, sources)

    def open_folder(path: Path) -> Source:
        check_is_flash_attention(path)
        return checkout.checkout_source(path, scope_of(path, vendor))

    left_out = UNUSED_SUBMODULES[vendor]
    return open_location(
        text, sources, left_out=left_out, commit_of=_commit_of, open_folder=open_folder
    )
