"""Takes a Python extension module out of a wheel or a conda package."""

from __future__ import annotations

import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from fa_cache.util import files, tarball
from fa_cache.util.errors import DamagedError

# What the archive libraries raise for bytes that are not what they should be.
UNREADABLE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    EOFError,
    LookupError,
    RuntimeError,
    ValueError,
)

Member = tuple[str, int, IO[bytes]]  # a file's name, its size and its bytes


def _members_of_wheel(package: Path) -> Iterator[Member]:
    with zipfile.ZipFile(package) as archive:
        for member in archive.infolist():
            with archive.open(member) as content:
                yield member.filename, member.file_size, content


def _members_of_conda_package(package: Path) -> Iterator[Member]:
    from conda_package_streaming.package_streaming import stream_conda_component, zstd

    with package.open("rb") as file:
        try:
            for tar, member in stream_conda_component(package.name, file):
                if member.isfile() and (content := tar.extractfile(member)):
                    yield member.name, member.size, content
        except zstd.ZstdError as error:
            raise ValueError(error) from None


def extract_extension(package: Path, project: str, module: str, target: Path) -> str:
    """Writes the Linux extension `module` to `target`, and returns the version of `project`."""
    members = _members_of_wheel if package.suffix == ".whl" else _members_of_conda_package
    version = ""
    try:
        for name, size, content in members(package):
            if found := re.search(rf"(?:^|/){project}-([^/-]+)[^/]*\.(?:dist|egg)-info\b", name):
                version = found[1]
            elif re.search(rf"(?:^|/){module}\.[^/]*so$", name) and size <= tarball.MAX_UNPACKED:
                with target.open("wb") as file:
                    shutil.copyfileobj(content, file, files.CHUNK)
    except UNREADABLE as error:
        raise DamagedError(f"it cannot be unpacked ({error})") from None
    if not version or not target.exists():
        raise DamagedError(f"it is not a package of {project} for Linux, with {module}")
    return version
