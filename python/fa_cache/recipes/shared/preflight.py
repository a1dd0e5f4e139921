"""Refuses a compile whose result the next lookup would refuse."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fa_cache.compile.toolkits import (
    NoCompilerError,
    ToolkitNeed,
    check_toolkit,
    installed_choice,
    installed_for_headers,
)
from fa_cache.model.piece import Piece
from fa_cache.pytorch.compiler import check_compiler
from fa_cache.recipes.shared import host_compiler
from fa_cache.recipes.shared.buildable import BuildableRequest
from fa_cache.recipes.shared.kinds import (
    OLDEST_FOR_CUBINS,
    NativeBinding,
    PortableBinding,
    PythonPackage,
    needs_only_cxx,
)
from fa_cache.target.compilers import named_command
from fa_cache.target.host import this_platform
from fa_cache.target.toolchain import Toolchain
from fa_cache.target.toolkit import choose_toolkit, named_compiler
from fa_cache.target.version import Version
from fa_cache.util.errors import FaCacheError
from fa_cache.util.programs import output

_ON_LINUX = (
    "compile them on Linux with `fa-cache wheel --target os=windows`, or `fa-cache build "
    "--publish`, and install that wheel or name that store; WSL will do"
)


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


def why_no_compiler(request: BuildableRequest) -> FaCacheError | None:
    """Why this machine can compile nothing but the launcher and the portable binding, if so.

    nvcc runs the system's own C++ compiler, and Zig cannot take its place.
    """
    toolchain = request.toolchain
    if request.vendor != "cuda" or toolchain.file or named_command("CUDA_HOST", toolchain):
        return None
    named = named_command("CXX", toolchain)[:1]
    if this_platform().os == "windows":
        has_msvc = shutil.which("cl") or "cl" in [Path(each).stem.lower() for each in named]
        if not has_msvc or not choose_toolkit("cuda", (), toolchain.compiler("cuda")):
            lack = "no nvcc was found" if has_msvc else "cl is not on PATH"
            cause = f"compiling kernels on Windows needs nvcc and MSVC, and {lack}"
            return FaCacheError(cause, _ON_LINUX)
    elif not any(map(shutil.which, [*named, "c++", "g++"])):
        return FaCacheError(
            "compiling kernels, or a native binding, needs g++, and there is none on PATH",
            "install it: `conda install -c conda-forge gxx` needs no root; or name a store that "
            "has the pieces",
        )
    return None


def check_host_code(request: BuildableRequest, pieces: Sequence[Piece]) -> None:
    """Raises an error if a library among `pieces` would not compile, or not load on the host."""
    if not all(map(needs_only_cxx, pieces)) and (error := why_no_compiler(request)):
        raise error
    if request.interpreter and any(isinstance(piece.kind, NativeBinding) for piece in pieces):
        check_compiler(request.interpreter, request.toolchain)
    host_compiler.check_others(request, pieces)


def check(request: BuildableRequest, pieces: Sequence[Piece]) -> None:
    """Raises an error if compiling `pieces` would be in vain. Nothing is downloaded."""
    check_host_code(request, pieces)
    if need := toolkit_need(request, [piece for piece in pieces if not needs_only_cxx(piece)]):
        check_toolkit(need)
    with suppress(NoCompilerError):  # as in `check_toolkit`
        is_installed = host_compiler.choose(request, pieces).toolchain
        if is_installed and not need and (for_headers := toolkit_need(request, pieces)):
            installed_for_headers(for_headers)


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
    ccbin = named_command("CUDA_HOST", toolchain)[:1]
    _check_runs([*(named_command("CXX", toolchain) or ["c++"]), "-xc++"], toolchain)
    if not toolkit:
        _check_runs([*(ccbin or ["gcc"]), "-xc++"], toolchain)
        return found
    _check_runs([toolkit.compiler, *(f"-ccbin={c}" for c in ccbin), "-x", "cu"], toolchain)
    if named_compiler("cuda", need.chosen):
        return found | {"CUDACXX": str(toolkit.compiler)}
    return found | {"CUDA_HOME": str(toolkit.compiler.parents[1])}
