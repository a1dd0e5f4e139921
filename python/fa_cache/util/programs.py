"""Runs other programs. `running` is the one function that starts one."""

from __future__ import annotations

import os
import shutil
import subprocess  # noqa: TID251
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from fa_cache.util.errors import FaCacheError, describe_error

Command = Sequence[str | Path]
LONGEST_RUN = 3600  # seconds, for any program but a build: enough for a large clone or install


class Finished(NamedTuple):
    """A program's exit status, and what it printed."""

    status: int
    stdout: str
    stderr: str


@contextmanager
def running(
    command: Command,
    env: Mapping[str, str] | None = None,
    *,
    stdin: int = subprocess.DEVNULL,
    stderr: int = subprocess.STDOUT,
    cwd: Path | None = None,
) -> Iterator[subprocess.Popen[bytes]]:
    """Starts `command`, and waits for it after the block. An exception there terminates it."""
    try:
        process = subprocess.Popen(
            command, env=env, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr, cwd=cwd
        )
    except OSError as error:
        fix = f"install {Path(command[0]).name}"
        raise FaCacheError(f"cannot run {describe_error(error)}", fix) from None
    with process:
        try:
            yield process
        except BaseException:
            process.terminate()  # Ninja then stops its compilers and keeps what is finished
            raise


def run(
    command: Command,
    env: Mapping[str, str] | None = None,
    fix: str = "",
    stdin: bytes = b"",
    seconds: float | None = LONGEST_RUN,
    cwd: Path | None = None,
) -> Finished:
    """Runs `command` to its end. It is an error only if it cannot start or takes over `seconds`."""
    with running(command, env, stdin=subprocess.PIPE, stderr=subprocess.PIPE, cwd=cwd) as process:
        try:
            out, err = process.communicate(stdin, seconds)
        except subprocess.TimeoutExpired:
            process.kill()  # what hangs may ignore a request to terminate
            name = Path(command[0]).name
            raise FaCacheError(f"{name} had not finished after {seconds:g} s", fix) from None
    # Not os.fsdecode, which on Windows refuses what a program prints in a code page.
    texts = (each.decode(sys.getfilesystemencoding(), "surrogateescape") for each in (out, err))
    return Finished(process.returncode, *texts)


def output(
    command: Command,
    env: Mapping[str, str] | None = None,
    fix: str = "",
    stdin: bytes = b"",
    seconds: float = LONGEST_RUN,
    cwd: Path | None = None,
) -> str:
    """What `command` prints. If it fails or runs for over `seconds`, an error that says so."""
    done = run(command, env, fix, stdin, seconds, cwd)
    if done.status != 0:
        lines = (done.stderr or done.stdout).strip().splitlines()
        raise FaCacheError(f"{Path(command[0]).name} failed: " + "\n    ".join(lines[-12:]), fix)
    return done.stdout


def output_or_none(command: Command, env: Mapping[str, str] | None = None) -> str | None:
    """What `command` prints, or None if it fails."""
    try:
        return output(command, env)
    except FaCacheError:
        return None


def everything_printed(command: Command, env: Mapping[str, str] | None = None) -> str:
    """Both output streams of `command`, whether or not it fails."""
    try:
        done = run(command, env)
    except FaCacheError:
        return ""
    return done.stdout + done.stderr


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
