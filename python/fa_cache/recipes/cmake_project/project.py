"""Readies a CMake project for a build: its copy of the source, its arguments and its observer."""

from __future__ import annotations

import json
from pathlib import Path

from fa_cache.compile.launchers import launcher_variables, start_sccache
from fa_cache.compile.toolkits import ToolkitNeed, require_toolkit
from fa_cache.model.request import Project
from fa_cache.recipes.cmake_project import variables
from fa_cache.recipes.cmake_project.build_record import BuildRecord
from fa_cache.recipes.cmake_project.observer import ProjectObserver
from fa_cache.recipes.cmake_project.request import ProjectRequest
from fa_cache.recipes.cmake_project.reuse import EarlierBuild
from fa_cache.recipes.watched.source_files import HEADERS
from fa_cache.recipes.watched.workspace import Workspace
from fa_cache.source.checkout import Checkout
from fa_cache.target.toolkit import Toolkit
from fa_cache.util import files, log
from fa_cache.util.errors import FaCacheError, UsageError


def _toolkit(request: ProjectRequest) -> Toolkit | None:
    """The toolkit to offer. If there is none, the project may find one itself, or need none."""
    archs = request.archs
    need = ToolkitNeed(
        archs[0].vendor, archs, request.host, request.toolchain, request.toolkits, only_warns=True
    )
    try:
        return require_toolkit(need)
    except FaCacheError as error:
        log.warn(f"{error.cause}; trying all the same")
        return None


def _ready_workspace(record: BuildRecord, toolkit: Toolkit | None, arguments: list[str]) -> None:
    """Has the source copied, and keeps what is still right of an earlier build."""
    request, space, toolchain = record.request, record.space, record.request.toolchain
    tools = [toolchain.arguments(), dict(toolchain.pinned), str(toolkit), str(space.root)]
    paths = [toolchain.environment.get(name) for name in ("PATH", "PYTHONPATH")]
    call = [list(map(request.arguments.secrets.for_digest, arguments)), paths]
    digests = [files.digest(tools), files.digest(call)]
    files.make_folder(space.scratch)
    if record.is_cached:
        EarlierBuild(record).keep_what_is_right(*digests)
    elif not space.in_place:  # an ordinary incremental build
        entries = space.draft_copy(request.patches)
        space.drop_moved_submodules()
        (space.update_mirror if space.entries() else space.replace_mirror)(entries)
    files.remove(record.started)
    files.write_if_changed(record.started, json.dumps(digests))
    if not (space.root / request.subdir / "CMakeLists.txt").is_file():
        raise UsageError(
            f"{request.source.tree / request.subdir} has no CMakeLists.txt",
            "check SOURCE_SUBDIR; for a submodule, run `git submodule update --init`",
        )


def _for_launchers(request: ProjectRequest, scratch: Path) -> dict[str, str]:
    source, patches = request.answers.source_files, [t.hex() for t in request.patches.values()]
    own = source.answer(HEADERS, ".") if request.has_files else str(request.source.revision)
    return launcher_variables(scratch, files.digest([own, patches]), request.toolchain.environment)


def prepare_project(request: ProjectRequest, scratch: Path, *, is_cached: bool) -> Project:
    source, toolkit, arguments = request.source, _toolkit(request), request.arguments
    in_place = isinstance(source, Checkout) and not is_cached and not request.patches
    if in_place and isinstance(source, Checkout) and source.absent_submodules:
        log.warn("mode=off fetches no submodule: run `git submodule update --init --recursive`")
    space = Workspace(scratch, source, arguments.folders, in_place, request.submodules)
    offers_nvcc = toolkit and toolkit.vendor == "cuda" and not request.toolchain.file
    given = variables.configure_arguments(
        variables.arch_arguments(request.archs, request.arch_variable, request.arch_separator),
        toolkit if offers_nvcc else None,
        request.python.executable if request.python.is_keyword else "",
        [space.redirected(each) for each in (*arguments.keyed, *arguments.unkeyed)],
        request.build_type,
    )
    start_sccache(request.toolchain)
    record = BuildRecord(request, space, is_cached)
    observer = ProjectObserver(record)
    try:
        _ready_workspace(record, toolkit, given)
    except BaseException:
        observer.close()
        raise
    return Project(
        space.root / request.subdir,
        given,
        request.toolchain.with_variables(_for_launchers(request, scratch) if is_cached else {}),
        toolkit.needs if toolkit else {},
        components=request.components,
        copies={space.mirror: space.top},
        observer=observer,
    )
