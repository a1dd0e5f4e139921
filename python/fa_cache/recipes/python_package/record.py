"""Tells what a package's own build used from what any backend touches on its way to a wheel."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse
from pathlib import Path

from fa_cache.recipes.base import WHEEL_FOLDER
from fa_cache.recipes.python_package.request import BackendRequest
from fa_cache.recipes.watched.asking import Asking
from fa_cache.recipes.watched.distributions import has_module
from fa_cache.recipes.watched.python_use import PythonUse
from fa_cache.recipes.watched.record import WatchedRecord
from fa_cache.recipes.watched.source_files import (
    DOCUMENT,
    ENTRIES,
    EXISTS,
    FILE,
    TOP_ENTRIES,
    is_left_by_a_backend,
)
from fa_cache.util import files
from fa_cache.watching import events, programs
from fa_cache.watching.activity import Activity
from fa_cache.watching.inputs import Surroundings, source_of, text_of

# These only drive a build. A machine that hits need not have them.
_DRIVERS = ("build", "cmake", "ninja", "packaging", "psutil", "wheel")
# What setuptools, other backends and PyTorch's own code take from the environment, besides the
# flags that are in the key. Their text is not searched.
_BACKENDS_VARIABLES = """
AR ARFLAGS CMAKE_ARGS CPP CPPFLAGS CUDA_INC_PATH CUDNN_HOME CUDNN_PATH DIST_EXTRA_CONFIG LDCXXSHARED
LDSHARED PYTORCH_NVCC RANLIB SETUPTOOLS_* SKBUILD_* _PYTHON_HOST_PLATFORM _PYTHON_SYSCONFIGDATA_NAME
"""
_BACKENDS_SCRIPTS = ("setup.py", "setup.cfg", "pyproject.toml")
_ASKS_OF_THE_GPU = re.compile(
    r"cuda\.(is_available|device_count|get_device_(capability|properties|name))|nvidia-smi|nvml"
)
_ASKS_FOR_A_SIZE = re.compile(r"getsize|st_size")
# PyTorch asks its tools for their versions, only to warn. Each counts if a script has its pattern.
_NAMES_A_TOOL = {
    "ninja": re.compile(r"ninja\W+--version"),
    "nvcc": re.compile("nvcc"),
    r"(.*-)?([cg]\+\+|g?cc|clang).*": re.compile(
        r"""\b(gcc|clang|[cg]\+\+(?!\d)|CXX\b)|["']CC["']"""
    ),
}


def provided_in(scratch: Path) -> Path:
    """The folder of the build requirements that the environment lacks."""
    return scratch / "provided"


@dataclass(frozen=True)
class BackendRecord(WatchedRecord):
    request: BackendRequest
    environment: Mapping[str, str]  # that the build runs in

    @property
    def wheel(self) -> Path:
        """The folder in which the finished wheel is unpacked."""
        (piece,) = self.request.all_pieces({})
        return self.space.build / "stage" / piece.label / WHEEL_FOLDER

    @cached_property
    def around(self) -> Surroundings:
        space = self.space
        keyed = (*self.request.python.keyed_folders, provided_in(space.scratch))
        folders = [folder.resolve() for folder in keyed]
        return Surroundings(space.scratch, space.mirror, folders, self.environment)

    @cached_property
    def _log(self) -> list[events.Event]:
        return self.watcher.events()

    @cached_property
    def _shipped(self) -> set[str]:
        return {files.checksum(self.wheel / name) for name in files.walk(self.wheel)}

    def _is_shipped(self, path: Path) -> bool:
        return path.is_file() and files.checksum(path) in self._shipped

    def _scripts_that_ran(self, found: Activity) -> set[Path]:
        """The source's files that were run, of all that were read. A backend also copies them."""
        imported = {Path(source_of(e.real)) for e in self._log if "/__pycache__/" in e.real}
        by_a_shell = {Path(e.real) for e in self._log if e.role == programs.SHELL}
        own = {path for path in found.scripts if self.around.is_own(path)}
        own = {path for path in own if not self.around.is_keyed(path)}
        code = {path for path in own if path.suffix == ".py"}
        ran = {path for path in own if path.name in _BACKENDS_SCRIPTS} | own & by_a_shell
        ran |= {path for path in code if path in imported or not self._is_shipped(path)}
        while True:  # one may be run by `exec`, or as a program
            text = "\n".join(map(text_of, ran))
            if not (named := {path for path in code - ran if path.name in text}):
                return ran
            ran |= named

    def _is_a_description(self, path: Path, opened: set[str]) -> bool:
        """Whether a README or the like serves at most to describe the wheel."""
        if not DOCUMENT.fullmatch(path.name) or self._is_shipped(path):
            return False
        metadata = next(self.wheel.glob("*.dist-info/METADATA"))
        return str(path) not in opened or text_of(path).strip() in text_of(metadata)

    def _uses_that_count(self, uses: set[tuple[str, str]], text: str) -> Iterator[tuple[str, str]]:
        """The `uses` of the source's files that can change the wheel, whose scripts have `text`."""
        root, top = self.space.root, Path(self.request.subdir)
        reads = (e for e in self._log if e.action != events.LOOK or e.role != programs.PYTHON)
        opened = {source_of(path) for event in reads for path in (event.path, event.real)}
        yield TOP_ENTRIES, top.as_posix()
        for kind, name in uses - {(ENTRIES, top.as_posix())}:
            path, first = root / name, Path(*Path(name).parts[: len(top.parts) + 1])
            is_output = first.parent == top and is_left_by_a_backend(
                self.request.source.tree / first
            )
            if is_output or self._is_a_description(path, opened):
                continue  # the top's entries tell if anything else comes in its place
            was_only_seen = kind == FILE and {str(path), str(path.resolve())}.isdisjoint(opened)
            yield EXISTS if was_only_seen and not _ASKS_FOR_A_SIZE.search(text) else kind, name

    def _is_in_pythons_prefix(self, header: Path) -> bool:
        """Whether it is in a folder that setuptools has every compile search."""
        python = self.request.python
        folders = Path(python.executable).parents[1] / "include", python.keyed_folders[0].parent
        return any(map(header.is_relative_to, folders))

    def sum_up(self) -> Asking:
        found, folder = self._traced(), self.space.root / self.request.subdir
        ran = self._scripts_that_ran(found)
        found.scripts = ran | {path for path in found.scripts if not self.around.is_own(path)}
        text = "\n".join(map(text_of, ran))
        for tools, pattern in _NAMES_A_TOOL.items():
            asked = {name for name in found.versions if re.fullmatch(tools, name)}
            found.versions -= set() if pattern.search(text) else asked
        found.header_probes = set(filterfalse(self._is_in_pythons_prefix, found.header_probes))
        found.variables.update(_BACKENDS_VARIABLES.split())
        found.hardware.update([events.GPU] if _ASKS_OF_THE_GPU.search(text) else [])
        own = {
            p.stem for f in (folder, folder / "src") for p in f.glob("*") if has_module(f, p.stem)
        }
        python = PythonUse(found, unasked={*_DRIVERS, *own}, runs_a_backend=True)
        asking = self._asking(found, python, ["C", "CXX", "CUDA", "CUDA_HOST"])
        asking.outside.in_source = set(self._uses_that_count(asking.outside.in_source, text))
        return asking
