"""Reading, digests, atomic writes and deleting."""

from __future__ import annotations

import errno
import hashlib
import json
import os
import re
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal

Algorithm = Literal["md5", "sha256"]

CHUNK = 1 << 20
MAX_TEXT = 4 * CHUNK  # of a file that a user wrote
# Marks a file or folder that is still being written. Readers skip it.
TEMPORARY = ".tmp-"
TEMPORARY_NAME = r"\.tmp-[0-9a-f]{12,64}"  # a pattern
_SHARED = stat.S_ISGID | stat.S_IWGRP  # the mode of a folder that a group shares


def canonical_json(value: object) -> bytes:
    """`value` as JSON, in the same bytes for equal values."""
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def digest(value: object, length: int = 32) -> str:
    """The start of the SHA-256 of any JSON value, in hex."""
    return hashlib.sha256(canonical_json(value)).hexdigest()[:length]


def entries_named(folder: Path, pattern: str) -> list[Path]:
    """Those entries of `folder` whose whole name matches; none if it cannot be listed."""
    with suppress(OSError):
        return [path for path in folder.iterdir() if re.fullmatch(pattern, path.name)]
    return []


def read_text(path: Path, errors: str = "strict") -> str:
    """A file that a user saved: UTF-8, or as PowerShell's `>` writes it, UTF-16."""
    if path.stat().st_size > MAX_TEXT:
        raise OSError(errno.EFBIG, f"it is larger than {MAX_TEXT // CHUNK} MiB", str(path))
    return path.read_text(json.detect_encoding(path.read_bytes()), errors)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Adds `path` to an OSError that names no file, as one from `read` or `write` does not."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = str(path)
        raise


def chunks(path: Path, offset: int = 0) -> Iterator[bytes]:
    with naming(path), path.open("rb") as file:
        file.seek(offset)
        while chunk := file.read(CHUNK):
            yield chunk


def checksum(path: Path, algorithm: Algorithm = "sha256") -> str:
    found = hashlib.new(algorithm, usedforsecurity=False)
    for chunk in chunks(path):
        found.update(chunk)
    return found.hexdigest()


def same_bytes(one: Path, other: Path) -> bool:
    import filecmp

    return filecmp.cmp(one, other, shallow=False)


def walk(root: Path, *, skip_unreadable: bool = False) -> list[str]:
    """Every file and link under `root`, as sorted relative POSIX paths.

    A folder that cannot be listed is an error, as it would otherwise pass for an empty one.
    """
    found: list[str] = []
    waiting = [""]
    while waiting:
        base = waiting.pop()
        try:
            with os.scandir(root / base) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(f"{base}{entry.name}/")
                    else:
                        found.append(base + entry.name)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError:
            if not skip_unreadable:
                raise
    return sorted(found)


def has_folder(top: Path, path: Path) -> bool:
    """Whether `path` is a folder under `top` with no link on the way, which could lead out."""
    return path.is_dir() and path.resolve() == top.resolve() / path.relative_to(top)


def share_with_group(path: Path) -> None:
    """Gives the group the owner's rights to `path`, if its folder is setgid and group-writable."""
    with suppress(OSError):
        if path.parent.stat().st_mode & _SHARED == _SHARED:
            mode = path.stat().st_mode
            path.chmod(stat.S_IMODE(mode) | (mode & stat.S_IRWXU) >> 3)


def make_folder(path: Path) -> None:
    """Makes a folder and those above it, as far as they are absent."""
    if not path.is_dir():
        if path.parent != path:
            make_folder(path.parent)
        path.mkdir(exist_ok=True)
        share_with_group(path)


def temporary_name() -> str:
    """A unique name for a temporary file, which readers skip."""
    return f"{TEMPORARY}{os.urandom(6).hex()}"


def _delete_folder(path: Path) -> None:
    """Deletes as much of a folder as this user can."""
    shutil.rmtree(path, ignore_errors=True)
    if os.path.lexists(path):  # read-only folders are in the way, and on Windows such files
        for folder, folders, names in os.walk(path):
            for each in (Path(folder, name) for name in folders + names * (os.name == "nt")):
                with suppress(OSError):
                    if not each.is_symlink():
                        each.chmod(0o700)
        shutil.rmtree(path, ignore_errors=True)


def remove(path: Path) -> None:
    """Makes sure that no file, link or folder is at `path`, so that nothing stale is found there.

    What cannot be deleted, such as another user's files or those that NFS has open, is moved aside.
    """
    if not path.is_dir() or path.is_symlink():
        path.unlink(missing_ok=True)
        return
    _delete_folder(path)
    with suppress(FileNotFoundError):
        path.rename(path.parent / temporary_name())


def discard(path: Path) -> None:
    """Deletes what is no longer needed. If that fails, it only takes up space."""
    with suppress(OSError):
        remove(path)


def replace(source: Path, target: Path) -> None:
    """Renames atomically. On Windows it retries, as a reader or a scanner can be in the way."""
    for delay in (0.05, 0.2, 1, 3) if os.name == "nt" else ():
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(delay)
    source.replace(target)


@contextmanager
def temporary(folder: Path) -> Iterator[Path]:
    """An unused path in `folder`. Whatever is still at it afterwards is deleted.

    Unlike with `tempfile`, what is made there gets the usual permissions, so that a team and a web
    server can read it.
    """
    make_folder(folder)
    path = folder / temporary_name()
    try:
        yield path
    finally:
        discard(path)


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Writes `path` so that a reader sees all of it or none."""
    with temporary(path.parent) as draft:
        with naming(path), draft.open("wb") as file:
            yield file
        share_with_group(draft)
        replace(draft, path)


def write_if_changed(path: Path, text: str) -> None:
    """Writes `text` unless the file holds it already, so that nothing is rebuilt for it."""
    data = text.encode(errors="surrogateescape")
    with suppress(FileNotFoundError):
        if path.read_bytes() == data:
            return
    with atomic_write(path) as file:
        file.write(data)


def sweep(folder: Path, older_than: float) -> None:
    """Deletes the temporary files that killed processes left in `folder`."""
    for path in entries_named(folder, TEMPORARY_NAME):
        with suppress(OSError):
            if time.time() - path.lstat().st_mtime > older_than:
                remove(path)


def user_id() -> int:
    """This user's number. On Windows it is 0, as every file's owner is."""
    return os.geteuid() if hasattr(os, "geteuid") else 0


def personal_folder(purpose: object) -> Path:
    """A private folder of this user's among the system's temporary files, which outlasts a run.

    Each `purpose` has its own. It is not created.
    """
    import tempfile

    name = f"fa-cache-{user_id()}"
    try:
        (top := Path(tempfile.gettempdir(), name)).mkdir(0o700, exist_ok=True)
        if top.is_symlink() or top.stat().st_uid != user_id():
            top = Path(tempfile.mkdtemp(prefix=f"{name}-"))
    except OSError:  # which matters only to a caller that goes on to write there
        top = Path(os.devnull, "no folder for temporary files")
    return top / digest(purpose, 8)
