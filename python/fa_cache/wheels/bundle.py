"""Writes a bundle: all that a request needs on a machine with no network and no toolkit."""

from __future__ import annotations

import gzip
import shutil
import tarfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fa_cache.compile import pinned_files
from fa_cache.compile.pinned_nvcc import pins_for
from fa_cache.compile.toolkits import why_unfit
from fa_cache.config import pins
from fa_cache.config.bundle import FILES, REQUEST, BundledRequest
from fa_cache.config.settings import Settings
from fa_cache.config.values import NATIVE, PORTABLE, PREBUILT_WORDS
from fa_cache.engine.provide import provide
from fa_cache.engine.report import SilentReporter
from fa_cache.local.cache import LocalCache
from fa_cache.lookup.plan import Plan
from fa_cache.lookup.search import find
from fa_cache.model.manifest import Manifest
from fa_cache.pytorch.interpreter import Environment
from fa_cache.recipes import package_recipe
from fa_cache.recipes.base import PackageRequest, WheelRequest
from fa_cache.session import Session
from fa_cache.target.arch import spell
from fa_cache.target.archs import find_archs
from fa_cache.target.driver import describe_driver
from fa_cache.target.version import Version
from fa_cache.upkeep.publish import Sender, signing_key
from fa_cache.util import files, log
from fa_cache.util.errors import FaCacheError, MissError, UsageError
from fa_cache.util.redaction import printable
from fa_cache.wheels.requests import as_binding_needs, wheel_request, with_either_binding

_STARTED = ".fa-cache-bundle"  # marks the folder as ours, before it is whole


def _with(session: Session, **settings: object) -> Session:
    return replace(session, settings=replace(session.settings, **settings))  # type: ignore[arg-type]


def _in_pieces(request: WheelRequest) -> PackageRequest:
    if not isinstance(request, PackageRequest):
        raise UsageError("a bundle cannot have own-build", "carry the file from `fa-cache wheel`")
    return request


def _request(environment: Environment, session: Session) -> PackageRequest:
    """The request for a wheel, or where there can be none, for the C API."""
    if any(arch.vendor != "cuda" for arch in find_archs(session.settings.archs)):
        return package_recipe(session.settings.package).request(session)
    return _in_pieces(wheel_request(session, as_binding_needs(environment, session)))


def _get(request: PackageRequest, session: Session, *, is_silent: bool = False) -> Plan:
    """Brings the pieces of `request` into the local cache."""
    reporter = SilentReporter() if is_silent else None
    with files.temporary(session.local.scratch) as out:
        plan = provide(request, session, out, reporter=reporter, stays_here=False)
    if uncached := [piece.label for piece in plan.pieces if not plan.manifest(piece)]:
        raise FaCacheError(f"{uncached[0]} is not cached, so it cannot be bundled")
    return plan


def _ready_kernels(request: PackageRequest, session: Session, kernels: str) -> list[Manifest]:
    """Those of a set's kernels that need no compile. They save a first call its own."""
    chosen = _with(session, kernels=kernels, archs=spell(request.archs), mode="require")
    with suppress(UsageError, MissError):  # no first call was made here, or an import failed
        with log.only_warnings():
            more = package_recipe(session.settings.package).request(chosen)
            ready = find(more, chosen).origins
        part = replace(more, share=lambda pieces: [each for each in pieces if each in ready])
        return _get(part, chosen, is_silent=True).manifests if ready else []
    return []


def _manifests(plan: Plan, request: PackageRequest, session: Session) -> list[Manifest]:
    """Those of `plan`, of its first calls, and what files them under the source's revision."""
    found = plan.manifests
    for kernels in ("all", "used") if request.is_on_demand else ():
        found += _ready_kernels(request, session, kernels)
    blobs, index = {each.blob for each in found}, f"{request.package}/{request.source.revision}"
    filed = session.local.catalog.find(index).manifests.values() if request.source.revision else ()
    return [*found, *(each for each in filed if each.blob in blobs)]


def _write_source(paths: Mapping[str, Path], folder: Path, name: str) -> Path:
    """Writes an sdist of these files, which is the same bytes for the same files."""
    with files.temporary(folder) as draft:
        with (
            draft.open("wb") as file,
            gzip.GzipFile("", "wb", 6, file, mtime=0) as stream,
            tarfile.open(fileobj=stream, mode="w") as tar,
        ):
            for member, path in paths.items():
                about = tarfile.TarInfo(f"{name}/{member}")
                about.size = path.stat().st_size
                with path.open("rb") as content:
                    tar.addfile(about, content)
        return draft.replace(folder / f"{name}-{files.checksum(draft)[:8]}.tar.gz")


def _pinned_files(request: PackageRequest, session: Session) -> list[pins.PinnedFile]:
    """The files that an install or a first call would download."""
    wheels: list[pins.PinnedFile] = list(map(pins.requirement, request.wheel.requirements))
    if not request.is_on_demand or not session.toolkits:
        return wheels
    host, driver = request.host, request.host.versions.get("cuda")
    for pin in pins_for(host.versions.get("glibc", Version(2, 17)), host.machine):
        if not why_unfit(pin, request.archs, host):
            return wheels + pin.files
    machine = f"{host.machine} with {describe_driver(driver)}" if driver else host.machine
    raise UsageError(
        f"there is no compiler to bundle for first calls on {machine}",
        "name the kernels, as in 128:bf16; or if that machine has a toolkit, add "
        "--no-download-toolkit",
    )


def _for_the_copy(
    archive: Path, plan: Plan, request: PackageRequest, session: Session, folder: Path
) -> list[Manifest]:
    """The manifests of the same pieces for `archive`, which is all that the other machine knows."""
    recipe = package_recipe(session.settings.package)
    there = _with(session, source=str(archive), mode="auto")
    there = there if find_archs(there.settings.archs) else _with(there, archs=spell(request.archs))
    with log.only_warnings():
        copy = recipe.request(_with(there, kernels="all"))
        for uses in (session.local.used, LocalCache(folder).used):
            request.share_uses(copy, uses)
        copy = recipe.request(there, None, request.environment)
        if set(copy.pieces(copy.facts())) != set(request.pieces(plan.facts())):
            raise UsageError(
                "a copy of this source would be built with other flags, so it cannot be bundled",
                "have its setup.py read no dotfile, and no file outside it",
            )
        return _manifests(_get(copy, there), copy, there)


def _request_to_keep(
    archive: Path, plan: Plan, request: PackageRequest, settings: Settings
) -> BundledRequest:
    gpus = [gpu for gpu in find_archs(settings.archs) if any(a.runs_on(gpu) for a in request.archs)]
    named = [printable(each) for each in settings.prebuilt if each not in PREBUILT_WORDS]
    chosen = {
        "package": settings.package,
        "source": f"{FILES}/{archive.name}",
        "kernels": settings.kernels,
        "archs": spell(gpus or request.archs),
        "binding": NATIVE if request.interpreter else PORTABLE,
        "prebuilt": ",".join(named) or "none",
    }
    return BundledRequest(chosen, printable(settings.source), request.variables_set(plan.facts()))


def write_bundle(environment: Environment, session: Session, folder: Path) -> Plan:
    """Fills `folder` with the pieces, the source and the wheels of the settings' request."""
    settings = session.settings
    if settings.mode == "off":
        raise UsageError("a bundle is made from the cache, and mode is off", "set mode to auto")
    is_ours = any((folder / name).is_file() for name in (_STARTED, REQUEST))
    if not is_ours and (folder.is_file() or any(folder.glob("*"))):
        raise UsageError(f"{folder} is kept, as it is neither empty nor a bundle", "name a new one")
    request = _request(environment, session)
    pinned, source_files = _pinned_files(request, session), request.source_files()

    def get(chosen: WheelRequest) -> tuple[PackageRequest, Plan]:
        return _in_pieces(chosen), _get(_in_pieces(chosen), session)

    request, plan = (
        with_either_binding(request, session, get) if request.environment else get(request)
    )
    manifests = _manifests(plan, request, session)

    files.write_if_changed(folder / _STARTED, "")
    archive = _write_source(source_files, folder / FILES, request.wheel.name)
    manifests += _for_the_copy(archive, plan, request, session, folder)
    sender = Sender(session.open(str(folder)), session.verified, signing_key(session))
    for outcome in sender.send(list({each.id: each for each in manifests}.values())):
        if outcome.action == "failed":
            raise FaCacheError(f"cannot copy {outcome.manifest.label}", "run this again")
    for pin in pinned:
        if not (file := pinned_files.bundled(pin, [folder, *settings.bundles])):
            pinned_files.download(pin, folder / FILES, settings.timeout)
        elif not file.is_relative_to(folder):
            shutil.copyfile(file, folder / FILES / file.name)

    _request_to_keep(archive, plan, request, settings).write(folder)
    earlier = files.entries_named(folder / FILES, r"\w+-[0-9a-f]{8}\.tar\.gz")
    for path in {*earlier, folder / _STARTED} - {archive}:
        files.remove(path)
    return plan
