"""Tells which files have changed since a build used them, and hides rewrites that changed none."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fa_cache.util import files
from fa_cache.watching import events, programs
from fa_cache.watching.events import Event
from fa_cache.watching.inputs import is_within


@dataclass(frozen=True)
class Edits:
    """How a new copy of the source differs from the one before, as paths of the mirror."""

    changed: set[str]
    moved: set[str]  # those of them that are new, gone, or no file
    links: set[str]  # those of them that are or were links

    @classmethod
    def between(cls, old: Mapping[str, str], new: Mapping[str, str], mirror: Path) -> Edits:
        """Compares two results of `snapshot.describe_entries`."""
        kinds = {
            (mirror / name).as_posix(): {
                each.get(name, "").partition(" ")[0] for each in (old, new)
            }
            for name in old.keys() | new.keys()
            if old.get(name) != new.get(name)
        }
        moved = {path for path in kinds if kinds[path] != {"file"}}
        return cls(set(kinds), moved, {path for path in kinds if "link" in kinds[path]})

    @cached_property
    def _folders(self) -> set[str]:
        return set(map(os.path.dirname, self.moved))

    def reach(self, event: Event, path: str) -> bool:
        """Whether `event`, which is about `path`, could now have another outcome."""
        sees_content = event.action != events.LOOK or event.role in programs.SCRIPTED
        is_listed = event.action == events.LIST and path in self._folders
        is_edited = path in (self.changed if sees_content else self.moved)
        return is_listed or is_edited or is_within(path, self.links)


def has_changed(event: Event, since: int) -> bool:
    """Whether an event's file is no longer as it was. A folder was so at the time `since`."""
    now = events.state(event.path)
    if event.action == events.LIST and now == events.FOLDER:
        return Path(event.path).stat().st_ctime_ns > since
    if event.action == events.LOOK and event.role not in programs.SCRIPTED:
        return now != event.detail and bool({now, event.detail} & {events.ABSENT, events.FOLDER})
    return now != event.detail


def was_replaced(path: Path, since: int) -> bool:
    """Whether the file at `path` is gone, or it or a link on the way is newer than `since`."""
    links = (step.lstat() for step in (path, *path.parents) if step.is_symlink())
    return not path.exists() or any(each.st_ctime_ns > since for each in (path.stat(), *links))


@dataclass(frozen=True)
class FileTimes:
    """Gives a file that is written again with the same bytes its former time, as Ninja needs."""

    record: Path
    folders: Sequence[Path]  # that the build may write to. A link may lead out of them

    def _read(self) -> dict[str, tuple[str, int]]:
        return json.loads(self.record.read_bytes()) if self.record.is_file() else {}

    def remember(self, paths: Iterable[Path]) -> None:
        now = {str(p): (files.checksum(p), p.stat().st_mtime_ns) for p in paths if p.is_file()}
        files.write_if_changed(self.record, json.dumps(now | self._read()))

    def restore(self) -> list[Path]:
        """Sets the time of each remembered file that is back, and returns the others."""
        if not (remembered := self._read()):
            return []
        waiting, own = {}, [folder.resolve() for folder in self.folders]
        for name, (checksum, then) in remembered.items():
            if not (path := Path(name)).is_file():
                waiting[name] = (checksum, then)
            elif not any(map(path.resolve().is_relative_to, own)):
                continue
            elif files.checksum(path) != checksum:
                os.utime(path)
            elif path.stat().st_mtime_ns != then:
                os.utime(path, ns=(then, then))
        files.write_if_changed(self.record, json.dumps(waiting))
        return list(map(Path, waiting))
