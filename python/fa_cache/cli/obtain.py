"""The commands that work on one request."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, replace
from functools import wraps
from pathlib import Path

from fa_cache.cli import fill
from fa_cache.cli.command import (
    COMPILE_SETTINGS,
    PUBLISH_SETTINGS,
    REQUEST_SETTINGS,
    WHEEL_SETTINGS,
    Arguments,
    Commands,
    add_command,
    given_settings,
    settings_of,
    show,
    table,
)
from fa_cache.cli.requirements import REQUIREMENT_HELP, for_requirement
from fa_cache.config.locations import cmake_dir, note_latest_install
from fa_cache.config.settings import Settings
from fa_cache.config.values import Mode
from fa_cache.engine.call import saved_call
from fa_cache.engine.provide import provide
from fa_cache.local import health
from fa_cache.lookup import estimate, explain
from fa_cache.lookup.plan import Candidate, Plan
from fa_cache.lookup.search import find
from fa_cache.model.piece import Piece
from fa_cache.model.request import Request
from fa_cache.pytorch.environment import check_can_run, find_environment
from fa_cache.recipes import package_recipe, request_for, wheel_recipe
from fa_cache.recipes.base import PackageRecipe
from fa_cache.session import Session, work_with
from fa_cache.target.host import this_platform
from fa_cache.util import files, log
from fa_cache.util.errors import UsageError
from fa_cache.util.redaction import printable


def _settings(arguments: Arguments) -> Settings:
    if not getattr(arguments, "request", None):
        return settings_of(arguments)
    typed = settings_of(arguments)  # a relative path in a flag is relative to here
    overrides = given_settings(arguments)
    overrides |= {"dir": str(typed.dir)} if "dir" in overrides else {}
    overrides |= {"prebuilt": typed.spell("prebuilt")} if "prebuilt" in overrides else {}
    overrides |= {"stores": ",".join(typed.stores) or "none"} if "stores" in overrides else {}
    return saved_call(arguments.request).settings(overrides)


Command = Callable[[Arguments], None]


def with_session(
    mode: Mode | None = None,
) -> Callable[[Callable[[Arguments, Session], None]], Command]:
    """Makes a command of a function that needs a session. `mode` overrides the setting."""

    def decorate(run: Callable[[Arguments, Session], None]) -> Command:
        @wraps(run)
        def command(arguments: Arguments) -> None:
            settings = _settings(arguments)
            if mode:
                origins = {name: at for name, at in settings.origins.items() if name != "mode"}
                settings = replace(settings, mode=mode, origins=origins)
            work_with(settings, lambda session: run(arguments, session))

        return command

    return decorate


def _request(arguments: Arguments, session: Session) -> tuple[Request, Session]:
    """The request that the flags describe, and the session in which CMake would look it up."""
    if arguments.request:
        call = saved_call(arguments.request)
        return request_for(call, session), call.with_lock_stores(session)
    if requirement := getattr(arguments, "requirement", None):
        session = for_requirement(requirement, session)
    python = getattr(arguments, "python", None)
    if python or (
        hasattr(arguments, "python")
        and not isinstance(wheel_recipe(session.settings), PackageRecipe)
    ):
        from fa_cache.wheels.requests import as_binding_needs, wheel_request

        check_can_run(environment := find_environment(python))
        return wheel_request(session, as_binding_needs(environment, session)), session
    return package_recipe(session.settings.package).request(session), session


def _state(plan: Plan, piece: Piece) -> str:
    return "hit" if piece in plan.origins else "built" if piece in plan.built else "miss"


def _piece_document(plan: Plan, piece: Piece, session: Session) -> dict[str, object]:
    hit, manifest = plan.hits.get(piece), plan.manifest(piece)
    return {
        "name": piece.label,
        "state": _state(plan, piece),
        "store": plan.origins.get(piece),
        "sha256": hit and hit.manifest.blob.sha256,
        "origin": plan.origin(piece),
        "bytes": plan.size(piece),
        "seconds": round(plan.seconds[piece], 3) if piece in plan.seconds else None,
        "published": bool(manifest and manifest.id in session.publishing.sent),
    }


def plan_document(plan: Plan, session: Session) -> dict[str, object]:
    return {
        "package": plan.request.package,
        "revision": plan.request.source.revision and str(plan.request.source.revision),
        "archs": [str(arch) for arch in sorted(plan.request.archs)],
        "hit": len(plan.origins) == len(plan.pieces),
        "pieces": [_piece_document(plan, piece, session) for piece in _by_name(plan)],
        "notes": [printable(note) for note in explain.notes(plan, session)],
    }


def _by_name(plan: Plan) -> list[Piece]:
    return sorted(plan.pieces, key=lambda piece: piece.label)


def _out(arguments: Arguments, request: Request, session: Session, part: str = "") -> Path:
    """The folder to fill. By default each request has its own, so as not to disturb another's."""
    settings = session.as_asked
    source = str(request.source.revision or request.source.tree)
    identity = [source, sorted(map(str, request.archs)), settings.kernels, settings.target, part]
    cache = settings.dir if settings.mode == "off" else session.local.work
    name = f"{request.package}-{files.digest([identity, files.user_id()], 12)}"
    return Path(arguments.out or cache / "installs" / name).absolute()


def _show_install(
    arguments: Arguments, plan: Plan, session: Session, out: Path, part: str = ""
) -> None:
    is_usable = not arguments.request and not part and plan.request.host.platform == this_platform()
    if is_usable and package_recipe(plan.request.package).has_c_api:
        note_latest_install(session.as_asked.dir, out)
    if "noexec" in health.mount_options(out):
        log.warn(f"no library can be loaded from {out}, which is mounted with noexec: use --out")
    show(arguments, {**plan_document(plan, session), "path": out}, [out])


@with_session()
def build(arguments: Arguments, session: Session) -> None:
    """Get the kernels from the cache, and compile what it lacks.

    Prints the folder that holds lib/ and include/. With --publish, a piece that is still not
    published at the end is an error.
    """
    request, session = _request(arguments, session)
    part = arguments.shard or arguments.piece or ""
    out = _out(arguments, request, session, part)
    plan = fill.build_as_one_of_many(arguments, request, session, out, part)
    _show_install(arguments, plan, session, out, part)


@with_session("require")
def fetch(arguments: Arguments, session: Session) -> None:
    """Get the kernels from the cache, and never compile.

    Prints the folder that holds lib/ and include/. A miss exits with 3.
    """
    request, session = _request(arguments, session)
    out = _out(arguments, request, session)
    plan = provide(request, session, out)
    _show_install(arguments, plan, session, out)


def _verdict(plan: Plan) -> str:
    if not plan.missing:
        return explain.verdict(plan)
    estimate.warn_if_overloaded(plan)
    quicker = [] if "source" in plan.notes else estimate.quicker_ways(plan)
    return explain.verdict(plan, [f"a build means {estimate.workload(plan)}", *quicker])


def _grouped(
    arguments: Arguments, details: Mapping[Piece, str], *, by_family: bool
) -> Iterator[tuple[str, Piece]]:
    """A name and a first piece for each group with one detail. --verbose keeps all pieces apart."""
    groups: dict[tuple[str, str], list[Piece]] = {}
    for piece in sorted(details, key=lambda piece: piece.label):
        key = piece.label if arguments.verbose else piece.kind.group if by_family else ""
        groups.setdefault((key, details[piece]), []).append(piece)
    for pieces in groups.values():
        yield explain.name_together(pieces) if len(pieces) > 1 else pieces[0].label, pieces[0]


@with_session("require")
def status(arguments: Arguments, session: Session) -> None:
    """Show which pieces are cached or prebuilt, and where. No piece is downloaded."""
    request, session = _request(arguments, session)
    plan = find(request, session)
    missed = explain.nearest(plan, session).items()
    details = plan.origins | {piece: explain.reason(found, session) for piece, found in missed}
    rows = [
        (name, _state(plan, piece), details[piece])
        for name, piece in _grouped(arguments, details, by_family=True)
    ]
    notes = explain.notes(plan, session) if plan.missing else []
    show(arguments, plan_document(plan, session), [_verdict(plan), "", *table(rows), *notes])


@with_session("require")
def explain_misses(arguments: Arguments, session: Session) -> None:
    """Show, for the missing pieces, the nearest candidate and the fields that ruled it out."""
    request, session = _request(arguments, session)
    plan = find(request, session)
    nearest = explain.nearest(plan, session)

    def detail(found: Candidate | None) -> str:
        if not found:
            return explain.reason(None, session)
        which = f"{found.manifest.id[:12]} " if arguments.verbose else ""
        fields = (f"{each.field}: {each.reason}" for each in found.mismatches)
        return "\n  ".join([f"nearest is {which}in {found.store}", *fields])

    details = {piece: f"hit, from {origin}" for piece, origin in plan.offered.items()}
    details |= {piece: detail(found) for piece, found in nearest.items()}
    lines = [_verdict(plan), *[""] * bool(details)]
    lines += [
        f"{name}: {details[piece]}" for name, piece in _grouped(arguments, details, by_family=False)
    ]
    lines += explain.notes(plan, session) if plan.missing or plan.offered else []
    misses = [
        {
            "name": piece.label,
            "nearest": found and {"store": found.store, "manifest": found.manifest.document},
            "mismatches": [asdict(each) for each in found.mismatches] if found else [],
        }
        for piece, found in sorted(nearest.items(), key=lambda item: item[0].label)
    ]
    show(arguments, {**plan_document(plan, session), "misses": misses}, lines)


@with_session("require")
def lock(arguments: Arguments, session: Session) -> None:
    """Pin the URLs and hashes of a request's pieces in a file, for CMake's LOCK_FILE."""
    from fa_cache.engine import lockfile

    if not arguments.request and not package_recipe(session.settings.package).has_c_api:
        raise UsageError(
            f"a lock file is for CMake, which has no function for {session.settings.package}",
            "`fa-cache sdist` locks it in a uv or pip project",
        )
    if arguments.out.is_file() and b'"pieces"' not in arguments.out.read_bytes():
        raise UsageError(
            f"{arguments.out} is kept, as it is not a lock file", "delete it, or change --out"
        )
    request, _ = _request(arguments, session)  # the new lock owes nothing to the old one's stores
    call = saved_call(arguments.request) if arguments.request else None
    document = lockfile.make_lock(request, session, call)
    lockfile.write_lock(document, arguments.out)
    show(arguments, document, [arguments.out])


def print_cmake_dir(arguments: Arguments) -> None:
    """Print the folder to give CMake as FaCache_DIR."""
    show(arguments, {"path": cmake_dir()}, [cmake_dir()])


def add_commands(commands: Commands) -> None:
    getting = [
        add_command(commands, "build", build, (*COMPILE_SETTINGS, *PUBLISH_SETTINGS)),
        add_command(commands, "fetch", fetch, (*REQUEST_SETTINGS, *PUBLISH_SETTINGS)),
    ]
    for parser in getting:
        parser.add_argument("--out", type=Path, metavar="DIR", help="default: in the local cache")
    fill.add_build_flags(getting[0])
    asking = [
        add_command(commands, "status", status, (*REQUEST_SETTINGS, *WHEEL_SETTINGS)),
        add_command(commands, "explain", explain_misses, (*REQUEST_SETTINGS, *WHEEL_SETTINGS)),
        add_command(commands, "lock", lock, REQUEST_SETTINGS),
    ]
    asking[2].add_argument(
        "--out", type=Path, metavar="FILE", default="fa-cache.lock", help="default: fa-cache.lock"
    )
    for parser in asking[:2]:
        parser.add_argument("requirement", nargs="?", metavar="REQUIREMENT", help=REQUIREMENT_HELP)
        parser.add_argument("--python", metavar="PATH", help="add what `install` needs for it")
    for parser in getting + asking:
        parser.add_argument(
            "--request",
            type=Path,
            metavar="BUILD/fa-cache/NAME",
            help="what a configured CMake project asked for, instead of what the settings say",
        )
    add_command(commands, "cmake-dir", print_cmake_dir, ())
