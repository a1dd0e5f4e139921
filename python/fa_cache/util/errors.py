"""The errors that reach a user. Each says what went wrong and, where there is one, the fix."""

from __future__ import annotations


class FaCacheError(Exception):
    """The work failed."""

    exit_status = 1

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(f"{cause}\n  {fix}" if fix else cause)
        self.cause = cause
        self.fix = fix


class UsageError(FaCacheError):
    """A setting or an argument is wrong."""

    exit_status = 2


class MissError(FaCacheError):
    """A piece is not cached, and compiling is not allowed."""

    exit_status = 3


class DamagedError(FaCacheError):
    """A manifest, an archive or a binary is not what it claims to be."""


def describe_os_error(error: OSError) -> str:
    """`error` without Python's `[Errno N]`."""
    reason = error.strerror or str(error)
    return f"{error.filename}: {reason}" if error.filename else reason
