"""The local cache, the stores and the keys that one run works with."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from fa_cache.config.settings import Settings
from fa_cache.config.values import FOREIGN_FORMATS, split_format
from fa_cache.local.cache import LocalCache
from fa_cache.model import keys
from fa_cache.model.manifest import LaterManifest, Manifest
from fa_cache.model.manifest_reader import NewerFormatError
from fa_cache.stores import open_store
from fa_cache.stores.base import Store, StoreError
from fa_cache.stores.catalog import Catalog
from fa_cache.util import log
from fa_cache.util.errors import with_fix

if TYPE_CHECKING:
    from fa_cache.artifact.signature import PublicKey

_UNNAMED_ORIGIN = "yes"  # in older manifests, from when there was one foreign format
_recording_an_outage = threading.Lock()


@dataclass(frozen=True)
class Session:
    settings: Settings
    as_asked: Settings  # the same, before any folder stood in for the local cache
    local: LocalCache
    remotes: tuple[Catalog, ...]  # the stores in our own format
    foreign: tuple[tuple[str, Store], ...]  # the others, each after the name of its format
    keys: tuple[PublicKey, ...]
    outages: dict[str, str] = field(default_factory=dict)  # by URL: so each is waited for once

    def open(self, location: str) -> Catalog:
        """The catalog at `location`, with this run's timeout and tokens. It makes no request."""
        return Catalog(_open(location, self.settings))

    @property
    def toolkits(self) -> Path | None:
        """Where a compiler may be downloaded to, if it may."""
        return self.local.sources if self.settings.download_toolkit else None

    def offline(self) -> Session:
        """The same session with the local cache alone."""
        return replace(self, remotes=(), foreign=())

    def is_up(self, catalog: Catalog) -> bool:
        return catalog.url not in self.outages

    @contextmanager
    def surviving_outage(self, catalog: Catalog) -> Iterator[None]:
        """Turns a store's failure into one warning, after which the store is no longer up."""
        try:
            yield
        except (StoreError, NewerFormatError) as error:
            with _recording_an_outage:
                if self.is_up(catalog):
                    what = (
                        f"outage of {error.cause}" if isinstance(error, StoreError) else error.cause
                    )
                    self.outages[catalog.url] = what
                    log.warn(with_fix(f"{what}; going on without it", error))

    def is_signed(self, manifest: Manifest | LaterManifest) -> bool:
        """Whether a trusted key has signed `manifest`."""
        return any(key.signed(manifest) for key in self.keys)

    def why_untrusted(self, manifest: Manifest) -> str:
        """Why `manifest` may not be used here, or "" if it may."""
        # A foreign store does not say how its binaries were built. Naming it is what accepts that.
        origin = manifest.source.facts.get(keys.IMPORTED)
        origin = FOREIGN_FORMATS[0] if origin == _UNNAMED_ORIGIN else origin
        named = (split_format(store)[0] for store in self.settings.stores)
        if origin in FOREIGN_FORMATS and origin not in named:
            return f"it came from a {origin}+ store, and none is named now"
        # A manifest's id covers its blob's hash, so the mark of a local build cannot be borrowed.
        if not self.keys or self.local.ownership(manifest) == "built" or self.is_signed(manifest):
            return ""
        state = "its signature is not a trusted key's" if manifest.signatures else "it is unsigned"
        return f"{state}, and trusted-keys is set"


def _open(location: str, settings: Settings) -> Store:
    among = [split_format(each)[1] for each in (*settings.stores, location)]
    return open_store(among[-1], settings.timeout, among)


def is_writable(folder: Path) -> bool:
    """Whether this user can keep a local cache in `folder`."""
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        # In a shared cache, another user may have made these.
        parts = ("locks", "tmp", "builds", "sources", "own", "v1", "v1/blobs", "v1/manifests")
        made = [path for path in map(folder.joinpath, (".", *parts)) if path.exists()]
        return all(path.is_dir() and os.access(path, os.W_OK) for path in made)
    return False


def _trusted_keys(settings: Settings) -> tuple[PublicKey, ...]:
    if not settings.trusted_keys:
        return ()
    from fa_cache.artifact.signature import parse_public_keys

    return parse_public_keys(settings.trusted_keys)


def open_session(settings: Settings, private: Path | None = None) -> Session:
    """Opens what the settings name, with no request.

    The folder `private` stands in for the local cache when that is off, or cannot be written.
    """
    as_asked = settings
    if private and settings.mode == "off":
        settings = replace(settings, dir=private, stores=())
    elif private and not is_writable(settings.dir):
        log.warn(f"the local cache {settings.dir} cannot be written, so nothing is added to it")
        readable = (str(settings.dir),) if settings.dir.is_dir() else ()
        settings = replace(settings, dir=private, stores=readable + settings.stores)
    stores = [(split_format(each)[0], _open(each, settings)) for each in settings.stores]
    return Session(
        settings,
        as_asked,
        LocalCache(settings.dir),
        remotes=tuple(Catalog(store) for foreign, store in stores if not foreign),
        foreign=tuple((foreign, store) for foreign, store in stores if foreign),
        keys=_trusted_keys(settings),
    )
