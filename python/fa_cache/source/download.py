"""A source that is fetched into the local cache, with a receipt that shows it to be unchanged."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from fa_cache.source.content import content_digest
from fa_cache.source.revision import Revision
from fa_cache.util import files
from fa_cache.util.locks import locked

# In the folder: its files' names and their digest.
RECEIPT = ".fa-cache-receipt"


def last_check(folder: Path) -> Path:
    """The file beside `folder` with its stamps and size, from when it last matched its receipt."""
    return folder.with_name(f"{folder.name}.checked")


def _read_last_check(folder: Path) -> dict[str, object]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(last_check(folder).read_bytes()))
    return {}


def _stamps(folder: Path, names: Sequence[str]) -> str:
    """A digest of the files' sizes and times, which is far quicker to take than their content's.

    A program can set a file's modification time back, but not its change time. Windows has no
    change time, so there the digest is empty and the content is always read.
    """
    if os.name == "nt":
        return ""
    stats = (os.lstat(f"{folder}/{name}") for name in (*names, RECEIPT))
    return files.digest([(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats])


def record_check(folder: Path, stamps: str = "") -> None:
    """Notes beside `folder` its size, and the `stamps` with which it matched its receipt."""
    with suppress(OSError):
        size = sum((folder / name).lstat().st_size for name in files.walk(folder))
        files.write_if_changed(last_check(folder), json.dumps({"stamps": stamps, "size": size}))


def _is_intact(folder: Path) -> bool:
    """Whether the files are as they were fetched."""
    try:
        receipt = json.loads((folder / RECEIPT).read_bytes())
        stamps = _stamps(folder, receipt["files"])
        if stamps and stamps == _read_last_check(folder).get("stamps"):
            return True
        if content_digest(folder, receipt["files"]) != receipt["digest"]:
            return False
    except (OSError, ValueError, KeyError, TypeError):
        return False
    record_check(folder, stamps)
    return True


def recorded_size(folder: Path) -> int | None:
    """The bytes in `folder`, if `record_check` has measured it."""
    size = _read_last_check(folder).get("size")
    return size if isinstance(size, int) else None


def fetch_once(folder: Path, label: str, fetch: Callable[[Path], None]) -> Path:
    """Returns `folder`, after fetching it if it is absent or has been edited.

    `fetch` creates the folder that it is given.
    """
    with locked(folder.with_name(f"{folder.name}.lock"), f"another download of {label}"):
        if not _is_intact(folder):
            with files.temporary(folder.parent) as draft:
                fetch(draft)
                names = [name for name in files.walk(draft) if ".git" not in name.split("/")]
                receipt = {"files": names, "digest": content_digest(draft, names)}
                (draft / RECEIPT).write_text(json.dumps(receipt))
                files.remove(folder)
                files.replace(draft, folder)
            record_check(folder, _stamps(folder, names))
        with suppress(PermissionError):  # it may be another user's
            os.utime(folder)  # eviction goes by last use
    return folder


@dataclass(frozen=True)
class Download:
    """A source that never changes. What is built from its folder is filed under its revision."""

    label: str
    revision: Revision
    folder: Path
    fetch: Callable[[Path], None] = field(compare=False)
    archive: Path | None = None  # the user's file that it is unpacked from
    why_no_revision = ""

    @cached_property
    def tree(self) -> Path:
        return fetch_once(self.folder, self.label, self.fetch)

    def at_hand(self) -> bool:
        return self.folder.is_dir()

    def edited(self) -> bool:
        return False

    def watched(self) -> list[Path]:
        return [self.archive] if self.archive else []
