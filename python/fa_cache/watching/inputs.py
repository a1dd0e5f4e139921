"""Tells a build's inputs from the files that it made itself, and from what any program reads."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from fa_cache.source.content import CODE_SUFFIXES
from fa_cache.target.system_files import is_toolchain
from fa_cache.watching import events, programs
from fa_cache.watching.events import Event

# What any program reads that uses the C library, TLS or git, and what only speeds a program up.
_NOISE = re.compile(
    r"/(lib\w*|share|\w+-linux-\w+)/(locale|zoneinfo|terminfo|gconv|ssl|git-core)(/|$)"
    r"|^/etc/(ld[.-]|local|nsswitch|passwd|group|host|resolv|gai|services|selinux|crypto|ssl|pki)"
    r"|/(\.?gitconfig|\.(netrc|curlrc|terminfo|nv|ssh)|ssl/(openssl|c\w*ert)\.\w+)(/|$)"
    r"|^/(var/)?run/(?!media|user)|/(etc|share)/nvidia(/|$)|/libnvidia-[^/]*$"
    r"|/doc/cmake[^/]*(/|$)"
)
# Python's own library, and what it looks for as it starts.
PYTHONS_OWN = re.compile(
    r"/lib(64)?/python3(\.\d+t?)?(?!/\w+-packages/)(/|$)|/python3\d+t?\.zip(/|$)|\._?pth$"
    r"|/(pyvenv\.cfg|pybuilddir\.txt|Modules/Setup(\.local)?|entry_points\.txt|EGG-INFO)$"
    r"|/(site|user)customize\.py$|/include/[^/]+/python3[^/]*/pyconfig\.h$"
)
_BYTECODE = re.compile(r"/__pycache__(/([^/.]+)\.[^/]*)?$")
_LARGEST_TEXT = 1 << 26


def text_of(path: Path) -> str:
    """A file's text, to be searched; "" if it is no file, or is too large to be a script."""
    is_readable = path.is_file() and path.stat().st_size < _LARGEST_TEXT
    return path.read_text("latin-1") if is_readable else ""


def source_of(path: str) -> str:
    """The Python file whose bytecode `path` is, or else `path` itself."""
    return _BYTECODE.sub(r"/\2.py", path)


def is_within(path: str, folders: Container[str]) -> bool:
    """Whether `path` is one of `folders`, or under one."""
    while path and path not in folders:
        path = path.rpartition("/")[0]
    return bool(path)


@dataclass(frozen=True)
class Surroundings:
    """Where a build runs."""

    workspace: Path  # all that is in it is the build's own
    mirror: Path  # the copy of the source, and of what is near it
    keyed_folders: Sequence[Path]  # the key answers for these, as it does for the toolchain
    environment: Mapping[str, str]
    _is_keyed: dict[Path, bool] = field(default_factory=dict)

    def is_pythons(self, path: Path) -> bool:
        """Whether `path` is in one of the `keyed_folders`."""
        return any(map(Path(os.path.realpath(path)).is_relative_to, self.keyed_folders))

    def is_keyed(self, path: Path) -> bool:
        if path not in self._is_keyed:
            is_a_tool = not self.is_in_mirror(path) and is_toolchain(Path(os.path.realpath(path)))
            self._is_keyed[path] = is_a_tool or self.is_pythons(path)
        return self._is_keyed[path]

    @cached_property
    def program_folders(self) -> set[str]:
        return set(map(os.path.normpath, os.get_exec_path(self.environment)))

    @cached_property
    def temporary_folders(self) -> set[str]:
        return {os.path.realpath(each) for each in (tempfile.gettempdir(), "/tmp", "/dev/shm")}

    @cached_property
    def _settings_of_tools(self) -> set[str]:
        home = self.environment.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        return {os.path.join(home, name) for name in ("cmake", "git", "clang")}

    def is_own(self, path: str | Path) -> bool:
        return f"{path}{os.sep}".startswith(f"{self.workspace}{os.sep}")

    def is_in_mirror(self, path: str | Path) -> bool:
        return f"{path}{os.sep}".startswith(f"{self.mirror}{os.sep}")

    def is_noise(self, event: Event) -> bool:
        """Whether it is about a file that is nothing to a build, wherever that is."""
        if "/__pycache__" in event.path:
            return event.action != events.READ
        if event.real in self.temporary_folders:
            return True
        if event.detail == events.ABSENT and event.action != events.WRITE:
            for folder in self.temporary_folders:  # where a compiler looks beside its own files
                name = event.real.removeprefix(f"{folder}/").partition("/")[0]
                if name and not os.path.isdir(f"{folder}/{name}"):
                    return True
        is_a_tools = _NOISE.search(event.path) or is_within(event.path, self._settings_of_tools)
        return bool(is_a_tools) and not self.is_own(event.path)


def made_by(log: Iterable[Event]) -> set[str]:
    """The paths that a build created, or wrote before it read them."""
    first: dict[str, Event] = {}
    for event in log:
        if event.action == events.WRITE or event.detail != events.ABSENT:
            first.setdefault(event.real, event)
    return {
        path
        for event in first.values()
        if event.action == events.WRITE and event.detail != events.FOLDER
        for path in (event.real, os.path.normpath(event.path))
    }


def inputs_in(log: Sequence[Event], around: Surroundings) -> Iterator[tuple[Event, str]]:
    """Each event that is about a file which was there before the build, with that file's path.

    The path is as it was spelled, since that tells the way to it, unless the build made the way.
    """
    made = made_by(log)
    for event in log:
        if event.action not in events.READING or event.role in (programs.NINJA, programs.GIT):
            continue
        if event.role == programs.LAUNCHER and not event.path.endswith(CODE_SUFFIXES):
            continue  # its own settings and cache
        path = os.path.normpath(event.path)
        if ".." in event.path and os.path.realpath(path) != event.real:
            path = event.real
        is_made = is_within(path, made)
        if (is_made or around.is_own(path)) and not around.is_in_mirror(path):
            path = event.real
        elif is_made and event.real != path:  # a link that it has put in the source
            yield event, event.real
        is_ours = around.is_own(path) or is_within(path, made)
        if (around.is_in_mirror(path) or not is_ours) and not around.is_noise(event):
            yield event, source_of(path)
