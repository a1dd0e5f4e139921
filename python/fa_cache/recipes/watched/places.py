"""The ways by which a build reaches files outside its source, named so as to hold anywhere.

A file is `dep.h` of `$CPATH`, or `lib/libdep.a` of `-DDEP_ROOT`, wherever those lead here.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from fa_cache.recipes.watched.arguments import Arguments, is_a_search_path, paths_in
from fa_cache.recipes.watched.python import package_folders
from fa_cache.source.base import Source
from fa_cache.target.compilers import describe_compiler
from fa_cache.target.environment import COMPILERS, FLAGS, SEARCH_PATHS
from fa_cache.target.system_files import is_a_default_folder, is_shared_library
from fa_cache.target.toolchain import TOOLCHAIN_FILE, Toolchain

# Stored names. The others are `-DNAME` for an argument, `$NAME` for a variable, and OTHERS.
SOURCE, PROJECT, BUILD = "source", "project", "build"
PYTHON = "python"  # its headers and packages
PATH = "PATH"  # the prefixes of its folders, in which CMake looks for packages
LOCAL = "/usr/local"
WRAPPER = "wrapper for "  # and a language: the paths that a compiler's wrapper adds
ANYWHERE = ""  # its files are named by absolute paths

# A package is named by its folder of CMake or pkg-config files, and reads from the prefix above.
_INSIDE_A_PREFIX = re.compile(r"(.+?)/(lib\w*(/[^/]+-linux-[^/]+)?|share)/(cmake|pkgconfig)(/.*)?")


def is_searched(place: str) -> bool:
    """Whether `place` is a list that is searched, so that another machine's may be longer."""
    return place in (PYTHON, PATH) or place.startswith(WRAPPER) or is_a_search_path(place)


def subject(place: str, name: str) -> str:
    """How a question names the file `name` of `place`."""
    return f"{place}|{name}"


def parse_subject(text: str) -> tuple[str, str]:
    place, _, name = text.partition("|")
    return place, name


def describe(text: str) -> str:
    """How a message names the file that a question's subject does."""
    place, name = parse_subject(text)
    if place in (SOURCE, PROJECT, BUILD):
        return f"the {place} folder" if name == "." else f"{name} in the {place} folder"
    if name == ".":
        return f"the file that {place} names"
    return f"{name} (found through {place.removeprefix('$')})" if place else name


@dataclass(frozen=True)
class Places:
    source: Source
    arguments: Arguments
    toolchain: Toolchain
    python: str  # the interpreter, if the call names one
    _folders: dict[str, list[Path]] = field(default_factory=dict)

    def text(self, place: str) -> str | None:
        """The argument or variable that `place` is, or None if it is not set."""
        if place.startswith("$"):
            return self.toolchain.environment.get(place[1:])
        if place == TOOLCHAIN_FILE:
            return self.toolchain.variables.get("CMAKE_TOOLCHAIN_FILE")
        return self.arguments.passed.get(place)

    def _named_paths(self, place: str) -> list[Path]:
        if place == PATH:
            folders = map(Path, os.get_exec_path(self.toolchain.environment))
            return [folder.parent for folder in folders if folder.name == "bin"]
        if place.startswith(WRAPPER):
            language = place.removeprefix(WRAPPER)
            found = describe_compiler(language, self.toolchain) if language in COMPILERS else None
            return list(found.paths) if found else []
        if place == TOOLCHAIN_FILE:  # its folder, for the scripts that it includes
            return [self.toolchain.file.parent] if self.toolchain.file else []
        text = self.text(place) or ""
        if place.startswith("$") and place[1:] not in FLAGS:
            return [Path(part) for part in text.split(os.pathsep) if os.path.isabs(part)]  # noqa: PTH117
        return list(map(Path, paths_in(text)))

    def _find_folders(self, place: str) -> list[Path]:
        if place == SOURCE:
            return [Path(self.arguments.folders.get(SOURCE) or self.source.tree)]
        if place in self.arguments.folders:
            return [Path(self.arguments.folders[place])]
        if place in (ANYWHERE, LOCAL):
            return [Path(place or "/")]
        if place == PYTHON:
            return package_folders(self.python)
        paths = [Path(os.path.normpath(path)) for path in self._named_paths(place)]
        prefixes = filter(None, (_INSIDE_A_PREFIX.fullmatch(path.as_posix()) for path in paths))
        # A run path names the folder of a shared library.
        paths += [
            *(Path(prefix[1]) for prefix in prefixes),
            *(p.parent for p in paths if is_shared_library(p)),
        ]
        return [
            path
            for path in paths
            if not is_a_default_folder(path) and (place, path) != (PATH, Path(LOCAL))
        ]

    def folders(self, place: str) -> list[Path]:
        """The paths that `place` leads to here, in order. An argument may name a file, too."""
        if place not in self._folders:
            self._folders[place] = self._find_folders(place)
        return self._folders[place]

    def files(self, text: str) -> Iterator[tuple[Path, Path]]:
        """Each folder of the place in a question's subject that has its file, and that file."""
        place, name = parse_subject(text)
        paths = {os.path.realpath(f / name): (f, f / name) for f in self.folders(place)}
        return (found for real, found in paths.items() if os.path.exists(real))  # noqa: PTH110

    def locate(self, place: str, hint: str) -> Path | None:
        """The folder of `place` that has the file `hint`, or whose position `hint` is."""
        if is_searched(place):
            return next((folder for folder, _ in self.files(subject(place, hint))), None)
        folders = self.folders(place)
        return folders[int(hint)] if hint.isdecimal() and int(hint) < len(folders) else None

    def searched(self) -> list[str]:
        """The places in which a compiler or CMake may find what a project asks for by name."""
        variables = [f"${name}" for name in (*FLAGS, *SEARCH_PATHS)]
        return [*self.arguments.passed, *variables, LOCAL]
