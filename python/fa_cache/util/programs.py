"""Runs other programs."""

from __future__ import annotations

import os
import shutil
import subprocess
import sysconfig
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from fa_cache.util.errors import FaCacheError, describe_error

Command = Sequence[str | Path]
LONGEST_RUN = 3600  # seconds, for any program but a build: enough for a large clone or install


def output(
    command: Command,
    env: Mapping[str, str] | None = None,
    fix: str = "",
    stdin: bytes = b"",
    seconds: float = LONGEST_RUN,
) -> str:
    """What `command` prints. If it fails or runs for over `seconds`, an error that says so."""
    name = Path(command[0]).name
    try:
        done = subprocess.run(
            command, capture_output=True, input=stdin, env=env, timeout=seconds, check=False
        )
    except subprocess.TimeoutExpired:
        raise FaCacheError(f"{name} had not finished after {seconds:g} s", fix) from None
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


def everything_printed(command: Command, env: Mapping[str, str] | None = None) -> str:
    """Both output streams of `command`, whether or not it fails."""
    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(
            command, capture_output=True, input=b"", env=env, timeout=LONGEST_RUN, check=False
        )
        return os.fsdecode(done.stdout + done.stderr)
    return ""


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
