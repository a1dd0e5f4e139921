"""Writes the CMake project that builds some of a package's pieces."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from fa_cache.compile.host_code import system_arguments
from fa_cache.compile.pinned_nvcc import download_headers
from fa_cache.compile.pinned_zig import zig_toolchain
from fa_cache.compile.toolkits import (
    installed_choice,
    installed_for_headers,
    require_toolkit,
    toolkit_at_hand,
)
from fa_cache.config.locations import csrc_dir
from fa_cache.model.piece import Piece
from fa_cache.model.request import Project
from fa_cache.recipes.digests import TOP, RecipeFiles
from fa_cache.recipes.shared import host_compiler, preflight
from fa_cache.recipes.shared.buildable import BuildableRequest
from fa_cache.recipes.shared.kinds import PythonPackage, needs_only_cxx
from fa_cache.recipes.shared.observer import CompileObserver
from fa_cache.recipes.shared.record import InstalledSource
from fa_cache.recipes.shared.variables import flags, project, zig
from fa_cache.source import snapshot
from fa_cache.source.checkout import Checkout
from fa_cache.target.host import this_platform
from fa_cache.target.toolchain import Toolchain
from fa_cache.target.version import Version
from fa_cache.util import files, log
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


def _fixed_source(request: BuildableRequest, scratch: Path) -> Path:
    """The repository where no edit reaches what is keyed: for a checkout, a copy of that.

    The copy has links to all else, which the compiler may turn out to need.
    """
    source = request.source
    source = source.found if isinstance(source, InstalledSource) else source
    if not isinstance(source, Checkout) or not request.can_be_copied(source.stamps):
        return request.repository
    copy, record = scratch / "source", scratch / "copied"
    # The build folder is named after what its pieces compile, and later ones may need other files.
    identity = files.digest(
        [str(source.revision or source.stamps), source.scope, len(source.absent_submodules)]
    )
    if not record.is_file():
        files.remove(scratch)  # whatever is there may be of another source
    if not record.is_file() or record.read_text() != identity:
        files.remove(record)
        files.remove(copy)
        snapshot.copy_files(source.tree, source.stamps, copy)
        if not source.edited():
            record.write_text(identity)
    for folder in {each for name in source.stamps for each in PurePosixPath(name).parents}:
        snapshot.link_entries(source.tree / folder, copy / folder, scratch)
    return copy


def builds(request: BuildableRequest, pieces: Sequence[Piece]) -> list[Sequence[Piece]]:
    """`pieces` in one group, or in two if the launcher's compiler is not the one for the rest."""
    first = [piece for piece in pieces if needs_only_cxx(piece)]
    others = [piece for piece in pieces if piece not in first]
    is_usual = host_compiler.choose(request, first).toolchain is request.toolchain
    is_usual &= not system_arguments(request.host, request.toolchain)
    if is_usual or not first or not others:
        return [pieces]
    if need := preflight.toolkit_need(request, others):
        installed_choice(need)  # its error comes before the first group's work
    return [first, others]


def _for_host_code(
    request: BuildableRequest, pieces: Sequence[Piece], scratch: Path
) -> tuple[Toolchain, list[str]]:
    """The toolchain and the CMake arguments for pieces that need only a C++ compiler."""
    (toolchain, why_zig), platform = host_compiler.choose(request, pieces), request.host.platform
    need, downloads = preflight.toolkit_need(request, pieces), request.toolkits
    if toolchain:
        toolkit, arguments = need and (installed_for_headers(need) or toolkit_at_hand(need)), []
    else:  # only the pinned headers are known to suit Zig
        assert downloads
        log.say(f"using Zig's C++ compiler, because {why_zig}")
        toolchain = zig_toolchain(downloads, platform, zig.flags(platform), scratch / "zig")
        program = Path(toolchain.variables["CMAKE_CXX_COMPILER"])
        toolkit, arguments = None, zig.arguments(program, platform)
    if toolkit:
        arguments += request.toolkit_arguments(toolkit, ())
        # CMake would look for that platform's own toolkit.
        if platform != this_platform() and (toolkit.root / "include/cuda_runtime.h").is_file():
            arguments.append(f"-DFA_CUDA_HEADERS={toolkit.root.as_posix()}/include")
    elif need and downloads:
        arguments.append(f"-DFA_CUDA_HEADERS={download_headers(downloads).as_posix()}")
    return toolchain, [*arguments, *system_arguments(request.host, toolchain), "-DFA_LANGUAGES=CXX"]


def write_project(
    request: BuildableRequest, pieces: Sequence[Piece], scratch: Path, *, is_cached: bool
) -> Project:
    """Writes into `scratch`. The pieces are compiled in their order."""
    source = _fixed_source(request, scratch) if is_cached else request.repository
    folder, pieces_file, given = scratch / "csrc", scratch / "pieces.cmake", request.flags
    common = project.variables(source) | flags.variables(
        source,
        nvcc_flags=given.nvcc,
        cxx_flags=given.cxx,
        host_flags=given.for_host_code,
        search_path=given.search_path,
    )
    lines = [cmake_set(*each) for each in common.items()]
    by_folder = {}
    for piece in pieces:
        recipe, variables = request.instructions(piece, source)
        subfolder = copy_into(folder, recipe)
        # Short, for Windows.
        binary_dir = files.digest([piece.label, recipe.name, sorted(piece.features)], 8)
        by_folder[binary_dir] = piece
        lines += [cmake_set(*each) for each in variables.items()]
        lines.append(f"fa_add_piece({piece.label} {subfolder} {binary_dir})\n")
    files.write_if_changed(pieces_file, "".join(lines))

    arguments, toolchain = project.arguments(pieces_file), request.toolchain
    if all(isinstance(piece.kind, PythonPackage) for piece in pieces):
        return Project(folder, [*arguments, "-DFA_LANGUAGES=NONE"], toolchain)
    preflight.check_host_code(request, pieces)
    needs: Mapping[str, Version] = {}
    if all(map(needs_only_cxx, pieces)):
        toolchain, more = _for_host_code(request, pieces, scratch)
        arguments += more
    elif need := preflight.toolkit_need(request, pieces):
        toolkit = require_toolkit(need)
        arguments, needs = arguments + request.toolkit_arguments(toolkit, need.archs), toolkit.needs
    labels = {name: piece.label for name, piece in by_folder.items()}
    copies = {source: request.repository}
    observer = CompileObserver(request, by_folder, source, toolchain)
    return Project(folder, arguments, toolchain, needs, labels, copies=copies, observer=observer)
