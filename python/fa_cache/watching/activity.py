"""Sums up a build's events and records: what it read, looked for and asked."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fa_cache.source.content import CODE_SUFFIXES
from fa_cache.target.system_files import header_name, is_shared_library, is_system
from fa_cache.watching import events, programs, scripts
from fa_cache.watching.cmake_trace import HASH, CMakeFacts
from fa_cache.watching.events import Event
from fa_cache.watching.inputs import PYTHONS_OWN, Surroundings, inputs_in, source_of, text_of

_HAS_INCLUDE = re.compile(r'__has_include(?:_next)?\s*\(\s*[<"]([^/>"\n]+)')
_CMAKE_FILE = re.compile(r"(/CMakeLists\.txt|\.cmake)$")
_COMPILING = (programs.COMPILER, programs.ASSEMBLER, programs.LINKER)


def _folders_on_the_way(log: Iterable[Event]) -> set[str]:
    """The folders above the files of a log. A program that resolves a path looks at each."""
    found: set[str] = set()
    for event in log:
        for path in (
            (event.path, event.real) if event.detail or event.action == events.WRITE else ()
        ):
            while (path := os.path.dirname(path)) not in found:
                found.add(path)
    return found


@dataclass
class Activity:
    around: Surroundings
    why_unwatched: str = ""  # then only CMake's and Ninja's records are known
    has_unseen_compiles: bool = False  # whose searches for headers are not known
    updates_submodules: bool = False  # it runs `git submodule update` in its source
    read: set[Path] = field(default_factory=set)
    compiled: set[Path] = field(default_factory=set)  # those of them that are sources and headers
    linked: set[Path] = field(default_factory=set)  # shared libraries that were only linked to
    written: set[Path] = field(default_factory=set)
    # Paths whose existence was asked: by a script, by a compiler, and in the other searches.
    looked_for: set[Path] = field(default_factory=set)
    header_probes: set[Path] = field(default_factory=set)
    search_probes: set[Path] = field(default_factory=set)
    listed: set[Path] = field(default_factory=set)  # by a script
    listed_by_python: set[Path] = field(default_factory=set)  # which may only have been importing
    globbed: set[Path] = field(default_factory=set)  # folders that `patterns` say more about
    patterns: set[Path] = field(default_factory=set)
    # What was sought by name, and whether the build may have done without it.
    headers: dict[str, bool] = field(default_factory=dict)
    packages: dict[str, bool] = field(default_factory=dict)
    programs: dict[str, bool] = field(default_factory=dict)  # on PATH, and whether each was run
    pythons: set[Path] = field(default_factory=set)  # the interpreters that were run
    scripts: set[Path] = field(default_factory=set)  # what interpreters read
    cmake_files: set[Path] = field(default_factory=set)
    templates: set[Path] = field(default_factory=set)  # whatever else CMake read
    inputs: set[Path] = field(default_factory=set)  # of the programs that are not the tools
    binaries: set[Path] = field(default_factory=set)  # the programs that were run, less the tools
    variables: set[str] = field(default_factory=set)
    modules: set[str] = field(default_factory=set)
    versions: set[str] = field(default_factory=set)  # see `scripts.version_tests`
    hardware: set[str] = field(default_factory=set)  # that it was suited to: the CPU, or the GPU
    git: set[tuple[str, Path]] = field(default_factory=set)  # each fact, and its repository
    hashes: set[str] = field(default_factory=set)  # that its CMake files have

    def _note_program(self, event: Event, path: Path) -> None:
        if event.role == programs.PYTHON:
            self.pythons.add(path)
        elif event.role == programs.PROGRAM:
            self.read.add(path)
            if shutil.which(path.name, path=self.around.environment.get("PATH")) == str(path):
                self.programs[path.name] = True

    def _note_read(self, event: Event, path: Path) -> None:
        is_searching = event.role in (*_COMPILING, programs.TOP_CMAKE)
        (self.linked if is_searching and is_shared_library(path) else self.read).add(path)
        if event.role in (programs.COMPILER, programs.LAUNCHER):
            self.compiled.add(path)

    def _note_look(self, event: Event, path: Path) -> None:
        if event.role == programs.COMPILER:
            # A header that it finds, it goes on to read.
            is_news = not event.detail or event.real != str(path)
            self.header_probes.update([path] if is_news and path.suffix != ".gch" else [])
        elif event.role in (*_COMPILING, programs.TOP_CMAKE):
            self.search_probes.add(path)
        elif str(path.parent) in self.around.program_folders:
            if event.role != programs.PYTHON or not PYTHONS_OWN.search(str(path)):
                self.programs.setdefault(path.name, False)
        elif event.role in programs.SCRIPTED and event.detail not in (events.ABSENT, events.FOLDER):
            self.read.add(path)  # it may have wanted its size
        else:
            self.looked_for.add(path)

    def _note_input(self, event: Event, text: str) -> None:
        path, is_source = Path(text), self.around.is_in_mirror(text)
        is_in_bin = (
            path.parent.name in ("bin", "alternatives")
            or str(path.parent) in self.around.program_folders
        )
        may_be_a_tool = is_in_bin or (event.role == programs.CMAKE and not event.detail)
        if event.action == events.RUN:
            self._note_program(event, path)
        elif found := re.search(r"/\.git/(?=HEAD|refs|packed-refs|logs)", text):
            if event.role in (*programs.SCRIPTED, programs.TOP_CMAKE, programs.CMAKE):
                facts = (programs.COMMIT, *programs.GIT_FACTS)
                self.git |= {(fact, Path(text[: found.start()])) for fact in facts}
        elif not is_source and may_be_a_tool and programs.role_by_name(text) != programs.PROGRAM:
            pass  # a search for a tool
        elif text.startswith("/etc/") and event.role not in programs.SCRIPTED:
            pass  # CMake and Clang ask which distribution this is
        elif event.action == events.LOAD:
            is_its_own = event.role != programs.PROGRAM and (
                is_system(path) or path.suffix != ".so"
            )
            if is_source or (event.detail != events.ABSENT and not is_its_own):
                self.read.add(path)
        elif event.action == events.LIST:
            is_searching = event.role in (*_COMPILING, programs.TOP_CMAKE)
            by_script = self.listed_by_python if event.role == programs.PYTHON else self.listed
            (self.globbed if is_searching else by_script).add(path)
        elif event.action == events.READ:
            self._note_read(event, path)
        else:
            self._note_look(event, path)

    def note_events(self, log: Sequence[Event]) -> None:
        passed = _folders_on_the_way(log)
        for event, path in inputs_in(log, self.around):
            is_passing = event.action == events.LOOK and path in passed
            if not is_passing or self.around.is_in_mirror(path):
                self._note_input(event, path)
        names = {events.VARIABLE: self.variables, events.IMPORT: self.modules}
        names |= {events.VERSION: self.versions, events.HARDWARE: self.hardware}
        for event in log:
            action, role, phase, _, real, detail = event
            if action == events.STOP:
                self.why_unwatched = self.why_unwatched or detail
            elif action == events.WRITE and role != programs.LAUNCHER:
                self.written.add(Path(event.path))
            elif action == events.RUN and role == programs.PROGRAM:
                self.binaries.add(Path(real))
            elif action == events.RUN and role == programs.LAUNCHER and phase != events.CONFIGURE:
                self.has_unseen_compiles |= os.path.basename(real) in programs.CACHES
            elif action == events.READ and role in programs.INTERPRETERS:
                self.scripts.update([] if self.around.is_noise(event) else [Path(source_of(real))])
            elif action == events.READ and role == programs.CMAKE and _CMAKE_FILE.search(real):
                self.cmake_files.add(Path(real))
            elif action == events.READ and role in (programs.CMAKE, programs.TOP_CMAKE):
                self.templates.add(Path(real))
            elif action == events.READ and role == programs.PROGRAM and not is_system(Path(real)):
                self.inputs.add(Path(real))
            elif (action, detail) == (events.GIT, programs.UPDATED):
                self.updates_submodules |= self.around.is_in_mirror(real)
            elif action == events.GIT and detail not in (programs.FETCHED, programs.PINNED):
                self.git.add((detail, Path(os.path.normpath(event.path))))
            elif action in names:
                names[action].add(detail)
        self._note_searched_libraries()

    def _note_searched_libraries(self) -> None:
        """Finds the libraries that the linker sought by name: it first looked for them in vain."""
        probed = {path.stem for path in self.search_probes if path.suffix in (".so", ".a")}
        for path in self.read | self.linked:
            is_theirs = not self.around.is_own(path) and not self.around.is_keyed(path)
            if path.suffix in (".so", ".a") and path.stem in probed and is_theirs:
                self.packages.setdefault(path.name, False)

    def note_files(self, paths: Iterable[Path]) -> None:
        for path in paths:
            (self.linked if is_shared_library(path) else self.read).add(path)

    def note_cmake(self, facts: CMakeFacts) -> None:
        self.cmake_files.update(map(Path, facts.scripts))
        self.read.update(filter(os.path.isfile, map(Path, (*facts.scripts, *facts.read))))
        self.templates.update(map(Path, facts.read))
        for path in map(Path, facts.installed if self.why_unwatched else ()):
            self.patterns.update([path / "**"] if path.is_dir() else [])
            self.read.update(filter(os.path.isfile, [path, *path.rglob("*")]))
        self.written.update(map(Path, facts.written))
        self.patterns.update(map(Path, facts.patterns))
        self.headers |= dict.fromkeys((name.partition("/")[0] for name in facts.headers), True)
        self.packages |= dict.fromkeys(facts.packages, True)
        self.programs = dict.fromkeys(facts.programs, False) | self.programs
        self.variables |= facts.variables
        self.versions |= facts.versions
        self.hashes |= facts.hashes

    def note_compilers(self, reported: Iterable[Path]) -> None:
        """Adds the files that compilers and linkers have `reported` to Ninja."""
        for path in {Path(os.path.normpath(each)) for each in reported}:
            if re.search(r"\.(a|o|so)\b", path.name):
                self.note_files([path])
            else:
                self.compiled.add(path)
        self.read |= self.compiled

    def read_code(self) -> None:
        """Finds the names that the sources and headers ask for."""
        has_run_its_own = any(self.around.is_own(path) for path in self.binaries)
        for path in self.compiled:
            if not self.around.is_own(path) and not self.around.is_in_mirror(path):
                self.headers.setdefault(header_name(path.as_posix()), False)
            if not self.around.is_keyed(path):
                text = text_of(path)
                self.headers |= dict.fromkeys(_HAS_INCLUDE.findall(text), True)
                self.variables |= scripts.variables_in_code(text) if has_run_its_own else set()

    def texts(self, paths: Iterable[Path]) -> Iterator[tuple[Path, str]]:
        """Each of these files that is not the toolchain's, with its text."""
        theirs = (p for p in paths if "CMakeFiles" not in p.parts and not self.around.is_keyed(p))
        return ((path, text_of(path)) for path in theirs)

    def read_scripts(self, arguments: str) -> None:
        """Finds the names that the scripts and programs ask for. A call has these `arguments`."""
        for path, text in self.texts(self.scripts | self.binaries):
            if "\0" in text and path in self.binaries and not self.around.is_own(path):
                self.variables |= scripts.variables_in_binary(text)
            elif "\0" not in text and not path.name.endswith(CODE_SUFFIXES):
                self.variables |= scripts.variables_in_script(text)
        for _, text in self.texts(self.templates - self.cmake_files):
            self.variables |= scripts.variables_in_template(text)
        for _, text in self.texts(self.inputs):
            self.variables |= scripts.variables_in_input(text)
        cmake = "\n".join(text for _, text in self.texts(self.cmake_files))
        self.variables |= scripts.variables_in_cmake(cmake)
        if scripts.computes_a_name(cmake):
            self.variables |= scripts.variables_in_script(f"{cmake}\n{arguments}")
        self.versions.update(scripts.version_tests(cmake))
        for path in self.cmake_files:  # a script that ExternalProject writes has them too
            self.hashes.update(HASH.findall(text_of(path)) if self.around.is_own(path) else ())
        self.hashes.update(HASH.findall(cmake))
