"""Keeps the local cache under its size cap. Build trees keep their files, and never notice."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fa_cache.local.cache import LocalCache
from fa_cache.local.spares import SPARE_NAME
from fa_cache.source.download import recorded_size
from fa_cache.stores.base import StoreError
from fa_cache.stores.names import BLOB_NAME, BLOBS
from fa_cache.util import files

# Nothing used more recently goes: a running build may be reading it.
_FOLDER_GRACE = 2 * 86400
_BLOB_GRACE = 3600
# Only names that we give are deleted, as the folder may have been another's before it was a cache.
_DOWNLOAD_NAME = "(git|sdist|prebuilt)-[0-9a-f]{16}|toolkit-cuda-.+"
_BUILD_NAME = ".+-[0-9a-f]{12}-[0-9a-f]{8}"


@dataclass(frozen=True, order=True)
class Item:
    """A file or a folder that can be evicted. The longest unused sorts first."""

    used: float
    size: int
    path: Path


def _item(path: Path) -> Item:
    own = path.stat()
    # A download has thousands of files, which never change.
    if (size := recorded_size(path) if path.is_dir() else own.st_size) is not None:
        return Item(own.st_mtime, size, path)
    stats = [own, *((path / name).lstat() for name in files.walk(path))]
    return Item(max(stat.st_mtime for stat in stats), sum(stat.st_size for stat in stats), path)


def _items(folder: Path, pattern: str) -> Iterator[Item]:
    for path in files.entries_named(folder, pattern):
        with suppress(OSError):
            yield _item(path)


def work_folders(local: LocalCache) -> list[Item]:
    """Downloaded sources, compilers and prebuilt packages, and unfinished builds."""
    items = [*_items(local.sources, _DOWNLOAD_NAME), *_items(local.builds, _BUILD_NAME)]
    return [item for item in items if item.path.is_dir()]


def may_go(item: Item) -> bool:
    """Whether no running build can need `item`, and this user can delete it."""
    if not item.path.is_dir():
        return time.time() - item.used > _BLOB_GRACE
    return time.time() - item.used > _FOLDER_GRACE and os.access(item.path, os.W_OK)


def _sweep(local: LocalCache) -> None:
    others = (local.builds, local.spares.root, local.root / "own", local.root / BLOBS)
    for folder in (local.scratch, local.sources, *others):
        files.sweep(folder, _FOLDER_GRACE)


def _surplus(local: LocalCache, cap: int) -> set[Path]:
    spares = sorted(_items(local.spares.root, SPARE_NAME))  # first: they only save a moment
    others = sorted([*_items(local.root / BLOBS, BLOB_NAME), *work_folders(local)])
    excess, surplus = sum(item.size for item in (*spares, *others)) - cap, set()
    for item in (*spares, *filter(may_go, others)):
        if excess > 0:
            surplus.add(item.path)
            excess -= item.size
    return surplus


def evict(local: LocalCache, cap: int) -> None:
    """Deletes what was used longest ago. Failing to is no reason to fail a build."""
    _sweep(local)
    with suppress(OSError, StoreError):
        if cap and (surplus := _surplus(local, cap)):
            for manifest in local.catalog.scan().manifests.values():
                if local.blob_path(manifest.blob) in surplus:
                    local.forget(manifest)
            for path in surplus:
                files.discard(path)
