"""Keeps a package that one user vouches for from serving anyone who has not named it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from fa_cache.model.manifest import Manifest
from fa_cache.model.match import Mismatch
from fa_cache.util import files
from fa_cache.util.redaction import printable

# An observation: a digest of the package's path or URL. Stores hold this word.
LOCATION = "vouched package"


def observe(location: str) -> dict[str, str]:
    return {LOCATION: files.digest(printable(location), 16)}


_checksum = cache(files.checksum)  # many pieces come from one large package


def _is_named(place: str, manifest: Manifest, name: str, sha256: str) -> bool:
    """Whether an item of the `prebuilt` setting is that package."""
    from fa_cache.imports.package_file import file_name_of, split_fragment

    location, stated = split_fragment(place)
    if "sha256" in stated:
        return stated["sha256"] == sha256
    if "://" not in location and Path(location).is_file():
        return _checksum(Path(location)) == sha256
    if LOCATION in manifest.observed:
        return observe(location).items() <= manifest.observed.items()
    # Its manifest has only the name, and may be of upstream's wheel.
    return file_name_of(location) == name or (place == "upstream" and "cxx11abi" in name)


def objections(manifest: Manifest, prebuilt: Sequence[str]) -> Iterator[Mismatch]:
    """Yields a mismatch if `manifest` is of such a package, and `prebuilt` does not name that."""
    package = manifest.source.vouched_package
    if package and not any(_is_named(place, manifest, *package) for place in prebuilt):
        yield Mismatch("prebuilt", f"it is from a file {package[0]} that prebuilt does not name")
