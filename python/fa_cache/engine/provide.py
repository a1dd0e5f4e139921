"""The main job: fill a folder with a request's pieces.

Each piece comes from the first place that has it: the local cache, a store, an importer, or the
compiler. It is staged, and the folder changes only when all are ready. Under the setting `publish`,
what is imported or compiled also goes to a store.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from fa_cache.engine import counting, later
from fa_cache.engine.fetch import fetch
from fa_cache.engine.tree import Tree, open_tree
from fa_cache.lookup import estimate, explain, offers
from fa_cache.lookup.plan import Plan
from fa_cache.lookup.search import Search
from fa_cache.model.piece import Piece
from fa_cache.model.request import Importer, Request
from fa_cache.session import Session
from fa_cache.util import files, log
from fa_cache.util.errors import CompileError, FaCacheError, MissError
from fa_cache.util.locks import locked


def provide(request: Request, session: Session, out: Path, part: str = "") -> Plan:
    """Makes `out` hold the request's pieces. On an error it is left as it was.

    `part` names this machine's share of a larger build.
    """
    with open_tree(out, request.locate) as tree:
        plan = gather(request, session, tree)
        import_missing(plan, session, tree, part)
        announce(plan, session)
        compile_missing(plan, session, tree, part)
        install(plan, session, tree)
    return plan


def gather(request: Request, session: Session, tree: Tree, *, keep_installed: bool = False) -> Plan:
    """Looks up and fetches: stages every piece that the local cache or a store has.

    With `keep_installed`, what `tree` already holds will do, even if the cache has lost it.
    """
    mode = session.settings.mode
    if mode in ("rebuild", "off"):
        plan = Plan.from_source(request)
    else:
        plan = Plan(request)
        _find_and_fetch(Search(plan, session, tree if keep_installed else None), session, tree)
    if keep_installed and mode != "require":  # it may hold a build that could not be cached
        for piece in plan.missing:
            held = tree.build_identity(piece)
            is_same = held and held == plan.build_identity(piece, mode)
            if is_same and not any(request.differences(tree.observed(piece))):
                plan.built[piece] = None
    return plan


def _find_and_fetch(search: Search, session: Session, tree: Tree) -> None:
    """Stages what `search` finds. Where a hit cannot be fetched, it tries the next best."""
    while failures := fetch(search.run(), search.plan, session, tree):
        for piece, reason in failures.items():
            search.reject(piece, reason)


def import_missing(plan: Plan, session: Session, tree: Tree, part: str = "") -> None:
    """Asks each importer for what `plan` still lacks, and stages what it has."""
    if not plan.missing or session.settings.mode in ("rebuild", "off"):
        return
    for importer in plan.request.importers:
        offer = offers.ask(importer, plan, session)
        if not offer.pieces:
            continue
        is_ready = False
        with _falling_back(plan, session, tree):
            plan.offered |= dict.fromkeys(offer.pieces, importer.name)
            is_ready = _stage_prerequisites(offer.needs_first, plan, session, tree, part)
            plan.offered.clear()
        if not is_ready:
            if not plan.fallen_back:
                offers.record(offer, importer, plan)
            return
        first = {piece: tree.folder_of(piece) for piece in offer.needs_first}
        _import(importer, offer.pieces, first, plan, session, tree)


def _stage_prerequisites(
    pieces: Sequence[Piece], plan: Plan, session: Session, tree: Tree, part: str
) -> bool:
    """Stages `pieces`, which need not be the plan's, and says whether the mode allowed that."""
    if not pieces:
        return True
    # With the offer among its pieces, no fallback is taken that would not run what is imported.
    first = replace(plan, pieces=[*plan.offered, *pieces])  # it shares the plan's hits
    _find_and_fetch(Search(first, session), session, tree)
    if first.missing and session.settings.mode == "auto":
        _check_can_compile(first, session)
        log.say(explain.describe_compile_for_import(first))
        _compile(first, session, tree, part)
    is_ready = not first.missing
    for piece in set(pieces) - set(plan.pieces):
        plan.hits.pop(piece, None)
        plan.built.pop(piece, None)
    return is_ready


def _import(
    importer: Importer,
    pieces: Sequence[Piece],
    first: Mapping[Piece, Path],
    plan: Plan,
    session: Session,
    tree: Tree,
) -> None:
    from fa_cache.engine.importing import cache_imports

    start = time.monotonic()
    with locked(session.local.lock(f"import-{files.digest(importer.name, 8)}"), "another import"):
        _find_and_fetch(Search(plan, session.offline()), session, tree)  # it may have brought them
        if wanted := [piece for piece in pieces if piece in plan.missing]:
            cache_imports(importer, wanted, first, plan, session)
    _find_and_fetch(Search(plan, session.offline()), session, tree)
    if imported := plan.hits.keys() & wanted:
        for piece in imported:
            plan.hits[piece] = replace(plan.hits[piece], store=importer.name, is_imported=True)
            plan.seconds[piece] = time.monotonic() - start
        counting.count_arrivals(plan, session, imported)
        _publishing(plan, session)()


def _publishing(plan: Plan, session: Session) -> Callable[[], None]:
    """What to call once `plan` has new pieces. Under `publish` it sends them, and never fails."""
    if not session.settings.publish or session.settings.mode == "off":
        return lambda: None
    from fa_cache.upkeep.publisher import BestEffortPublisher

    publisher = BestEffortPublisher(session)
    return lambda: publisher.send(plan.manifests)


def _check_can_compile(plan: Plan, session: Session) -> None:
    """Raises an error if a compile would be in vain, after saying why there would have been one."""
    try:
        plan.request.check_can_compile([plan.form(piece) for piece in plan.missing])
    except FaCacheError:
        if session.settings.mode == "auto" and not plan.request.awaited:
            log.say(explain.describe_miss(plan, session))
        raise


def announce(plan: Plan, session: Session, advice: str = "") -> None:
    """Says what was found and what comes next. Under `mode=require` a miss stops here."""
    if plan.missing and session.settings.mode == "require":
        origin = session.settings.origins.get("mode")
        counting.count_refusal(plan, session)
        allow = f"set {origin} to auto" if origin else "run `fa-cache build`"
        raise MissError(
            explain.describe_miss(plan, session),
            f"compiling is not allowed here: name a store that has them, or {allow}",
        )
    if plan.missing:
        _check_can_compile(plan, session)
    if not plan.request.awaited:
        describe = explain.describe_compile
        log.say(describe(plan, session, advice) if plan.missing else explain.describe_hit(plan))


def compile_missing(plan: Plan, session: Session, tree: Tree, part: str = "") -> None:
    """Compiles, caches and stages what `plan` still lacks."""
    with _falling_back(plan, session, tree):
        _compile(plan, session, tree, part)
    if plan.missing:
        log.say(estimate.workload(plan))
        _compile(plan, session, tree, part)


@contextmanager
def _falling_back(plan: Plan, session: Session, tree: Tree) -> Iterator[None]:
    """If a piece that the others depend on fails to compile, has them all be their fallbacks."""
    try:
        yield
    except CompileError as error:
        failed = [piece for piece in plan.missing if piece.label == error.label]
        if not any(piece.fallback_needs and plan.form(piece) is piece for piece in failed):
            raise
        log.warn(f"{error.label} is compiled another way, as are the pieces that it runs: {error}")
        plan.fall_back()
        _find_and_fetch(Search(plan, session), session, tree)


def _compile(plan: Plan, session: Session, tree: Tree, part: str) -> None:
    if not plan.missing:
        return
    from fa_cache.engine import building

    with building.build_folder(plan, session, part) as folder:
        if session.settings.mode == "auto":  # a build that we waited for may have made them
            _find_and_fetch(Search(plan, session.offline()), session, tree)
        if plan.missing and (awaited := plan.request.awaited):
            about = estimate.duration(map(plan.form, plan.missing), plan.budget().jobs)
            log.say(f"compiling {awaited} for its first call, {about}")
        with log.only_warnings() if plan.request.awaited else nullcontext():
            if plan.missing:
                building.compile_pieces(plan, session, tree, folder, _publishing(plan, session))
            else:
                log.say(explain.describe_hit(plan))


def install(plan: Plan, session: Session, tree: Tree, *, stays_here: bool = True) -> None:
    """Moves the staged pieces into place. Unless it `stays_here`, it names no folder of ours."""
    tree.commit(plan.pieces, later.files_for(plan, session, tree, stays_here=stays_here))
    counting.count_hits(plan, session)
    trim_cache(plan, session)


def trim_cache(plan: Plan, session: Session) -> None:
    """Brings the local cache back under its cap, if this run added to it."""
    if plan.built or plan.cache_grew:
        from fa_cache.local.evict import evict

        evict(session.local, session.settings.max_size)
