"""Deletes pieces in the reverse order of publishing, so that readers never meet half of one."""

from __future__ import annotations

import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from fa_cache.local import evict
from fa_cache.model.manifest import Blob, Manifest, NewerFormatError
from fa_cache.session import Session
from fa_cache.stores.base import Entry
from fa_cache.stores.catalog import BLOBS, PREFIX, Catalog, Listing, blob_name, indexes_of
from fa_cache.upkeep.verify import damaged_blobs
from fa_cache.util import files
from fa_cache.util.errors import UsageError
from fa_cache.util.parallel import in_parallel

# A blob that no manifest names may be a running publisher's, until it is this old.
_ORPHAN_AGE = 86400


@dataclass(frozen=True)
class Policy:
    older_than: float | None = None
    max_size: int | None = None
    keep_commits: int | None = None
    keep: tuple[str, ...] = ()
    damaged: bool = False

    def __post_init__(self) -> None:
        if (self.older_than, self.max_size, self.keep_commits) == (None,) * 3 and not self.damaged:
            raise UsageError(
                "prune was not told what to delete",
                "give --older-than, --max-size, --keep-commits or --damaged",
            )
        if self.max_size == 0:
            raise UsageError("--max-size 0 means no cap", "to delete everything: --keep-commits 0")
        if self.keep_commits is not None and self.keep_commits < 0:
            raise UsageError("--keep-commits cannot be negative", "give the number to keep")


@dataclass(frozen=True)
class Pruned:
    manifests: list[Manifest]
    freed: int


def _pinned(listing: Listing, keep: tuple[str, ...]) -> set[str]:
    pinned: set[str] = set()
    for name in keep:
        found = {key for key, each in listing.manifests.items() if each.source.is_named(name)}
        if not found:
            raise UsageError(f"--keep {name} matches no piece", "name a commit or a release in it")
        pinned |= found
    return pinned


def choose(listing: Listing, policy: Policy, now: float) -> list[Manifest]:
    """The manifests that any of the policy's limits rules out."""
    newest_first = sorted(listing.manifests.values(), key=lambda m: (-listing.modified[m.id], m.id))
    pinned = _pinned(listing, policy.keep)
    # A commit's pieces stand or fall together: it is as new as its newest.
    ranks: dict[tuple[str, str], int] = {}
    commits: Counter[str] = Counter()
    for manifest in newest_first:
        if (commit := (manifest.package, manifest.indexes[-1])) not in ranks:
            ranks[commit] = commits[manifest.package]
            commits[manifest.package] += 1
    kept = {listing.manifests[each].blob for each in pinned}
    size, full, doomed = sum(blob.size for blob in kept), False, []
    for manifest in (each for each in newest_first if each.id not in pinned):
        rank, age = (
            ranks[manifest.package, manifest.indexes[-1]],
            now - listing.modified[manifest.id],
        )
        expired = policy.older_than is not None and age > policy.older_than
        surplus = policy.keep_commits is not None and rank >= policy.keep_commits
        added = 0 if expired or surplus or manifest.blob in kept else manifest.blob.size
        full |= bool(added) and policy.max_size is not None and size + added > policy.max_size
        if expired or surplus or (added and full):
            doomed.append(manifest)
        else:
            kept.add(manifest.blob)
            size += added
    return doomed


def _heirs(doomed: list[Manifest], listing: Listing) -> list[Manifest]:
    """The manifests that must now be filed by content, since the one that they repeat is going."""
    gone = {each.id for each in doomed}
    kept: dict[Blob, list[Manifest]] = {}
    for key in sorted(listing.manifests.keys() - gone, key=lambda key: -listing.modified[key]):
        kept.setdefault(listing.manifests[key].blob, []).append(listing.manifests[key])
    heirs: list[Manifest] = []
    for old in doomed:
        if old.source.content and (indexes_of(old)[0], old.id) in listing.filed:
            for new in kept.get(old.blob, ()):
                if new.repeats(old) and not any(new == heir or new.repeats(heir) for heir in heirs):
                    heirs.append(new)
    return heirs


def _blob_names(manifests: list[Manifest]) -> set[str]:
    return {blob_name(each.blob.sha256) for each in manifests}


def _garbage(entries: list[Entry], doomed: list[Manifest], kept: Listing) -> list[Entry]:
    released, used = _blob_names(doomed), _blob_names(list(kept.manifests.values()))

    def abandoned(entry: Entry) -> bool:
        # A manifest that cannot be read may name any blob.
        orphan = entry.name.startswith(BLOBS) and not kept.faults
        litter = orphan or f"/{files.TEMPORARY}" in entry.name
        return litter and time.time() - entry.modified > _ORPHAN_AGE

    return [e for e in entries if e.name not in used and (e.name in released or abandoned(e))]


def prune_store(catalog: Catalog, session: Session, policy: Policy, *, dry_run: bool) -> Pruned:
    catalog.check_format()
    local = session.local if catalog == session.local.catalog else None
    entries, listing = list(catalog.store.list(f"{PREFIX}/")), catalog.scan()
    if local:  # its blobs are touched whenever they are used
        used = {entry.name: entry.modified for entry in entries}
        for manifest in listing.manifests.values():
            listing.modified[manifest.id] = used.get(blob_name(manifest.blob.sha256), 0)
    doomed = choose(listing, policy, time.time())
    if policy.damaged:
        damaged = damaged_blobs(catalog, listing.manifests.values(), session.local.scratch)
        doomed += [m for m in listing.manifests.values() if m.blob in damaged and m not in doomed]
    if dry_run:
        gone = {each.id for each in doomed}
        left = {key: each for key, each in listing.manifests.items() if key not in gone}
        kept = Listing(left, faults=listing.faults)
        return Pruned(doomed, sum(entry.size for entry in _garbage(entries, doomed, kept)))

    def drop(manifests: list[Manifest], also_reindex: list[str]) -> None:
        in_parallel(local.forget if local else catalog.remove, manifests)
        indexes = also_reindex + [index for each in manifests for index in indexes_of(each)]
        if indexes and not local:
            catalog.reindex(indexes)

    for name, fault in listing.faults.items():
        if policy.damaged and not isinstance(fault, NewerFormatError):
            catalog.store.delete(name)
    for heir in _heirs(doomed, listing):
        catalog.add(heir, indexes_of(heir)[:1])
    drop(doomed, catalog.stored_indexes() if policy.damaged else [])
    # Looked at afresh, before and after: a publisher may have begun to use one of these blobs.
    garbage = _garbage(entries, doomed, catalog.scan())
    in_parallel(lambda entry: catalog.store.delete(entry.name), garbage)
    deleted = {entry.name for entry in garbage}
    late = [m for m in catalog.scan().manifests.values() if blob_name(m.blob.sha256) in deleted]
    drop([m for m in late if not list(catalog.store.list(blob_name(m.blob.sha256)))], [])

    if local:
        local.spares.drop_all_but([each.blob for each in catalog.scan().manifests.values()])
    freed = sum(entry.size for entry in garbage)
    for item in evict.work_folders(local) if local and policy.older_than is not None else []:
        if evict.is_idle(item) and time.time() - item.used > (policy.older_than or 0):
            with suppress(OSError):
                files.remove(item.path)
                freed += item.size
    return Pruned(doomed, freed)
