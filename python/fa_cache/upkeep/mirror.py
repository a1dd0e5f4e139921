"""Copies pieces from one store to another."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from fa_cache.local.cache import LocalCache
from fa_cache.model.manifest import Blob, Manifest
from fa_cache.session import Session
from fa_cache.stores.catalog import Catalog
from fa_cache.target.archs import Arch, parse_archs, spell
from fa_cache.upkeep.publish import Outcome, Sender, signing_key
from fa_cache.util import console, files
from fa_cache.util.errors import FaCacheError, UsageError

# Pieces are copied in batches, so that a large store needs no more scratch space than this.
_BATCH = 2 * 10**9


@dataclass(frozen=True)
class Selection:
    package: str = ""
    commit: str = ""
    archs: str = ""

    def admits(self, manifest: Manifest, gpus: tuple[Arch, ...]) -> bool:
        held = parse_archs(" ".join(manifest.archs)) if gpus and manifest.archs else ()
        return (
            self.package in ("", manifest.package)
            and (not self.commit or manifest.source.is_named(self.commit))
            and (not held or any(arch.runs_on(gpu) for arch in held for gpu in gpus))
        )


def _batches(manifests: list[Manifest]) -> list[list[Manifest]]:
    batches: list[list[Manifest]] = [[]]
    size = 0
    for manifest in sorted(manifests, key=lambda each: each.blob.sha256):
        if size > _BATCH:
            batches.append([])
            size = 0
        batches[-1].append(manifest)
        size += manifest.blob.size
    return batches


def _selected(source: Catalog, session: Session, selection: Selection) -> list[Manifest]:
    listing = source.everything()
    for name, fault in listing.faults.items():
        console.warn(f"skipping {source.url}/{name}: {fault.cause}")
    gpus = parse_archs(selection.archs) if selection.archs else ()
    chosen = [each for each in listing.manifests.values() if selection.admits(each, gpus)]
    with_code = [each for each in chosen if each.archs]
    lacking = [gpu for gpu in gpus if not any(selection.admits(m, (gpu,)) for m in with_code)]
    if lacking or not chosen:
        what = f"piece for {spell(lacking)}" if lacking else "such piece"
        raise UsageError(f"{source.url} has no {what}", "`fa-cache list` shows what it has")
    trusted = [each for each in chosen if not session.distrust(each)]
    if not trusted:
        raise FaCacheError(
            f"no piece of {source.url} is trusted: {session.distrust(chosen[0])}",
            "to sign a store for the first time, leave out trusted-keys",
        )
    if skipped := len(chosen) - len(trusted):
        console.warn(
            f"skipping {console.plural(skipped, 'piece')} that a build here would not trust"
        )
    return trusted


def copy_pieces(
    source: Catalog, target: Catalog, session: Session, selection: Selection, *, dry_run: bool
) -> list[Outcome]:
    """Signatures travel with the pieces. With a signing key, ours is added."""
    outcomes = []
    for batch in _batches(_selected(source, session, selection)):
        with files.temporary(session.local.scratch) as folder:

            def download(blob: Blob, folder: Path = folder) -> Path:
                return LocalCache(folder).download(source.store, blob)

            outcomes += Sender(target, download, signing_key(session), dry_run).send(batch)
    return outcomes
