"""Finds out what a compiler command really is: its family, and the flags that a wrapper adds."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fa_cache.target.environment import COMPILERS, NVCC_FLAGS
from fa_cache.target.host import normal_machine
from fa_cache.target.toolchain import Toolchain
from fa_cache.target.toolkit import candidates, probe_toolkit
from fa_cache.util.errors import FaCacheError
from fa_cache.util.programs import everything_printed, run

# Where CMake looks if nothing names one. For HIP it asks hipconfig, which names a plain Clang.
_DEFAULTS = {"C": "cc", "CXX": "c++", "CUDA_HOST": "g++", "HIP": ""}
_COMPILER_CACHES = ("ccache", "sccache", "buildcache", "distcc", "icecc")
_HOST_COMPILER_FLAG = re.compile(r"(?:-ccbin|--compiler-bindir)[=\s]+(\S+)")
# How each family's dry run names the real compiler.
_FAMILIES = {
    "GCC": re.compile(r"^COLLECT_GCC=(.+)$", re.MULTILINE),
    "Clang": re.compile(r'^ "([^"]+)" "-cc1"', re.MULTILINE),
    "nvcc": re.compile(r"^#\$ _HERE_=(.+)$", re.MULTILINE),
}
_COMMAND_LINE = re.compile(r"^(?: |COLLECT_GCC_OPTIONS=|#\$ (?!\w+=))(.*)$", re.MULTILINE)
# Words that only say where to look. What is found there is checked by itself.
_ABOUT_FOLDERS = re.compile(r"|-+([BIL]|i(system|quote|dirafter)|rpath(-link)?=?|\w+-new-dtags)")


class Compiler(NamedTuple):
    family: str
    machine: str  # that it compiles for; "" if it does not say
    flags: tuple[str, ...]  # that are added to every compile, less their paths
    paths: tuple[Path, ...]  # that those flags name


def _words(text: str) -> list[str]:
    """A command as CC may give it: a path with spaces, or a program and its flags."""
    with suppress(ValueError):
        if not shutil.which(text):
            return shlex.split(text)
    return [text]


def named_command(language: str, toolchain: Toolchain) -> list[str]:
    """The compiler that a variable names for `language`, with its flags; none if none does."""
    variables, environment = toolchain.variables, toolchain.environment
    if language == "CUDA_HOST":
        flags = " ".join(environment.get(name, "") for name in (*NVCC_FLAGS, "CUDAFLAGS"))
        if chosen := _HOST_COMPILER_FLAG.findall(flags):
            return chosen[-1:]
    if chosen_by_cmake := variables.get(f"CMAKE_{language}_COMPILER"):
        more = variables.get(f"CMAKE_{language}_COMPILER_ARG1", "")
        return [*chosen_by_cmake.split(";"), *more.split()]
    return next((_words(environment[n]) for n in COMPILERS[language] if environment.get(n)), [])


def _default(language: str) -> str:
    if language != "CUDA":
        return _DEFAULTS[language]
    return next((each for each in candidates("cuda") if probe_toolkit("cuda", each)), "")


def launcher_of(language: str, toolchain: Toolchain) -> list[str]:
    """The command that CMake puts before each compile of `language`, if any."""
    name = f"CMAKE_{language}_COMPILER_LAUNCHER"
    text = toolchain.variables.get(name) or toolchain.environment.get(name, "")
    return list(filter(None, text.split(";")))


def _dry_run(command: Sequence[str], language: str, environment: Mapping[str, str]) -> str:
    """The steps that `command` would take for an empty file, or "" if it cannot say."""
    if language == "CUDA":
        options = ["--dryrun", "-c", "-x", "cu"]
    else:
        options = ["-###", "-x", "c" if language == "C" else "c++"]
    dry_run = [*command, *options, os.devnull, "-o", os.devnull]
    try:
        done = run(dry_run, {**environment, "LC_ALL": "C"}, seconds=30)
    except FaCacheError:
        return ""
    return done.stderr + done.stdout if done.status == 0 else ""


def _words_of(steps: str) -> dict[str, None]:
    lines = " ".join(_COMMAND_LINE.findall(steps))
    return dict.fromkeys(re.sub(r"""["'\\]""", "", lines).split())


def _without_path(word: str) -> str:
    """`word` up to any path in it, or the name of one of nvcc's temporary files."""
    return re.split(r"/|tmpxft_", word)[0]


def _real_path(program: str) -> Path:
    return Path(shutil.which(program) or program).resolve()


def compiler_version(language: str, toolchain: Toolchain) -> str:
    """The version of the compiler that a build of `language` would run; "" if there is none."""
    command = named_command(language, toolchain) or [_default(language)]
    if language in ("CUDA", "HIP"):
        printed = everything_printed([*command, "--version"], toolchain.environment)
    else:
        printed = _dry_run(command, language, toolchain.environment)
    found = re.search(r"(?:(?:gcc|clang) version |\bV)(\d+(?:\.\d+)+)", printed)
    return found[1] if found else ""


def describe_compiler(language: str, toolchain: Toolchain) -> Compiler | None:
    """The compiler that a build of `language` would run, or None if there is none that works.

    A wrapper's flags are what its dry run has and the real compiler's has not. So they are the
    same with any version of that compiler, and there are none for a link or for ccache.
    """
    command = named_command(language, toolchain) or [_default(language)]
    if Path(command[0]).stem == "hipcc":  # a wrapper itself, whose flags depend on the GPUs present
        return Compiler("hipcc", "", tuple(command[1:]), ()) if shutil.which(command[0]) else None
    if Path(command[0]).stem == "zig":  # which has no dry run
        return Compiler("Zig", "", tuple(command[2:]), ()) if shutil.which(command[0]) else None
    if (launcher := launcher_of(language, toolchain)) and Path(
        launcher[0]
    ).stem not in _COMPILER_CACHES:
        command = [*launcher, *command]
    steps = _dry_run(command, language, toolchain.environment)
    for family, pattern in _FAMILIES.items():
        if found := pattern.search(steps):
            real = [f"{found[1]}/nvcc" if family == "nvcc" else found[1]]
            break
    else:
        return None
    added, flags = [], []
    if len(command) > 1 or _real_path(command[0]) != _real_path(real[0]):
        real += ["--driver-mode=g++"] if family == "Clang" and language != "C" else []
        plain = _words_of(_dry_run(real, language, toolchain.environment))
        added = [word for word in _words_of(steps) if word not in plain]
        usual = set(map(_without_path, plain))
        flags = [word for word in dict.fromkeys(map(_without_path, added)) if word not in usual]
    paths = (Path(word[word.index("/") :]) for word in added if "/" in word)
    target = re.search(r"^Target: ([^-\s]+)", steps, re.MULTILINE)
    return Compiler(
        family,
        normal_machine(target[1]) if target else "",
        tuple(word for word in flags if not _ABOUT_FOLDERS.fullmatch(word)),
        tuple(dict.fromkeys(filter(os.path.exists, paths))),
    )
