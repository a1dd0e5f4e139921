"""Names the files that a build used, so that any machine can find its own."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from fa_cache.model.observations import Question
from fa_cache.recipes.watched import places as where
from fa_cache.recipes.watched import questions as ask
from fa_cache.recipes.watched.arguments import paths_in, paths_not_searched
from fa_cache.recipes.watched.places import Places
from fa_cache.recipes.watched.source_files import ENTRIES, EXISTS, FILE
from fa_cache.recipes.watched.workspace import Workspace
from fa_cache.source.content import is_generated
from fa_cache.target.environment import FLAGS, SEARCH_PATHS
from fa_cache.target.system_files import is_a_default_folder, is_system, is_toolchain
from fa_cache.target.toolchain import TOOLCHAIN_FILE
from fa_cache.watching.activity import Activity

_OWN_PLACES = (where.SOURCE, where.PROJECT, where.BUILD)
# A file that lies in one of these may have been reached in any other way.
_WIDE_PLACES = (*_OWN_PLACES, where.PYTHON, where.PATH, TOOLCHAIN_FILE, "$HOME")
_NO_FILES = (Path("/proc"), Path("/sys"))
_CONTENTS = (FILE, ask.SHARED_LIBRARY, ask.DISTRIBUTION)


def _tidy(path: Path) -> Path:
    """`path` with no `..`, and with its links too where that would change its meaning."""
    if ".." not in path.parts:
        return path
    plain, real = os.path.normpath(path), os.path.realpath(path)
    return Path(plain if os.path.realpath(plain) == real else real)


def _is_named_outright(place: str) -> bool:
    """Whether it is no search path. What a search finds in those is asked by name."""
    return not where.is_searched(place) and place not in (TOOLCHAIN_FILE, "$HOME")


def _is_given(place: str) -> bool:
    """Whether it is a folder that the call or the project has named."""
    return bool(place) and _is_named_outright(place)


@dataclass
class Outside:
    activity: Activity
    workspace: Workspace
    places: Places
    languages: Sequence[str]
    tools: Collection[Path]  # the compilers and launchers, which have a question of their own
    questions: set[Question] = field(default_factory=set)
    in_source: set[tuple[str, str]] = field(default_factory=set)  # the kind and name of each use
    # One file that was read in each folder of each place; "" if the key answers for all that were.
    read_in: dict[tuple[str, Path], str] = field(default_factory=dict)
    used_places: set[str] = field(default_factory=set)
    _has_unplaced_file: bool = False

    def ask_about_files(self, distributions: Iterable[Path]) -> None:
        found = self.activity
        on_path = found.around.program_folders  # a program there is asked for by its name
        contents = [found.read, found.linked - found.read, distributions]
        for kind, paths in zip(_CONTENTS, contents, strict=True):
            for path in paths:
                was_on_path = found.programs.get(path.name) and str(path.parent) in on_path
                self._add(kind, path, _is_given if was_on_path else lambda _: True)
        for path in found.listed:
            self._add(ENTRIES, path)
        for pattern in found.patterns - found.written:
            self._add(ask.LISTING, pattern)
        for path in filter(found.around.is_in_mirror, found.globbed):
            self._add_from_source(ask.GLOBBED, path)
        self._ask_about_lookups()
        for path in found.written:
            if not found.around.is_own(path):
                self.used_places.update(place for place, _, _ in self._ways_to(path))

    def _ask_about_lookups(self) -> None:
        found = self.activity
        known = found.read | found.linked
        for path in found.looked_for - known:
            self._add(EXISTS, path)
        for path in found.header_probes - known:
            if not is_system(path) and not path.is_relative_to(where.LOCAL):
                self._add(EXISTS, path, _is_named_outright)
        for path in found.search_probes - known:
            self._add(EXISTS, path, _is_given)

    def _counting_texts(self) -> dict[str, str]:
        """The keyed arguments and flags, by place."""
        flags = {f"${name}": text for name, text in self.places.toolchain.flags().items()}
        return self.places.arguments.counting | flags

    @cached_property
    def places_of(self) -> dict[Path, list[str]]:
        """The places that lead to each folder, the most direct first."""
        variables = [*FLAGS, *SEARCH_PATHS, "PYTHONPATH", *sorted(self.activity.variables)]
        names = [
            *(place for place in _OWN_PLACES if place in self.places.arguments.folders),
            where.PYTHON,
            *self.places.arguments.passed,
            *(f"${name}" for name in dict.fromkeys(variables)),
            *(where.WRAPPER + language for language in self.languages),
            *(TOOLCHAIN_FILE, where.PATH),
        ]
        found: dict[Path, list[str]] = {}
        for place in names:
            for folder in self.places.folders(place):
                found.setdefault(folder, []).append(place)
        return found

    @cached_property
    def _by_real_path(self) -> dict[Path, Path]:
        return {Path(os.path.realpath(folder)): folder for folder in self.places_of}

    @cached_property
    def _on_the_way_to_a_place(self) -> set[Path]:
        folders = (*self.places_of, *self._by_real_path, self.workspace.scratch)
        return {above for folder in folders for above in folder.parents}

    def _spellings(self, path: Path) -> Iterator[Path]:
        yield path
        yield (real := Path(os.path.realpath(path)))
        for above in filter(self._by_real_path.__contains__, (real, *real.parents)):
            yield self._by_real_path[above] / real.relative_to(above)

    def _ways_to(self, path: Path) -> list[tuple[str, Path, str]]:
        """Each place by which `path` may have been reached, with its folder and the name there.

        Which of two arguments that name one prefix led to a file is not known, so both are asked.
        """
        for spelling in self._spellings(path):
            ways = [
                (place, folder, spelling.relative_to(folder).as_posix())
                for folder in (spelling, *spelling.parents)
                for place in self.places_of.get(folder, ())
                if place != TOOLCHAIN_FILE or path.suffix == ".cmake"
            ]
            if ways:
                return [ways[0], *(way for way in ways[1:] if way[0] not in _WIDE_PLACES)]
        return [(where.ANYWHERE, Path(path.anchor), path.as_posix())]

    def subjects_for(self, path: Path) -> list[str]:
        """How questions name `path`."""
        if self.activity.around.is_in_mirror(path):
            name = Path(os.path.relpath(path, self.workspace.root)).as_posix()
            return [where.subject(where.SOURCE, name)]
        return [where.subject(place, name) for place, _, name in self._ways_to(path)]

    def _stays_in_the_source(self, path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self.workspace.root))

    @cached_property
    def _is_a_source_folder(self) -> Callable[[Path], bool]:
        root, original = self.workspace.root, self.workspace.source.tree

        @cache
        def decide(folder: Path) -> bool:
            if folder == root or not folder.is_relative_to(root):
                return folder == root
            is_a_tools = is_generated(original / folder.relative_to(root))
            return decide(folder.parent) and self._stays_in_the_source(folder) and not is_a_tools

        return decide

    def _is_the_sources(self, path: Path) -> bool:
        """Whether a path in the mirror is in the source, and not beside it or in a build folder."""
        is_inside = self._is_a_source_folder(path.parent) or path == self.workspace.root
        return is_inside and (not path.is_symlink() or self._stays_in_the_source(path))

    def _add_from_source(self, kind: str, path: Path) -> None:
        name = os.path.relpath(path, self.workspace.root).replace(os.sep, "/")
        if self._is_the_sources(path):
            self.in_source.add((FILE if kind == ask.SHARED_LIBRARY else kind, name))
        elif kind != ask.GLOBBED and not (kind == EXISTS and set(name.split("/")) == {".."}):
            self.questions.add(Question(kind, where.subject(where.SOURCE, name)))

    def _is_of_no_account(self, kind: str, path: Path) -> bool:
        around = self.activity.around
        # The toolchain file's text is in the key.
        is_a_tool = path in self.tools or path == self.places.toolchain.file
        if is_a_tool or ".git" in path.parts[:-1]:
            return True
        if around.is_in_mirror(path):  # with the cache off, the build folder may be in the source
            return self.workspace.in_place and path.is_relative_to(self.workspace.build)
        if around.is_own(path) or any(map(path.is_relative_to, _NO_FILES)):
            return True
        if kind == EXISTS and (path in self._on_the_way_to_a_place or is_a_default_folder(path)):
            return True
        return kind in (FILE, ask.SHARED_LIBRARY) and not os.path.isfile(path)  # noqa: PTH113

    def _add(self, kind: str, path: Path, counts: Callable[[str], bool] = lambda _: True) -> None:
        """Asks about `path`, by each way to it that `counts`."""
        path, around = _tidy(path), self.activity.around
        if self._is_of_no_account(kind, path):
            return
        if around.is_in_mirror(path):
            self._add_from_source(kind, path)
            return
        is_keyed = around.is_keyed(path) or (kind not in _CONTENTS and around.is_keyed(path / "*"))
        if is_keyed and kind not in _CONTENTS and kind != ask.LISTING:
            return
        for place, folder, name in self._ways_to(path):
            if is_keyed:
                self.read_in.setdefault((place, folder), "")
            elif not counts(place) or (kind == EXISTS and name == "." and path.exists()):
                continue
            elif kind == EXISTS:
                absent = [
                    each
                    for each in (Path(name), *Path(name).parents)
                    if not os.path.lexists(folder / each)
                ]
                subject = where.subject(place, absent[-1].as_posix() if absent else name)
                self.questions.add(Question(kind, subject))
                continue
            else:
                self.questions.add(Question(kind, where.subject(place, name)))
            self.used_places.add(place)
            if kind in _CONTENTS and not is_keyed:
                hint = "" if kind == ask.DISTRIBUTION else name
                hints = filter(None, (self.read_in.get((place, folder)), hint))
                self.read_in[place, folder] = min(hints, default="")
                self._has_unplaced_file |= not place and not is_system(path)

    def is_own(self, path: Path) -> bool:
        """Whether `path` is in the call's source, or in the parent's source or build folder."""
        return any(map(path.is_relative_to, self.places.arguments.folders.values()))

    def _is_accounted_for(self, place: str, path: Path) -> bool:
        """Whether what matters of an argument's `path` is checked, so that it may be another."""
        is_python = bool(self.places.python) and path == Path(self.places.python)
        return (
            is_python
            or self.is_own(path)
            or is_toolchain(path / "*")
            or (place, path) in self.read_in
        )

    def places_whose_paths_count(self) -> Iterator[str]:
        """The arguments and variables whose paths a hit must have, as no file stands for them."""
        texts = self._counting_texts()
        if self._has_unplaced_file:  # it may have been reached from any of them
            named = (place for place, text in texts.items() if paths_in(text))
            used = (place for place, _ in self.read_in)
            yield from filter(self.places.text, (*named, *used, TOOLCHAIN_FILE))
        for place, text in texts.items():
            paths = (Path(os.path.normpath(path)) for path in paths_not_searched(text))
            if not where.is_searched(place) and not all(
                self._is_accounted_for(place, p) for p in paths
            ):
                yield place
