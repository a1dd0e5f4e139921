"""Writes the lock file that cmake/detail/lock.cmake reads."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fa_cache.engine.call import Call
from fa_cache.engine.provide import provide
from fa_cache.local.cache import LocalCache
from fa_cache.lookup.plan import Plan
from fa_cache.model import keys
from fa_cache.model.manifest import Manifest
from fa_cache.model.match import minimum_cuda
from fa_cache.model.piece import Piece
from fa_cache.model.request import Request
from fa_cache.session import Session
from fa_cache.source.git import git
from fa_cache.source.revision import Revision
from fa_cache.stores import open_object
from fa_cache.stores.base import AbsentError, NoPlainUrlError, Store, StoreError
from fa_cache.stores.names import blob_name
from fa_cache.target.driver import branch_of_cuda
from fa_cache.target.version import Version
from fa_cache.util import files, log
from fa_cache.util.errors import MissError, UsageError
from fa_cache.util.parallel import in_parallel
from fa_cache.util.redaction import redact

FORMAT = 1


def _has(store: Store, name: str) -> bool:
    try:
        next(store.read(name), None)
    except (AbsentError, StoreError):
        return False
    return True


def _with_plain_urls(session: Session) -> Session:
    """The same session, less the stores that CMake could not download from."""
    usable, faults = [], []
    for catalog in session.remotes:
        try:
            with session.surviving_outage(catalog):
                catalog.store.public_url(blob_name("0" * 64))
            usable.append(catalog)
        except NoPlainUrlError as error:
            faults.append(f"a lock file needs plain URLs, and {error.cause}")
    if not usable:
        fix = "`fa-cache copy` the pieces to a bucket or a web server's folder, and lock that"
        raise UsageError(faults[0], fix)
    for fault in faults:
        log.warn(f"{fault}; leaving it out")
    return replace(session, remotes=tuple(usable))


def _urls(manifest: Manifest, session: Session) -> list[str]:
    name, stores = blob_name(manifest.blob.sha256), filter(session.is_up, session.remotes)
    return [each.store.public_url(name) for each in stores if _has(each.store, name)]


def _needs(hits: Sequence[tuple[Piece, Manifest]], request: Request) -> dict[str, object]:
    """The platform, and all that the pieces together need of a host."""
    minimums: dict[str, Version] = {}
    for piece, manifest in hits:
        for name, version in manifest.needs.items():
            version = minimum_cuda(version, piece) if name == "cuda" else version
            minimums[name] = max(minimums.get(name, version), version)
    needs = {name: str(version) for name, version in minimums.items()}
    if "cuda" in minimums:
        needs["driver"] = str(branch_of_cuda(minimums["cuda"]))
    libraries = sorted({name for _, manifest in hits for name in manifest.libraries})
    return {**keys.platform_key(request.host), **needs, "libraries": libraries}


def _source_fields(request: Request, revision: Revision, typed: str) -> dict[str, str]:
    """How CMake can recognise the source. For a path, that is by what is there."""
    fields = {"git object": revision.commit or ""}
    if revision.subfolder:
        fields["git object"] = git("-C", request.source.tree, "rev-parse", "HEAD:./").strip()
    if "://" not in typed and Path(typed).is_file():
        fields["sdist sha256"] = files.checksum(Path(typed))
    return fields if Path(typed).is_absolute() else {**fields, "source": redact(typed)}


def _fetch_from_stores(request: Request, session: Session) -> Plan:
    """Downloads, checks and unpacks every piece, by starting with an empty local cache."""
    settings = replace(session.settings, mode="require")
    with files.temporary(session.local.scratch) as folder, log.only_warnings():
        empty = LocalCache(folder / "cache")
        stores_alone = replace(session, settings=settings, local=empty, read_only=None)
        try:
            return provide(replace(request, importers=()), stores_alone, folder / "tree")
        except MissError as error:
            fix = "build and publish them first, or `fa-cache copy` them from a store that has them"
            raise type(error)(error.cause, fix) from None


def _warn_if_private(url: str, timeout: float) -> None:
    store, name = open_object(url, timeout)
    if not _has(store, name):
        log.warn(f"{store.url} cannot be read anonymously, and CMake can log in only by netrc")


def make_lock(request: Request, session: Session, call: Call | None) -> dict[str, object]:
    """The lock file's JSON. `call` is the saved call that made `request`, if one did."""
    if not session.remotes:
        raise UsageError("a lock file pins pieces in a store", "name one with --stores")
    if not (revision := request.source.revision):
        raise UsageError(
            "a lock file pins a commit, and the source is not a clean git checkout",
            "commit it first",
        )
    session = _with_plain_urls(session)
    plan = _fetch_from_stores(request, session)
    hits = [
        (piece, plan.hits[piece].manifest) for piece in sorted(plan.pieces, key=lambda p: p.label)
    ]
    urls = in_parallel(lambda hit: _urls(hit[1], session), hits)
    for url in urls[0]:
        _warn_if_private(url, session.settings.timeout)
    signers = {str(next(k for k in session.keys if k.signed(m))) for _, m in hits if session.keys}
    typed = call.source_as_typed if call else request.source_text
    archs = (arch.in_cmake.removesuffix("-real") for arch in request.archs_served())
    observed = {asked: found for _, each in hits for asked, found in each.observed.items()}
    conditions = request.lock_conditions(observed, plan.source_facts)
    if why := conditions.get("engine"):
        log.warn(f"CMake will not use this lock by itself, because {why}")
    return {
        "format": FORMAT,
        "package": request.package,
        "request": {
            **_source_fields(request, revision, typed),
            "archs": list(dict.fromkeys(archs)),
            "kernels": request.kernels,
            "call": call.digest if call else "",
        },
        "needs": _needs(hits, request),
        **({"observed": conditions} if conditions else {}),
        "signed by": sorted(signers),
        "pieces": [
            {"name": piece.label, "urls": found, "md5": m.blob.md5, "sha256": m.blob.sha256}
            | {"size": m.blob.size}
            for (piece, m), found in zip(hits, urls, strict=True)
        ],
    }


def write_lock(document: dict[str, object], path: Path) -> None:
    files.write_if_changed(path, json.dumps(document, indent=2) + "\n")
