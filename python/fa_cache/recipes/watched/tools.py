"""The questions for a project that asks a tool for its version, or git about a repository."""

from __future__ import annotations

import re
import shutil
from contextlib import suppress
from pathlib import Path

from fa_cache.source.git import git
from fa_cache.target.compilers import compiler_version, named_command
from fa_cache.target.environment import COMPILERS
from fa_cache.target.host import Host
from fa_cache.target.toolchain import Toolchain
from fa_cache.target.toolkit import choose_toolkit, installed_toolkits
from fa_cache.util import files
from fa_cache.util.errors import FaCacheError
from fa_cache.util.programs import everything_printed
from fa_cache.util.redaction import redact
from fa_cache.watching import programs

_LANGUAGES = {"C": r"g?cc|clang", "CXX": r"[cg]\+\+|clang\+\+", "CUDA": "nvcc", "HIP": "hipcc"}
_ORDERS = {"LESS": -1, "EQUAL": 0, "GREATER": 1}
_GIT_COMMANDS = {
    programs.COMMIT: ("rev-parse", "HEAD"),
    "tags": ("for-each-ref", "--merged=HEAD", "refs/tags"),
    "branch": ("branch", "--show-current"),
    "history": ("rev-list", "--count", "HEAD"),
    "remote": ("config", "--default=", "remote.origin.url"),
}


def as_subject(asked: str) -> str:
    """A test from a CMake file as it is, and a compiler that a project ran as its language."""
    bare = re.sub(r"^.*-linux-\w+-|-[\d.]+$", "", asked)
    return next((name for name, each in _LANGUAGES.items() if re.fullmatch(each, bare)), asked)


def version_of(tool: str, toolchain: Toolchain, host: Host, cuda_major: int = 0) -> str:
    """The version that a build here would find; "" if this machine lacks the tool.

    With a `cuda_major`, the build takes no other nvcc.
    """
    if tool == "CUDA" and cuda_major and not named_command(tool, toolchain):
        versions = (each.version for each in installed_toolkits() if each.vendor == "cuda")
        return next((str(each) for each in versions if each.major == cuda_major), "")
    if tool == "CUDA" and not named_command(tool, toolchain):
        toolkit = choose_toolkit("cuda", (), driver=host.versions.get("cuda"))
        return str(toolkit.version) if toolkit else ""
    if tool in COMPILERS:
        given = toolchain.variables.get(f"CMAKE_{tool}_COMPILER_VERSION", "")
        return compiler_version(tool, toolchain) or given
    name = {"CMAKE": toolchain.variables.get("CMAKE_COMMAND", "cmake"), "PYTHON": "python3"}
    is_a_tool = "/" not in tool and programs.role_by_name(tool) != programs.PROGRAM
    path = shutil.which(name.get(tool, tool)) if tool in name or is_a_tool else None
    found = re.search(r"\d+(\.\d+)+", everything_printed([path, "--version"])) if path else None
    return found[0] if found else ""


def _as_cmake_reads(version: str, test: str) -> list[float]:
    parts = [*map(float, re.findall(r"\d+", version)), 0, 0, 0]
    return parts[:4] if test.startswith("VERSION_") else [float(f"{parts[0]:.0f}.{parts[1]:.0f}")]


def version_answer(subject: str, version: str) -> str:
    if not version or " " not in subject:
        return version
    _, test, number = subject.split()
    ours, theirs = _as_cmake_reads(version, test), _as_cmake_reads(number, test)
    order = (ours > theirs) - (ours < theirs)
    return "yes" if order in map(_ORDERS.get, test.split("_")) else "no"


def git_answer(fact: str, repository: Path | None, commit: str = "") -> str:
    """A digest of a fact about a `repository`.

    With none, it is about the clone of `commit` that a miss would make, and a hit need not.
    """
    found = "" if repository else {programs.COMMIT: commit, "history": "1"}.get(fact, "")
    if repository and fact in _GIT_COMMANDS:
        with suppress(FaCacheError):
            found = redact(git("-C", repository, *_GIT_COMMANDS[fact]).strip())
            if fact == programs.COMMIT:  # `describe --dirty` and `diff` tell of the edits too
                found += git("-C", repository, "diff", "--no-ext-diff", "--no-textconv", "HEAD")
    return files.digest(found, 16) if found else ""
