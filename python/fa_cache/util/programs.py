"""Runs other programs."""

from __future__ import annotations

import os
import shutil
import subprocess
import sysconfig
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path

from fa_cache.util.errors import FaCacheError, describe_error

Command = Sequence[str | Path]


def output(
    command: Command, env: Mapping[str, str] | None = None, fix: str = "", stdin: bytes = b""
) -> str:
    """What `command` prints. If it fails, an error that quotes it."""
    name = Path(command[0]).name
    try:
        done = subprocess.run(command, capture_output=True, input=stdin, env=env, check=False)
    except OSError as error:
        raise FaCacheError(f"cannot run {describe_error(error)}", f"install {name}") from None
    if done.returncode != 0:
        lines = (done.stderr or done.stdout).decode(errors="replace").strip().splitlines()
        raise FaCacheError(f"{name} failed: " + "\n    ".join(lines[-12:]), fix)
    return os.fsdecode(done.stdout)


def output_or_none(command: Command, env: Mapping[str, str] | None = None) -> str | None:
    """What `command` prints, or None if it fails."""
    try:
        return output(command, env)
    except FaCacheError:
        return None


def build_tool(name: str) -> str:
    """`cmake` or `ninja`: the one installed with fa-cache, else the one on PATH."""
    folders = [sysconfig.get_path("scripts"), os.environ.get("PATH", "")]
    try:
        package = import_module(name)
        folders.insert(0, getattr(package, "CMAKE_BIN_DIR", "") or getattr(package, "BIN_DIR", ""))
    except ImportError:
        pass
    found = shutil.which(name, path=os.pathsep.join(filter(None, folders)))
    if not found:
        raise FaCacheError(f"compiling needs {name}", f"run `pip install {name}`")
    return found


def cmake_quote(text: object) -> str:
    """`text` as one CMake argument that means itself."""
    escaped = str(text).replace("\\", "\\\\").replace('"', '\\"').replace("$", "\\$")
    return '"' + escaped.replace("\n", "\\n") + '"'


def cmake_set(name: str, value: object) -> str:
    """A line of CMake that sets `name`. A Python list becomes a CMake list."""
    items = value if isinstance(value, list | tuple) else [value]
    texts = [item.as_posix() if isinstance(item, Path) else str(item) for item in items]
    return f"set({name} {cmake_quote(';'.join(texts))})\n"
