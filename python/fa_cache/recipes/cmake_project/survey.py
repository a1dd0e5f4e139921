"""Sorts out what a configured build has read, looked for and consulted, less its toolchain."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from fa_cache.compile.reads import Command, Reads
from fa_cache.recipes.cmake_project.arguments import paths_in
from fa_cache.recipes.cmake_project.offers import HEADER, PACKAGE, package_name
from fa_cache.recipes.cmake_project.places import is_shared_library
from fa_cache.target.system_files import header_name, is_toolchain, is_toolchain_library

# Packages that are part of a toolchain, or only programs.
_TOOLCHAIN_PACKAGE = re.compile(
    r"(?i)cuda(toolkit)?|hip|threads|openmp|git|pkgconfig|python\w*|perl|doxygen"
)
# Variables that say where a toolchain is, who runs it, or how many jobs it may run.
_HARMLESS_VARIABLE = re.compile(
    r"(LD_LIBRARY_)?PATH|HOME|USER|PWD|TERM|SHELL|TMPDIR|TE?MP|CI|VERBOSE|MAX_JOBS|NVCC_THREADS"
    r"|CMAKE_BUILD_PARALLEL_LEVEL|(CUDA|ROCM|HIP)_(HOME|PATH|ROOT)|CUDA(Toolkit|TOOLKIT)_(ROOT|DIR)"
    r"|VIRTUAL_ENV|FA_CACHE_\w+|S?CCACHE_\w+|(?i:\w+_proxy)"
)
_VARIABLE = re.compile(r"\bENV(?:\{|\s+)(\w+)")
_HAS_INCLUDE = re.compile(rb'__has_include(?:_next)?\s*\(\s*[<"]([^/>"\n]+)')
_READING = ("READ", "STRINGS", "SIZE", "MD5", "SHA1", "SHA256", "SHA512", "COPY_FILE")
_KEYWORD = re.compile(r"[A-Z_]{4,}")
_LINKER_FOLDERS = ("usr/local/lib", "usr/lib/*-linux-*", "usr/lib64", "usr/lib")


def _after(keywords: Iterable[str], words: Sequence[str]) -> list[str]:
    """The words that follow any of `keywords`, each time up to the next keyword."""
    found, is_taking = [], False
    for word in words:
        if word in keywords or _KEYWORD.fullmatch(word):
            is_taking = word in keywords
        elif is_taking:
            found.append(word)
    return found


@dataclass
class Survey:
    keyed_folders: Sequence[Path]  # the key answers for these, as it does for the toolchain
    read: set[Path] = field(default_factory=set)
    linked: set[Path] = field(default_factory=set)  # shared libraries that were only linked to
    mentioned: set[Path] = field(default_factory=set)  # by a command, which may read or write them
    patterns: set[Path] = field(default_factory=set)  # that it listed, or asked the existence of
    sought: set[tuple[str, str]] = field(default_factory=set)  # the kind and name of each
    optional: set[tuple[str, str]] = field(default_factory=set)  # those that it may do without
    variables: set[str] = field(default_factory=set)
    asks_git: bool = False
    _is_keyed: dict[Path, bool] = field(default_factory=dict)

    def is_keyed(self, path: Path) -> bool:
        if path not in self._is_keyed:
            real = Path(os.path.realpath(path))
            is_pythons = any(real.is_relative_to(folder) for folder in self.keyed_folders)
            self._is_keyed[path] = is_pythons or is_toolchain(real)
        return self._is_keyed[path]

    def _look_for(self, kind: str, names: Iterable[str]) -> None:
        for name in names:
            short = package_name(name) if kind == PACKAGE else name.partition("/")[0]
            if short and not (kind == PACKAGE and is_toolchain_library(f"lib{short}.a")):
                self.sought.add((kind, short))
                self.optional.add((kind, short))

    def _note_search(self, command: Command) -> None:
        name, words = command.name, command.arguments
        if name == "find_package" and not _TOOLCHAIN_PACKAGE.fullmatch(words[0]):
            self._look_for(PACKAGE, [words[0], *_after(["NAMES"], words)])
            names = (words[0], words[0].upper())
            self.variables |= {f"{each}_{suffix}" for each in names for suffix in ("ROOT", "DIR")}
        elif name == "find_library":
            self._look_for(PACKAGE, _after(["NAMES"], ["NAMES", *words[1:]]))
        elif name in ("find_path", "find_file"):
            self._look_for(HEADER, _after(["NAMES"], ["NAMES", *words[1:]]))
            suffixes = (each.removeprefix("include/") for each in _after(["PATH_SUFFIXES"], words))
            self._look_for(HEADER, (each for each in suffixes if each != "include"))
        elif name.startswith("check_include_file"):
            self._look_for(HEADER, (word for word in words if not _KEYWORD.fullmatch(word)))
        elif name == "check_library_exists":
            self._look_for(PACKAGE, words[:1])
        elif name in ("pkg_check_modules", "pkg_search_module"):
            modules = (word for word in words[1:] if not _KEYWORD.fullmatch(word))
            self._look_for(PACKAGE, (re.split("[<>=]", word)[0] for word in modules))

    def _note_files(self, command: Command) -> None:
        name, words, here = command.name, command.arguments, command.file.parent
        if name == "file" and words[0] in _READING:
            self.read.add(here / words[1])
        elif name == "file" and words[0] in ("GLOB", "GLOB_RECURSE"):
            patterns = [here / word for word in words[2:] if re.search(r"[*?\[]", word)]
            deep = [path.parent / "**" / path.name for path in patterns]
            self.patterns.update(patterns if words[0] == "GLOB" else deep)
        elif name in ("file", "install"):
            for word in _after(["COPY", "INSTALL", "FILES", "PROGRAMS", "DIRECTORY"], words):
                if (path := here / word).is_dir():
                    self.patterns.add(path / "**")
                self.read.update([path, *path.rglob("*")])
        elif name in ("if", "elseif"):
            tests = ("EXISTS", "IS_DIRECTORY")
            self.patterns |= {here / path for test, path in pairwise(words) if test in tests}
        elif name == "execute_process":
            self.mentioned |= {here / word for word in _after(["COMMAND", "INPUT_FILE"], words)}
            runs_git = any(Path(word).stem == "git" for word in words)
            self.asks_git |= runs_git and "submodule" not in words

    def _note_trace(self, reads: Reads) -> None:
        scripts: dict[Path, bool] = {}  # whether each one's doings count
        for command in reads.traced():
            if command.file not in scripts:
                package = re.fullmatch(r"Find(\w+)\.cmake", command.file.name)
                finds_a_dependency = package and (PACKAGE, package[1].lower()) in self.sought
                scripts[command.file] = bool(finds_a_dependency) or not self.is_keyed(command.file)
            if scripts[command.file] and command.arguments:
                self._note_search(command)
                self._note_files(command)
        for script in (path for path, counts in scripts.items() if counts and path.is_file()):
            self.read.add(script)
            self.variables.update(_VARIABLE.findall(script.read_text(errors="replace")))
        self.variables = {name for name in self.variables if not _HARMLESS_VARIABLE.fullmatch(name)}

    def _note_headers(self, included: Iterable[Path], own: Sequence[Path]) -> None:
        for path in included:
            if re.search(r"\.(a|o|so)\b", path.name):  # the linker reported it
                continue
            if not any(map(path.is_relative_to, own)):
                self.sought.add((HEADER, header_name(os.path.normpath(path))))
            if not self.is_keyed(path) and path.is_file() and path.stat().st_size < 1 << 24:
                self._look_for(HEADER, map(os.fsdecode, _HAS_INCLUDE.findall(path.read_bytes())))

    def _note_command_lines(self, lines: str, library_path: str) -> None:
        quoted = re.findall(r'"(/[^"\n]+)"', lines)
        self.mentioned.update(map(Path, {*paths_in(f" {lines}"), *quoted}))
        folders = [
            *re.findall(r'\s-L\s*"?((?<=")[^"]+|\S+)', lines),
            *library_path.split(os.pathsep),
        ]
        searched = [Path(folder) for folder in dict.fromkeys(folders) if folder]
        searched += [folder for each in _LINKER_FOLDERS for folder in Path("/").glob(each)]
        for name in set(re.findall(r"\s-l(:?[\w.+-]+)", lines)):
            names = [name[1:]] if name.startswith(":") else [f"lib{name}.so", f"lib{name}.a"]
            found = ([f / each for each in names if (f / each).is_file()] for f in searched)
            if not is_toolchain_library(names[0]) and (paths := next(filter(None, found), None)):
                self.sought.add((PACKAGE, package_name(names[0])))
                self._note_inputs(paths)

    def _note_inputs(self, paths: Iterable[Path]) -> None:
        for path in paths:
            (self.linked if is_shared_library(path) else self.read).add(path)

    def take(self, reads: Reads, own: Sequence[Path], library_path: str) -> None:
        """Surveys a build whose source and build folders are `own`."""
        included = reads.included()
        self._note_trace(reads)
        self._note_inputs(included | reads.declared())
        self._note_headers(included, own)
        self._note_command_lines(reads.command_lines, library_path)
