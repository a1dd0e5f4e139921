"""Bytes in and out of a directory, a web server or an S3 bucket, behind one small interface."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from fa_cache.stores.base import Store
from fa_cache.stores.directory import DirectoryStore
from fa_cache.stores.http import HttpStore, token_for
from fa_cache.stores.s3 import S3Store
from fa_cache.util import web
from fa_cache.util.errors import UsageError


def open_store(location: str, timeout: float, among: Sequence[str] = ()) -> Store:
    """Makes no request. `among` is every store in use, which decides who gets a token."""
    scheme = location.partition(":")[0].lower() if ":/" in location[2:] else ""
    try:
        if scheme in ("http", "https"):
            return HttpStore(location, timeout, token_for(location, among or [location]))
        if scheme == "s3":
            return S3Store(location, timeout)
        if scheme in ("", "file"):
            return DirectoryStore(web.file_path(location) if scheme else Path(location))
    except ValueError:  # and it is not quoted, because there is no telling where a password ends
        raise UsageError(
            f"the address of an {scheme} store is not a valid URL",
            "check its host and port, and percent-encode any / , ; or @ in a password",
        ) from None
    raise UsageError(
        f"the store {location} is of no known kind",
        "use a path, file://, http(s):// or s3://bucket/prefix (which GCS and R2 speak too)",
    )
