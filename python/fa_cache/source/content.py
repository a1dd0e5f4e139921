"""Identifies files by what is in them, however they were checked out."""

from __future__ import annotations

import codecs
import errno
import hashlib
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from fa_cache.util import files

UNIT_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".hip")
HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl", ".ipp", ".tcc")
CODE_SUFFIXES = (*UNIT_SUFFIXES, *HEADER_SUFFIXES)
# A search for a line break is several times as quick as one for `^`. A macro may name a header too.
_INCLUDE = re.compile(
    rb"\n[ \t]*#[ \t]*(?:include(?:_next)?[ \t]*[<\"]([^>\"\n]+)"
    rb"|define[ \t]+\w+[ \t]+[<\"]([^>\"\n]+\.(?:cuh|inl|inc|h|hpp))[>\"])"
)
_HAS_INCLUDE = re.compile(rb'__has_include(?:_next)?\s*\(\s*[<"]([^>"\n]+)')
_MAX_TEXT = 32 * files.CHUNK


def _file_digest(path: Path) -> str:
    if not path.is_file():  # a link to a folder or to nothing
        return f"link {path.readlink().as_posix()}" if path.is_symlink() else "absent"
    if path.stat().st_size > _MAX_TEXT:
        return files.checksum(path)
    data = path.read_bytes()
    if b"\r" in data and b"\0" not in data:
        data = data.replace(b"\r\n", b"\n")
    return hashlib.sha256(data).hexdigest()


def content_digest(root: Path, names: Iterable[str]) -> str:
    """A digest of the named files' paths and contents. Line endings do not count."""
    return files.digest({name: _file_digest(root / name) for name in set(names)})


def is_generated(folder: Path) -> bool:
    """Whether `folder` is a tool's, so that nothing in it is source."""
    if folder.name in (".git", "__pycache__", "CMakeFiles"):
        return True

    def has(name: str) -> bool:
        return os.access(f"{folder}/{name}", os.F_OK)  # which is false in a closed folder

    # An in-source build leaves the same marks in folders that are source.
    return any(map(has, ("CMakeFiles", "pyvenv.cfg", "CACHEDIR.TAG"))) and not has("CMakeLists.txt")


def _raise_if_faulty(error: OSError) -> None:
    """Raises a disk's fault. A folder that is absent or forbidden is empty to a build too."""
    if error.errno in (errno.EIO, errno.ESTALE):
        raise error


def source_folders(root: Path, paths: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Each folder at or under `paths`, with the names of its files. Links are followed."""
    seen = set()
    for path in paths:
        for folder, folders, names in os.walk(
            root / path, True, _raise_if_faulty, followlinks=True
        ):
            seen.add(real := os.path.realpath(folder))
            folders[:] = [
                name
                for name in sorted(folders)
                if not is_generated(Path(folder, name))
                and not (
                    Path(real, name).is_symlink() and os.path.realpath(f"{real}/{name}") in seen
                )
            ]
            yield folder, names


def source_files(root: Path, paths: Sequence[str] = (".",)) -> list[str]:
    """The files at or under `paths`, relative to `root`. Links to folders are followed."""
    found = {posixpath.normpath(path) for path in paths if (root / path).is_file()}
    for folder, names in source_folders(root, paths):
        base = Path(os.path.relpath(folder, root)).as_posix()
        found.update(posixpath.normpath(f"{base}/{name}") for name in names if name != ".git")
    return sorted(found)


def exact_digest(root: Path, paths: Sequence[str], counts: Callable[[str], bool]) -> str:
    """A digest of all that git would record of each file at or under `paths` that `counts`.

    Unlike `content_digest`, it covers line endings, executable bits and the targets of links.
    """
    names = set(source_files(root, paths))
    for path in paths:
        for folder, folders, _ in os.walk(root / path):
            folders[:] = [name for name in folders if not is_generated(Path(folder, name))]
            links = (Path(folder, name) for name in folders if Path(folder, name).is_symlink())
            names |= {link.relative_to(root).as_posix() for link in links}

    def describe(path: Path) -> object:
        link = path.readlink().as_posix() if path.is_symlink() else ""
        return link, path.is_file() and (files.checksum(path), bool(path.stat().st_mode & 0o100))

    return files.digest({name: describe(root / name) for name in names if counts(name)}, 16)


class Includes:
    """Follows `#include` lines within a tree, through every branch of every `#if`.

    It may miss a header, as when a macro makes up its name. Only the compiler knows for sure.
    """

    def __init__(self, root: Path, search: Sequence[str]) -> None:
        self.root = root
        self.search = search
        self._tried: dict[str, set[str]] = {}
        self._is_file = cache(lambda name: (root / name).is_file())

    def places_for(self, header: str, folder: str) -> set[str]:
        """Each path at which a file in `folder` looks for `header`."""
        return {posixpath.normpath(posixpath.join(each, header)) for each in (folder, *self.search)}

    def _tried_by(self, name: str) -> set[str]:
        if name not in self._tried:
            text = (self.root / name).read_bytes() if self._is_file(name) else b""
            lines = _INCLUDE.findall(b"\n" + text.removeprefix(codecs.BOM_UTF8))
            self._tried[name] = {
                path
                for header in (*map(b"".join, lines), *_HAS_INCLUDE.findall(text))
                for path in self.places_for(os.fsdecode(header), posixpath.dirname(name))
            }
        return self._tried[name]

    def places_tried(self, names: Iterable[str]) -> set[str]:
        """Each path at which the files `names` look for a header."""
        return {path for name in names for path in self._tried_by(name)}

    def included(self, names: Iterable[str]) -> set[str]:
        """The headers that the files `names` may include directly."""
        return set(filter(self._is_file, self.places_tried(names)))

    def reached_from(self, names: Iterable[str]) -> set[str]:
        """`names` and all that they may include."""
        reached = new = set(names)
        while new := self.included(new) - reached:
            reached = reached | new
        return reached
