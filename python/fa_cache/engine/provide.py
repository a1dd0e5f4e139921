"""The main job: fill a folder with a request's pieces, from the cache or from the compiler."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from fa_cache.engine.tree import Tree, open_tree, require_files
from fa_cache.lookup import explain
from fa_cache.lookup.search import Plan, plan_without_cache, resolve
from fa_cache.model.manifest import Manifest
from fa_cache.model.request import Piece, Request
from fa_cache.session import Session
from fa_cache.stores.base import StoreError
from fa_cache.target.budget import Budget, job_budget
from fa_cache.target.driver import describe_driver, parse_version
from fa_cache.util import console, files
from fa_cache.util.errors import DamagedError, FaCacheError, MissError, describe_os_error

OnPacked = Callable[[Manifest], None] | None


def budget_for(pieces: Sequence[Piece]) -> Budget:
    return job_budget(max(len({arch.number for arch in piece.archs}) or 1 for piece in pieces))


def _build_identity(request: Request, piece: Piece, mode: str) -> str:
    """Tells a build folder that it need not compile again what was not, or could not be, cached."""
    content = request.content(piece)
    source = request.source.revision or (content and content.digest)
    return files.digest([source, dict(piece.key), piece.arch_names, sorted(piece.features), mode])


def look_up(request: Request, session: Session, tree: Tree, *, trust_tree: bool = False) -> Plan:
    """Stages the hits, unless the mode says to compile whatever is cached."""
    mode = session.settings.mode
    if mode in ("rebuild", "off"):
        plan = plan_without_cache(request)
    else:
        plan = resolve(request, session, tree, may_compile=mode == "auto", trust_tree=trust_tree)
        if plan.missing and session.paddles:
            from fa_cache.imports import paddle

            paddle.fill(plan, session, tree)
    if trust_tree and mode != "require":
        for piece in plan.missing:
            if (build := tree.build_of(piece)) and build == _build_identity(request, piece, mode):
                plan.built[piece] = None
    return plan


def announce(plan: Plan, session: Session, advice: str = "") -> None:
    """Says what was found and what comes next. Under `mode=require` a miss stops here."""
    mode = session.settings.mode
    if not plan.missing:
        built = f"{explain.title(plan.request)} is already built"
        console.say(built if plan.built else explain.describe_hit(plan))
        return
    if mode == "require":
        origin = session.settings.origins.get("mode")
        allow = f"set {origin} to auto" if origin else "run `fa-cache build`"
        raise MissError(
            explain.describe_miss(plan, session),
            f"compiling is not allowed here: name a store that has them, or {allow}",
        )
    work = explain.workload(plan.missing, budget_for(plan.missing))
    if mode != "auto":
        console.say(f"mode={mode} for {explain.title(plan.request)}: {work}")
        return
    lines = [explain.describe_miss(plan, session), f"{work}; mode=require would stop here instead"]
    if not session.settings.stores:
        lines.append("to compile once for many machines: `fa-cache publish`, then set stores")
    console.say("\n  ".join(lines + ([advice] if advice else [])))


def _cache_piece(
    request: Request, piece: Piece, built: Path, toolkit: dict[str, str], session: Session
) -> Manifest | None:
    from fa_cache.compile.pack import pack

    try:
        return pack(request, piece, built, toolkit, session.local)
    except (DamagedError, StoreError, OSError) as error:
        reason = describe_os_error(error) if isinstance(error, OSError) else error.cause
        console.warn(f"{piece.label} was built, but is not cached: {reason}")
        return None


def _warn_of_old_driver(request: Request, toolkit: dict[str, str]) -> None:
    driver = request.host.versions.get("cuda")
    major = parse_version(toolkit.get("cuda", "0"))[0]
    if driver and driver[0] < major:
        console.warn(
            f"what CUDA {toolkit['cuda']} builds needs {describe_driver((major, 0))}, and this "
            f"host has {describe_driver(driver)}; to run it here, set CUDA_HOME to an older one"
        )


def _compile(plan: Plan, session: Session, tree: Tree, work: Path, on_packed: OnPacked) -> None:
    from fa_cache.compile.runner import Build

    request, pieces = plan.request, {piece.label: piece for piece in plan.missing}
    mode = session.settings.mode
    build = Build(request.project(plan.missing, work), work / "build", budget_for(plan.missing))
    _warn_of_old_driver(request, dict(build.project.toolkit))
    for label in build.run(list(pieces)):
        piece, built, manifest = pieces[label], build.stage(label), None
        try:
            require_files(piece, built)
        except DamagedError as error:
            cause = f"{request.package} was built and installed, but {error.cause}"
            raise FaCacheError(cause, f"correct LIBRARIES; {error.fix}") from None
        if mode != "off" and build.is_for_this_cpu_only():
            console.warn(
                f"{label} was built, but is not cached: it is for this CPU (-march=native)"
            )
        elif mode != "off":
            manifest = _cache_piece(request, piece, built, dict(build.toolkit()), session)
        identity = "" if request.source.edited() else _build_identity(request, piece, mode)
        tree.adopt(piece, manifest, built, identity)
        plan.built[piece] = manifest
        console.say(f"built {label} ({len(plan.built)} of {len(pieces)})")
        if manifest and on_packed:
            on_packed(manifest)


def compile_missing(
    plan: Plan, session: Session, tree: Tree, part: str = "", on_packed: OnPacked = None
) -> None:
    """Compiles what `plan` lacks, in a folder of the local cache that a second try finds again.

    Builds of one source take turns, since each sizes itself to the machine and may want the same
    pieces. Those that name different `part`s of it do not.
    """
    request, local, mode = plan.request, session.local, session.settings.mode
    source = request.source
    if mode == "off":  # an ordinary incremental build
        _compile(plan, session, tree, local.builds / files.digest(str(source.tree), 12), None)
        return
    # Named by what is in the source, not by file times: a stale object would poison the cache.
    contents = [content and content.digest for content in map(request.content, plan.pieces)]
    name = f"{request.package[:24]}-{files.digest([source.revision or contents, part], 12)}"
    with files.locked(local.lock(name), f"another build of {request.package} {source.label}"):
        if mode == "auto":  # that one may have built the same pieces
            fresh = resolve(request, session.offline(), tree, may_compile=True, only=plan.missing)
            plan.hits |= fresh.hits
            plan.cache_grew |= fresh.cache_grew
        if not plan.missing:
            console.say(explain.describe_hit(plan))
            return
        keys = sorted({files.digest(dict(piece.key)) for piece in plan.pieces})
        work = local.builds / f"{name}-{files.digest([str(source.tree), keys], 8)}"
        if mode == "rebuild":
            files.remove(work)
        _compile(plan, session, tree, work, on_packed)
        files.remove(work)


def tidy(plan: Plan, session: Session) -> None:
    """Keeps the local cache within its cap, if this run added to it."""
    if plan.built or plan.cache_grew:
        from fa_cache.local.evict import evict

        evict(session.local, session.settings.max_size)


def complete(
    plan: Plan,
    session: Session,
    tree: Tree,
    advice: str = "",
    part: str = "",
    on_packed: OnPacked = None,
) -> None:
    """Takes a plan from `look_up` to a filled tree."""
    announce(plan, session, advice)
    if plan.missing:
        compile_missing(plan, session, tree, part, on_packed)
    tree.commit(plan.pieces)
    tidy(plan, session)


def provide(
    request: Request, session: Session, out: Path, part: str = "", on_packed: OnPacked = None
) -> Plan:
    """Makes `out` hold the request's pieces. On an error it is left as it was."""
    with open_tree(out) as tree:
        plan = look_up(request, session, tree)
        complete(plan, session, tree, "", part, on_packed)
    return plan
