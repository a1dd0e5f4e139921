"""The local cache, the stores and the keys that one run works with.

`work_with` is the one place that decides what happens when the local cache cannot be used.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from fa_cache.config.settings import Settings
from fa_cache.config.values import FOREIGN_FORMATS, split_format
from fa_cache.local import health
from fa_cache.local.cache import LocalCache, Ownership
from fa_cache.model import keys
from fa_cache.model.manifest import Blob, LaterManifest, Manifest
from fa_cache.model.manifest_reader import NewerFormatError
from fa_cache.stores import open_store
from fa_cache.stores.base import Store, StoreError
from fa_cache.stores.catalog import Catalog
from fa_cache.stores.names import PREFIX
from fa_cache.target.toolkit import Downloads
from fa_cache.util import files, log
from fa_cache.util.errors import FaCacheError, with_fix

if TYPE_CHECKING:
    from fa_cache.artifact.signature import PublicKey

Result = TypeVar("Result")

_recording_an_outage = threading.Lock()


class PublishingState:
    """What one run's publishers share."""

    def __init__(self) -> None:
        self.targets: list[Catalog] = []  # that may be writable, in order
        self.sent: set[str] = set()  # the ids of manifests
        self.not_before = 0.0  # when to try again after a fault, by time.monotonic()
        self.last_fault = ""


@dataclass(frozen=True)
class Session:
    settings: Settings
    as_asked: Settings  # the same, before mode=off took the caches out of them
    local: LocalCache
    remotes: tuple[Catalog, ...]  # the stores in our own format
    foreign: tuple[tuple[str, Store], ...]  # the others, each after the name of its format
    keys: tuple[PublicKey, ...]
    outages: dict[str, str] = field(default_factory=dict)  # by URL: so each is waited for once
    publishing: PublishingState = field(default_factory=PublishingState)
    # Of the local cache and its fallback, the one that is not `local` now.
    read_only: LocalCache | None = None
    has_fallback: bool = False  # if the local cache fails, the work is redone in the fallback

    def open(self, location: str) -> Catalog:
        """The store at `location`, with this run's timeout and tokens. It makes no request."""
        return Catalog(_open(location, self.settings))

    def open_site(self, url: str) -> Store:
        """A site to download from. It is not a store, so it is never sent a store's token."""
        return open_store(url, self.settings.timeout, _locations(self.settings))

    @property
    def reads_caches(self) -> bool:
        """Whether the mode lets a piece come from anywhere but the compiler."""
        return self.settings.mode in ("auto", "require")

    @property
    def caches(self) -> list[LocalCache]:
        return [self.local, *filter(None, [self.read_only])]

    @property
    def after_local(self) -> list[Catalog]:
        """Where to look for what `local` lacks, in order."""
        return [*(each.catalog for each in self.caches[1:]), *self.remotes]

    def ownership(self, manifest: Manifest) -> Ownership | None:
        """How this machine came by `manifest`, as far as either cache can say."""
        for cache in self.caches:
            with suppress(OSError):
                if mark := cache.ownership(manifest):
                    return mark
        return None

    def verified(self, blob: Blob) -> Path:
        """The file of a blob that is on this machine, after checking it once more."""
        holders = (each for each in self.caches if os.access(each.blob_path(blob), os.R_OK))
        return next(holders, self.local).verified(blob)

    def raise_if_cache_fault(self, error: FaCacheError | OSError) -> None:
        """Raises `error` if it is the local cache's, so that `work_with` uses the fallback."""
        if self.has_fallback and health.fault_of(self.local.root, error):
            raise error

    @property
    def toolkits(self) -> Downloads | None:
        """Where a compiler may be downloaded, if it may."""
        if not self.settings.download_toolkit:
            return None
        return Downloads(self.local.sources, self.settings.timeout, self.settings.bundles)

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
            if catalog == self.local.catalog:
                self.raise_if_cache_fault(error)
            with _recording_an_outage:
                if self.is_up(catalog):
                    what = error.summary if isinstance(error, StoreError) else error.cause
                    self.outages[catalog.url] = what
                    log.warn(with_fix(f"{what}; going on without it", error))

    def is_signed(self, manifest: Manifest | LaterManifest) -> bool:
        """Whether a trusted key has signed `manifest`."""
        return any(key.signed(manifest) for key in self.keys)

    def why_untrusted(self, manifest: Manifest) -> str:
        """Why `manifest` may not be used here, or "" if it may."""
        # A foreign store does not say how its binaries were built. Naming it is what accepts that.
        origin = manifest.source.facts.get(keys.IMPORTED)
        named = (split_format(store)[0] for store in self.settings.stores)
        if origin in FOREIGN_FORMATS and origin not in named:
            return f"it came from a {origin}+ store, and none is named now"
        # A manifest's id covers its blob's hash, so the mark of a local build cannot be borrowed.
        if not self.keys or self.ownership(manifest) == "built" or self.is_signed(manifest):
            return ""
        state = "its signature is not a trusted key's" if manifest.signatures else "it is unsigned"
        return f"{state}, and trusted-keys is set"


def _locations(settings: Settings) -> list[str]:
    return [split_format(each)[1] for each in settings.stores]


def _open(location: str, settings: Settings) -> Store:
    location = split_format(location)[1]
    return open_store(location, settings.timeout, [*_locations(settings), location])


def _trusted_keys(settings: Settings) -> tuple[PublicKey, ...]:
    if not settings.trusted_keys:
        return ()
    from fa_cache.artifact.signature import parse_public_keys

    return parse_public_keys(settings.trusted_keys)


def _session(settings: Settings, local: LocalCache, second: Path | None = None) -> Session:
    stores = [(split_format(each)[0], _open(each, settings)) for each in settings.stores]
    return Session(
        settings,
        settings,
        local,
        remotes=tuple(Catalog(store) for foreign, store in stores if not foreign),
        foreign=tuple((foreign, store) for foreign, store in stores if foreign),
        keys=_trusted_keys(settings),
        read_only=LocalCache(second) if second and os.path.isdir(second / PREFIX) else None,  # noqa: PTH112
    )


def _with_its_cache(settings: Settings, fallback: Path, why_no_builds: str) -> Session:
    local = LocalCache(settings.dir, fallback if why_no_builds else None, why_no_builds)
    return _session(settings, local, fallback)


def _fallback_for(settings: Settings) -> Path:
    return files.personal_folder(str(settings.dir))


def open_session(settings: Settings, fallback: Path | None = None) -> Session:
    """Opens the cache and the stores for a command such as `list` or `prune`. It asks no server.

    Its local cache is the real one even if that is full or read-only. Only its scratch files move.
    """
    why = next(filter(None, health.examine(settings.dir)), "")
    return _with_its_cache(settings, fallback or _fallback_for(settings), why)


def _work_uncached(
    settings: Settings, work: Callable[[Session], Result], folder: Path | None
) -> Result:
    with (
        nullcontext(folder) if folder else files.temporary(files.personal_folder("off")) as scratch
    ):
        session = _session(replace(settings, dir=scratch, stores=()), LocalCache(scratch))
        return work(replace(session, as_asked=settings))


def work_with(
    settings: Settings, work: Callable[[Session], Result], fallback: Path | None = None
) -> Result:
    """Does `work`, which gets pieces and can be repeated, whatever state the local cache is in.

    If the cache cannot be written, now or at any time during the work, the folder `fallback` takes
    its place and the cache is only read. That folder is in the build folder, if there is one.
    """
    if settings.mode == "off":
        return _work_uncached(settings, work, fallback)
    root, fallback = settings.dir, fallback or _fallback_for(settings)
    why, why_no_builds = health.examine(root)
    outages: dict[str, str] = {}
    if not why:
        session = _with_its_cache(settings, fallback, why_no_builds)
        try:
            return work(replace(session, outages=outages, has_fallback=True))
        except (FaCacheError, OSError) as error:
            if not (why := health.fault_of(root, error)):
                raise
    fault = f"the local cache {root} cannot be used ({why})"
    fix = "FA_CACHE_DIR moves the cache, and `fa-cache clean` empties it"
    if health.examine(fallback).why_unwritable:
        raise FaCacheError(f"{fault}, and nor can the build folder or TMPDIR", fix)
    log.warn(f"{fault}; going on in {fallback}\n  {fix}")
    return work(replace(_session(settings, LocalCache(fallback), root), outages=outages))
