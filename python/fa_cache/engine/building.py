"""Compiles a plan's missing pieces, and caches and stages each as it finishes."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from fa_cache.compile.launchers import folder_for_sccache
from fa_cache.compile.leftovers import stop_leftovers
from fa_cache.compile.pack import Known, know, pack_built
from fa_cache.compile.runner import Build
from fa_cache.engine import counting
from fa_cache.engine.fetch import fetch_hits
from fa_cache.engine.job import Job
from fa_cache.lookup import explain
from fa_cache.lookup.plan import Plan
from fa_cache.model import keys, match
from fa_cache.model.manifest import Manifest
from fa_cache.model.piece import InstallTree, Piece
from fa_cache.model.request import Request
from fa_cache.session import Session
from fa_cache.source.download import last_check, record_check
from fa_cache.stores.base import StoreError
from fa_cache.util import files, log
from fa_cache.util.errors import DamagedError, FaCacheError, describe_error
from fa_cache.util.locks import locked


def _keeps_its_build(plan: Plan) -> bool:
    return all(piece.kind.keeps_its_build for piece in plan.pieces)


def _names(job: Job) -> tuple[str, str]:
    """The names of a build's lock and of its folder."""
    plan, request, source = job.plan, job.plan.request, job.plan.request.source
    digests = sorted({files.digest(dict(piece.key)) for piece in plan.pieces})
    if _keeps_its_build(plan):  # so that any source of this package finds it
        identity: object = [digests, sorted(map(str, request.archs))]
        where = ""
    else:  # by what is in the source, not by file times: a stale object would be cached
        forms = [form for piece in plan.pieces for form in piece.forms]
        contents = [content and content.digest for content in map(request.content, forms)]
        identity, where = str(source.revision) if source.revision else contents, str(source.tree)
    lock = f"{request.package[:24]}-{files.digest([identity, job.part], 12)}"
    return lock, f"{lock}-{files.digest([where, digests, files.user_id()], 8)}"


@contextmanager
def _build_folder(job: Job) -> Iterator[Path]:
    """Locks and gives the folder to compile in. An interrupted build finds its work there again.

    Builds of one source take turns, since each sizes itself to the machine and may want the same
    pieces. Those that name different `part`s of it do not.
    """
    plan, local = job.plan, job.session.local
    if job.session.settings.mode == "off":  # an ordinary incremental build
        yield local.builds / files.digest(str(plan.request.source.tree), 12)
        return
    if local.elsewhere:
        why = f"nothing can be built in the local cache {local.root} ({local.why_elsewhere})"
        log.warn(f"{why}; building in {local.elsewhere}")
    (lock, name), other = _names(job), f"another build of {job.reporter.subject(plan)}"
    with locked(local.lock(lock), other):
        if _keeps_its_build(plan) and (fixed := folder_for_sccache(plan.request.toolchain)):
            with locked(fixed / f"{lock}.lock", other):
                yield fixed / lock
                files.discard(fixed / lock)  # which `max-size` would not count
            return
        files.make_folder(local.builds)
        files.discard(last_check(folder := local.builds / name))
        yield folder
        if folder.is_dir():
            record_check(folder)  # so that no later run need walk it for its size


def _warn_if_of_no_use(request: Request, piece: Piece, manifest: Manifest) -> None:
    """Says so if the next lookup will refuse a piece for a reason that could not be foreseen."""
    for mismatch in match.mismatches(manifest, piece, request.host):
        if mismatch.field not in ("driver", "cuda", "rocm"):  # the toolkit was warned of
            log.warn(f"{piece.label} was built, but {mismatch.reason}")


def _cache_piece(
    request: Request, piece: Piece, known: Known, build: Build, session: Session
) -> Manifest | None:
    """Packs a piece that was just built. If it cannot be cached, that is only a warning."""
    stage = build.stage(piece.label)
    try:
        if build.is_for_this_cpu_only:
            raise DamagedError("it is for this CPU (-march=native)")
        return pack_built(request, piece, stage, build.toolkit(), session.local, known)
    except (DamagedError, StoreError, OSError) as error:
        log.warn(f"{piece.label} was built, but is not cached: {describe_error(error)}")
        return None


def _check_files(request: Request, piece: Piece, stage: Path) -> None:
    try:
        piece.require_files(stage)
    except DamagedError as error:
        cause = f"{request.package} was built and installed, but {error.cause}"
        raise FaCacheError(cause, f"correct LIBRARIES; {error.fix}") from None


def _cpu_of_programs() -> float:
    """The seconds of one core that the programs which we have run to their end have taken."""
    times = os.times()
    return times.children_user + times.children_system


def _with_its_cost(known: Known, seconds: float) -> Known:
    """Adds the compile's time to the facts of a piece for which no recipe can estimate it."""
    facts = {**known.origin.facts, keys.COMPILE_SECONDS: str(int(seconds))}
    return known._replace(origin=replace(known.origin, facts=facts))


def _compile(
    job: Job, group: Sequence[Piece], folder: Path, meanwhile: Callable[[], object]
) -> None:
    """Compiles the missing pieces of `group` in `folder`, and deletes that unless it is of use."""
    plan, session, tree, publish = job.plan, job.session, job.tree, job.publisher()
    request, mode = plan.request, session.settings.mode
    pieces = {piece.label: piece for piece in plan.missing if plan.form(piece) in group}
    forms = {label: plan.form(piece) for label, piece in pieces.items()}
    stop_leftovers(folder / "build")
    if mode == "rebuild":
        files.remove(folder)
    # All that is read from the source is read before its copy is taken, and checked after.
    before = {label: know(request, form) for label, form in forms.items()}
    identities = {label: plan.build_identity(piece, mode) for label, piece in pieces.items()}
    project = request.project(list(forms.values()), folder, is_cached=mode != "off")
    source_flaw = "its source changed as the build began" if request.source.edited() else ""
    build = Build(project, folder / "build", plan.budget())
    with closing(project.observer):
        start, cpu_at_start = time.monotonic(), _cpu_of_programs()
        for count, label in enumerate(build.run(list(pieces), meanwhile), start=1):
            piece, form, stage = pieces[label], forms[label], build.stage(label)
            _check_files(request, form, stage)
            observed, flaw, obstacle = project.observer.finish(stage)
            known = before[label]._replace(observed={**before[label].observed, **observed})
            if isinstance(form.kind, InstallTree):  # which is all of its build
                known = _with_its_cost(known, _cpu_of_programs() - cpu_at_start)
            manifest, flaw = None, source_flaw or flaw
            if mode == "off":  # it may have been built from the checkout itself
                flaw = flaw or ("edited" if request.source.edited() else "")
            elif flaw or obstacle:
                log.warn(f"{label} was built, but is not cached: {flaw or obstacle}")
            else:
                manifest = _cache_piece(request, form, known, build, session)
            tree.stage_built(
                piece, manifest, stage, "" if flaw else identities[label], known.observed
            )
            plan.built[piece], plan.seconds[piece] = manifest, time.monotonic() - start
            counting.count_compile(plan, session, piece)
            log.say(f"built {label} ({count} of {len(pieces)})")
            if manifest:
                _warn_if_of_no_use(request, form, manifest)
                publish()
        if mode != "off":
            files.discard(build.folder / "stage" if _keeps_its_build(plan) else folder)


def check_can_compile(job: Job) -> None:
    """Raises an error if the missing pieces may not be compiled, or it would be in vain."""
    plan, session = job.plan, job.session
    if not plan.missing:
        return
    if session.settings.mode == "require":
        counting.count_refusal(plan, session)
        raise explain.refusal(plan, session)
    try:
        plan.request.check_can_compile([plan.form(piece) for piece in plan.missing])
    except FaCacheError:
        job.reporter.cannot_compile(plan, session)
        raise


def compile_missing(job: Job, meanwhile: Callable[[], object] = lambda: None) -> None:
    """Compiles, caches and stages what the plan still lacks. `meanwhile` runs beside a compile."""
    if not job.plan.missing:
        return
    with _build_folder(job) as folder:
        fetch_hits(job.offline())  # a build that we waited for may have made them
        if job.plan.missing:
            *earlier, last = job.plan.request.builds(list(map(job.plan.form, job.plan.missing)))
            with job.reporter.compiling(job.plan):
                for number, group in enumerate(earlier):
                    _compile(job, group, folder.resolve() / str(number), meanwhile)
                _compile(job, last, folder.resolve(), meanwhile)
        else:
            job.reporter.built_meanwhile(job.plan)
