"""Chooses the toolkit for a miss, and settles beforehand that what it compiles will be of use."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from fa_cache.compile import forecast
from fa_cache.compile.glibc_headers import clashing_glibc
from fa_cache.compile.nvcc_wheels import download_toolkit, pinned_nvcc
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
    """No compiler is installed, and none can be downloaded."""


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
    only_warns: bool = False  # of a result that `host` cannot run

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


def _why_cannot_compile(toolkit: Toolkit, need: ToolkitNeed) -> FaCacheError | None:
    home = VENDORS[need.vendor].homes[0]
    if lacking := toolkit.lacks(need.archs):
        return FaCacheError(
            f"{toolkit} cannot compile for {spell(lacking)}",
            f"point {home} at a toolkit that can, or leave that arch out",
        )
    if need.oldest and toolkit.version < need.oldest:
        return FaCacheError(
            f"{toolkit} is too old to compile this", f"point {home} at {need.oldest} or newer"
        )
    return None


def _glibc_clash(toolkit: Toolkit, need: ToolkitNeed) -> FaCacheError | None:
    if not need.archs or not (glibc := clashing_glibc(toolkit, need.toolchain)):
        return None
    return FaCacheError(
        f"{toolkit} cannot compile with the headers of glibc {glibc}",
        f"use CUDA 13.2 or newer, or {_OLDER_GLIBC}",
    )


def _how_to_suit(version: Version, need: ToolkitNeed) -> str:
    """What to do when the host cannot run the code of a toolkit of this version."""
    about, host = VENDORS[need.vendor], need.host
    if need.chosen:
        choose = "make it the project's compiler"
    else:
        choose = f"set {about.variable if named_compiler(need.vendor) else about.homes[0]}"
    if need.vendor == "rocm":
        install, state = f"ROCm {host.versions['rocm']}", f"rocm={version.major_minor}"
    else:
        newest = host.versions.get("cuda") or host.toolkit or version
        if newest.major == version.major:  # so it is PTX that needs a newer driver
            wanted, driver = str(newest), branch_of_cuda(version.major_minor)
        else:
            wanted, driver = str(newest.major), branch_of_cuda(Version(version.major, 0))
        install, state = f"CUDA {wanted} (conda-forge has cuda-nvcc={wanted})", f"driver={driver}"
    return (
        f"install {install} and {choose}; or if this is for another machine, state that with the "
        f"target setting, as in {state}"
    )


def _why_unusable(name: str, version: Version, need: ToolkitNeed) -> FaCacheError | None:
    """Why the host cannot run what the toolkit `name`, of this version, would compile."""
    refusal = forecast.refusal(need.host, {need.vendor: version.major_minor}, need.archs)
    if need.headers_only or not refusal:
        return None
    cause = f"what {name} compiles would be of no use here: {refusal.reason}"
    return FaCacheError(cause, _how_to_suit(version, need))


def _flaws(toolkit: Toolkit, need: ToolkitNeed) -> _Flaws:
    wanted = need.host.versions.get(need.vendor) or need.framework_cuda
    return _Flaws(
        _why_cannot_compile(toolkit, need),
        _glibc_clash(toolkit, need),
        _why_unusable(str(toolkit), toolkit.version, need),
        bool(wanted and toolkit.version.major > wanted.major),
    )


def _download_for(need: ToolkitNeed) -> PinnedNvcc:
    """The wheels that can replace an installed toolkit, or an error that says why none can."""
    about = VENDORS[need.vendor]
    pin = pinned_nvcc(need.toolchain, need.downloads) if need.vendor == "cuda" else None
    if named := named_compiler(need.vendor, need.chosen):
        why = f"{named} does not work"
    elif not pin:
        why = "none was found"
    elif not need.downloads:
        why = "none was found, and download-toolkit is false"
    else:
        name = f"the downloadable CUDA {pin.cuda}"
        if unusable := _why_unusable(name, Version.parse(pin.cuda), need):
            raise FaCacheError(f"no usable nvcc was found, and {unusable.cause}", unusable.fix)
        return pin
    raise NoCompilerError(
        f"compiling needs {about.compiler}, and {why}",
        f"install {about.title} and set {about.homes[0]}, or name a store that has them",
    )


def _choose(need: ToolkitNeed) -> Toolkit | PinnedNvcc:
    """The best installed toolkit, or the wheels to download, or an error if neither will do."""
    toolkit = least_flawed(need.vendor, need.chosen, lambda each: _flaws(each, need))
    if toolkit is None:
        return _download_for(need)
    flaws = _flaws(toolkit, need)
    if flaws.cannot_compile:
        raise flaws.cannot_compile
    if clash := flaws.clashes_with_glibc:
        try:
            return _download_for(need)
        except NoCompilerError:
            raise clash from None
        except FaCacheError as error:
            cause, fix = f"{clash.cause}; {error.cause}", f"{_OLDER_GLIBC}; or {error.fix}"
            raise FaCacheError(cause, fix) from None
    if flaws.is_unusable and not need.only_warns:
        raise flaws.is_unusable
    return toolkit


def installed_choice(need: ToolkitNeed) -> Toolkit | None:
    """The toolkit that `require_toolkit` would give or its error; None if it would download one."""
    choice = _choose(need)
    return choice if isinstance(choice, Toolkit) else None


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
            f"older driver, install CUDA {need.framework_cuda.major} and set CUDA_HOME"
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
                "install CUDA and set CUDA_HOME, or name a store that has them",
            )
        toolkit = downloaded
        if error := _why_cannot_compile(toolkit, need):
            raise error
    _warn_of_flaws(toolkit, need)
    return toolkit
