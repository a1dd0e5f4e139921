"""The part that a program plays in a build, and what its command line asks that no file call shows.

A command line may hold a secret, so none is logged.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from fa_cache.watching import events, scripts

# Roles. All but PROGRAM are the toolchain, whose own files a hit need not have.
TOP_CMAKE = "top cmake"  # the one that configures the project, and whose trace we have
CMAKE = "cmake"
NINJA = "ninja"
COMPILER = "compiler"
ASSEMBLER = "assembler"  # whose inputs, such as that of `.incbin`, no compiler reports
LINKER = "linker"  # or an archiver, or a compiler's driver
PYTHON = "python"
SHELL = "shell"  # or Make, awk or Perl
UTILITY = "utility"
GIT = "git"
LAUNCHER = "launcher"  # ccache, or a script that stands before a tool, and whatever that starts
PROGRAM = "program"
INTERPRETERS = (PYTHON, SHELL)
SCRIPTED = (*INTERPRETERS, UTILITY, PROGRAM)  # these do whatever the project tells them to

CACHES = ("ccache", "sccache", "buildcache", "distcc", "icecc")
_UTILITIES = """
[ arch basename bzip2 cat chmod cmp comm cp cut date diff dirname echo egrep env expr false
fgrep file find getconf grep gzip head hostname id install ldconfig ldd ln ls lscpu md5sum
mkdir mktemp mv nice nproc od paste patch pkg-config pkgconf printenv printf pwd readlink
realpath rm rmdir rocm_agent_enumerator rocminfo sed seq sha256sum sleep sort stat tail tar tee test
time timeout touch tr true uname uniq unzip wc which whoami xargs xz zstd nvidia-modprobe nvidia-smi
grzip lrzip lz4 lzop
"""
_NAMES = {
    CMAKE: r"c?cmake\d?|ctest|cpack|cmake-gui|cmcldeps",
    NINJA: r"ninja(-build)?|samu",
    COMPILER: r"cc1\w*|f951|(amd)?clang(\+\+)?|cicc|cudafe\+\+|ptxas",
    ASSEMBLER: r"as|nasm|yasm",
    LINKER: r"g?cc|[cg]\+\+|cpp|gfortran|nvcc|hipcc(\.bin)?|hipconfig|collect2|lto1|lto-wrapper"
    r"|ld(\.\w+)?|lld|mold|nvlink|fatbinary|cuobjdump|bin2c|clang-(offload|linker|scan)[\w-]+"
    r"|(gcc-|llvm-)?(ar|ranlib|nm|strip|objcopy|objdump|readelf|dlltool|addr2line|tapi)"
    r"|__nvcc_device_query|amdgpu-arch",
    PYTHON: r"python[\d.]*t?",
    SHELL: r"(ba|da|z)?sh|busybox|perl[\d.]*|[gs]?make|[gmn]?awk",
    UTILITY: "|".join(map(re.escape, _UTILITIES.split())),
    GIT: r"git",
}
# With a target before it and a version after it, as in x86_64-linux-gnu-gcc-12.
_ROLES = {
    role: re.compile(rf"(\w+-(\w+-)?(linux|w64)-\w+-)?({names})(-?[\d.]+)?")
    for role, names in _NAMES.items()
}
# What Make's built-in rules take from the environment, though no Makefile names it.
_MAKES_VARIABLES = """
AR ARFLAGS AS ASFLAGS CPP CPPFLAGS FC FFLAGS LDLIBS LEX LFLAGS LOADLIBES MAKEFILES TARGET_ARCH YACC
YFLAGS
"""
VERSION_FLAGS = ("--version", "-dumpversion", "-dumpfullversion", "-V")
_NATIVE = re.compile(r"(?:-march|-mcpu|-arch|--gpu-architecture)[= ]native")

# What a build may learn from git, besides the commit, and the words that ask for it.
COMMIT, FETCHED, PINNED, UPDATED = "commit", "fetched", "pinned", "updated"
_ALL_REFS = r"|^(for-each-ref|show-ref|name-rev)\b|%[dD]\b|--decorate|--all\b"
GIT_FACTS = {
    "tags": re.compile(r"^(describe|tag)\b|--tags" + _ALL_REFS),
    "branch": re.compile(r"^(branch|symbolic-ref)\b|--abbrev-ref|--symbolic|--branch" + _ALL_REFS),
    "history": re.compile(r"^(rev-list|describe|shortlog)\b|^log\b(?!.* -(n ?)?1\b)"),
    "remote": re.compile(r"^(remote|config)\b"),
}
_FETCHES = re.compile(r"^(fetch|pull|ls-remote|remote update)\b|--remote\b")
_CHECKS_OUT_A_COMMIT = re.compile(r"^(checkout|reset|switch)\b.* [0-9a-f]{40}")
_UPDATES_SUBMODULES = re.compile(r"^submodule( -\S+)* update\b")
_ASKS_NOTHING = re.compile(r"^(submodule(?! status| foreach)|init|version|lfs|$)")


class Launchers(NamedTuple):
    """What tells a launcher from a program of the project's."""

    named: Collection[str]  # the paths of the call's compilers and launchers
    workspace: str  # whatever is in this folder is the project's, even under a tool's name


def role_by_name(path: str) -> str:
    name = os.path.basename(path)
    if name in CACHES:
        return LAUNCHER
    return next((role for role, names in _ROLES.items() if names.fullmatch(name)), PROGRAM)


def _is_a_script(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(2) == b"#!"
    except OSError:
        return False


def _git_command(words: Sequence[str], folder: str) -> tuple[list[str], str]:
    """A git command from its subcommand on, and the folder that it works in."""
    rest = list(words[1:])
    while rest and rest[0].startswith("-"):
        option, _, value = rest.pop(0).partition("=")
        if option in ("-C", "-c", "--git-dir", "--work-tree") and not value and rest:
            value = rest.pop(0)
        if option in ("-C", "--git-dir"):
            folder = os.path.join(folder, value).removesuffix("/.git")
    return rest, folder


def role_of(path: str, words: Sequence[str], parent: str, launchers: Launchers) -> str:
    """The role of the program `path`, which a process of the role `parent` has started."""
    role = role_by_name(path)
    if parent == GIT:
        return GIT
    if path in launchers.named or (words[1:2] and words[1] in launchers.named):
        return LAUNCHER
    if path.startswith(launchers.workspace):
        return PROGRAM
    if os.path.basename(os.path.realpath(path)) in CACHES:
        return LAUNCHER
    if role not in (SHELL, UTILITY, PROGRAM) and _is_a_script(path):
        return LAUNCHER  # such as pyenv's `python`, or pip's `cmake`
    if parent != LAUNCHER and not path.startswith(("/usr/bin/", "/bin/")) and _is_a_script(path):
        return PROGRAM  # whatever its name
    name = os.path.basename(path)
    if parent == LINKER and name == "sh":  # as nvcc starts each of its parts
        return LINKER
    is_launched = role not in (SHELL, UTILITY, PROGRAM) or name.startswith("pkg")
    if parent == LAUNCHER and not is_launched:
        return LAUNCHER
    if role == GIT and _git_command(words, "")[0][:1] in (["apply"], ["am"], ["hash-object"]):
        return UTILITY
    return role


def phase_of_step(words: Sequence[str]) -> str:
    """The kind of a step, by the form that CMake gives the command of each kind."""
    command = " ".join(words[2:] if "-c" in words[:2] else words)
    if command.startswith(": && "):
        return events.LINK
    is_compile = " -c " in command and " -o " in command and not command.startswith("cd ")
    return events.COMPILE if is_compile else events.CUSTOM


def response_files(words: Sequence[str]) -> Iterator[str]:
    """The files from which a compiler's command line takes more arguments."""
    for before, word in pairwise(words):
        if before in ("--options-file", "-optf"):
            yield from word.split(",")
        elif word.startswith("@"):
            yield word[1:]


def git_facts(words: Sequence[str], folder: str) -> Iterator[tuple[str, str]]:
    """Each fact that a git command, run in `folder`, asks or sets, and its repository's folder."""
    rest, folder = _git_command(words, folder)
    command = " ".join(rest)
    if rest[:1] == ["clone"]:
        is_a_url = ":" in rest[-1] or rest[-1].endswith(".git")
        name = os.path.basename(rest[-1].rstrip("/")).removesuffix(".git") if is_a_url else rest[-1]
        yield FETCHED, os.path.join(folder, name)
    elif _FETCHES.search(command):
        yield FETCHED, folder
    elif _CHECKS_OUT_A_COMMIT.match(command):
        yield PINNED, folder
    elif _UPDATES_SUBMODULES.match(command):
        yield UPDATED, folder
    elif not _ASKS_NOTHING.match(command):
        yield COMMIT, folder
        yield from ((fact, folder) for fact, asks in GIT_FACTS.items() if asks.search(command))


def asked_in(path: str, words: Sequence[str], parent: str) -> Iterator[tuple[str, str]]:
    """The action and the detail of each thing, besides git's facts, that a command line asks."""
    name, role = os.path.basename(path), role_by_name(path)
    if parent in (*INTERPRETERS, PROGRAM) and role != PROGRAM and set(words) & set(VERSION_FLAGS):
        yield events.VERSION, name
    if role == SHELL and name.endswith("make"):
        yield from ((events.VARIABLE, each) for each in _MAKES_VARIABLES.split())
    for native in _NATIVE.findall(" ".join(words)) if role in (COMPILER, LINKER) else ():
        yield events.HARDWARE, events.CPU if native.startswith("-m") else events.GPU
    if name == "printenv":
        yield from ((events.VARIABLE, word) for word in words[1:] if word.isidentifier())
    if role == PYTHON and "-m" in words[:-1]:
        yield events.IMPORT, words[words.index("-m") + 1].partition(".")[0]
    is_inline = any(re.fullmatch(r"-[A-Za-z]*[ce]", word) for word in words[1:-1])
    if (role in INTERPRETERS and is_inline) or name.endswith("awk"):
        text = "\n".join(words[1:])
        yield from ((events.VARIABLE, each) for each in scripts.variables_in_command(text))
        if role == PYTHON:
            yield from ((events.IMPORT, each) for each in scripts.modules_in(text))
