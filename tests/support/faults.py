"""Makes one of this process's file operations fail, as a disk would."""

import builtins
import errno
import fcntl
import io
import os
from contextlib import contextmanager
from pathlib import Path

import pytest

ON_A_PATH = "stat lstat scandir listdir mkdir rmdir unlink chmod utime readlink open"
ON_TWO_PATHS = "rename replace link symlink"


class Faults:
    """Counts the operations under a folder, and fails the one that is chosen by number or name."""

    def __init__(self, top, chosen, code):
        self.top, self.chosen, self.code = f"{top}/", chosen, code
        self.count, self.failed = 0, None

    def meet(self, name, *paths, named=True):
        paths = [os.fsdecode(path) for path in paths if isinstance(path, str | bytes | Path)]
        if any(path.startswith(self.top) for path in paths):
            self.count += 1
            if not self.failed and self.chosen in (self.count - 1, name):
                self.failed = name, [Path(path) for path in paths]
                names = [paths[0], None, *paths[1:]] if named else []
                raise OSError(self.code, os.strerror(self.code), *names[: 3 if paths[1:] else 1])

    def was_under(self, folder):
        return bool(self.failed) and all(path.is_relative_to(folder) for path in self.failed[1])

    def before(self, function, paths):
        def wrapper(*arguments, **options):
            self.meet(function.__name__, *arguments[:paths])
            return function(*arguments, **options)

        return wrapper

    def opener(self, real):
        meet = self.meet

        class File(io.FileIO):
            def readinto(self, buffer):
                meet("read", self.name, named=False)
                return super().readinto(buffer)

            def readall(self):
                meet("read", self.name, named=False)
                return super().readall()

            def write(self, data):
                meet("write", self.name, named=False)
                return super().write(data)

            def close(self):
                """Where NFS reports a full disk."""
                wrote = not self.closed and self.writable()
                super().close()
                if wrote:
                    meet("close", self.name, named=False)

        def open_file(file, mode="r", buffering=-1, encoding=None, errors=None, newline=None, **kw):
            if kw or "+" in mode or not str(file).startswith(self.top):
                return real(file, mode, buffering, encoding, errors, newline, **kw)
            meet("open", file)
            raw = File(os.fspath(file), mode.replace("b", "").replace("t", ""))
            if buffering == 0:
                return raw
            buffered = io.BufferedReader(raw) if "r" in mode else io.BufferedWriter(raw)
            return (
                buffered if "b" in mode else io.TextIOWrapper(buffered, encoding, errors, newline)
            )

        return open_file

    def locker(self, real):
        def flock(descriptor, how):
            self.meet("flock", Path(f"/proc/self/fd/{descriptor}").readlink(), named=False)
            return real(descriptor, how)

        return flock


@contextmanager
def failing(top, chosen=None, code=errno.ENOSPC):
    faults = Faults(top, chosen, code)
    with pytest.MonkeyPatch.context() as patch:
        for names, paths in ((ON_A_PATH, 1), (ON_TWO_PATHS, 2)):
            for name in names.split():
                patch.setattr(os, name, faults.before(getattr(os, name), paths))
        patch.setattr(fcntl, "flock", faults.locker(fcntl.flock))
        patch.setattr(io, "open", faults.opener(io.open))
        patch.setattr(builtins, "open", io.open)
        yield faults
