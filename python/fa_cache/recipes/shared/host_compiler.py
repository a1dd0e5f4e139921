"""Chooses the C++ compiler of the launcher and the portable binding, and checks any other's."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from fa_cache.compile.host_code import NOT_BUILT, Probe, host_code_refusal
from fa_cache.compile.pinned_zig import pin_here
from fa_cache.compile.toolkits import NoCompilerError
from fa_cache.model import keys
from fa_cache.model.match import Mismatch
from fa_cache.model.piece import Piece
from fa_cache.recipes.shared.buildable import BuildableRequest
from fa_cache.recipes.shared.kinds import ForOldGlibc, Linked, Loader
from fa_cache.recipes.shared.variables.zig import OLDEST_GLIBC
from fa_cache.target.compilers import named_command
from fa_cache.target.host import PLATFORMS, Host, normal_machine, this_platform
from fa_cache.target.toolchain import Toolchain
from fa_cache.target.version import Version
from fa_cache.util.errors import FaCacheError

# The calls that decide which glibc our libraries need. Which libstdc++ the binding needs cannot be
# foreseen this way, because PyTorch's libraries define its newer symbols themselves.
_PROBE = """\
#include <cmath>
#ifndef _WIN32
#include <dlfcn.h>
#endif
extern "C" float probe(const char *name, float number) {
#ifndef _WIN32
  if (!dlsym(nullptr, name)) throw name;
#endif
  return RESULT;
}
"""
# The launcher needs the names and layouts that nvcc gives on Linux, which MSVC does not have. Some
# builds of MinGW have no threads. <filesystem> came with GCC 8, but only GCC itself can use that
# one, and only on Linux.
_FOR_THE_LAUNCHER = """\
#if defined(_MSC_VER) || defined(__CYGWIN__) || !__has_include(<filesystem>)
#error
#elif __GLIBCXX__ && (!_GLIBCXX_HAS_GTHREADS || (_GLIBCXX_RELEASE < 9 && (_WIN32 || __clang__)))
#error
#endif
"""
_OTHER_WAYS = (
    "build it on such a system, or set CXX to a compiler for one, such as conda-forge's gxx with "
    "its sysroot; or name a store that has it"
)


class Choice(NamedTuple):
    toolchain: Toolchain | None  # None: Zig
    why_zig: str = ""


def _probe_for(piece: Piece) -> Probe:
    result = "std::sqrt(number)" if isinstance(piece.kind, Loader) else "number"
    is_ours = isinstance(piece.kind, ForOldGlibc)
    source = _PROBE.replace("RESULT", result) + _FOR_THE_LAUNCHER * is_ours
    return Probe(source, not isinstance(piece.kind, Linked), is_ours)


def _with_compiler(toolchain: Toolchain, program: str) -> Toolchain:
    variables = {"CMAKE_CXX_COMPILER": program, "CMAKE_CXX_COMPILER_ARG1": ""}
    return replace(toolchain, variables={**toolchain.variables, **variables})


def _refusal(host: Host, toolchain: Toolchain, piece: Piece) -> Mismatch | None:
    refusal = host_code_refusal(host, toolchain, _probe_for(piece))
    # A toolchain file may call its CPU anything, and still build what its project wants.
    declared = toolchain.file and toolchain.variables.get("CMAKE_SYSTEM_PROCESSOR")
    is_declared = normal_machine(declared or "") == host.machine
    return None if refusal and is_declared and refusal.field in (keys.OS, keys.MACHINE) else refusal


def _of_no_use(piece: Piece, refusal: Mismatch, fix: str) -> FaCacheError:
    cause = f"this C++ compiler's build of {piece.label} would be of no use here: {refusal.reason}"
    return FaCacheError(cause, fix)


def _installed(host: Host, toolchain: Toolchain) -> Iterator[Toolchain]:
    """The usual compiler, and then a cross compiler for `host` if one is on PATH."""
    yield toolchain
    system = "w64-mingw32" if host.os == "windows" else "linux-gnu"
    cross = shutil.which(f"{host.machine}-{system}-g++")
    if cross and host.platform != this_platform() and not toolchain.file:
        yield _with_compiler(toolchain, cross)


def _zig_can_serve(host: Host) -> bool:
    oldest = Version.parse(OLDEST_GLIBC)
    is_known = host.platform in PLATFORMS and host.versions.get("glibc", oldest) >= oldest
    return is_known and bool(pin_here())


def choose(request: BuildableRequest, pieces: Sequence[Piece]) -> Choice:
    """The compiler for the launcher and the portable binding, if they are among `pieces`.

    It is the first installed one whose build would load on the host, or else Zig. This downloads
    nothing.
    """
    host, ours = request.host, [piece for piece in pieces if isinstance(piece.kind, ForOldGlibc)]
    refused = []
    for toolchain in _installed(host, request.toolchain):
        refusals = ((piece, _refusal(host, toolchain, piece)) for piece in ours)
        if not (found := next(((piece, why) for piece, why in refusals if why), None)):
            return Choice(toolchain)
        refused.append(found)
    piece, refusal = refused[0]
    if refusal.field == NOT_BUILT and request.toolchain.file and host.os != "windows":
        return Choice(request.toolchain)  # the real build will say what is wrong, if anything is
    if request.toolkits and _zig_can_serve(host):
        start = (
            "" if refusal.field == NOT_BUILT else "the installed one's build would be of no use: "
        )
        return Choice(None, start + refusal.reason)
    download = "set download-toolkit to true, so that one is downloaded; or " * _zig_can_serve(host)
    if refusal.field != NOT_BUILT:
        raise _of_no_use(piece, refusal, download + _OTHER_WAYS)
    raise NoCompilerError(
        f"compiling {piece.label} needs GCC 8 or newer, or Clang, and {refusal.reason}",
        f"{download}name one with CXX, such as conda-forge's gxx, which installs with no root; or "
        "name a store that has it",
    )


def check_others(request: BuildableRequest, pieces: Sequence[Piece]) -> None:
    """Raises an error if any other library among `pieces` would not load on the host."""
    for piece in pieces:
        if keys.OS not in piece.key or isinstance(piece.kind, ForOldGlibc):
            continue
        toolchain, is_nvccs = request.toolchain, any(arch.vendor == "cuda" for arch in piece.archs)
        if is_nvccs and (linker := named_command("CUDA_HOST", toolchain)):
            toolchain = _with_compiler(toolchain, linker[0])
        refusal = _refusal(request.host, toolchain, piece)
        if refusal and refusal.field != NOT_BUILT:  # the real build will say why
            raise _of_no_use(piece, refusal, _OTHER_WAYS)
