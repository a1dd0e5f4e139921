"""Unpacks a tar stream that may be hostile: only files, folders and links that stay inside."""

from __future__ import annotations

import errno
import os
import tarfile
from pathlib import Path
from typing import IO, Protocol, cast

from fa_cache.util.errors import DamagedError
from fa_cache.util.files import CHUNK, naming

MAX_FILES = 200_000
MAX_UNPACKED = 100 * 10**9
_MAX_HEADER = 4 * CHUNK  # tarfile holds a member's extended headers in memory


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class _LimitedReader:
    """A stream that refuses to be read past `limit`, so that no header can fill the memory.

    It passes for a file that seeks, as long as that is forwards, because tarfile's own way to read
    a stream copies every byte three more times.
    """

    def __init__(self, stream: Readable) -> None:
        self.stream = stream
        self.position = 0
        self.limit = _MAX_HEADER

    def read(self, size: int) -> bytes:
        if size < 0 or self.position + size > self.limit:
            raise DamagedError("the archive has an oversized header")
        data = self.stream.read(size)
        while len(data) < size and (more := self.stream.read(size - len(data))):
            data += more  # tarfile would take a short read for the archive's end
        self.position += len(data)
        return data

    def tell(self) -> int:
        return self.position

    def seek(self, position: int) -> None:
        if position < self.position:
            raise DamagedError("the archive's members overlap")
        self.read(position - self.position)


def _parts(name: str) -> list[str]:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    unsafe = "\0\\:" if os.name == "nt" else "\0"
    if name.startswith("/") or ".." in parts or any(char in name for char in unsafe):
        raise DamagedError(f"the archive's path {name!r} leaves its folder")
    return parts


def check_link(link: Path, root: Path) -> None:
    """Refuses a link that leads out of `root`, or would once `root` is moved."""
    name = link.relative_to(root)
    target = link.readlink()
    lexical = os.path.normpath(name.parent / target)
    inside = Path(os.path.realpath(link)).is_relative_to(os.path.realpath(root))
    if target.is_absolute() or lexical.split(os.sep)[0] == ".." or not inside:  # noqa: PTH206
        raise DamagedError(f"the link {name.as_posix()!r} leaves its folder")


def _write(path: Path, stream: Readable, size: int) -> None:
    with naming(path), path.open("xb") as file:
        while size:
            if not (chunk := stream.read(min(size, CHUNK))):
                raise DamagedError("the archive is cut off")
            size -= file.write(chunk)


def _extract(stream: Readable, root: Path, max_size: int) -> list[str]:
    written: list[Path] = []
    links: dict[Path, str] = {}
    reader = _LimitedReader(stream)
    with tarfile.open(fileobj=cast("IO[bytes]", reader), mode="r:") as tar:
        for count, member in enumerate(tar, start=1):
            max_size -= member.size
            if count > MAX_FILES:
                raise DamagedError(f"the archive has more than {MAX_FILES} files")
            if max_size < 0 or member.size < 0:
                raise DamagedError("the archive unpacks to more than its limit")
            reader.limit = reader.position + _MAX_HEADER
            path = root.joinpath(*_parts(member.name))
            (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
            if member.issym():
                links[path] = member.linkname
            elif member.isreg() and not member.issparse():
                reader.limit += member.size
                _write(path, reader, member.size)
                path.chmod(0o755 if member.mode & 0o100 else 0o644)
                written.append(path)
            elif not member.isdir():
                raise DamagedError(f"the archive's {member.name!r} is not a file or a folder")
    # Links come last, so that nothing is written through one.
    for path, target in links.items():
        path.symlink_to(target)
    for path in links:
        check_link(path, root)
    return sorted(path.relative_to(root).as_posix() for path in (*written, *links))


def extract(stream: Readable, root: Path, max_size: int = MAX_UNPACKED) -> list[str]:
    """Unpacks an uncompressed tar into the new folder `root`, and names its files and links.

    On an error, discard `root`.
    """
    root.mkdir(parents=True)
    try:
        return _extract(stream, root, min(max_size, MAX_UNPACKED))
    except (tarfile.TarError, ValueError, EOFError, OverflowError, RecursionError) as error:
        raise DamagedError(f"the archive cannot be read: {error}") from None
    except OSError as error:
        if error.errno in (errno.EEXIST, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ENOENT):
            raise DamagedError("the archive has clashing or impossible paths") from None
        raise
