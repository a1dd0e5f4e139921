"""Finds what a build did that no hit could check or repeat. Such a build is not cached."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from fa_cache.util import files
from fa_cache.watching import events, programs
from fa_cache.watching.activity import Activity
from fa_cache.watching.cmake_trace import CMakeFacts
from fa_cache.watching.events import Event
from fa_cache.watching.inputs import Surroundings, is_within, made_by
from fa_cache.watching.ninja_records import NinjaRecords

_ALGORITHMS = {32: "md5", 40: "sha1", 56: "sha224", 64: "sha256", 96: "sha384", 128: "sha512"}
_SYSTEM_SERVICE = re.compile(r"^$|nscd|/sss/|/systemd/|/dev/log|nvidia|dbus|avahi")
# What CMake and nvcc link on their own, on Linux and on Windows.
_TOOLCHAIN_LIBRARY = re.compile(
    r"c|m|dl|rt|pthread|g?omp|gcc\w*|stdc\+\+|cuda\w*|culibos|amdhip64|kernel32|user32|gdi32"
    r"|winspool|shell32|ole32|oleaut32|uuid|comdlg32|advapi32"
)


def _has_one_of(hashes: set[str], path: str) -> bool:
    for length in _ALGORITHMS.keys() & map(len, hashes) if os.path.isfile(path) else ():
        found = hashlib.new(_ALGORITHMS[length], usedforsecurity=False)
        for chunk in files.chunks(Path(path)):
            found.update(chunk)
        if found.hexdigest() in map(str.lower, hashes):
            return True
    return False


def _downloads(log: Sequence[Event], activity: Activity) -> Iterator[str]:
    made = made_by(log)
    pinned = {e.real for e in log if (e.action, e.detail) == (events.GIT, programs.PINNED)}
    for action, role, _, path, real, detail in log:
        if (action, detail) == (events.GIT, programs.FETCHED) and real not in pinned:
            yield f"git fetched `{Path(path).name}` at a branch or a tag, which can move"
        elif (
            action != events.CONNECT
            or role in (programs.GIT, programs.LAUNCHER)
            or _SYSTEM_SERVICE.search(detail)
            or is_within(detail, made)
        ):
            continue
        elif role not in (programs.TOP_CMAKE, programs.CMAKE):
            yield f"one of its programs connected to {detail}, which may answer otherwise"
        elif not _has_one_of(activity.hashes, path):
            yield f"it downloaded a file from {detail} with no hash that pins it"


def _outside(path: str | Path) -> str:
    return f"it wrote {path}, which a hit would not write; have it write in its build folder"


def _is_temporary(path: str, made: set[str], around: Surroundings) -> bool:
    """Whether `path` is directly in a folder for such files, or in one that was made there."""
    tops = (each for each in (Path(path), *Path(path).parents) if str(each) in {path, *made})
    return any(str(each.parent) in around.temporary_folders for each in tops)


def _writes(log: Sequence[Event], around: Surroundings) -> Iterator[str]:
    first: dict[str, Event] = {}
    for event in log:
        if event.action == events.WRITE and event.role != programs.LAUNCHER:
            first.setdefault(event.real, event)
    new = {path for path, event in first.items() if event.detail == events.ABSENT}
    for path, event in first.items():
        if around.is_own(path) or events.state(path) == event.detail or around.is_noise(event):
            continue
        if "/.git/" not in path and not _is_temporary(path, new, around):
            yield _outside(path)


def unseen(activity: Activity, facts: CMakeFacts, records: NinjaRecords) -> Iterator[str]:
    """Each reason not to cache a CMake project that was not watched: what only a tracer follows."""
    why = f"and it could not be watched, because {activity.why_unwatched}"
    fix = "build it on Linux with ptrace allowed, and have it run no sanitised or setuid program"
    for name in sorted(facts.running):
        yield f"it runs a program or downloads, by {name}(), {why}; {fix}"
    for name in sorted(records.libraries_by_name()):
        if not _TOOLCHAIN_LIBRARY.fullmatch(name):
            yield f"the linker searched for {name}, {why}; link it by its path, or {fix}"
    for path in sorted(map(Path, facts.written)):
        if not path.resolve().is_relative_to(activity.around.workspace):
            yield _outside(path)


def _hidden_by_sccache(log: Sequence[Event], activity: Activity) -> Iterator[str]:
    """What its server does, other than to read the headers that it reports."""
    phases = {e.phase for e in log if e.action == events.RUN and Path(e.real).name == "sccache"}
    if events.CUSTOM in phases:
        yield "a custom step ran sccache, whose server cannot be watched; use ccache there"
    for path, text in activity.texts(activity.compiled if events.COMPILE in phases else ()):
        if ".incbin" in text:
            yield f"{path.name} embeds a file with .incbin, which sccache hides; use ccache"


def obstacles(log: Sequence[Event], activity: Activity, pin: str) -> Iterator[str]:
    """Each reason not to cache a finished build, with what would mend it: for a download, `pin`."""
    yield from (f"{download}; {pin}" for download in _downloads(log, activity))
    yield from _hidden_by_sccache(log, activity)
    yield from _writes(log, activity.around)
