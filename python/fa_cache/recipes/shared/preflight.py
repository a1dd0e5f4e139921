"""Refuses a compile whose result the next lookup would refuse."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from fa_cache.compile.host_code import Probe, host_code_refusal
from fa_cache.compile.toolkits import ToolkitNeed, check_toolkit
from fa_cache.model import keys
from fa_cache.model.piece import Piece
from fa_cache.pytorch.compiler import check_compiler
from fa_cache.recipes.shared.buildable import BuildableRequest
from fa_cache.recipes.shared.kinds import (
    ForOldGlibc,
    Linked,
    Loader,
    NativeBinding,
    PortableBinding,
    PythonPackage,
)
from fa_cache.target.compilers import named_command
from fa_cache.target.host import normal_machine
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


def toolkit_need(request: BuildableRequest, pieces: Sequence[Piece]) -> ToolkitNeed | None:
    """What compiling `pieces` asks of a toolkit, or None if they need none."""
    if all(isinstance(piece.kind, PythonPackage | PortableBinding) for piece in pieces):
        return None
    vendor, host, torch = request.archs[0].vendor, request.host, request.environment
    return ToolkitNeed(
        vendor,
        sorted({arch for piece in pieces for arch in piece.archs}),
        host,
        request.toolchain,
        request.toolkits,
        oldest=request.oldest_toolkit(pieces),
        headers_only=not any(piece.archs or piece.links_runtime for piece in pieces),
        framework="PyTorch",
        framework_cuda=Version.parse(torch.cuda) if torch and torch.cuda else None,
        # The parent's own code needs what its compiler's does, so it must be for another machine.
        only_warns=bool(request.toolchain.compiler(vendor)) and vendor not in host.stated,
    )


def _probe_for(piece: Piece) -> Probe:
    result = "std::sqrt(number)" if isinstance(piece.kind, Loader) else "number"
    is_static = not isinstance(piece.kind, Linked)
    return Probe(_PROBE.replace("RESULT", result), is_static, isinstance(piece.kind, ForOldGlibc))


def _linking(piece: Piece, toolchain: Toolchain) -> Toolchain:
    """`toolchain`, with the compiler that links `piece` as its C++ compiler."""
    is_nvccs = any(arch.vendor == "cuda" for arch in piece.archs)
    if not is_nvccs or not (command := named_command("CUDA_HOST", toolchain)):
        return toolchain
    return replace(toolchain, variables={**toolchain.variables, "CMAKE_CXX_COMPILER": command[0]})


def check_host_code(request: BuildableRequest, pieces: Sequence[Piece]) -> None:
    """Raises an error if a library among `pieces` would not compile, or not load on the host."""
    host, toolchain = request.host, request.toolchain
    if request.interpreter and any(isinstance(piece.kind, NativeBinding) for piece in pieces):
        check_compiler(request.interpreter, toolchain)
    # A toolchain file may call its CPU anything, and still build what its project wants.
    declared = toolchain.file and toolchain.variables.get("CMAKE_SYSTEM_PROCESSOR")
    is_declared = normal_machine(declared or "") == host.machine
    for piece in (each for each in pieces if keys.OS in each.key):
        refusal = host_code_refusal(host, _linking(piece, toolchain), _probe_for(piece))
        if refusal and not (is_declared and refusal.field in (keys.OS, keys.MACHINE)):
            raise FaCacheError(
                f"this C++ compiler's build of {piece.label} would be of no use here: "
                f"{refusal.reason}",
                "build it on such a system, or set CXX to a compiler for one, such as "
                "conda-forge's gxx with its sysroot; or name a store that has it",
            )


def check(request: BuildableRequest, pieces: Sequence[Piece]) -> None:
    """Raises an error if compiling `pieces` would be in vain. Nothing is downloaded."""
    if need := toolkit_need(request, pieces):
        check_toolkit(need)
    check_host_code(request, pieces)
