"""Settles whether a C++ compiler's libraries will load on the target, by building a tiny one."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from fa_cache.artifact import binary
from fa_cache.compile import forecast
from fa_cache.compile.runner import Build
from fa_cache.config.locations import csrc_dir
from fa_cache.model import keys
from fa_cache.model.match import Mismatch
from fa_cache.model.request import Project
from fa_cache.target.budget import job_budget
from fa_cache.target.compilers import named_command
from fa_cache.target.host import Host, this_host, this_platform
from fa_cache.target.toolchain import Toolchain
from fa_cache.util import log
from fa_cache.util.errors import FaCacheError
from fa_cache.util.programs import output_or_none

_LISTS = """\
cmake_minimum_required(VERSION 3.25)
project(probe LANGUAGES CXX)
add_library(probe MODULE probe.cpp)
set_target_properties(probe PROPERTIES CXX_STANDARD 17)
target_link_libraries(probe PRIVATE ${CMAKE_DL_LIBS})
if(STATIC_LIBSTDCXX AND NOT WIN32)
  file(WRITE "${CMAKE_BINARY_DIR}/exports.map" "{ global: probe; local: *; };")
  target_link_options(
    probe PRIVATE -static-libstdc++ "LINKER:--as-needed,--gc-sections,--version-script=exports.map"
  )
endif()
if(OLD_GLIBC)
  include("${OLD_GLIBC}")
  fa_link_for_old_glibc(probe)
endif()
install(TARGETS probe DESTINATION lib)
"""


NOT_BUILT = "not built"  # the field of a refusal, if the compiler is missing or fails


class Probe(NamedTuple):
    """A tiny library that stands for a real one. It must use nothing that the real one does not."""

    source: str  # C++ that defines the C function `probe`
    is_static: bool  # it has its own copy of libstdc++
    is_for_old_glibc: bool


def _is_like_this_machine(host: Host) -> bool:
    """Whether `host` has this machine's platform, and no older glibc."""
    here = this_host()
    glibc = {name: version for name, version in here.versions.items() if name == "glibc"}
    return not forecast.refusal(host, glibc, platform=keys.platform_key(here))


def system_arguments(host: Host, toolchain: Toolchain) -> list[str]:
    """What tells CMake of a build for Windows on Linux, or the reverse, with no toolchain file."""
    is_the_same = (host.os == "windows") == (this_platform().os == "windows")
    name = "Windows" if host.os == "windows" else "Linux"
    return [] if is_the_same or toolchain.file else [f"-DCMAKE_SYSTEM_NAME={name}"]


@cache
def _links(command: tuple[str, ...], pinned: frozenset[tuple[str, str]], probe: Probe) -> bool:
    """Whether a compiler for this Linux links `probe`. That is far quicker to ask than CMake."""
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "probe.cpp")).write_text(probe.source)
        flags = ["-std=c++17", "-shared", "-fPIC", "-static-libstdc++", "-o", f"{folder}/probe"]
        environment = Toolchain(pinned=dict(pinned)).environment
        return output_or_none([*command, source, *flags], environment) is not None


@cache
def _build_probe(
    variables: frozenset[tuple[str, str]],
    pinned: frozenset[tuple[str, str]],
    probe: Probe,
    system: tuple[str, ...],
) -> binary.Binaries | None:
    """What the tiny library needs, or None if it does not build."""
    with tempfile.TemporaryDirectory() as name, log.quiet():
        folder = Path(name)
        (folder / "CMakeLists.txt").write_text(_LISTS)
        (folder / "probe.cpp").write_text(probe.source)
        arguments = [f"-DSTATIC_LIBSTDCXX={probe.is_static}", "-DCMAKE_BUILD_TYPE=", *system]
        if probe.is_for_old_glibc:
            arguments.append(f"-DOLD_GLIBC={csrc_dir().as_posix()}/common/old_glibc.cmake")
        project = Project(folder, arguments, Toolchain(dict(variables), dict(pinned)))
        build = Build(project, folder / "build", job_budget())
        try:
            (label,) = build.run(["probe"])
            return binary.inspect(build.stage(label))
        except FaCacheError:
            return None


def _platform(found: binary.Binaries) -> Mapping[str, str]:
    (system,), (machine,) = found.systems, found.machines
    is_musl = system == "linux" and "glibc" not in found.minimums
    return {keys.OS: "linux-musl" if is_musl else system, keys.MACHINE: machine}


def host_code_refusal(host: Host, toolchain: Toolchain, probe: Probe) -> Mismatch | None:
    """Why a lookup on `host` would refuse `probe` as the toolchain's C++ compiler builds it.

    For a host that is like this machine, only a probe that Zig could build instead is tried.
    """
    command, pinned = (
        named_command("CXX", toolchain) or ["c++"],
        frozenset(toolchain.pinned.items()),
    )
    if _is_like_this_machine(host):
        is_plain = host.os != "windows" and not toolchain.file
        if not probe.is_for_old_glibc or (is_plain and _links(tuple(command), pinned, probe)):
            return None
    system = tuple(system_arguments(host, toolchain)) if probe.is_for_old_glibc else ()
    found = _build_probe(frozenset(toolchain.variables.items()), pinned, probe, system)
    if not found or not found.systems:
        return Mismatch(
            NOT_BUILT,
            f"{command[0]} is missing, or cannot link C++17 statically for {host.platform}",
        )
    return forecast.refusal(host, found.minimums, platform=_platform(found))
