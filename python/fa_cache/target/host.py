"""The machine that will run the code: this one, unless the `target` setting says otherwise."""

from __future__ import annotations

import os
import platform
import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from fa_cache.target import driver
from fa_cache.target.arch import Arch
from fa_cache.target.toolkit import choose_toolkit
from fa_cache.target.version import Version
from fa_cache.util import wording
from fa_cache.util.errors import UsageError
from fa_cache.util.programs import output_or_none

_MACHINES = {"amd64": "x86_64", "x64": "x86_64", "arm64": "aarch64"}
_STATED = ["os", "machine", "driver", "cuda", "rocm", "glibc", "glibcxx", "cxxabi"]


class Platform(NamedTuple):
    os: str
    machine: str

    def __str__(self) -> str:
        return f"{self.os}-{self.machine}"

    @property
    def in_wheel_tags(self) -> str:
        """How the platform tags of its wheels end."""
        return "win_amd64" if self == WINDOWS else self.machine


WINDOWS = Platform("windows", "x86_64")
# Those that a wheel is made for, on any of them.
PLATFORMS = (Platform("linux", "x86_64"), Platform("linux", "aarch64"), WINDOWS)


@dataclass(frozen=True)
class Host:
    os: str
    machine: str
    # Its versions of `glibc`, `glibcxx`, `cxxabi` and `rocm`, and its driver's newest `cuda`.
    # A name that is absent is not known, and rules out no piece.
    versions: Mapping[str, Version] = field(default_factory=dict)
    # The CUDA that a compile here would use. With no driver, no piece may need a later major.
    toolkit: Version | None = None
    # The shared libraries that it can find; None if it is another machine.
    libraries: frozenset[str] | None = None
    stated: frozenset[str] = frozenset()  # the `versions` that the `target` setting gave

    @property
    def platform(self) -> Platform:
        return Platform(self.os, self.machine)


def normal_machine(name: str) -> str:
    """Linux's name for a kind of CPU: `x86_64` for `AMD64`, and `aarch64` for `arm64`."""
    return _MACHINES.get(name.lower(), name.lower())


def _glibc() -> Version | None:
    if sys.platform != "linux":
        return None
    try:
        match = re.search(r"\d+\.\d+", os.confstr("CS_GNU_LIBC_VERSION") or "")
    except (ValueError, OSError):
        return None
    return Version.parse(match[0]) if match else None


def _libraries(extra_folders: Iterable[Path]) -> dict[str, str]:
    """The paths of the shared libraries in the dynamic linker's reach, by file name."""
    listing = (sys.platform == "linux" and output_or_none(["/sbin/ldconfig", "-p"])) or ""
    found: dict[str, str] = {}
    for name, kind, path in re.findall(r"^\s+(\S+) \((.*?)\) => (.+)$", listing, re.MULTILINE):
        if "64" in kind:
            found.setdefault(name, path)
    searched = [Path(p) for p in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep) if p]
    for folder in [*extra_folders, *reversed(searched)]:
        found |= {path.name: str(path) for path in folder.glob("*.so*")}
    return found


def libstdcxx_versions(library: str) -> dict[str, Version]:
    """The newest `glibcxx` and `cxxabi` that the libstdc++ at a path defines, if any is there."""
    if not Path(library).is_file():
        return {}
    data, versions = Path(library).read_bytes(), {}
    for name in ("glibcxx", "cxxabi"):
        prefix = f"{name.upper()}_".encode()
        # Every hit does this, and a pattern is slow over megabytes.
        part = data[data.find(prefix) : data.rfind(prefix) + 64]
        found = re.findall(prefix + rb"(\d+(?:\.\d+)+)\0", part)
        if found:
            versions[name] = max(Version.parse(each.decode()) for each in found)
    return versions


def _rocm(libraries: Mapping[str, str]) -> Version | None:
    """The HIP runtime's version, which is in its file's name."""
    runtimes = [
        Path(libraries[name]).resolve().name for name in libraries if "libamdhip64." in name
    ]
    found = [re.search(r"\.so\.(\d+\.\d+)", name) for name in runtimes]
    return max((Version.parse(match[1]) for match in found if match), default=None)


@cache
def this_platform() -> Platform:
    system = platform.system().lower()
    is_musl = system == "linux" and not _glibc()
    return Platform("linux-musl" if is_musl else system, normal_machine(platform.machine()))


@cache
def this_host(archs: tuple[Arch, ...] = (), compiler: str = "") -> Host:
    """This machine. `archs` and a parent project's GPU `compiler` decide which toolkit counts."""
    glibc, cuda = _glibc(), driver.driver_cuda()
    vendor = archs[0].vendor if archs else "cuda"
    toolkit = choose_toolkit(vendor, archs, compiler, cuda if vendor == "cuda" else None)
    libraries = _libraries(toolkit.library_folders() if toolkit else [])
    versions = libstdcxx_versions(libraries.get("libstdc++.so.6", ""))
    others = {"glibc": glibc, "cuda": cuda, "rocm": _rocm(libraries)}
    versions |= {name: found for name, found in others.items() if found}
    return Host(
        *this_platform(),
        versions=versions,
        toolkit=toolkit.version.major_minor if toolkit and toolkit.vendor == "cuda" else None,
        libraries=frozenset(libraries) if sys.platform == "linux" else None,
    )


def _parse_target(items: Iterable[str]) -> dict[str, str]:
    stated = {}
    for item in items:
        name, _, value = (part.strip().lower() for part in item.partition("="))
        if name not in _STATED:
            system, _, machine = name.partition("-")
            is_platform = (system, machine) in PLATFORMS
            fix = f"write os={system},machine={machine}" * is_platform or wording.suggest(
                name, _STATED
            )
            raise UsageError(f"target has no field `{name}`", fix)
        pattern = r"[a-z][\w-]*" if name in ("os", "machine") else r"[0-9]+(\.[0-9]+)*"
        if not re.fullmatch(pattern, value):
            raise UsageError(
                f"target's {name} cannot be {value!r}",
                "write machine=aarch64,driver=550,glibc=2.31",
            )
        stated[name] = value
    return stated


def target_platform(target: Iterable[str]) -> Platform:
    """This machine's platform, or the one that the `target` setting states."""
    stated, here = _parse_target(target), this_platform()
    system = stated.get("os", here.os)
    usual = WINDOWS.machine if system == WINDOWS.os else here.machine
    return Platform(system, normal_machine(stated.get("machine", usual)))


def check_is_for_this_platform(target: Iterable[str]) -> None:
    """Raises an error if what is about to be installed here would be for another platform."""
    if (wanted := target_platform(target)) != this_platform():
        fix = "`fa-cache wheel` makes a wheel to install there"
        raise UsageError(f"target is {wanted}, and this machine is {this_platform()}", fix)


def target_host(
    target: Collection[str],
    archs: Iterable[Arch] = (),
    compiler: str = "",
    refine: Callable[[Host], Host] | None = None,
) -> Host:
    """This machine, with what the `target` setting states in place of what was found.

    `refine` first adjusts what was found, as for a Python that has its own libstdc++.
    """
    stated, host = _parse_target(target), this_host(tuple(archs), compiler)
    host = refine(host) if refine else host
    if (wanted := target_platform(target)) != host.platform:
        host = Host(*wanted, toolkit=host.toolkit)
    versions = {name: Version.parse(stated[name]) for name in stated.keys() - Platform._fields}
    if branch := versions.pop("driver", None):
        versions["cuda"] = driver.cuda_of_branch(branch.major)
    for name in versions.keys() & {"cuda", "rocm"}:
        versions[name] = versions[name].major_minor
    return replace(host, versions={**host.versions, **versions}, stated=frozenset(versions))
