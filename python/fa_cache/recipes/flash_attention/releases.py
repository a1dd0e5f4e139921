"""The `source` setting: a release, an sdist, a checkout or a git URL."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from fa_cache.config.settings import RELEASE
from fa_cache.recipes.flash_attention.layout import SCOPES, check_is_flash_attention
from fa_cache.source import checkout, git, sdist
from fa_cache.source.base import Source
from fa_cache.util.errors import UsageError


@dataclass(frozen=True)
class Release:
    commit: str | None
    sha256: str


# Any other release works too: the index is asked for its hash, and it is keyed by that.
RELEASES = {
    "2.8.3.post2": Release(
        None, "d0f9f0b08a986cdeadbffcf5ec8b3a8f514366c68ad1853d3ab061bc83cc340b"
    ),
    "2.8.3.post1": Release(
        "a8aa52b1ab3e9ca574c8a33b3f35afc017ffa2e2",
        "55d5103ed846da8b56e0797acf4bde07dee4b1c7e8907fcfc6699c203030c348",
    ),
    "2.8.3": Release(
        "060c9188beec3a8b62b33a3bfa6d5d2d44975fab",
        "1e71dd64a9e0280e0447b8a0c2541bad4bf6ac65bdeaa2f90e51a9e57de0370d",
    ),
    "2.8.2": Release(
        "7321879fde54f09ed94f7f6ce9377e2f4cf1fac0",
        "740a5370f406cbe16155cc6d078ec543a97a137501f32cba89198295e6b80e54",
    ),
    "2.7.4.post1": Release(
        "5231d95fe13733fb534c01895f7ea88c6a6c7793",
        "f03485c9a49a4d68d0733acdcad80ab0e72afa025a777fdc2966ceccf9d51765",
    ),
}


def _commit_of(sha256: str) -> str | None:
    return next((each.commit for each in RELEASES.values() if each.sha256 == sha256), None)


def open_source(text: str, sources: Path, vendor: str = "cuda") -> Source:
    """Identifies the source. Its files are fetched, into `sources`, only when needed."""
    if match := RELEASE.fullmatch(text):
        known = RELEASES.get(match[1])
        sha256, commit = (known.sha256, known.commit) if known else (None, None)
        return sdist.release_source("flash-attn", match[1], sha256, commit, sources)
    if text.startswith("git+"):
        return git.git_source(*git.split_url(text), sources)
    path = Path(text)
    if path.is_file():
        return sdist.file_source(path, _commit_of, sources)
    if path.is_dir():
        check_is_flash_attention(path)
        return checkout.checkout_source(path, SCOPES[vendor], bare_submodules_ok=True)
    raise UsageError(
        f"the source {text} does not exist",
        "name a release such as 2.8.3, a checkout, an sdist, or git+URL@ref",
    )
