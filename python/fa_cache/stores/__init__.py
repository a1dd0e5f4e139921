"""Bytes in and out of a folder, a web server or a bucket, and the catalog of pieces among them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fa_cache.stores.base import Store
from fa_cache.stores.directory import DirectoryStore
from fa_cache.util.errors import UsageError


class Scheme(NamedTuple):
    # Takes a location, a timeout, and the locations of every store in use. It makes no request.
    open: Callable[[str, float, Sequence[str] | None], Store]
    requirement: str = ""  # a Python package that only such stores use


def _web_server(url: str, timeout: float, among: Sequence[str] | None) -> Store:
    from fa_cache.stores.http import HttpStore

    return HttpStore.among(url, timeout, among)


def _bucket(url: str, timeout: float, _among: Sequence[str] | None) -> Store:
    from fa_cache.stores.s3 import S3Store

    return S3Store(url, timeout)


SCHEMES = {
    "": Scheme(lambda path, *_: DirectoryStore.at_path(path)),
    "file": Scheme(lambda url, *_: DirectoryStore.at_url(url)),
    "http": Scheme(_web_server),
    "https": Scheme(_web_server),
    "s3": Scheme(_bucket, requirement="boto3"),
}


def scheme_of(location: str) -> str:
    """The scheme of a URL, or "" for a path, which may start with a drive's letter."""
    return location.partition(":")[0].lower() if ":/" in location[2:] else ""


def open_store(location: str, timeout: float, among: Sequence[str] | None = None) -> Store:
    """The store at `location`.

    `among` is every store in use, which decides who gets a token. With None, no token is sent.
    """
    scheme = scheme_of(location)
    if scheme not in SCHEMES:
        known = ", ".join(f"{name}://" for name in SCHEMES if name)
        raise UsageError(
            f"the store {location} is of no known kind",
            f"use a path or one of {known}; GCS and R2 speak s3:// too",
        )
    try:
        return SCHEMES[scheme].open(location, timeout, among)
    except ValueError:  # and it is not quoted, because there is no telling where a password ends
        raise UsageError(
            f"the address of an {scheme} store is not a valid URL",
            "check its host and port, and percent-encode any / , ; or @ in a password",
        ) from None
