"""Chooses the toolkit for a miss, and settles beforehand that what it compiles will be of use."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from fa_cache.compile import forecast
from fa_cache.compile.glibc_headers import clashing_glibc
from fa_cache.compile.pinned_nvcc import download_toolkit, is_at_hand, pins_here
from fa_cache.config.pins import PinnedNvcc
from fa_cache.target.arch import Arch, spell
from fa_cache.target.driver import branch_of_cuda, describe_driver
from fa_cache.target.host import Host
from fa_cache.target.toolchain import Toolchain
from fa_cache.target.toolkit import VENDORS, Downloads, Toolkit, least_flawed, named_compiler
from fa_cache.target.version import Version
from fa_cache.util import log
from fa_cache.util.errors import FaCacheError, with_fix

_OLDER_GLIBC = "set CUDAHOSTCXX to a compiler that brings an older glibc, such as conda-forge's gxx"


class NoCompilerError(FaCacheError):
    """No compiler is installed, and none may be downloaded."""


@dataclass(frozen=True)
class ToolkitNeed:
    """What a compile asks of its toolkit."""

    vendor: str
    archs: Sequence[Arch]
    host: Host  # that will run the result
    toolchain: Toolchain
    downloads: Downloads | None = None  # if a toolkit may be downloaded
    oldest: Version | None = None  # that can compile the source
    headers_only: bool = False  # nothing of the toolkit ends up in a piece
    framework: str = ""  # the name of the one that the result is for, if any
    framework_cuda: Version | None = None
    needs_its_major: bool = False  # the framework refuses an nvcc of any other
    only_warns: bool = False  # of an installed toolkit whose result `host` cannot run

    @property
    def chosen(self) -> str:
        """The parent project's compiler, or ""."""
        return self.toolchain.compiler(self.vendor)


class _Flaws(NamedTuple):
    """What is wrong with a toolkit, worst first."""

    cannot_compile: FaCacheError | None
    clashes_with_glibc: FaCacheError | None
    is_unusable: FaCacheError | None
    is_newer_than_wanted: bool


def _is_of_its_major(version: Version, need: ToolkitNeed) -> bool:
    return not need.needs_its_major or version.major == (need.framework_cuda or version).major


def _why_cannot_compile(toolkit: Toolkit, need: ToolkitNeed) -> FaCacheError | None:
    if lacking := toolkit.lacks(need.archs):
        cause = f"{toolkit} cannot compile for {spell(lacking)}"
        return FaCacheError(
            cause, f"{_how_to_replace('one that can', need)}; or leave that arch out"
        )
    if not _is_of_its_major(toolkit.version, need):
        wanted = f"CUDA {need.framework_cuda}"
        cause = f"{toolkit} cannot compile for this {need.framework}, which is for {wanted}"
        return FaCacheError(cause, _how_to_replace(wanted, need))
    if need.oldest and toolkit.version < need.oldest:
        cause = f"{toolkit} is too old to compile this"
        return FaCacheError(cause, _how_to_replace(f"{need.oldest} or newer", need))
    return None


def _glibc_clash(toolkit: Toolkit, need: ToolkitNeed) -> FaCacheError | None:
    if not need.archs or not (glibc := clashing_glibc(toolkit, need.toolchain)):
        return None
    return FaCacheError(
        f"{toolkit} cannot compile with the headers of glibc {glibc}",
        f"{_how_to_replace('CUDA 13.2 or newer', need)}; or {_OLDER_GLIBC}",
    )


def why_unfit(pin: PinnedNvcc, archs: Sequence[Arch], host: Host) -> str:
    """Why a pinned compiler cannot make code for `archs` that `host` runs, or "" if it can."""
    if lacking := [arch for arch in archs if arch.number not in pin.capabilities]:
        return f"it cannot compile for {spell(lacking)}"
    refusal = forecast.refusal(host, {"cuda": Version.parse(pin.cuda)}, archs)
    return refusal.reason if refusal else ""


def _pins(need: ToolkitNeed) -> list[PinnedNvcc]:
    pins = pins_here(need.toolchain, need.downloads) if need.vendor == "cuda" else []
    return [pin for pin in pins if _is_of_its_major(Version.parse(pin.cuda), need)]


def _fitting_pin(need: ToolkitNeed) -> PinnedNvcc | None:
    fitting = (
        p for p in _pins(need) if need.headers_only or not why_unfit(p, need.archs, need.host)
    )
    return next(fitting, None)


def _how_to_replace(wanted: str, need: ToolkitNeed) -> str:
    """How a user gets another toolkit: a download if one fits, or else the one that is `wanted`."""
    about, named = VENDORS[need.vendor], named_compiler(need.vendor)
    if need.chosen:
        return f"make {wanted} the project's compiler"
    steps = [f"unset {about.variable}"] if named else []
    steps += [] if need.downloads else ["set download-toolkit to true"]
    if steps and not need.only_warns and (pin := _fitting_pin(need)):
        return f"{' and '.join(steps)}, so that CUDA {pin.cuda} is downloaded"
    return f"point {about.variable if named else about.homes[0]} at {wanted}"


def _how_to_suit(version: Version, need: ToolkitNeed) -> str:
    """What to do when the host cannot run the code of a toolkit of this version."""
    host = need.host
    if need.vendor == "rocm":
        wanted, state = f"ROCm {host.versions['rocm']}", f"rocm={version.major_minor}"
    else:
        newest = host.versions.get("cuda") or host.toolkit or version
        is_for_ptx = newest.major == version.major  # which needs a driver as new as its compiler
        wanted = f"CUDA {newest if is_for_ptx else newest.major}"
        needed = version.major_minor if is_for_ptx else Version(version.major, 0)
        state = f"driver={branch_of_cuda(needed)}"
    return (
        f"{_how_to_replace(wanted, need)}; or if this is for another machine, state that with the "
        f"target setting, as in {state}"
    )


def _why_unusable(toolkit: Toolkit, need: ToolkitNeed) -> FaCacheError | None:
    """Why the host cannot run what `toolkit` would compile."""
    if need.headers_only or not (refusal := forecast.refusal(need.host, toolkit.needs, need.archs)):
        return None
    cause = f"what {toolkit} compiles would be of no use here: {refusal.reason}"
    return FaCacheError(cause, _how_to_suit(toolkit.version, need))


def _flaws(toolkit: Toolkit, need: ToolkitNeed) -> _Flaws:
    wanted = need.host.versions.get(need.vendor) or need.framework_cuda
    return _Flaws(
        _why_cannot_compile(toolkit, need),
        _glibc_clash(toolkit, need),
        _why_unusable(toolkit, need),
        bool(wanted and toolkit.version.major > wanted.major),
    )


def _why_none(need: ToolkitNeed) -> FaCacheError:
    """The error for a machine with no toolkit that runs, and no download to take its place."""
    about, pins = VENDORS[need.vendor], _pins(need)
    fix = f"{_how_to_replace(about.title, need)}; or name a store that has the pieces"
    if named := named_compiler(need.vendor, need.chosen):
        why = f"{named} does not work"
    elif not pins:
        why = "none was found"
    elif not need.downloads:
        why = "none was found, and download-toolkit is false"
    else:
        unfit = (f"CUDA {p.cuda}: {why_unfit(p, need.archs, need.host)}" for p in pins)
        return FaCacheError(
            f"no nvcc was found, and no download would do ({'; '.join(unfit)})", fix
        )
    return NoCompilerError(f"compiling needs {about.compiler}, and {why}", fix)


def _choose(need: ToolkitNeed) -> Toolkit | PinnedNvcc:
    """The best installed toolkit, or the one to download, or an error if neither will do."""
    toolkit = least_flawed(need.vendor, need.chosen, lambda each: _flaws(each, need))
    error, may_download = None, need.downloads and not named_compiler(need.vendor, need.chosen)
    if toolkit:
        flaws = _flaws(toolkit, need)
        unusable = None if need.only_warns else flaws.is_unusable
        if not (error := flaws.cannot_compile or flaws.clashes_with_glibc or unusable):
            return toolkit
        if flaws.cannot_compile and need.only_warns:
            raise flaws.cannot_compile  # its project may choose other archs, and want its libraries
    if may_download and (pin := _fitting_pin(need)):
        return pin
    raise error or _why_none(need)


def installed_choice(need: ToolkitNeed) -> Toolkit | None:
    """The toolkit that `require_toolkit` would give or its error; None if it would download one."""
    choice = _choose(need)
    return choice if isinstance(choice, Toolkit) else None


def installed_for_headers(need: ToolkitNeed) -> Toolkit | None:
    """The same for a compile that needs no nvcc, whose headers can be downloaded on any machine."""
    try:
        return installed_choice(need)
    except FaCacheError:
        if need.downloads and not named_compiler(need.vendor, need.chosen):
            return None
        raise


def toolkit_at_hand(need: ToolkitNeed) -> Toolkit | None:
    """A pinned toolkit that needs no download, if there is one."""
    for pin in _pins(need):
        if need.downloads and is_at_hand(pin, need.downloads):
            return download_toolkit(pin, need.downloads)
    return None


def check_toolkit(need: ToolkitNeed) -> None:
    """Raises the error that `require_toolkit` would, as far as is known with no download.

    Having no compiler at all passes: a project may be configured on one machine and built on
    another.
    """
    with suppress(NoCompilerError):
        _choose(need)


def _warn_of_flaws(toolkit: Toolkit, need: ToolkitNeed) -> None:
    flaws = _flaws(toolkit, need)
    if unusable := flaws.is_unusable:
        log.warn(with_fix(unusable.cause, unusable))
    elif flaws.is_newer_than_wanted and need.framework_cuda and not need.headers_only:
        log.warn(
            f"what {toolkit} compiles needs {describe_driver(Version(toolkit.version.major, 0))}, "
            f"though this {need.framework}, for CUDA {need.framework_cuda}, does not; for an "
            f"older driver, set target to driver={branch_of_cuda(need.framework_cuda)}"
        )


def require_toolkit(need: ToolkitNeed) -> Toolkit:
    """The toolkit to compile with, downloaded if need be, or an error before any long build."""
    choice = _choose(need)
    if isinstance(choice, Toolkit):
        toolkit = choice
    else:
        assert need.downloads
        if not (downloaded := download_toolkit(choice, need.downloads)):
            raise NoCompilerError(
                "compiling needs nvcc, and the downloaded one does not run",
                "point CUDA_HOME at one that does, or name a store that has the pieces",
            )
        toolkit = downloaded
    _warn_of_flaws(toolkit, need)
    return toolkit
