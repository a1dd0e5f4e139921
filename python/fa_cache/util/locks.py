"""Lock files. A kill releases one, and nobody waits for a holder that has stopped."""

from __future__ import annotations

import errno
import os
import platform
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fa_cache.util import files, log

# A holder touches its lock several times in this many seconds. NFS can take a minute to show that.
PATIENCE = 120.0
_BUSY = (errno.EAGAIN, errno.EACCES, 0)  # Wine sets none
# As on Lustre without its `flock` option, and on NFS with no lock daemon.
_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def _open(path: Path) -> int:
    try:
        return os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except PermissionError:
        if not path.exists():
            raise
        return os.open(path, os.O_RDONLY)  # another user's, which locks all the same but on NFS


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def are_supported(descriptor: int) -> bool:
    """Whether the file system of a new, open file has locks."""
    try:
        _lock(descriptor)
    except OSError as error:
        return error.errno not in _UNSUPPORTED
    return True


def try_lock(descriptor: int) -> bool:
    """Tries to take the lock. On a file system that has no locks, this always succeeds."""
    try:
        _lock(descriptor)
    except OSError as error:
        if error.errno not in (*_BUSY, *_UNSUPPORTED):
            raise
        return error.errno in _UNSUPPORTED
    return True


def _wait_for(descriptor: int, path: Path, waiting_for: str) -> None:
    started = last_sign = time.monotonic()
    touched = None
    while not try_lock(descriptor):
        now, time_of_file = time.monotonic(), os.fstat(descriptor).st_mtime_ns
        if time_of_file != touched:  # and not how old it is, as two machines' clocks differ
            touched, last_sign = time_of_file, now
        if now - last_sign > PATIENCE:
            holder = os.read(descriptor, 300).decode(errors="replace").strip() or "its holder"
            why = f"{holder} has this lock, and has done nothing for {PATIENCE:g} s"
            raise OSError(errno.EBUSY, why, str(path))
        if waiting_for and now - started > 1:
            log.say(f"waiting for {waiting_for}")
            waiting_for = ""
        time.sleep(min(0.002 + (now - started) / 4, 0.1))


@contextmanager
def _showing_life(path: Path) -> Iterator[None]:
    finished = threading.Event()

    def touch() -> None:
        while not finished.wait(PATIENCE / 8):
            with suppress(OSError):
                os.utime(path)

    threading.Thread(target=touch, daemon=True).start()
    try:
        yield
    finally:
        finished.set()


@contextmanager
def locked(path: Path, waiting_for: str = "") -> Iterator[None]:
    """Holds the lock file `path`, and says what it is `waiting_for` if it has to wait."""
    files.make_folder(path.parent)
    descriptor = _open(path)
    try:
        files.share_with_group(path)
        with files.naming(path):
            _wait_for(descriptor, path, waiting_for)
        with suppress(OSError):
            os.write(descriptor, f"process {os.getpid()} on {platform.node()}".ljust(300).encode())
        with _showing_life(path):
            yield
    finally:
        os.close(descriptor)
