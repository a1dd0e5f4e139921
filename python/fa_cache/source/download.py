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

_RECEIPT = ".fa-cache-receipt"


def _stamps(folder: Path, names: Sequence[str]) -> str:
    """A digest of the files' sizes and times, which is far quicker to take than their content's.

    A program can set a file's modification time back, but not its change time. Windows has no
    change time, so there the digest is empty and the content is always read.
    """
    if os.name == "nt":
        return ""
    stats = (os.lstat(f"{folder}/{name}") for name in names)
    return files.digest([(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats])


def _write_receipt(folder: Path, names: Sequence[str], stamps: str, digest: str) -> None:
    size = sum((folder / name).lstat().st_size for name in files.walk(folder))
    receipt = {"files": names, "stamps": stamps, "digest": digest, "size": size}
    (folder / _RECEIPT).write_text(json.dumps(receipt))


def _is_intact(folder: Path) -> bool:
    """Whether the files are as they were fetched."""
    try:
        receipt = json.loads((folder / _RECEIPT).read_bytes())
        names = receipt["files"]
        stamps = _stamps(folder, names)
        if stamps and stamps == receipt.get("stamps"):
            return True
        if content_digest(folder, names) != receipt["digest"]:
            return False
    except (OSError, ValueError, KeyError, TypeError):
        return False
    if stamps != receipt.get("stamps"):  # as after the cache was copied
        with suppress(OSError):
            _write_receipt(folder, names, stamps, receipt["digest"])
    return True


def recorded_size(folder: Path) -> int | None:
    """The bytes in a downloaded folder, if its receipt says."""
    try:
        return int(json.loads((folder / _RECEIPT).read_bytes())["size"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def fetch_once(folder: Path, label: str, fetch: Callable[[Path], None]) -> Path:
    """Returns `folder`, after fetching it if it is absent or has been edited.

    `fetch` creates the folder that it is given.
    """
    with files.locked(folder.with_name(f"{folder.name}.lock"), f"another download of {label}"):
        if not _is_intact(folder):
            with files.temporary(folder.parent) as draft:
                fetch(draft)
                names = [name for name in files.walk(draft) if ".git" not in name.split("/")]
                _write_receipt(draft, names, _stamps(draft, names), content_digest(draft, names))
                files.remove(folder)
                draft.rename(folder)
        folder.touch()  # eviction goes by last use
    return folder


@dataclass(frozen=True)
class Download:
    """A source that never changes. What is built from its folder is filed under its revision."""

    label: str
    revision: Revision
    folder: Path
    fetch: Callable[[Path], None] = field(compare=False)
    archive: Path | None = None  # the user's file that it is unpacked from

    @cached_property
    def tree(self) -> Path:
        return fetch_once(self.folder, self.label, self.fetch)

    def at_hand(self) -> bool:
        return self.folder.is_dir()

    def edited(self) -> bool:
        return False

    def watched(self) -> list[Path]:
        return [self.archive] if self.archive else []
