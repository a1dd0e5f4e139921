"""Brings hits into the local cache, verifies them, and stages them in the install folder."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from fa_cache.engine import counting
from fa_cache.engine.job import Job
from fa_cache.engine.tree import Tree
from fa_cache.lookup.plan import LOCAL, Candidate, Plan
from fa_cache.lookup.search import Search
from fa_cache.model import keys
from fa_cache.model.manifest import Manifest, Origin
from fa_cache.model.piece import Piece
from fa_cache.session import Session
from fa_cache.stores.base import AbsentError, StoreError
from fa_cache.stores.catalog import Catalog
from fa_cache.util import log, wording
from fa_cache.util.errors import DamagedError, describe_error, with_fix
from fa_cache.util.parallel import in_parallel

Advance = Callable[[int], None]  # is told the size of each chunk of a download


@contextmanager
def _updating_the_cache() -> Iterator[None]:
    """Turns a failure to write the local cache's records into a warning."""
    try:
        yield
    except (StoreError, OSError) as error:
        log.warn(f"cannot update the local cache: {describe_error(error)}")


class _Fetcher:
    """Fetches the hits of one catalog."""

    def __init__(self, plan: Plan, session: Session, tree: Tree, catalog: Catalog) -> None:
        self.plan, self.session, self.tree, self.catalog = plan, session, tree, catalog
        self.local = session.local
        self.failures: dict[Piece, str] = {}

    def fetch_all(self, hits: Mapping[Piece, Candidate]) -> None:
        total, done = sum(hit.manifest.blob.size for hit in hits.values()), 0
        progress = log.no_progress()
        if self.catalog != self.local.catalog:
            what = f"{wording.plural(len(hits), 'piece')}, {wording.size(total)}"
            log.say(f"downloading {what}, from {self.catalog.url}")
            progress = log.progress("downloading", in_bytes=True)
        with progress as show:

            def advance(count: int) -> None:
                nonlocal done
                done += count
                show(done, total)

            in_parallel(lambda piece: self._fetch(piece, hits[piece], advance), list(hits))

    def _fetch(self, piece: Piece, hit: Candidate, advance: Advance) -> None:
        try:
            if self.session.is_up(self.catalog):
                with self.session.surviving_outage(self.catalog):
                    start = time.monotonic()
                    self._stage(hit, advance)
                    self.plan.seconds[piece] = time.monotonic() - start
                    self._record_revision(hit.manifest)
                    return
            self.failures[piece] = "the store stopped answering"
        except (DamagedError, AbsentError, OSError) as error:
            if isinstance(error, OSError):
                self.session.raise_if_cache_fault(error)
            self.failures[piece] = reason = describe_error(error)
            log.warn(with_fix(f"rejected {piece.label} from {hit.store}: {reason}", error))
            if hit.store == LOCAL and not self.local.blob_path(hit.manifest.blob).exists():
                with _updating_the_cache():
                    self.local.forget(hit.manifest)

    def _stage(self, hit: Candidate, advance: Advance) -> None:
        """Puts the piece in the local cache, and unpacks it unless it is installed already."""
        blob = hit.manifest.blob
        with self.tree.staging(hit.form, hit.manifest) as folder:
            if hit.store != LOCAL:
                self.local.download(self.catalog.store, blob, folder, advance)
                self.plan.cache_grew = True
                with _updating_the_cache():
                    self.local.add(hit.manifest)
            elif folder is None:
                self.local.touch(blob)
            elif self.local.unpack(blob, folder):
                self.plan.cache_grew = True

    def _record_revision(self, manifest: Manifest) -> None:
        """Files a hit by content under this revision too, so that the next needs no source."""
        request = self.plan.request
        revision = request.source.revision
        if (
            revision
            and not request.is_of_this_revision(manifest, {})
            and not request.source.edited()
        ):
            with _updating_the_cache():
                theirs = {k: v for k, v in manifest.source.facts.items() if k in keys.OF_A_BUILD}
                facts = {**theirs, **self.plan.facts()}
                origin = Origin(revision, manifest.source.content, facts)
                own = self.session.ownership(manifest) or "derived"
                self.local.add(replace(manifest.unsigned, source=origin), own)


def _fetch(
    hits: Mapping[Piece, Candidate], plan: Plan, session: Session, tree: Tree
) -> dict[Piece, str]:
    """Stages `hits` in `tree`. Returns those that could not be, each with the reason."""
    for piece in (piece for piece, hit in hits.items() if not hit.catalog):
        tree.keep(piece)
    failures: dict[Piece, str] = {}
    for catalog in dict.fromkeys(hit.catalog for hit in hits.values() if hit.catalog):
        fetcher = _Fetcher(plan, session, tree, catalog)
        fetcher.fetch_all({piece: hit for piece, hit in hits.items() if hit.catalog == catalog})
        failures |= fetcher.failures
    counting.count_arrivals(plan, session, hits.keys() - failures.keys())
    return failures


def fetch_hits(job: Job, *, keep_installed: bool = False) -> None:
    """Looks up the missing pieces and stages the hits. If one is damaged, it tries the next best.

    With `keep_installed`, a piece that the install folder holds already is a hit too.
    """
    if not job.session.reads_caches:
        return
    search = Search(job.plan, job.session, job.tree if keep_installed else None)
    while failures := _fetch(search.run(), job.plan, job.session, job.tree):
        for piece, reason in failures.items():
            search.reject(piece, reason)


def keep_uncached_builds(job: Job) -> None:
    """Counts as built what the install folder has from a compile that no cache took."""
    plan, mode = job.plan, job.session.settings.mode
    for piece in plan.missing if mode != "require" else ():
        held = job.tree.build_identity(piece)
        is_same = held and held == plan.build_identity(piece, mode)
        if is_same and not any(plan.request.differences(job.tree.observed(piece))):
            job.tree.keep(piece)
            plan.built[piece] = None
