"""Refuses a compile whose result the next lookup would refuse."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fa_cache.compile.host_code import Probe, host_code_refusal
from fa_cache.compile.toolkits import ToolkitNeed, check_toolkit, installed_choice
from fa_cache.model import keys
from fa_cache.model.piece import Piece
from fa_cache.pytorch.compiler import check_compiler
from fa_cache.recipes.shared.buildable import BuildableRequest
from fa_cache.recipes.shared.kinds import (
    OLDEST_FOR_CUBINS,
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
from fa_cache.target.toolkit import named_compiler
from fa_cache.target.version import Version
from fa_cache.util.errors import FaCacheError
from fa_cache.util.programs import output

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


def _check_runs(command: Sequence[str | Path], toolchain: Toolchain) -> None:
    """Has a compiler read an empty file, which shows whether it has a host compiler that fits."""
    fix = "install g++, or name one that nvcc supports with CUDAHOSTCXX"
    output([*command, "-E", os.devnull], toolchain.environment, fix)


def compilers_for_first_calls(request: BuildableRequest) -> dict[str, str]:
    """The variables that name the compilers for a first call, or an error if none would work."""
    toolchain = request.toolchain
    oldest = max(request.oldest_toolkit([]), OLDEST_FOR_CUBINS)
    need = ToolkitNeed("cuda", request.archs, request.host, toolchain, request.toolkits, oldest)
    toolkit, found = installed_choice(need), {}
    for language, variable in (("CXX", "CXX"), ("CUDA_HOST", "CUDAHOSTCXX")):
        if (named := named_command(language, toolchain)) and (path := shutil.which(named[0])):
            found[variable] = path
    host_compiler = named_command("CUDA_HOST", toolchain)[:1]
    _check_runs([*(named_command("CXX", toolchain) or ["c++"]), "-xc++"], toolchain)
    if not toolkit:
        _check_runs([*(host_compiler or ["gcc"]), "-xc++"], toolchain)
        return found
    _check_runs([toolkit.compiler, *(f"-ccbin={c}" for c in host_compiler), "-x", "cu"], toolchain)
    if named_compiler("cuda", need.chosen):
        return found | {"CUDACXX": str(toolkit.compiler)}
    return found | {"CUDA_HOME": str(toolkit.compiler.parents[1])}
