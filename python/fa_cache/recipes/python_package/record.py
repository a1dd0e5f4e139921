"""Tells what a package's own build used from what any backend touches on its way to a wheel."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse
from pathlib import Path

from fa_cache.recipes.base import WHEEL_FOLDER
from fa_cache.recipes.python_package import scripts
from fa_cache.recipes.python_package.description import is_only_described_by
from fa_cache.recipes.python_package.request import BackendRequest
from fa_cache.recipes.watched.asking import Asking
from fa_cache.recipes.watched.distributions import has_module
from fa_cache.recipes.watched.environment import is_checked
from fa_cache.recipes.watched.python_use import PythonUse
from fa_cache.recipes.watched.record import WatchedRecord
from fa_cache.recipes.watched.source_files import (
    ENTRIES,
    EXISTS,
    FILE,
    README,
    TOP_ENTRIES,
    is_left_by_a_tool,
)
from fa_cache.util import files
from fa_cache.watching import events, programs
from fa_cache.watching.activity import Activity
from fa_cache.watching.inputs import Surroundings, source_of, text_of
from fa_cache.watching.scripts import variables_in_code, without_comments

# These only drive a build. A machine that hits need not have them.
_DRIVERS = ("build", "cmake", "ninja", "packaging", "psutil", "wheel")
_BACKENDS_SCRIPTS = ("setup.py", "setup.cfg", "pyproject.toml")


def provided_in(scratch: Path) -> Path:
    """The folder of the build requirements that the environment lacks."""
    return scratch / "provided"


@dataclass(frozen=True)
class BackendRecord(WatchedRecord):
    """All but `wheel` and `around` is for once the build has finished."""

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

    @cached_property
    def _metadata(self) -> str:
        return text_of(next(self.wheel.glob("*.dist-info/METADATA")))

    def _is_shipped(self, path: Path) -> bool:
        return path.is_file() and files.checksum(path) in self._shipped

    @cached_property
    def _scripts_that_ran(self) -> set[Path]:
        """The source's files that were run, of all that were read. A backend also copies them."""
        imported = {Path(source_of(e.real)) for e in self._log if "/__pycache__/" in e.real}
        reads = [e for e in self._log if e.action == events.READ and self.around.is_own(e.real)]
        read = {Path(source_of(e.real)) for e in reads if e.role in programs.INTERPRETERS}
        own = {path for path in read if not self.around.is_keyed(path)}
        code = {path for path in own if path.suffix == ".py"}
        ran = {Path(event.real) for event in reads if event.role == programs.SHELL}
        ran |= {path for path in own if path.name in _BACKENDS_SCRIPTS}
        ran |= {path for path in code if path in imported or not self._is_shipped(path)}
        while True:  # one may be run by `exec`, or as a program
            text = "\n".join(map(text_of, ran))
            may_be_any = scripts.runs_what_it_finds(text)
            if not (named := {path for path in code - ran if may_be_any or path.name in text}):
                return ran
            ran |= named

    @cached_property
    def text(self) -> str:
        """The code of the scripts that ran."""
        return without_comments("\n".join(map(text_of, sorted(self._scripts_that_ran))))

    @cached_property
    def _opened(self) -> set[Path]:
        """The files that were more than looked at by Python, as a backend does at all it lists."""
        uses = (e for e in self._log if (e.action, e.role) != (events.LOOK, programs.PYTHON))
        return {Path(source_of(path)) for event in uses for path in (event.path, event.real)}

    def _was_opened(self, path: Path) -> bool:
        return path in self._opened or path.resolve() in self._opened

    def _is_a_description(self, path: Path) -> bool:
        """Whether `path` serves at most to describe the wheel."""
        if not self._was_opened(path):
            return bool(README.fullmatch(path.name)) and not scripts.asks_for_sizes(self.text)
        is_in_metadata = path.suffix != ".py" and text_of(path).strip() in self._metadata
        readers = {e.role for e in self._log if e.real == str(path)} if is_in_metadata else ()
        return (
            readers == {programs.PYTHON}
            and not self._is_shipped(path)
            and is_only_described_by(path.name, self._scripts_that_ran)
        )

    def _uses_that_count(self, uses: set[tuple[str, str]]) -> Iterator[tuple[str, str]]:
        """Those `uses` of the source's files that can change the wheel."""
        top, by_size = Path(self.request.subdir), scripts.asks_for_sizes(self.text)
        yield TOP_ENTRIES, top.as_posix()  # which tells if anything takes the place of the rest
        for kind, name in uses - {(ENTRIES, top.as_posix())}:
            path, first = self.space.root / name, Path(*Path(name).parts[: len(top.parts) + 1])
            if first.parent == top and is_left_by_a_tool(self.request.source.tree / first):
                continue
            if kind == ENTRIES or not self._is_a_description(path):
                was_only_seen = kind == FILE and not by_size and not self._was_opened(path)
                yield EXISTS if was_only_seen else kind, name

    def _is_in_pythons_prefix(self, header: Path) -> bool:
        """Whether it is in a folder that setuptools has every compile search."""
        python = self.request.python
        folders = Path(python.executable).parents[1] / "include", python.keyed_folders[0].parent
        return any(map(header.is_relative_to, folders))

    def _own_modules(self) -> set[str]:
        folder = self.space.root / self.request.subdir
        entries = (path for each in (folder, folder / "src") for path in each.glob("*"))
        return {path.stem for path in entries if has_module(path.parent, path.stem)}

    def _variables_of_provided(self, modules: set[str]) -> set[str]:
        """The variables that those of `modules` name which were provided for this build."""
        folder = provided_in(self.space.scratch)
        code = (p for p in self._opened if p.suffix == ".py" and p.is_relative_to(folder))
        used = (p for p in code if Path(p.relative_to(folder).parts[0]).stem in modules)
        return set(filter(is_checked, variables_in_code("\n".join(map(text_of, used)))))

    def _without_the_backends_habits(self) -> Activity:
        found = self._traced()
        found.scripts = self._scripts_that_ran.union(filterfalse(self.around.is_own, found.scripts))
        found.header_probes = set(filterfalse(self._is_in_pythons_prefix, found.header_probes))
        found.versions = scripts.tools_that_count(found.versions, self.text)
        return found

    def sum_up(self) -> Asking:
        found = self._without_the_backends_habits()
        found.variables.update(scripts.variables(self.text))
        found.hardware |= scripts.hardware(self.text)
        python = PythonUse(found, unasked={*_DRIVERS, *self._own_modules()}, runs_a_backend=True)
        asking = self._asking(found, python, ["C", "CXX", "CUDA", "CUDA_HOST"])
        found.variables |= self._variables_of_provided(python.modules)
        asking.outside.in_source = set(self._uses_that_count(asking.outside.in_source))
        return asking
