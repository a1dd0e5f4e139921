"""Reads CMake's trace, which says what its file calls were for.

A call shows that CMake listed /usr/lib, and the trace that it wanted libfoo. The trace has the
value of every variable in it, so it is read as it is printed and never stored.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from glob import escape
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from fa_cache.util import files
from fa_cache.watching import programs

LINE_START = '{"args":'
HEADINGS = ('{"version":', "Put cmake in trace mode", "Running with expanded trace")
# A trace turns on the warnings of some policies, which -Werror=dev would make errors.
_NO_MORE_WARNINGS = """
foreach(number RANGE 10000 10400)
  string(SUBSTRING ${number} 1 4 number)
  set(CMAKE_POLICY_WARNING_CMP${number} OFF CACHE BOOL "")
endforeach()
"""
# Packages that are part of a toolchain, or only programs.
_TOOLCHAIN_PACKAGE = re.compile(
    r"(?i)cuda(toolkit)?|hip|threads|openmp|git|pkgconfig|python\w*|perl|doxygen"
)
_READING = ("READ", "STRINGS", "SIZE", "MD5", "SHA1", "SHA256", "SHA512", "COPY_FILE")
_KEYWORD = re.compile(r"[A-Z_]{4,}")
_SEARCH_VARIABLE = re.compile(r"CMAKE_(PREFIX|INCLUDE|LIBRARY)_PATH")
# Where each command may find a name in a folder that it is given as a hint.
_WITHIN_A_HINT = {
    "find_package": ("{}*.cmake", "cmake/{}*", "*/cmake/{}*/*", "lib/*/cmake/{}*/*", "share/{}*/*"),
    "find_library": ("lib{}.*", "lib*/lib{}.*"),
    "find_path": ("{}", "include/{}"),
    "find_file": ("{}", "include/{}"),
    "find_program": ("{}", "bin/{}"),
}
_RUNNING = ("execute_process", "exec_program", "add_custom_command", "add_custom_target", "try_run")
_FINDING_THE_TOOLCHAIN = ("project", "enable_language", "check_language")
HASH = re.compile(r"\b[0-9a-fA-F]{32,128}\b")


def arguments(folder: Path) -> list[str]:
    """The arguments that make CMake print each command that it runs, for the build `folder`."""
    files.write_if_changed(script := folder / "fa-cache-trace.cmake", _NO_MORE_WARNINGS)
    return ["--trace-expand", "--trace-format=json-v1", "-C", str(script)]


@dataclass
class CMakeFacts:
    """What the project's own CMake files did. A dependency's count as its own."""

    scripts: set[str] = field(default_factory=set)
    read: set[str] = field(default_factory=set)
    installed: set[str] = field(default_factory=set)  # the files and folders that rules name
    written: set[str] = field(default_factory=set)
    patterns: set[str] = field(default_factory=set)  # that it listed, or asked the existence of
    headers: set[str] = field(default_factory=set)  # that it searched for by name
    packages: set[str] = field(default_factory=set)  # or libraries, likewise
    programs: set[str] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)  # that a search goes by
    versions: set[str] = field(default_factory=set)  # the tools that it ran to ask that
    hashes: set[str] = field(default_factory=set)  # that it expects of downloads
    running: set[str] = field(default_factory=set)  # the commands by which it runs or downloads

    def save(self, path: Path) -> None:
        files.write_if_changed(path, json.dumps(vars(self), default=sorted))

    @classmethod
    def load(cls, path: Path) -> CMakeFacts:
        return cls(**{name: set(each) for name, each in json.loads(path.read_bytes()).items()})


class _Command(NamedTuple):
    folder: Path  # the current source folder, which a relative path starts from
    name: str
    words: list[str]


def _after(keywords: Iterable[str], words: Sequence[str]) -> list[str]:
    """The words that follow any of `keywords`, each time up to the next keyword."""
    found, is_taking = [], False
    for word in words:
        if word in keywords or _KEYWORD.fullmatch(word):
            is_taking = word in keywords
        elif is_taking:
            found.append(word)
    return found


def _runs_or_downloads(command: _Command) -> bool:
    name, words = command.name, command.words
    if name == "add_custom_target":  # which without a command only groups others
        return bool(set(words[1:3]) - {"ALL"}) and ("COMMAND" in words or "DEPENDS" not in words)
    special = [("file", "DOWNLOAD"), ("install", "CODE"), ("install", "SCRIPT")]
    return name in _RUNNING or (name, *words[:1]) in special


class TraceReader:
    def __init__(self, environment: Mapping[str, str], is_keyed: Callable[[Path], bool]) -> None:
        self.facts, self._environment, self._is_keyed = CMakeFacts(), environment, is_keyed
        self._search_paths: list[str] = []  # those that the project itself has set
        self._folders: dict[int, str] = {}  # the current CMakeLists.txt, by the depth of the call
        self._latest = _Command(Path(), "project", [])  # of the project's own commands
        self._is_the_projects = cache(self._decide_whose)

    def _decide_whose(self, file: str) -> bool:
        """Whether a file is the project's. Of CMake's modules, a dependency's Find module is."""
        package = re.search(r"/Find(\w+)\.cmake$", file)
        is_sought = package and package[1] in self.facts.packages
        return bool(is_sought) or not ("/CMakeFiles/" in file or self._is_keyed(Path(file)))

    def _hints(self, command: _Command) -> Iterator[Path]:
        """The folders that the project has told a `find_` command to look in."""
        words = command.words
        variables = [name for keyword, name in pairwise(words) if keyword == "ENV"]
        if command.name == "find_package":
            names = (words[0], words[0].upper())
            variables += [f"{name}_{suffix}" for name in names for suffix in ("ROOT", "DIR")]
        self.facts.variables.update(variables)
        values = (self._environment.get(name, "") for name in variables if name != "PATH")
        given = [*_after(["HINTS", "PATHS"], words), *self._search_paths]
        given += [folder for value in values for folder in value.split(os.pathsep)]
        suffixes = [".", *_after(["PATH_SUFFIXES"], words)]
        return (Path(each, more) for each in filter(os.path.isabs, given) for more in suffixes)

    def _note_find(self, command: _Command, sought: set[str], names: Sequence[str]) -> None:
        sought.update(name for name in names if not os.path.isabs(name))
        self.facts.patterns.update(
            str(folder / pattern.format(escape(spelling)))
            for folder in self._hints(command)
            for name in names
            for spelling in (name, name.lower() if sought is self.facts.packages else name)
            for pattern in _WITHIN_A_HINT[command.name]
        )

    def _note_search(self, command: _Command) -> None:
        (_, name, words), facts = command, self.facts
        plain = [word for word in words if not _KEYWORD.fullmatch(word)]
        names = _after(["NAMES"], ["NAMES", *words[1:]]) if name.startswith("find_") else []
        if name == "find_package" and not _TOOLCHAIN_PACKAGE.fullmatch(words[0]):
            self._note_find(command, facts.packages, [words[0], *_after(["NAMES"], words)])
        elif name == "find_library":
            self._note_find(command, facts.packages, names)
        elif name == "find_program":
            others = [each for each in names if programs.role_by_name(each) == programs.PROGRAM]
            self._note_find(command, facts.programs, others)
        elif name in ("find_path", "find_file"):
            self._note_find(command, facts.headers, names)
            suffixes = (each.removeprefix("include/") for each in _after(["PATH_SUFFIXES"], words))
            facts.headers.update(each for each in suffixes if each != "include")
        elif name.startswith("check_include_file"):
            facts.headers.update(plain)
        elif name == "check_library_exists":
            facts.packages.add(words[0])
        elif name in ("pkg_check_modules", "pkg_search_module"):
            facts.packages.update(re.split("[<>=]", w)[0] for w in plain if w != words[0])
        elif name in ("set", "list") and any(map(_SEARCH_VARIABLE.fullmatch, words[:2])):
            self._search_paths += plain

    def _note_copied(self, names: Iterable[str], here: Path) -> None:
        for path in map(here.joinpath, names):
            if path.is_dir():
                self.facts.patterns.add(str(path / "**"))
            self.facts.read.update(map(str, [path, *path.rglob("*")]))

    def _note_file_command(self, words: Sequence[str], here: Path) -> None:
        facts = self.facts
        if words[0] in _READING:
            facts.read.add(str(here / words[1]))
        elif words[0] in ("WRITE", "APPEND"):
            facts.written.add(str(here / words[1]))
        elif words[0] in ("GLOB", "GLOB_RECURSE"):
            bases = _after(["RELATIVE"], words)[:1]
            paths = [here / w for w in words[2:] if not _KEYWORD.fullmatch(w) and w not in bases]
            deep = [path.parent / "**" / path.name for path in paths]
            facts.patterns.update(map(str, paths if words[0] == "GLOB" else deep))
        elif words[0] == "DOWNLOAD":
            facts.hashes.update(HASH.findall(" ".join(_after(["EXPECTED_HASH"], words))))
            facts.hashes.update(word for key, word in pairwise(words) if key == "EXPECTED_MD5")
        else:
            self._note_copied(_after(["COPY", "INSTALL", "INPUT"], words), here)

    def _note_files(self, command: _Command) -> None:
        (here, name, words), facts = command, self.facts
        if name == "file" and words[1:]:
            self._note_file_command(words, here)
        elif name == "install":
            named = _after(["FILES", "PROGRAMS", "DIRECTORY"], words)
            facts.installed.update(str(here / each) for each in named)
        elif name == "configure_file":
            facts.read.add(str(here / words[0]))
        elif name in ("if", "elseif"):
            tested = (path for test, path in pairwise(words) if test in ("EXISTS", "IS_DIRECTORY"))
            facts.patterns.update(str(here / path) for path in tested)
        elif name == "include" and "OPTIONAL" in words:
            facts.patterns.add(str(here / words[0]))
        elif name == "aux_source_directory":
            facts.patterns.add(str(here / words[0] / "*"))
        elif name == "execute_process":
            asked = (tool for tool, flag in pairwise(words) if flag in programs.VERSION_FLAGS)
            facts.versions.update(map(os.path.basename, asked))

    def _note_running(self, command: _Command) -> None:
        """Notes the project's command that has led to a program, unless it sought its toolchain."""
        name, words = self._latest.name, self._latest.words
        finds_a_tool = name == "find_package" and _TOOLCHAIN_PACKAGE.fullmatch(words[0])
        if name not in _FINDING_THE_TOOLCHAIN and not finds_a_tool and _runs_or_downloads(command):
            self.facts.running.add(name)

    def read(self, line: str) -> None:
        """Takes in one line of the trace."""
        entry = json.loads(line)
        file, depth = entry["file"], entry["global_frame"]
        starts_a_folder = entry["frame"] == 1 and file.endswith("/CMakeLists.txt")
        self._folders[depth] = file if starts_a_folder else self._folders.get(depth - 1, file)
        name, is_the_projects = entry["cmd"].lower(), self._is_the_projects(file)
        if not is_the_projects and name not in (*_RUNNING, "file"):
            return
        words = [word for each in entry["args"] for word in each.split(";") if word]
        command = _Command(Path(self._folders[depth]).parent, name, words)
        if is_the_projects and words:
            self.facts.scripts.add(file)
            self._latest = command
            self._note_search(command)
            self._note_files(command)
        self._note_running(command)
