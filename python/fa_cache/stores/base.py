"""The interface of a store, and how it tells an absent object from a failure."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Flag, auto
from pathlib import Path
from typing import NamedTuple, Protocol

from fa_cache.util.errors import FaCacheError


class AbsentError(FaCacheError):
    """The store answered, and has no such object."""

    def __init__(self, name: str, *, forbidden: bool = False) -> None:
        super().__init__(f"{name} is {'forbidden or ' if forbidden else ''}missing")
        # Buckets answer 403 for a missing object to anyone who may not list them.
        self.forbidden = forbidden

    @classmethod
    def because(cls, cause: str) -> AbsentError:
        """An AbsentError with the message `cause`, for what has no single name."""
        error = cls(cause)
        error.cause = cause
        return error


class StoreError(FaCacheError):
    """The store is out of order, even after retries. It is not asked again in this run."""

    @property
    def summary(self) -> str:
        """What a build that goes on without the store says of it."""
        return f"outage of {self.cause}"


class LoginError(StoreError):
    """The store works, but wants other credentials."""

    @property
    def summary(self) -> str:
        return f"cannot log in to {self.cause}"


class BadRequestError(StoreError):
    """The server will not answer that request, though it may answer others."""


class NoLibraryError(StoreError):
    """The package that speaks to such a store is not installed."""

    @property
    def summary(self) -> str:
        return f"cannot use {self.cause}"


class NoPlainUrlError(FaCacheError):
    """A store's objects cannot be had by a plain download."""


class CutOffError(StoreError):
    """A body ended early. Asking for the rest may work."""


class Entry(NamedTuple):
    name: str
    size: int
    modified: float
    md5: str = ""  # if the store happens to know it


class Can(Flag):
    """What a kind of store can do. Whether this user may is found out by trying."""

    READ = auto()
    LIST = auto()
    WRITE = auto()  # and delete
    SERVE_PIP = auto()  # the plain URL of a folder can give its index.html


class Store(Protocol):
    """Objects by relative names, with `/`. It is safe to use from several threads.

    A method that the store `can` not do raises UsageError. A store that reads with other rights if
    it is about to be written has a method `expect_writes` too.
    """

    @property
    def can(self) -> Can: ...

    @property
    def folder(self) -> Path | None:
        """Its folder, if it is on a disk of this machine, where reading costs little."""

    @property
    def url(self) -> str:
        """How messages name it: with no secret."""

    def read(self, name: str, offset: int = 0) -> Iterator[bytes]:
        """An object's bytes from `offset` on. Raises AbsentError if there is no such object."""

    def write(self, name: str, content: bytes | Path) -> None:
        """Creates or replaces an object, so that a reader sees all of it or none."""

    def list(self, prefix: str) -> Iterator[Entry]:
        """The objects at any depth in `prefix`, if it ends in `/`; or else the one of that name.

        It raises StoreError rather than leave any out, since what is not listed may be deleted.
        """

    def delete(self, name: str) -> None:
        """Deletes an object, if it is there."""

    def public_url(self, name: str) -> str:
        """Where a plain download of `name` would go. Raises NoPlainUrlError if none would."""
