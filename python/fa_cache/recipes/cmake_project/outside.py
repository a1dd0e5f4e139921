"""Names the files that a build read outside its source, so that any machine can find its own."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from fa_cache.artifact import relocation
from fa_cache.model.observations import Question
from fa_cache.recipes.cmake_project import places as where
from fa_cache.recipes.cmake_project import questions as ask
from fa_cache.recipes.cmake_project.arguments import paths_in, paths_not_searched
from fa_cache.recipes.cmake_project.places import Places, is_shared_library
from fa_cache.recipes.cmake_project.survey import Survey
from fa_cache.recipes.cmake_project.workspace import Workspace
from fa_cache.source.checkout import CLUTTER, Checkout
from fa_cache.target.environment import COMPILERS, FLAGS, SEARCH_PATHS
from fa_cache.target.system_files import is_system, is_toolchain
from fa_cache.target.toolchain import TOOL_VARIABLES, TOOLCHAIN_FILE
from fa_cache.util import files

_OWN_PLACES = (where.SOURCE, where.PROJECT, where.BUILD)
_NO_FILES = (Path("/dev"), Path("/proc"), Path("/sys"))


def _tidy(path: Path) -> Path:
    """`path` with no `..`, and with its links too where that would change its meaning."""
    plain = os.path.normpath(path)
    is_same = ".." not in path.parts or os.path.realpath(plain) == os.path.realpath(path)
    return Path(plain if is_same else os.path.realpath(path))


def _may_match_clutter(pattern: str, path: Path) -> bool:
    """Whether a pattern within the source could find an ignored file that hides no commit."""
    is_an_absent_folder = not path.suffix and not path.exists()
    may_match = CLUTTER.search(pattern) or pattern.endswith("*") or is_an_absent_folder
    return bool(may_match) and ".git" not in path.parts and pattern != "."


@dataclass
class Outside:
    survey: Survey
    workspace: Workspace
    places: Places
    languages: Sequence[str]
    questions: set[Question] = field(default_factory=set)
    _read_in: dict[Path, str] = field(default_factory=dict)  # one file of each folder that was used
    _has_unplaced_file: bool = False

    @classmethod
    def of(
        cls, found: Survey, space: Workspace, places: Places, languages: Sequence[str], since: int
    ) -> Outside:
        """`since` is when the build started: a file that a command changed later is its output."""
        outside = cls(found, space, places, languages)
        for kind, paths in ((ask.FILE, found.read), (ask.SHARED_LIBRARY, found.linked)):
            for path in filter(os.path.isfile, paths):
                outside._add(kind, path, is_sure=True)
        for path in outside._maybe_read() - found.read - found.linked:
            if os.path.isfile(path) and path.stat().st_ctime_ns <= since:  # noqa: PTH113
                outside._add(ask.SHARED_LIBRARY if is_shared_library(path) else ask.FILE, path)
        for pattern in found.patterns:
            outside._add(ask.LISTING, pattern)
        return outside

    def _counting_texts(self) -> dict[str, str]:
        """The keyed arguments and flags, by place."""
        flags = {f"${name}": text for name, text in self.places.toolchain.flags().items()}
        return self.places.arguments.counting | flags

    def _maybe_read(self) -> set[Path]:
        """What commands and arguments name, less the compilers, launchers and UNKEYED_ARGS."""
        toolchain = self.places.toolchain
        tools = [text for name, text in toolchain.variables.items() if TOOL_VARIABLES.match(name)]
        names = [name for each in COMPILERS.values() for name in each]
        tools += [
            text
            for name, text in toolchain.environment.items()
            if name in names or "_LAUNCHER" in name
        ]
        tools += [*self.places.arguments.unkeyed, self.places.python]
        named = (path for text in self._counting_texts().values() for path in paths_in(text))
        excluded = {Path(path) for text in tools for path in paths_in(text)}
        return {*self.survey.mentioned, *map(Path, named)} - excluded

    @cached_property
    def _folders(self) -> dict[Path, str]:
        """The place of each folder. Where several lead to one, the most direct is taken."""
        variables = (*FLAGS, *SEARCH_PATHS, *sorted(self.survey.variables))
        names = [
            *(place for place in _OWN_PLACES if place in self.places.arguments.folders),
            where.PYTHON,
            *self.places.arguments.passed,
            *(f"${name}" for name in variables),
            *(where.WRAPPER + language for language in self.languages),
            *(TOOLCHAIN_FILE, where.PATH),
        ]
        found: dict[Path, str] = {}
        for place in names:
            for folder in self.places.folders(place):
                found.setdefault(folder, place)
        return found

    def _place_of(self, path: Path) -> tuple[str, Path]:
        """The nearest place that leads to `path`, and the folder by which it does."""
        for spelling in (path, Path(os.path.realpath(path))):
            for folder in (spelling, *spelling.parents):
                place = self._folders.get(folder)
                if place and (place != TOOLCHAIN_FILE or path.suffix == ".cmake"):
                    return place, folder
        return where.ANYWHERE, Path(path.anchor)

    def _add_from_source(self, kind: str, path: Path) -> None:
        space = self.workspace
        name = Path(os.path.relpath(path, space.root)).as_posix()
        if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(space.root)):
            self.questions.add(Question(kind, where.subject(where.SOURCE, name)))
        elif kind != ask.LISTING:
            if isinstance(space.source, Checkout) and name in space.source.clutter:
                self.questions.add(Question(ask.IGNORED, name))
        elif _may_match_clutter(name, path):
            self.questions.add(Question(ask.IGNORED, name.replace("**/", "*")))

    def _add(self, kind: str, path: Path, *, is_sure: bool = False) -> None:
        """Asks about `path`. If it `is_sure` to have been read, its place has served a purpose."""
        path, space = _tidy(path), self.workspace
        if any(map(path.is_relative_to, (space.build, *_NO_FILES))):
            return
        if path == self.places.toolchain.file:  # whose text is in the key
            return
        if path.is_relative_to(space.mirror):
            self._add_from_source(kind, path)
            return
        place, folder = self._place_of(path)
        if self.survey.is_keyed(path) or (kind == ask.LISTING and self.survey.is_keyed(path / "*")):
            self._read_in.setdefault(folder, "")
            return
        is_program = kind == ask.FILE and os.access(path, os.X_OK)
        is_given = place not in (where.ANYWHERE, where.PATH, where.PYTHON)
        if not is_given and (is_program or (is_system(path) and not is_sure)):
            return  # a tool, like the compiler
        inside = path if path.is_relative_to(folder) else Path(os.path.realpath(path))
        name = inside.relative_to(folder).as_posix() if place else path.as_posix()
        self.questions.add(Question(kind, where.subject(place, name)))
        if is_sure:
            self._read_in[folder] = min(self._read_in.get(folder) or name, name)
            self._has_unplaced_file |= not place and not is_system(path)

    def _is_accounted_for(self, path: Path) -> bool:
        """Whether what matters of an argument's `path` is checked, so that it may be another."""
        if self.places.python and path == Path(self.places.python):
            return True
        own = (Path(folder) for folder in self.places.arguments.folders.values())
        if any(map(path.is_relative_to, own)) or is_toolchain(path / "*"):
            return True
        return any(
            folder.is_relative_to(path) and folder.anchor != str(folder) for folder in self._read_in
        )

    def _places_whose_paths_count(self) -> Iterator[str]:
        """Those whose paths may have had an effect that no other question covers."""
        texts = self._counting_texts()
        if self._has_unplaced_file:  # it may have been reached from any of them
            used = (self._folders.get(folder, "") for folder in self._read_in)
            named = (place for place, text in texts.items() if paths_in(text))
            yield from filter(self.places.text, (*named, *used, TOOLCHAIN_FILE))
        for place, text in texts.items():
            paths = (Path(os.path.normpath(path)) for path in paths_not_searched(text))
            if place[2:] not in SEARCH_PATHS and not all(map(self._is_accounted_for, paths)):
                yield place

    def _mark_for(self, stage: Path, folder: Path, rest: str) -> str:
        space = self.workspace
        if folder == stage:
            return relocation.mark(relocation.INSTALL)
        if folder == space.root and isinstance(space.source, Checkout):
            return relocation.mark(where.SOURCE)
        if (place := self._folders.get(folder)) is None:
            return ""
        if self.places.is_a_list(place):
            hint = rest or self._read_in.get(folder) or "."
        else:
            hint = str(self.places.folders(place).index(folder))
        is_clear = "}" not in hint and self.places.locate(place, hint) == folder
        return relocation.mark(place, hint) if is_clear else ""

    def _made_files(self, stage: Path) -> Iterable[str]:
        """The files of `stage`, less those that are simply copies of the source's."""
        originals: dict[str, list[Path]] = {}
        for path in map(
            self.workspace.source.tree.joinpath, files.walk(self.workspace.source.tree)
        ):
            originals.setdefault(path.name, []).append(path)
        for name in files.walk(stage):
            if (path := stage / name).is_file() and not path.is_symlink():
                twins = filter(Path.is_file, originals.get(path.name, ()))
                is_a_copy = any(files.same_bytes(path, twin) for twin in twins)
                if not is_a_copy or (self.workspace.in_place and path.suffix in (".pc", ".cmake")):
                    yield name

    def mark_paths(self, stage: Path, *, warns: bool) -> set[Question]:
        """Takes this machine's folders out of the install tree `stage`, and gives all questions.

        Where an argument's path stays in a file, only the same path may hit. Where one of the
        build's own folders does, that file is warned of.
        """
        space = self.workspace
        movable = (
            folder
            for folder, place in self._folders.items()
            if place != TOOLCHAIN_FILE and (place != where.PATH or self._read_in.get(folder))
        )
        folders = {stage, space.scratch, space.root, *movable}
        marker = relocation.Marker(
            stage,
            [folder.as_posix() for folder in folders],
            lambda folder, rest: self._mark_for(stage, Path(folder), rest),
        )
        for name in self._made_files(stage):
            marker.mark_file(name)
        exact, fixed = set(self._places_whose_paths_count()), set()
        for name, left in marker.left.items():
            for folder in map(Path, left):
                place = self._folders.get(folder, "")
                own = (Path(each) for each in self.places.arguments.folders.values())
                if self.places.text(place) and not any(map(folder.is_relative_to, own)):
                    exact.add(place)
                else:
                    fixed.add(name)
        marker.write_notes(fixed if warns else ())
        return self.questions | {Question(ask.TEXT, place) for place in exact}
