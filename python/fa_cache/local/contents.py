"""What takes up space in a local cache, and the one way in which it is deleted.

Eviction, `prune` and `clean` differ only in which items they choose. Only names that fa-cache gives
are listed, since the cache may be in a folder that also has the user's files.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from fa_cache.local import running
from fa_cache.local.cache import USED, LocalCache
from fa_cache.local.install_record import LOCK, STATE, files_in, read_record
from fa_cache.local.unpacked import COPY_NAME
from fa_cache.model.manifest import Manifest
from fa_cache.source.download import last_check, recorded_size
from fa_cache.stores.base import StoreError
from fa_cache.stores.names import BLOB_NAME, BLOBS
from fa_cache.util import files

_IN_USE = "in use by a running process"


class Category(NamedTuple):
    name: str  # as `clean` prints it
    folder: str  # in the cache
    pattern: str  # of the names in that folder
    lock: Callable[[Path], Path | None] = lambda _path: None  # held while one is being written
    shows_use: bool = True  # whether using one gives it a new time


def _download_lock(path: Path) -> Path:
    return path.with_name(f"{path.name}.lock")


def _build_lock(path: Path) -> Path:
    return path.parents[1] / "locks" / path.name.rpartition("-")[0]


def _install_lock(path: Path) -> Path | None:
    """None on Windows, where any open file keeps its folder from being deleted."""
    return None if os.name == "nt" else path / LOCK


PIECES = Category("pieces", BLOBS, BLOB_NAME)
COPIES = Category("unpacked copies", "spares", COPY_NAME)
WORK = (
    Category("sources", "sources", "(git|sdist)-[0-9a-f]{16}", _download_lock),
    Category("downloads", "sources", "prebuilt-[0-9a-f]{16}", _download_lock),
    Category("toolkits", "sources", r"toolkit-(cuda|zig)-[\d.]+-[\w-]+", _download_lock),
    Category("builds", "builds", ".+-[0-9a-f]{12}-[0-9a-f]{8}", _build_lock),
)
CAPPED = (COPIES, PIECES, *WORK)  # what `max-size` counts
TEMPORARIES = tuple(
    Category("temporary files", folder, files.TEMPORARY_NAME, shows_use=False)
    for folder in ("", "tmp", "sources", "builds", "installs", COPIES.folder, "own", BLOBS)
)
INSTALLS = Category("installs", "installs", ".+-[0-9a-f]{12}", _install_lock)
EVERYTHING = (
    *CAPPED,
    *TEMPORARIES,
    INSTALLS,
    Category("resolved refs", "sources/refs", "[0-9a-f]{32}"),
    Category("records of first calls", USED, "[0-9a-f]{32}"),
    Category("engine dependencies", "", "engine-[0-9a-f]{12}", shows_use=False),
)


class Item(NamedTuple):
    """A file or a folder that is deleted as a whole."""

    root: Path  # of its cache
    category: Category
    path: Path
    used: float
    size: int


class Deleted(NamedTuple):
    items: list[Item]
    kept: dict[Item, str]  # those that were chosen too, each with the reason why it stays

    @property
    def size(self) -> int:
        return sum(item.size for item in self.items)


def _time_and_size(path: Path) -> tuple[float, int]:
    own = path.stat()
    # A download or a kept build has thousands of files, and was measured when it was made.
    if (size := recorded_size(path) if path.is_dir() else own.st_size) is not None:
        return own.st_mtime, size
    stats = [(path / name).lstat() for name in files.walk(path, skip_unreadable=True)]
    return max(each.st_mtime for each in (own, *stats)), sum(each.st_size for each in stats)


def find(roots: Sequence[Path], categories: Iterable[Category]) -> Iterator[Item]:
    """The items of these categories in the caches at `roots`."""
    for category in categories:
        for root in roots:
            for path in files.entries_named(root / category.folder, category.pattern):
                with suppress(OSError):
                    yield Item(root, category, path, *_time_and_size(path))


def _has_users_files(install: Path) -> bool:
    """Whether an install folder has a file that its record does not list."""
    others = set(files.walk(install)).difference(files_in(read_record(install)))
    return not (install / STATE).is_dir() or not all(n.startswith(f"{STATE}/") for n in others)


def _is_loaded(install: Path) -> bool:
    """Whether a program has a library of an install loaded, as far as Linux tells this user."""
    folder = os.fsencode(f"{install.resolve()}/")
    for process in files.entries_named(Path("/proc"), r"\d+"):
        with suppress(OSError):
            if folder in (process / "maps").read_bytes():
                return True
    return False


def _is_the_users(item: Item) -> bool:
    """Whether an item only happens to have one of our names. Ours come with a lock file."""
    lock = item.category.lock(item.path)
    return bool(lock and not lock.exists()) or (
        item.category is INSTALLS and _has_users_files(item.path)
    )


def _why_kept(item: Item) -> str:
    since = running.in_use_since(item.root)
    used = max(item.used, item.path.stat().st_mtime) if item.category.shows_use else math.inf
    if since < math.inf and used >= since:
        return _IN_USE
    if _is_the_users(item):
        return "with files that fa-cache did not write"
    if item.category is INSTALLS and _is_loaded(item.path):
        return _IN_USE
    return "read-only" if item.path.is_dir() and not os.access(item.path, os.W_OK) else ""


def _manifests_by_blob(root: Path) -> dict[str, list[Manifest]]:
    found: dict[str, list[Manifest]] = {}
    for manifest in LocalCache(root).catalog.scan().manifests.values():
        found.setdefault(manifest.blob.sha256, []).append(manifest)
    return found


def delete(
    items: Iterable[Item],
    *,
    excess: float = 0,
    is_unwanted: Callable[[Item], bool] = lambda _item: False,
    dry_run: bool = False,
) -> Deleted:
    """Deletes the unwanted items, and others until `excess` bytes are freed.

    Unpacked copies go first, as they only save a moment, and then what was used longest ago.
    """
    manifests = cache(_manifests_by_blob)

    def delete_one(item: Item) -> str:
        with running.lock_if_free(item.category.lock(item.path)) as is_free:
            if (why := _why_kept(item) if is_free else _IN_USE) or dry_run:
                return why
            if item.category is PIECES:
                for manifest in manifests(item.root).get(item.path.name[:64], ()):
                    LocalCache(item.root).forget(manifest)
            # Renamed first, so that nobody meets half of a folder.
            moved = item.path.rename(item.path.with_name(files.temporary_name()))
            if item.category in WORK:
                files.discard(last_check(item.path))
        files.discard(moved)
        return ""

    result = Deleted([], {})
    items = sorted(items, key=lambda each: (each.category is not COPIES, each.used))
    for root in () if dry_run else {item.root for item in items}:
        running.forget_ended(root)
    for item in items:
        if excess <= 0 and not is_unwanted(item):
            continue
        try:
            why = delete_one(item)
        except FileNotFoundError:  # another process was quicker
            why = ""
        except (OSError, StoreError) as error:
            why = f"not deletable ({getattr(error.__cause__ or error, 'strerror', error)})"
        if why:
            result.kept[item] = why
        else:
            result.items.append(item)
            excess -= item.size
    return result
