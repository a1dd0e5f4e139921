"""The `source` setting: a release, an sdist, a checkout or a git URL."""

from __future__ import annotations

from pathlib import Path
from urllib.parse import unquote

from fa_cache.config import pins
from fa_cache.config.values import RELEASE
from fa_cache.recipes.flash_attention.layout import (
    SCOPES,
    UNUSED_SUBMODULES,
    check_is_flash_attention,
)
from fa_cache.source import checkout, git, sdist
from fa_cache.source.base import Source
from fa_cache.util.errors import UsageError

PROJECT = "flash-attn"
# Any other release works too: the index is asked for its hash, and it is keyed by that.
RELEASES = pins.releases(PROJECT)


def _commit_of(sha256: str) -> str | None:
    return next((each.commit for each in RELEASES.values() if each.sha256 == sha256), None)


def open_source(text: str, sources: Path, vendor: str = "cuda") -> Source:
    """Identifies the source. Its files are fetched, into `sources`, only when needed."""
    if match := RELEASE.fullmatch(text):
        known = RELEASES.get(match[1])
        sha256, commit = (known.sha256, known.commit) if known else (None, None)
        return sdist.release_source(PROJECT, match[1], sha256, commit, sources)
    if text.startswith("git+"):
        url, ref = git.split_url(text)
        return git.git_source(url, unquote(ref), sources, UNUSED_SUBMODULES[vendor])
    if "://" in text:
        return sdist.url_source(text, _commit_of, sources)
    path = Path(text)
    if path.is_file():
        return sdist.file_source(path, _commit_of, sources)
    if path.is_dir():
        check_is_flash_attention(path)
        return checkout.checkout_source(path, SCOPES[vendor])
    raise UsageError(
        f"the source {text} does not exist",
        "name a release such as 2.8.3, a checkout, an sdist, or git+URL@ref",
    )
