"""A source: an identity that is known at once, and files that are fetched only when needed."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol

from fa_cache.source.content import content_digest
from fa_cache.util import files


class Source(Protocol):
    @property
    def label(self) -> str:
        """How messages name it."""

    @property
    def revision(self) -> str | None:
        """`git-<commit>` or `sdist-<SHA-256>`; None if only its content identifies it."""

    @property
    def tree(self) -> Path:
        """The folder of its files. This may download them."""

    def at_hand(self) -> bool:
        """Whether `tree` needs no network."""

    def edited(self) -> bool:
        """Whether a file has changed since `revision` was decided."""


def short(revision: str | None) -> str:
    return revision.partition("-")[2][:7] if revision else "uncommitted"


@dataclass(frozen=True)
class Download:
    """A source that is fetched into the local cache and never changes."""

    label: str
    revision: str
    folder: Path
    fetch: Callable[[Path], None] = field(compare=False)  # creates the folder that it is given

    def at_hand(self) -> bool:
        return self.folder.is_dir()

    def edited(self) -> bool:
        return False

    @property
    def _receipt(self) -> Path:
        return self.folder / ".fa-cache-receipt"

    def _intact(self) -> bool:
        """What is built from this folder is filed under the revision, so it must still be that."""
        try:
            receipt = json.loads(self._receipt.read_bytes())
            return bool(content_digest(self.folder, receipt["files"]) == receipt["digest"])
        except (OSError, ValueError, KeyError, TypeError):
            return False

    @cached_property
    def tree(self) -> Path:
        lock = self.folder.with_name(f"{self.folder.name}.lock")
        with files.locked(lock, f"another download of {self.label}"):
            if not self._intact():
                with files.temporary(self.folder.parent) as draft:
                    self.fetch(draft)
                    names = [name for name in files.walk(draft) if ".git" not in name.split("/")]
                    receipt = {"files": names, "digest": content_digest(draft, names)}
                    (draft / self._receipt.name).write_text(json.dumps(receipt))
                    files.remove(self.folder)
                    draft.rename(self.folder)
            self.folder.touch()  # eviction goes by last use
        return self.folder
