"""Unpacks a wheel or a conda package, or takes its extension module or its recipe out."""

from __future__ import annotations

import errno
import io
import os
import re
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fa_cache.util import files, tarball
from fa_cache.util.errors import DamagedError

# What the archive libraries raise for bytes that are not what they should be.
_UNREADABLE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    struct.error,
    EOFError,
    LookupError,
    OverflowError,
    RuntimeError,
    ValueError,
)

# Real packages are far below these. They bound the time, memory and disk that a bad one can take.
_ALWAYS_ALLOWED = 64 << 20  # bytes that any package may unpack to
_MOST_EXPANSION = 100  # and this many more for each byte of the package
_LARGEST_ZIP_DIRECTORY = 16 << 20
_LARGEST_RECIPE = 1 << 20
_DEEPEST_PATH = 100
_DISK_BLOCK = 4096  # what each part of a path may take

_BAD_PATH = (errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG)

Member = tuple[str, int, tarball.Readable]  # a file's name, its size and its bytes


@contextmanager
def _damage_as(cause: str) -> Iterator[None]:
    """Turns a failure to parse an archive into a DamagedError. A disk's fault passes through."""
    import zstandard

    try:
        yield
    except (*_UNREADABLE, zstandard.ZstdError, DamagedError, OSError) as error:
        if isinstance(error, OSError) and error.errno is not None:  # bz2's errors have no number
            raise
        raise DamagedError(f"{cause} ({str(error) or 'it is cut off'})") from None


class _Allowance:
    """The limit on what the rest of a package may unpack to."""

    def __init__(self, package: Path) -> None:
        by_size = _ALWAYS_ALLOWED + _MOST_EXPANSION * package.stat().st_size
        self.bytes, self.files = min(by_size, tarball.MAX_UNPACKED), tarball.MAX_FILES

    def take(self, name: str, size: int) -> None:
        """Counts one member, before it is read."""
        depth = name.count("/") + 1
        self.bytes -= size + depth * _DISK_BLOCK
        self.files -= 1
        if size < 0 or self.bytes < 0:
            raise DamagedError("it unpacks to more than a real package of its size")
        if self.files < 0:
            raise DamagedError(f"it has more than {tarball.MAX_FILES} files")
        if depth > _DEEPEST_PATH:
            raise DamagedError(f"it has a path more than {_DEEPEST_PATH} folders deep")


class _ZipBytes(io.BufferedReader):
    """A file that refuses the impossible offsets and sizes that zipfile would pass on to it."""

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        if whence == os.SEEK_SET and not 0 <= offset <= os.fstat(self.fileno()).st_size:
            raise zipfile.BadZipFile("it points outside itself")
        return super().seek(offset, whence)

    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > _LARGEST_ZIP_DIRECTORY:  # all else is read in chunks
            raise zipfile.BadZipFile("its list of files is too long")
        return super().read(size)


@contextmanager
def _open_zip(package: Path) -> Iterator[zipfile.ZipFile]:
    """Opens a zip file, and raises DamagedError if to read all of it would break a limit."""
    with _ZipBytes(io.FileIO(package)) as file, zipfile.ZipFile(file) as archive:
        allowance = _Allowance(package)
        for member in archive.infolist():
            allowance.take(member.filename, member.file_size)
            # zipfile decompresses the other methods with no limit on memory.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise DamagedError("it is compressed with another method than deflate")
        if sum(member.compress_size for member in archive.infolist()) > package.stat().st_size:
            raise DamagedError("its files overlap")
        yield archive


def check_zip(package: Path) -> None:
    """Raises DamagedError unless every file in a wheel or a `.conda` has its checksum."""
    with _damage_as("it is not a whole zip file"), _open_zip(package) as archive:
        if name := archive.testzip():
            raise DamagedError(f"{name[:200]} is damaged")


def unpack_wheel(wheel: Path, folder: Path) -> None:
    """Writes all of a wheel's files into the new folder `folder`."""
    with _damage_as("it is not a whole wheel"), _open_zip(wheel) as archive:
        for name in archive.namelist():
            if name.startswith("/") or ".." in name.split("/"):
                raise DamagedError(f"its path {name[:200]!r} leaves its folder")
        folder.mkdir()
        try:
            for member in archive.infolist():
                path = Path(archive.extract(member, folder))
                if member.external_attr >> 16 & stat.S_IXUSR:
                    path.chmod(0o755)
        except OSError as error:
            if error.errno in _BAD_PATH:
                raise DamagedError("it has clashing or impossible paths") from None
            raise


def _members_of_wheel(package: Path) -> Generator[Member]:
    with _open_zip(package) as archive:
        for member in archive.infolist():
            with archive.open(member) as content:
                yield member.filename, member.file_size, content


@contextmanager
def _tar_of_conda_package(package: Path, part: str) -> Iterator[tarball.Readable]:
    """The decompressed tar of `pkg`, the files that it installs, or of `info`."""
    import bz2

    import zstandard

    if package.name.endswith(".tar.bz2"):
        with bz2.open(package) as stream:
            yield stream
        return
    with _open_zip(package) as archive:
        names = [name for name in archive.namelist() if name.startswith(f"{part}-")]
        if len(names) != 1:
            raise DamagedError(f"it should hold one {part}-*.tar.zst")
        with archive.open(names[0]) as packed:
            yield zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True)


def _members_of_conda_package(package: Path, part: str = "pkg") -> Generator[Member]:
    allowance = _Allowance(package)
    with _tar_of_conda_package(package, part) as stream:
        for member, reader, headers in tarball.members(stream):
            allowance.take(member.name, member.size + headers)
            if member.isfile():
                yield member.name, member.size, reader
        while rest := stream.read(files.CHUNK):  # the checksum comes at the very end
            allowance.take("", len(rest))


def unpack_conda_package(package: Path, folder: Path) -> None:
    """Writes the files that a conda package installs into the new folder `folder`."""
    with _damage_as("it cannot be unpacked"), _tar_of_conda_package(package, "pkg") as stream:
        tarball.extract(stream, folder)


def recipe_in(package: Path) -> dict[str, str]:
    """The text of each file in a conda package's `info/recipe/`, by its path there."""
    texts, left = {}, _LARGEST_RECIPE
    members = _members_of_conda_package(package, "info")
    with _damage_as("its recipe cannot be read"), closing(members):
        for name, size, content in members:
            if name.startswith("info/recipe/"):
                if (left := left - size) < 0:
                    raise DamagedError("it is too long")
                texts[name.removeprefix("info/recipe/")] = content.read(size).decode(
                    errors="replace"
                )
    return texts


def extract_extension(package: Path, project: str, module: str, target: Path) -> str:
    """Writes the Linux extension `module` to `target`, and returns the version of `project`."""
    members = _members_of_wheel if package.suffix == ".whl" else _members_of_conda_package
    metadata = rf"(?:^|/){project}-([^/-]+)(?:-[^/]*)?\.(?:dist|egg)-info\b"
    version = ""
    with _damage_as("it cannot be unpacked"), closing(members(package)) as each:
        for name, size, content in each:
            if found := re.search(metadata, name):
                version = found[1]
            elif re.search(rf"(?:^|/){module}\.[^/]*so$", name):
                target.unlink(missing_ok=True)
                tarball.write(target, content, size)
    if not version or not target.exists():
        raise DamagedError(f"it is not a package of {project} for Linux, with {module}")
    return version
