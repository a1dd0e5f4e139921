"""Writes the CMake project that builds some of flash-attention's pieces."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from fa_cache.compile.toolkits import require_toolkit
from fa_cache.model.piece import Piece
from fa_cache.model.request import Project
from fa_cache.recipes.base import PackageRequest
from fa_cache.recipes.digests import RecipeFiles
from fa_cache.recipes.flash_attention import csrc
from fa_cache.recipes.flash_attention.kinds import (
    Binding,
    Cubins,
    Kernel,
    Launcher,
    Loader,
    PythonPackage,
)
from fa_cache.recipes.flash_attention.variables import (
    binding,
    cubins,
    cuda,
    kernels,
    launcher,
    loader,
    project,
    python,
    rocm,
)
from fa_cache.recipes.flash_attention.witness import CompilerWitness
from fa_cache.source import snapshot
from fa_cache.source.base import Source
from fa_cache.source.checkout import Checkout
from fa_cache.target.version import Version
from fa_cache.util import files
from fa_cache.util.errors import FaCacheError
from fa_cache.util.programs import cmake_set

_OLDEST_TOOLKITS = {"cuda": Version(11, 7), "rocm": Version(6, 0)}


def _recipe(
    request: PackageRequest, piece: Piece, head_dims: Sequence[int], source: Path
) -> tuple[RecipeFiles, dict[str, object]]:
    """The files that build `piece`, and the variables that they read."""
    vendor = request.archs[0].vendor
    match piece.kind:
        case Kernel(family, head_dim, dtype, features):
            (arch,) = piece.archs
            variables = kernels.variables(family, head_dim, dtype, features, arch)
            if isinstance(piece.kind, Cubins):
                return csrc.CUBINS, variables | cubins.variables(features)
            return csrc.KERNELS[vendor], variables
        case Launcher():
            variables = loader.variables(head_dims) | launcher.variables(source)
            return csrc.LAUNCHER, variables
        case Loader():
            return csrc.LOADER[vendor], loader.variables(head_dims)
        case Binding() if request.interpreter:
            return csrc.BINDING, binding.variables(request.interpreter)
        case PythonPackage():
            return csrc.PYTHON, python.variables(source)
    raise AssertionError(piece)


def _fixed_source(source: Source, scratch: Path) -> Path:
    """A folder with the source that no edit reaches: for a checkout, a copy of what can matter."""
    if not isinstance(source, Checkout):
        return source.tree
    copy, record = scratch / "source", scratch / "copied"
    # The build folder is named after what its pieces compile, and later ones may need other files.
    identity = files.digest([str(source.revision or source.stamps), source.has_absent_submodules])
    if not record.is_file():
        files.remove(scratch)  # whatever is there may be of another source
    elif record.read_text() == identity:
        return copy
    files.remove(record)
    files.remove(copy)
    snapshot.copy_files(source.tree, source.stamps, copy)
    if not source.edited():
        record.write_text(identity)
    return copy


def write_project(
    request: PackageRequest,
    pieces: Sequence[Piece],
    head_dims: Sequence[int],
    scratch: Path,
    *,
    is_cached: bool,
) -> Project:
    """Writes into `scratch`. `head_dims` are all that the source has, built here or not."""
    source = _fixed_source(request.source, scratch) if is_cached else request.source.tree
    folder, pieces_file = scratch / "csrc", scratch / "pieces.cmake"
    lines = [cmake_set(*each) for each in project.variables(source).items()]
    labels = {}
    # The launcher goes first: if it cannot be compiled, cubins are of no use.
    for piece in sorted(pieces, key=lambda piece: not isinstance(piece.kind, Launcher)):
        recipe, variables = _recipe(request, piece, head_dims, source)
        subfolder = csrc.copy_into(folder, recipe)
        # Short, for Windows.
        binary_dir = files.digest([piece.label, recipe.name, sorted(piece.features)], 8)
        labels[binary_dir] = piece.label
        lines += [cmake_set(*each) for each in variables.items()]
        lines.append(f"fa_add_piece({piece.label} {subfolder} {binary_dir})\n")
    files.write_if_changed(pieces_file, "".join(lines))

    arguments, toolchain = project.arguments(pieces_file), request.toolchain
    if all(isinstance(piece.kind, PythonPackage) for piece in pieces):
        return Project(folder, [*arguments, "-DFA_LANGUAGES=NONE"], toolchain)
    vendor = request.archs[0].vendor
    archs = sorted({arch for piece in pieces for arch in piece.archs})
    chosen = toolchain.compiler(vendor)
    headers_only = not any(piece.archs or piece.links_runtime for piece in pieces)
    toolkit = require_toolkit(
        vendor, archs, request.host, chosen, request.toolkits, headers_only=headers_only
    )
    if toolkit.version < (oldest := _OLDEST_TOOLKITS[vendor]):
        raise FaCacheError(
            f"{toolkit} is too old for flash-attention", f"it needs {oldest} or newer"
        )
    arguments += cuda.arguments(toolkit, archs) if vendor == "cuda" else rocm.arguments(toolkit)
    copies, witness = {source: request.source.tree}, CompilerWitness(request, pieces)
    return Project(
        folder, arguments, toolchain, toolkit.needs, labels, copies=copies, witness=witness
    )
