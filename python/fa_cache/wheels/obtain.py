"""Gets a wheel's pieces, and assembles it."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from fa_cache.config.kept import settings_to_write
from fa_cache.config.settings import Kept, Settings
from fa_cache.engine.call import Call
from fa_cache.engine.provide import provide
from fa_cache.lookup.plan import Plan
from fa_cache.pytorch.interpreter import Environment
from fa_cache.recipes.base import NoArchError, OwnBuildRequest, PackageRequest, WheelRequest
from fa_cache.session import Session
from fa_cache.source.git import pinned_to
from fa_cache.util import files, log
from fa_cache.util.redaction import printable
from fa_cache.wheels.assemble import Packing, assemble
from fa_cache.wheels.repack import repack
from fa_cache.wheels.requests import as_binding_needs, wheel_request, with_either_binding
from fa_cache.wheels.wheel import Wheel


def _install_flags(request: PackageRequest, settings: Settings, packing: Packing) -> dict[str, str]:
    """The flags with which `install` gets the same source and kernels again."""
    source = pinned_to(request.source_text, request.source.revision)
    is_elsewhere = Path(source).is_absolute() and not packing.stays_here
    flags = {"package": settings.package} if "package" in settings.origins else {}
    flags |= {
        "source": "SOURCE" if is_elsewhere or printable(source) != source else source,
        "archs": ",".join(arch.bare for arch in request.archs),
        "kernels": request.kernels,
    }
    if packing.stays_here:  # the environment and the files will give their settings again
        with log.quiet():
            kept = settings_to_write(settings, Kept.REINSTALL)
        flags |= {name: text for name, text in kept.items() if settings.origins[name][:2] == "--"}
    return {f"--{name}": text for name, text in flags.items()}


def obtain_wheel(
    environment: Environment,
    session: Session,
    scratch: Path,
    packing: Packing,
    call: Call | None = None,
) -> tuple[Wheel, Plan]:
    """The wheel for `environment`, with its files in the new folder `scratch`."""

    def from_pieces(request: WheelRequest) -> tuple[Wheel, Plan]:
        root = scratch / "pieces"
        plan = provide(request, session, root, stays_here=packing.stays_here)
        if isinstance(request, OwnBuildRequest):
            return repack(root, request, plan, packing), plan
        assert isinstance(request, PackageRequest)
        install = _install_flags(request, session.as_asked, packing)
        return assemble(root, request, plan, packing, install), plan

    request = wheel_request(session, as_binding_needs(environment, session), call)
    try:
        return with_either_binding(request, session, from_pieces, call)
    except NoArchError:  # an import has failed, so only the archs that are cached are left
        no_import = replace(session, settings=replace(session.settings, prebuilt=()))
        request = wheel_request(no_import, request.environment or environment, call)
        return with_either_binding(request, session, from_pieces, call)


def write_wheel(
    environment: Environment,
    session: Session,
    out: Path,
    packing: Packing,
    call: Call | None = None,
) -> tuple[Path, Plan]:
    """Puts the wheel for `environment` in the folder `out`, and returns its path."""
    with files.temporary(session.local.scratch) as scratch:
        wheel, plan = obtain_wheel(environment, session, scratch, packing, call)
        return wheel.save(out), plan
