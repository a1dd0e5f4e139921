"""Notices that a configured call's files have changed, whatever their names and times.

Each build runs this file as a program, which succeeds if nothing has. So it imports nothing of
ours. A record is whether it is strict, a digest and the paths, with a NUL between them.
"""

from __future__ import annotations

import hashlib
import os
import stat
import sys
from collections.abc import Iterable, Sequence


def _pins(index: str) -> list[bytes]:
    """The submodules' commits in git's index, where each is 12 bytes after its entry's mode."""
    with open(index, "rb") as file:
        return [rest[12:32] for rest in file.read().split(0o160000.to_bytes(4, "big"))[1:]]


def _state(path: str, is_strict: bool) -> object:
    """A folder's entries, or a file's size and times. Those are only ever compared for equality."""
    try:
        found = os.stat(path)
        if stat.S_ISDIR(found.st_mode):
            return sorted(os.listdir(os.fsencode(path)))
        if os.path.basename(path) == "index" and f"{os.sep}.git{os.sep}" in path:
            return _pins(path)  # git writes it anew for many other reasons
    except OSError:
        return None
    return found.st_size, found.st_mtime_ns, is_strict and found.st_ctime_ns


def _digest(paths: Sequence[str], is_strict: bool) -> str:
    return hashlib.sha256(repr([_state(path, is_strict) for path in paths]).encode()).hexdigest()


def _read(file: str | os.PathLike[str]) -> list[str]:
    with open(file, encoding="utf-8", errors="surrogateescape", newline="") as text:
        return text.read().split("\0")


def record(watched: Iterable[os.PathLike[str]], *, is_strict: bool) -> str:
    """The text of a record of these paths as they are now.

    If it `is_strict`, a write counts even if the file's modification time is then put back.
    """
    paths = sorted(set(map(os.fspath, watched)))
    return "\0".join([str(is_strict), _digest(paths, is_strict), *paths])


def covers(file: os.PathLike[str], paths: Iterable[str]) -> bool:
    """Whether the record in `file` has all of `paths`."""
    return set(_read(file)).issuperset(paths)


def command(file: os.PathLike[str]) -> list[str]:
    """A command that fails once the record in `file` is out of date."""
    return [sys.executable, "-I", "-S", __file__, os.fspath(file)]


if __name__ == "__main__":
    strict, digest, *recorded = _read(sys.argv[1])
    sys.exit(digest != _digest(recorded, strict == "True"))
