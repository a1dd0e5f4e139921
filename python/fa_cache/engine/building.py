"""Compiles a plan's missing pieces, and caches and stages each as it finishes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from fa_cache.compile.pack import pack_built
from fa_cache.compile.runner import Build
from fa_cache.engine.tree import Tree
from fa_cache.lookup.plan import Plan
from fa_cache.model.manifest import Manifest
from fa_cache.model.piece import Piece
from fa_cache.model.request import Request
from fa_cache.session import Session
from fa_cache.stores.base import StoreError
from fa_cache.target.driver import describe_driver
from fa_cache.target.version import Version
from fa_cache.util import files, log
from fa_cache.util.errors import DamagedError, FaCacheError, describe_error


@contextmanager
def build_folder(plan: Plan, session: Session, part: str) -> Iterator[Path]:
    """Waits for this source's turn, and gives the folder in which a second try finds its work.

    Builds of one source take turns, since each sizes itself to the machine and may want the same
    pieces. Those that name different `part`s of it do not.
    """
    request, source, local = plan.request, plan.request.source, session.local
    if session.settings.mode == "off":  # an ordinary incremental build
        yield local.builds / files.digest(str(source.tree), 12)
        return
    # Named by what is in the source, not by file times: a stale object would poison the cache.
    forms = [form for piece in plan.pieces for form in piece.forms]
    contents = [content and content.digest for content in map(request.content, forms)]
    identity = str(source.revision) if source.revision else contents
    name = f"{request.package[:24]}-{files.digest([identity, part], 12)}"
    keys = sorted({files.digest(dict(piece.key)) for piece in plan.pieces})
    with files.locked(local.lock(name), f"another build of {request.package} {source.label}"):
        yield local.builds / f"{name}-{files.digest([str(source.tree), keys], 8)}"


def _warn_of_old_driver(request: Request, toolkit: Mapping[str, Version]) -> None:
    driver, cuda = request.host.versions.get("cuda"), toolkit.get("cuda")
    if driver and cuda and driver.major < cuda.major:
        log.warn(
            f"what CUDA {cuda} builds needs {describe_driver(Version(cuda.major, 0))}, and this "
            f"host has {describe_driver(driver)}; to run it here, set CUDA_HOME to an older one"
        )


def _cache_piece(request: Request, piece: Piece, build: Build, session: Session) -> Manifest | None:
    """Packs a piece that was just built. If it cannot be cached, that is only a warning."""
    try:
        if build.is_for_this_cpu_only():
            raise DamagedError("it is for this CPU (-march=native)")
        return pack_built(request, piece, build.stage(piece.label), build.toolkit(), session.local)
    except (DamagedError, StoreError, OSError) as error:
        log.warn(f"{piece.label} was built, but is not cached: {describe_error(error)}")
        return None


def compile_pieces(
    plan: Plan,
    session: Session,
    tree: Tree,
    folder: Path,
    on_packed: Callable[[Manifest], None] | None,
) -> None:
    """Compiles `plan.missing` in `folder`, which is deleted once all of them are done."""
    request, mode = plan.request, session.settings.mode
    pieces = {piece.label: piece for piece in plan.missing}
    forms = {label: plan.form(piece) for label, piece in pieces.items()}
    if mode == "rebuild":
        files.remove(folder)
    build = Build(request.project(list(forms.values()), folder), folder / "build", plan.budget())
    if any(form.archs or form.links_runtime for form in forms.values()):
        _warn_of_old_driver(request, build.project.toolkit)
    for count, label in enumerate(build.run(list(pieces)), start=1):
        piece, form, built = pieces[label], forms[label], build.stage(label)
        try:
            form.require_files(built)
        except DamagedError as error:
            cause = f"{request.package} was built and installed, but {error.cause}"
            raise FaCacheError(cause, f"correct LIBRARIES; {error.fix}") from None
        manifest = None if mode == "off" else _cache_piece(request, form, build, session)
        identity = "" if request.source.edited() else plan.build_identity(piece, mode)
        tree.stage_built(piece, manifest, built, identity)
        plan.built[piece] = manifest
        log.say(f"built {label} ({count} of {len(pieces)})")
        if manifest and on_packed:
            on_packed(manifest)
    if mode != "off":
        files.remove(folder)
