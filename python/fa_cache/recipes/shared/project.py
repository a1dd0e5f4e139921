"""Writes the CMake project that builds some of a package's pieces."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from fa_cache.compile.toolkits import require_toolkit
from fa_cache.config.locations import csrc_dir
from fa_cache.model.piece import Piece
from fa_cache.model.request import Project
from fa_cache.recipes.digests import TOP, RecipeFiles
from fa_cache.recipes.shared import preflight
from fa_cache.recipes.shared.buildable import BuildableRequest
from fa_cache.recipes.shared.kinds import PythonPackage
from fa_cache.recipes.shared.observer import CompilerObserver
from fa_cache.recipes.shared.record import InstalledSource
from fa_cache.recipes.shared.variables import project
from fa_cache.source import snapshot
from fa_cache.source.base import Source
from fa_cache.source.checkout import Checkout
from fa_cache.target.version import Version
from fa_cache.util import files
from fa_cache.util.cmake_text import cmake_set


def _copy(name: str, folder: Path) -> None:
    copy, original = folder / name, csrc_dir() / name
    if not copy.is_file() or copy.read_bytes() != original.read_bytes():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(original, copy)


def copy_into(folder: Path, recipe: RecipeFiles) -> str:
    """Adds a recipe to the CMake project in `folder`, and names its subfolder.

    Each recipe gets a copy of just its own files, so that nothing outside its digest can reach its
    build. A copy also keeps its path, while pip gives the original a new one each time.
    """
    _copy(TOP, folder)
    for name in recipe.csrc:
        _copy(name, folder / recipe.digest[:8])
    return f"{recipe.digest[:8]}/{recipe.name}"


def _fixed_source(source: Source, scratch: Path) -> Path:
    """A folder with the source that no edit reaches: for a checkout, a copy of what can matter."""
    source = source.found if isinstance(source, InstalledSource) else source
    if not isinstance(source, Checkout):
        return source.tree
    copy, record = scratch / "source", scratch / "copied"
    # The build folder is named after what its pieces compile, and later ones may need other files.
    identity = files.digest(
        [str(source.revision or source.stamps), source.scope, len(source.absent_submodules)]
    )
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
    request: BuildableRequest, pieces: Sequence[Piece], scratch: Path, *, is_cached: bool
) -> Project:
    """Writes into `scratch`. The pieces are compiled in their order."""
    tree = _fixed_source(request.source, scratch) if is_cached else request.source.tree
    source, folder = tree / request.subfolder, scratch / "csrc"
    pieces_file = scratch / "pieces.cmake"
    lines = [cmake_set(*each) for each in project.variables(source).items()]
    labels = {}
    for piece in pieces:
        recipe, variables = request.instructions(piece, source)
        subfolder = copy_into(folder, recipe)
        # Short, for Windows.
        binary_dir = files.digest([piece.label, recipe.name, sorted(piece.features)], 8)
        labels[binary_dir] = piece.label
        lines += [cmake_set(*each) for each in variables.items()]
        lines.append(f"fa_add_piece({piece.label} {subfolder} {binary_dir})\n")
    files.write_if_changed(pieces_file, "".join(lines))

    arguments, toolchain = project.arguments(pieces_file), request.toolchain
    if all(isinstance(piece.kind, PythonPackage) for piece in pieces):
        return Project(folder, [*arguments, "-DFA_LANGUAGES=NONE"], toolchain)
    preflight.check_host_code(request, pieces)
    needs: Mapping[str, Version] = {}
    if need := preflight.toolkit_need(request, pieces):
        toolkit = require_toolkit(need)
        arguments, needs = arguments + request.toolkit_arguments(toolkit, need.archs), toolkit.needs
    else:
        arguments.append("-DFA_LANGUAGES=CXX")
    copies, observer = {tree: request.source.tree}, CompilerObserver(request, pieces)
    return Project(folder, arguments, toolchain, needs, labels, copies=copies, observer=observer)
