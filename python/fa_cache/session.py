"""The local cache, the stores and the keys that one run works with."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from fa_cache.artifact.signature import PublicKey, parse_public_keys
from fa_cache.config.settings import Settings
from fa_cache.local.cache import LocalCache
from fa_cache.model.manifest import Manifest
from fa_cache.stores import open_store
from fa_cache.stores.base import Store
from fa_cache.stores.catalog import Catalog
from fa_cache.util import console

PADDLE = "paddle+"
IMPORTED = "imported"  # a fact of the pieces that came from such a store


@dataclass(frozen=True)
class Session:
    settings: Settings
    local: LocalCache
    remotes: tuple[Catalog, ...]
    paddles: tuple[Store, ...]  # the stores in Paddle's format, which are asked last
    keys: tuple[PublicKey, ...]
    outages: dict[str, str] = field(default_factory=dict)  # by URL: so each is waited for once

    def open(self, location: str) -> Catalog:
        return _open(location, self.settings)

    @property
    def toolkits(self) -> Path | None:
        """Where a compiler may be downloaded to, if it may."""
        return self.local.sources if self.settings.download_toolkit else None

    def offline(self) -> Session:
        return replace(self, remotes=(), paddles=())

    def is_signed(self, manifest: Manifest) -> bool:
        return any(key.signed(manifest) for key in self.keys)

    def distrust(self, manifest: Manifest) -> str:
        """Why `manifest` may not be used here, or ""."""
        paddle = any(store.startswith(PADDLE) for store in self.settings.stores)
        if IMPORTED in manifest.source.facts and not paddle:
            return "it came from a paddle+ store, and none is named now"
        # A manifest's id covers its blob's hash, so the mark of a local build cannot be borrowed.
        if not self.keys or self.local.ownership(manifest) == "built" or self.is_signed(manifest):
            return ""
        state = "its signature is not a trusted key's" if manifest.signatures else "it is unsigned"
        return f"{state}, and trusted-keys is set"


def _open(location: str, settings: Settings) -> Catalog:
    among = [each.removeprefix(PADDLE) for each in (*settings.stores, location)]
    return Catalog(open_store(location.removeprefix(PADDLE), settings.timeout, among))


def _writable(folder: Path) -> bool:
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        # In a shared cache, another user may have made these.
        parts = ("locks", "tmp", "builds", "sources", "own", "v1", "v1/blobs", "v1/manifests")
        made = [path for path in map(folder.joinpath, (".", *parts)) if path.exists()]
        return all(path.is_dir() and os.access(path, os.W_OK) for path in made)
    return False


def open_session(settings: Settings, private: Path | None = None) -> Session:
    """`private` stands in for the local cache when that is off, or cannot be written."""
    if private and settings.mode == "off":
        settings = replace(settings, dir=private, stores=())
    elif private and not _writable(settings.dir):
        console.warn(f"the local cache {settings.dir} cannot be written, so nothing is added to it")
        readable = (str(settings.dir),) if settings.dir.is_dir() else ()
        settings = replace(settings, dir=private, stores=readable + settings.stores)
    remotes = [_open(each, settings) for each in settings.stores if not each.startswith(PADDLE)]
    paddles = [_open(each, settings).store for each in settings.stores if each.startswith(PADDLE)]
    keys = parse_public_keys(settings.trusted_keys)
    return Session(settings, LocalCache(settings.dir), tuple(remotes), tuple(paddles), keys)
