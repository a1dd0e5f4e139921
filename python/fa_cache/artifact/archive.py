"""A piece's tarball: tar in zstd, the same bytes for the same files."""

from __future__ import annotations

import hashlib
import tarfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import IO, cast

from fa_cache.model.manifest import Blob
from fa_cache.util import files, tarball
from fa_cache.util.errors import DamagedError
from fa_cache.util.parallel import Reader, fan_out

# Kernels repeat themselves across megabytes. A 32 MB window finds that within one library, and
# keeps packing and unpacking in little memory whatever the size.
_WINDOW_LOG = 25


def _member(root: Path, name: str) -> tarfile.TarInfo:
    path, member = root / name, tarfile.TarInfo(name)
    if path.is_symlink():
        tarball.check_link(path, root)
        member.type, member.linkname = tarfile.SYMTYPE, path.readlink().as_posix()
    elif path.is_file():
        stat = path.stat()
        member.size, member.mode = stat.st_size, 0o755 if stat.st_mode & 0o100 else 0o644
    else:
        raise DamagedError(f"{name} is not a file or a link")
    return member


def pack(root: Path, archive: Path) -> Blob:
    """Writes the files under `root` to the new file `archive`, and describes that."""
    import zstandard

    members = [_member(root, name) for name in files.walk(root)]
    unpacked_size = sum(member.size for member in members)
    if len(members) > tarball.MAX_FILES or unpacked_size > tarball.MAX_UNPACKED:
        raise DamagedError("it has more files or bytes than a piece may have")
    parameters = zstandard.ZstdCompressionParameters.from_level(
        9, window_log=_WINDOW_LOG, enable_ldm=True
    )
    compressor = zstandard.ZstdCompressor(compression_params=parameters)
    with (
        archive.open("wb") as file,
        compressor.stream_writer(file) as stream,
        tarfile.open(fileobj=cast("IO[bytes]", stream), mode="w|", bufsize=files.CHUNK // 8) as tar,
    ):
        for member in members:
            if member.issym():
                tar.addfile(member)
            else:
                with (root / member.name).open("rb") as content:
                    tar.addfile(member, content)
    sums = files.checksum(archive), files.checksum(archive, "md5")
    return Blob(*sums, archive.stat().st_size, unpacked_size)


def verify(chunks: Iterable[bytes], blob: Blob, unpack_to: Path | None = None) -> list[str]:
    """Raises DamagedError unless `chunks` are the blob.

    They can be unpacked meanwhile, into a new folder, which must be discarded after an error.
    The result names what was unpacked.
    """
    size, md5, sha256 = 0, hashlib.md5(usedforsecurity=False), hashlib.sha256()

    def counted() -> Iterator[bytes]:
        nonlocal size
        for chunk in chunks:
            size += len(chunk)
            yield chunk

    readers: list[Reader] = [partial(_feed, md5.update), partial(_feed, sha256.update)]
    names: list[str] = []
    if unpack_to:
        readers.append(lambda theirs: names.extend(_unpack(theirs, unpack_to, blob.unpacked_size)))
    errors = fan_out(counted(), readers)
    for what, actual, expected in (
        ("size", size, blob.size),
        ("MD5", md5.hexdigest(), blob.md5),
        ("SHA-256", sha256.hexdigest(), blob.sha256),
    ):
        if actual != expected:
            raise DamagedError(f"its {what} is {actual}, and its manifest says {expected}")
    if errors:
        raise errors[0]
    return names


def _feed(update: Callable[[bytes], None], chunks: Iterator[bytes]) -> None:
    for chunk in chunks:
        update(chunk)


def _unpack(chunks: Iterator[bytes], root: Path, max_size: int) -> list[str]:
    import zstandard

    source = cast("IO[bytes]", SimpleNamespace(read=lambda _size: next(chunks, b"")))
    try:
        with zstandard.ZstdDecompressor().stream_reader(source, closefd=False) as stream:
            return tarball.extract(stream, root, max_size)
    except zstandard.ZstdError as error:
        raise DamagedError(f"the archive cannot be read: {error}") from None
