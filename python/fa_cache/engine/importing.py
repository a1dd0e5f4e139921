"""Takes missing pieces from importers, which read binaries that someone else built."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from fa_cache.compile.pack import pack_imported
from fa_cache.engine import building, counting
from fa_cache.engine.fetch import fetch_hits
from fa_cache.engine.job import Job
from fa_cache.lookup import offers
from fa_cache.model.piece import Piece
from fa_cache.model.request import Finish, Importer, Offer
from fa_cache.target.budget import job_budget
from fa_cache.util import files
from fa_cache.util.locks import locked
from fa_cache.util.parallel import in_parallel

_MOST_PACKED_AT_ONCE = 4  # each takes about 70 MB


def _check_the_rest_can_be_compiled(job: Job) -> None:
    """Raises now the error that a compile would, of the pieces that no importer may have."""
    ahead = replace(job.plan, offered={})
    for importer, offer in offers.ask_each(ahead, job.session):
        ahead.offered |= dict.fromkeys(offer.pieces, importer.name)
    building.check_can_compile(job._replace(plan=ahead))


def import_missing(job: Job) -> None:
    """Asks each importer for what the plan still lacks, and stages what it has."""
    plan, session = job.plan, job.session
    if session.settings.mode == "auto" and plan.request.lacks_a_compiler():
        _check_the_rest_can_be_compiled(job)
    for importer, offer in offers.ask_each(plan, session) if session.reads_caches else ():
        if not offer.pieces:
            continue
        first = _prerequisites(offer, importer, job)
        is_forbidden = first.plan.missing and session.settings.mode != "auto"
        if is_forbidden:
            offers.record(offer, importer, plan)
        else:
            _import(importer, offer.pieces, first, job)
        for piece in set(first.plan.pieces) - set(plan.pieces):  # another shard's
            plan.hits.pop(piece, None)
            plan.built.pop(piece, None)
        if is_forbidden:
            return


def _prerequisites(offer: Offer, importer: Importer, job: Job) -> Job:
    """The job for what an import is checked against, with its hits staged.

    Its plan shares its hits and its builds with that of `job`.
    """
    offered = dict.fromkeys(offer.pieces, importer.name)
    plan = replace(job.plan, pieces=list(offer.needs_first), offered=offered, can_fall_back=False)
    if offer.needs_first:
        fetch_hits(job._replace(plan=plan))
    return job._replace(plan=plan)


def _compile(first: Job, meanwhile: Callable[[], object]) -> None:
    if first.plan.missing:
        building.check_can_compile(first)
        first.reporter.compiling_for_import(first.plan)
        building.compile_missing(first, meanwhile)


def _cache(importer: Importer, pieces: Sequence[Piece], first: Job, job: Job, work: Path) -> None:
    """Packs those of `pieces` that `importer` has. A search then says whether they run here."""
    plan, session = job.plan, job.session

    @cache
    def unpack() -> Finish | None:
        with offers.surviving_faults(importer, plan, session):
            work.mkdir()
            return importer.unpack(pieces, plan.request, work)
        return None

    _compile(first, meanwhile=unpack)
    if not (finish := unpack()):
        return
    imported = []
    with offers.surviving_faults(importer, plan, session):
        for each in finish({piece: job.tree.folder_of(piece) for piece in first.plan.pieces}):
            imported.append(each)  # one by one, as it may go on to say which others it lacks
    plan.cache_grew |= bool(imported)
    with offers.surviving_faults(importer, plan, session):
        threads = min(job_budget().cores, _MOST_PACKED_AT_ONCE)
        in_parallel(
            lambda each: pack_imported(plan.request, each, session.local), imported, threads
        )


def _import(importer: Importer, pieces: Sequence[Piece], first: Job, job: Job) -> None:
    plan, session, start = job.plan, job.session, time.monotonic()
    with locked(session.local.lock(f"import-{files.digest(importer.name, 8)}"), "another import"):
        fetch_hits(job.offline())  # an import that we waited for may have brought them
        if wanted := [piece for piece in pieces if piece in plan.missing]:
            with files.temporary(session.local.scratch) as work:
                _cache(importer, wanted, first, job, work)
    fetch_hits(job.offline())
    if imported := plan.hits.keys() & wanted:
        for piece in imported:
            plan.hits[piece] = replace(plan.hits[piece], store=importer.name, is_imported=True)
            plan.seconds[piece] = time.monotonic() - start
        counting.count_arrivals(plan, session, imported)
        job.publisher()()
