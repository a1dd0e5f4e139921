"""Unpacks a tar stream that may be hostile: only files, folders and links that stay inside."""

from __future__ import annotations

import errno
import os
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, Protocol, cast

from fa_cache.util.errors import DamagedError
from fa_cache.util.files import CHUNK, naming

MAX_FILES = 200_000
MAX_UNPACKED = 100 * 10**9
# Of one member. tarfile holds its extended headers in memory, and parses them in quadratic time.
_MAX_HEADER = 16 << 10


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


def write(path: Path, stream: Readable, size: int) -> None:
    """Writes the next `size` bytes of `stream` to the new file `path`."""
    with naming(path), path.open("xb") as file:
        while size:
            if not (chunk := stream.read(min(size, CHUNK))):
                raise DamagedError("the archive is cut off")
            size -= file.write(chunk)


def members(stream: Readable) -> Iterator[tuple[tarfile.TarInfo, Readable, int]]:
    """Each member of an uncompressed tar, a reader of its bytes, and the size of its headers."""
    reader, end = _LimitedReader(stream), 0
    with tarfile.open(fileobj=cast("IO[bytes]", reader), mode="r:", encoding="utf-8") as tar:
        while member := tar.next():
            size, start = member.size if member.isreg() else 0, reader.position
            if member.size < 0:
                raise DamagedError("the archive has a member of a negative size")
            reader.limit = start + size + _MAX_HEADER
            yield member, reader, start - end
            end = start + size
            while reader.position < end and reader.read(min(end - reader.position, CHUNK)):
                pass
            cast("Any", tar).members, tar.pax_headers = [], {}  # or it would keep every header


def _extract(
    stream: Readable, root: Path, max_size: int, left_out: re.Pattern[str] | None
) -> list[str]:
    written: list[Path] = []
    links: dict[Path, str] = {}
    for count, (member, reader, _) in enumerate(members(stream), start=1):
        max_size -= member.size
        if count > MAX_FILES:
            raise DamagedError(f"the archive has more than {MAX_FILES} files")
        if max_size < 0:
            raise DamagedError("the archive unpacks to more than its limit")
        if left_out and left_out.match(member.name):
            continue
        path = root.joinpath(*_parts(member.name))
        (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
        if member.issym():
            links[path] = member.linkname
        elif member.isreg() and not member.issparse():
            write(path, reader, member.size)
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


def extract(
    stream: Readable,
    root: Path,
    max_size: int = MAX_UNPACKED,
    left_out: re.Pattern[str] | None = None,
) -> list[str]:
    """Unpacks an uncompressed tar into the new folder `root`, and names its files and links.

    A member whose name matches `left_out` is skipped. On an error, discard `root`.
    """
    root.mkdir(parents=True)
    try:
        return _extract(stream, root, min(max_size, MAX_UNPACKED), left_out)
    except (tarfile.TarError, ValueError, EOFError, OverflowError, RecursionError) as error:
        raise DamagedError(f"the archive cannot be read: {error}") from None
    except OSError as error:
        if error.errno in (errno.EEXIST, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ENOENT):
            raise DamagedError("the archive has clashing or impossible paths") from None
        raise
