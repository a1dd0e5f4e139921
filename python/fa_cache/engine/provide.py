"""The main job: fill a folder with a request's pieces.

CMake, pip, the commands, a wheel and a first call all come through `provide`.
"""

from __future__ import annotations

from pathlib import Path

from fa_cache.engine import counting, on_demand
from fa_cache.engine.fetch import fetch_hits, keep_uncached_builds
from fa_cache.engine.job import Job
from fa_cache.engine.report import Reporter
from fa_cache.engine.tree import open_tree
from fa_cache.lookup.plan import Plan
from fa_cache.model.request import Request
from fa_cache.session import Session
from fa_cache.util.errors import CompileError


def provide(
    request: Request,
    session: Session,
    out: Path,
    part: str = "",
    *,
    reporter: Reporter | None = None,
    keep_installed: bool = False,
    compile_later: bool = False,
    stays_here: bool = True,
) -> Plan:
    """Makes `out` hold the request's pieces, and returns the plan that says where each came from.

    Each piece comes from the first place that has it: the local cache, a store, an importer or the
    compiler. It is staged, and `out` changes only when all are ready.

    part            names this machine's share of a larger build
    keep_installed  what `out` already holds will do, even if the cache has lost it
    compile_later   stop where a compile would start, as a CMake configure does
    stays_here      `out` stays on this machine, unlike a wheel, so it may name folders here
    """
    reporter = reporter or Reporter()
    with open_tree(out, request.locate) as tree:
        plan = Plan(request) if session.reads_caches else Plan.from_source(request)
        job = Job(plan, session, tree, reporter, part)

        fetch_hits(job, keep_installed=keep_installed)
        if keep_installed:
            keep_uncached_builds(job)

        if not plan.missing:
            reporter.announce(plan, session)
        elif compile_later and plan.may_hit_once_targets_are_built:
            reporter.postponed(plan)
        else:
            try:
                _import_or_compile(job, compile_later)
            except CompileError as error:
                if not (fallback := plan.fallback([error.label])):
                    raise
                reporter.falling_back(error)
                plan.switch_to(fallback)
                fetch_hits(job)
                _import_or_compile(job, compile_later)

        if not plan.missing:
            texts = on_demand.files_for(job, stays_here=stays_here)
            tree.commit(plan.pieces, texts | request.other_files(plan.pieces))
            counting.count_hits(plan, session, reporter.counts_local_hits)
        plan.installed = tree.installed(plan.pieces)

    if plan.built or plan.cache_grew:
        from fa_cache.local.evict import evict

        evict(session.local, session.settings.max_size)
    return plan


def _import_or_compile(job: Job, compile_later: bool) -> None:
    from fa_cache.engine import building, importing  # here, since a hit needs neither

    importing.import_missing(job)
    building.check_can_compile(job)
    job.reporter.announce(job.plan, job.session)
    if not compile_later:
        building.compile_missing(job)
