"""Reading, digests, atomic writes and locks."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal

from fa_cache.util import log

CHUNK = 1 << 20
# Marks a file or folder that is still being written. Readers skip it.
TEMPORARY = ".tmp-"


def canonical_json(value: object) -> bytes:
    """`value` as JSON, in the same bytes for equal values."""
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def digest(value: object, length: int = 32) -> str:
    """The start of the SHA-256 of any JSON value, in hex."""
    return hashlib.sha256(canonical_json(value)).hexdigest()[:length]


def read_text(path: Path, errors: str = "strict") -> str:
    """A file that a user saved: UTF-8, or as PowerShell's `>` writes it, UTF-16."""
    return path.read_text(json.detect_encoding(path.read_bytes()), errors)


def chunks(path: Path, offset: int = 0) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(offset)
        while chunk := file.read(CHUNK):
            yield chunk


def checksum(path: Path, algorithm: Literal["md5", "sha256"] = "sha256") -> str:
    found = hashlib.new(algorithm, usedforsecurity=False)
    for chunk in chunks(path):
        found.update(chunk)
    return found.hexdigest()


def same_bytes(one: Path, other: Path) -> bool:
    import filecmp

    return filecmp.cmp(one, other, shallow=False)


def walk(root: Path) -> list[str]:
    """Every file and link under `root`, as sorted relative POSIX paths."""
    found = []
    for folder, folders, names in os.walk(root):
        links = [name for name in folders if Path(folder, name).is_symlink()]
        base = Path(folder).relative_to(root)
        found += [(base / name).as_posix() for name in names + links]
    return sorted(found)


def remove(path: Path) -> None:
    """Deletes a file, a link or a whole folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        if os.name == "nt":  # where a read-only file, such as git's, cannot be deleted
            for name in walk(path):
                with suppress(OSError):
                    (path / name).chmod(0o666)
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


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
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{TEMPORARY}{os.urandom(6).hex()}"
    try:
        yield path
    finally:
        remove(path)


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Writes `path` so that a reader sees all of it or none."""
    with temporary(path.parent) as draft:
        with draft.open("wb") as file:
            yield file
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
    for path in folder.glob(f"{TEMPORARY}*"):
        with suppress(OSError):
            if time.time() - path.lstat().st_mtime > older_than:
                remove(path)


@contextmanager
def locked(path: Path, waiting_for: str = "") -> Iterator[None]:
    """Holds the lock file `path`, and says so if it has to wait. A kill releases it."""
    from filelock import FileLock, Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        if waiting_for:
            log.say(f"waiting for {waiting_for}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
