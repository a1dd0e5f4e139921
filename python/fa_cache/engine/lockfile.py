"""Writes the lock file that cmake/detail/lock.cmake reads."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fa_cache.engine.tree import open_tree
from fa_cache.local.cache import LocalCache
from fa_cache.lookup import explain
from fa_cache.lookup.search import Plan, resolve
from fa_cache.model.manifest import Manifest
from fa_cache.model.match import cuda_floor
from fa_cache.model.request import Piece, Request
from fa_cache.session import Session
from fa_cache.source.git import git
from fa_cache.stores.base import AbsentError, Store, StoreError
from fa_cache.stores.catalog import Catalog, blob_name
from fa_cache.stores.http import HttpStore
from fa_cache.target import archs, driver
from fa_cache.util import console, files
from fa_cache.util.errors import MissError, UsageError
from fa_cache.util.parallel import in_parallel

FORMAT = 1


@dataclass(frozen=True)
class Asked:
    """The request in the words that CMake will compare with its own."""

    source: str
    kernels: str
    call: str
    archs: Sequence[archs.Arch]


def _has(store: Store, name: str) -> bool:
    try:
        next(store.read(name), None)
    except (AbsentError, StoreError):
        return False
    return True


def _urls(manifest: Manifest, remotes: Sequence[Catalog]) -> list[str]:
    name = blob_name(manifest.blob.sha256)
    return [each.store.public_url(name) for each in remotes if _has(each.store, name)]


def _needs(hits: Sequence[tuple[Piece, Manifest]], request: Request) -> dict[str, object]:
    floors: dict[str, driver.Version] = {}
    for piece, manifest in hits:
        for name, text in manifest.needs.items():
            version = driver.parse_version(text)
            version = cuda_floor(version, piece) if name == "cuda" else version
            floors[name] = max(floors.get(name, ()), version)
    needs = {name: driver.spell_version(version) for name, version in floors.items()}
    if "cuda" in floors:
        needs["driver"] = str(driver.branch_of_cuda(floors["cuda"]))
    libraries = sorted({name for _, manifest in hits for name in manifest.libraries})
    return {**request.host.key, **needs, "libraries": libraries}


def _source_fields(request: Request, typed: str) -> dict[str, str]:
    """A path means nothing on another machine, so what is at it is recorded instead."""
    kind, commit, *subfolder = str(request.source.revision).split("-")
    fields = {"git object": commit if kind == "git" else ""}
    if subfolder:
        fields["git object"] = git("-C", request.source.tree, "rev-parse", "HEAD:./").strip()
    if Path(typed).is_file():
        fields["sdist sha256"] = files.checksum(Path(typed))
    return fields if Path(typed).is_absolute() else {**fields, "source": console.redact(typed)}


def _resolve_in_stores(request: Request, session: Session) -> Plan:
    """With an empty local cache, so that each piece is really downloaded, checked and unpacked."""
    with files.temporary(session.local.scratch) as folder, open_tree(folder / "tree") as tree:
        blank = replace(session, local=LocalCache(folder / "cache"))
        plan = resolve(request, blank, tree)
        if plan.missing:
            raise MissError(explain.describe_miss(plan, blank), "build and publish them first")
    return plan


def _warn_if_private(url: str, timeout: float) -> None:
    folder, _, name = url.rpartition("/")
    if url.startswith("http") and not _has(HttpStore(folder, timeout), name):
        console.warn(f"{folder} cannot be read anonymously, and CMake can log in only by netrc")


def make_lock(request: Request, session: Session, asked: Asked) -> dict[str, object]:
    if not session.remotes:
        raise UsageError("a lock file pins pieces in a store", "name one with --stores")
    if not request.source.revision:
        raise UsageError("a lock file pins a commit, and the source is at none", "commit it first")
    plan = _resolve_in_stores(request, session)
    hits = [
        (piece, plan.hits[piece].manifest) for piece in sorted(plan.pieces, key=lambda p: p.label)
    ]
    urls = in_parallel(lambda hit: _urls(hit[1], session.remotes), hits)
    for url in urls[0]:
        _warn_if_private(url, session.settings.timeout)
    signers = {str(next(k for k in session.keys if k.signed(m))) for _, m in hits if session.keys}
    return {
        "format": FORMAT,
        "package": request.package,
        "request": {
            **_source_fields(request, asked.source),
            "archs": list(
                dict.fromkeys(arch.in_cmake.removesuffix("-real") for arch in asked.archs)
            ),
            "kernels": asked.kernels,
            "call": asked.call,
        },
        "needs": _needs(hits, request),
        "signed by": sorted(signers),
        "pieces": [
            {"name": piece.label, "urls": found, "md5": m.blob.md5, "sha256": m.blob.sha256}
            for (piece, m), found in zip(hits, urls, strict=True)
        ],
    }


def write_lock(document: dict[str, object], path: Path) -> None:
    files.write_if_changed(path, json.dumps(document, indent=2) + "\n")
