"""Writes the CMake project that builds some of flash-attention's pieces."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from fa_cache.compile.toolkits import require_toolkit
from fa_cache.model.piece import Piece
from fa_cache.model.request import Project
from fa_cache.recipes.base import PackageRequest
from fa_cache.recipes.digests import RecipeFiles
from fa_cache.recipes.flash_attention import csrc, preflight
from fa_cache.recipes.flash_attention.kinds import (
    Binding,
    Cubins,
    Extra,
    Kernel,
    Launcher,
    Loader,
    OneKernel,
    PythonPackage,
)
from fa_cache.recipes.flash_attention.layout import Layout
from fa_cache.recipes.flash_attention.units import Entry
from fa_cache.recipes.flash_attention.variables import (
    binding,
    cubins,
    cuda,
    extra,
    kernels,
    launcher,
    loader,
    project,
    python,
    rocm,
    upstream,
)
from fa_cache.recipes.flash_attention.witness import CompilerWitness
from fa_cache.source import snapshot
from fa_cache.source.base import Source
from fa_cache.source.checkout import Checkout
from fa_cache.util import files
from fa_cache.util.cmake_text import cmake_set

_Recipe = tuple[RecipeFiles, dict[str, object]]


def _upstream(layout: Layout, entries: Iterable[Entry] = ()) -> dict[str, object]:
    return upstream.variables(layout.units.namespace, entries)


def _kernel_recipe(kind: Kernel, piece: Piece, layout: Layout) -> _Recipe:
    (arch,), own = piece.archs, layout.files_of(kind)
    variables = kernels.variables(*kind.place, kind.features, arch, own)
    if isinstance(kind, Cubins):
        names = kind.names if isinstance(kind, OneKernel) else ()
        includes = layout.units.includes_for_one_kernel(kind.place) if names else []
        return csrc.CUBINS, variables | cubins.variables(piece.features, len(own), names, includes)
    if arch.vendor == "cuda":
        variables |= _upstream(layout, layout.units.entries(kind.place))
    return csrc.KERNELS[arch.vendor], variables


def _recipe(request: PackageRequest, piece: Piece, layout: Layout, source: Path) -> _Recipe:
    """The files that build `piece`, and the variables that they read."""
    vendor, units = request.archs[0].vendor, layout.units
    head_dims = loader.variables(rocm.HEAD_DIMS if vendor == "rocm" else layout.head_dims)
    match piece.kind:
        case Kernel():
            return _kernel_recipe(piece.kind, piece, layout)
        case Extra():
            return csrc.EXTRA, extra.variables(units.extra, piece.archs)
        case Launcher():
            entries = [entry for place in units.kernels for entry in units.entries(place)]
            variables = launcher.variables(units.kernels.values()) | _upstream(layout, entries)
            return csrc.LAUNCHER, head_dims | variables
        case Loader():
            return csrc.LOADER[vendor], head_dims | _upstream(layout)
        case Binding() if request.interpreter:
            variables = binding.variables(request.interpreter, links_extra=bool(units.extra))
            variables |= extra.variables(units.of_binding, piece.archs)
            return csrc.BINDING, variables | _upstream(layout, units.possible_entries())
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
    layout: Layout,
    scratch: Path,
    *,
    is_cached: bool,
) -> Project:
    """Writes into `scratch`."""
    source = _fixed_source(request.source, scratch) if is_cached else request.source.tree
    folder, pieces_file = scratch / "csrc", scratch / "pieces.cmake"
    lines = [cmake_set(*each) for each in project.variables(source).items()]
    labels = {}
    # The launcher goes first: if it cannot be compiled, cubins are of no use.
    for piece in sorted(pieces, key=lambda piece: not isinstance(piece.kind, Launcher)):
        recipe, variables = _recipe(request, piece, layout, source)
        subfolder = csrc.copy_into(folder, recipe)
        # Short, for Windows.
        binary_dir = files.digest([piece.label, recipe.name, sorted(piece.features)], 8)
        labels[binary_dir] = piece.label
        lines += [cmake_set(*each) for each in variables.items()]
        lines.append(f"fa_add_piece({piece.label} {subfolder} {binary_dir})\n")
    files.write_if_changed(pieces_file, "".join(lines))

    arguments, toolchain = project.arguments(pieces_file), request.toolchain
    need = preflight.toolkit_need(request, pieces)
    if need is None:
        return Project(folder, [*arguments, "-DFA_LANGUAGES=NONE"], toolchain)
    preflight.check_host_code(request, pieces)
    toolkit = require_toolkit(need)
    is_cuda = need.vendor == "cuda"
    arguments += cuda.arguments(toolkit, need.archs) if is_cuda else rocm.arguments(toolkit)
    copies, witness = {source: request.source.tree}, CompilerWitness(request, pieces)
    return Project(
        folder, arguments, toolchain, toolkit.needs, labels, copies=copies, witness=witness
    )
