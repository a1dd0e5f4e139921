"""What every store can do, and how it tells an absent object from a failure."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from fa_cache.util.errors import FaCacheError


class AbsentError(FaCacheError):
    """The store answered, and has no such object."""

    def __init__(self, name: str, *, forbidden: bool = False) -> None:
        super().__init__(f"{name} is {'forbidden or ' if forbidden else ''}missing")
        # Buckets answer 403 for a missing object to anyone who may not list them.
        self.forbidden = forbidden


class StoreError(FaCacheError):
    """The store is out of order, even after retries. It is not asked again in this run."""


class CutOffError(StoreError):
    """A body ended early. Asking for the rest may work."""


@dataclass(frozen=True)
class Entry:
    name: str
    size: int
    modified: float
    md5: str = ""  # if the store happens to know it


class Store(Protocol):
    """Names are relative, with `/`. Writes are atomic. All of it is safe from several threads."""

    @property
    def url(self) -> str:
        """How messages name it: with no secret."""

    def read(self, name: str, offset: int = 0) -> Iterator[bytes]: ...

    def write(self, name: str, content: bytes | Path) -> None: ...

    def list(self, prefix: str) -> Iterator[Entry]:
        """The objects in the folder `prefix`, at any depth; or the one object of that name."""

    def delete(self, name: str) -> None:
        """Deleting what is not there is no error."""

    def public_url(self, name: str) -> str:
        """Where a plain download of `name` would go."""
