"""Readies a package for its build: its toolkit, its variables and its observer."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from fa_cache.compile.launchers import launcher_variables, start_sccache
from fa_cache.compile.toolkits import ToolkitNeed, check_toolkit, require_toolkit
from fa_cache.model.request import Project
from fa_cache.pytorch.compiler import check_compiler, check_has_headers
from fa_cache.pytorch.interpreter import Interpreter
from fa_cache.recipes.python_package.observer import BackendObserver
from fa_cache.recipes.python_package.record import BackendRecord, provided_in
from fa_cache.recipes.python_package.request import BackendRequest, nvidia_files
from fa_cache.recipes.python_package.sources import check_has_a_build
from fa_cache.recipes.watched.source_files import HEADERS
from fa_cache.recipes.watched.workspace import Workspace
from fa_cache.target.compilers import describe_compiler
from fa_cache.target.toolkit import Toolkit
from fa_cache.target.version import Version
from fa_cache.util import files
from fa_cache.util.errors import FaCacheError
from fa_cache.util.programs import build_tool


def _interpreter(request: BackendRequest) -> Interpreter:
    assert request.interpreter
    return request.interpreter


def _need(request: BackendRequest) -> ToolkitNeed:
    return ToolkitNeed(
        "cuda",
        request.archs,
        request.host,
        request.toolchain,
        request.toolkits,
        framework="PyTorch",
        framework_cuda=Version.parse(_interpreter(request).cuda),
        needs_its_major=True,
    )


def check_can_compile(request: BackendRequest) -> None:
    check_has_a_build(request.source.tree / request.subdir)
    if not describe_compiler("CXX", request.toolchain):
        raise FaCacheError(
            f"building {request.distribution} needs a C++ compiler, and none was found",
            "install g++, or with no root, run `conda install -c conda-forge gxx`; or name a store "
            "that has its wheel",
        )
    check_has_headers(_interpreter(request))
    check_compiler(_interpreter(request), request.toolchain)
    check_toolkit(_need(request))


def _link_libraries(interpreter: Interpreter, links: Path) -> None:
    """Gives PyTorch's own CUDA libraries the names that a linker looks for, in a new folder."""
    links.mkdir(parents=True)
    for library in nvidia_files(interpreter, "lib/lib*.so.*"):
        link = links / f"{library.name.partition('.so.')[0]}.so"
        if not link.is_symlink():
            link.symlink_to(library)


def _headers_lacked_by(toolkit: Toolkit, interpreter: Interpreter) -> list[Path]:
    """The folders of PyTorch's own headers of CUDA's libraries, for a toolkit that is only nvcc."""
    has_them = (toolkit.root / "include" / "cusparse.h").is_file()
    return [] if has_them else nvidia_files(interpreter, "include")


def _variables(request: BackendRequest, toolkit: Toolkit, provided: Path) -> dict[str, str]:
    """Where the build finds its Python, its requirements and CUDA."""
    interpreter, given = _interpreter(request), request.toolchain.environment
    headers = _headers_lacked_by(toolkit, interpreter)
    programs = [provided / "bin", Path(interpreter.executable).parent, toolkit.root / "bin"]
    lists: dict[str, list[object]] = {
        "PATH": [*programs, given.get("PATH"), Path(build_tool("ninja")).parent],
        "PYTHONPATH": [provided, given.get("PYTHONPATH")],
        "CPATH": [given.get("CPATH"), *headers],
        "LIBRARY_PATH": [given.get("LIBRARY_PATH"), provided / "libraries"],
    }
    return {
        **{name: os.pathsep.join(map(str, filter(None, each))) for name, each in lists.items()},
        "CUDA_HOME": str(toolkit.root),
        "PYTHONUNBUFFERED": "1",
        "PYTHONPYCACHEPREFIX": "",  # a look in `__pycache__` is what shows an import
    }


def prepare_project(request: BackendRequest, scratch: Path, *, is_cached: bool) -> Project:
    toolkit = require_toolkit(_need(request))
    files.remove(scratch)  # a backend goes by files' times, so nothing of a killed build is kept
    files.make_folder(scratch)
    space = Workspace(scratch, request.source, {}, False, request.submodules)
    provided = provided_in(scratch)
    _link_libraries(_interpreter(request), provided / "libraries")
    variables = _variables(request, toolkit, provided)
    if is_cached:
        headers = request.answers.source_files.answer(HEADERS, ".") if request.has_files else ""
        variables |= launcher_variables(scratch, headers, request.toolchain.environment)
    toolchain = request.toolchain.with_variables(variables)
    start_sccache(toolchain)
    shutil.copy(Path(__file__).with_name("frontend.py"), frontend := provided / "frontend.py")
    observer = BackendObserver(BackendRecord(request, space, is_cached, toolchain.environment))
    folders = (space.root / request.subdir, space.build)
    return Project(
        folders[0],
        (),
        toolchain,
        toolkit.needs,
        copies={space.mirror: space.top},
        observer=observer,
        command=[_interpreter(request).executable, *map(str, (frontend, *folders))],
    )
