"""Transfers that survive a cut connection, and do not wait for a slow one for ever."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from fa_cache.stores.base import CutOffError, Store, StoreError
from fa_cache.util import web
from fa_cache.util.errors import DamagedError
from fa_cache.util.parallel import TooSlowError, within

Result = TypeVar("Result")

_MAX_RESUMES = 20
_SLOWEST_UPLOAD = 10_000  # bytes a second


def steadily(url: str, chunks: Iterator[bytes], timeout: float) -> Iterator[bytes]:
    """Yields `chunks` of the store `url`, which is out of order if they only trickle."""
    try:
        yield from web.steady(chunks, timeout)
    except TooSlowError as error:
        raise StoreError(f"{url}: {error}") from None


def size_of(content: bytes | Path) -> int:
    return len(content) if isinstance(content, bytes) else content.stat().st_size


def upload_seconds(content: bytes | Path, timeout: float) -> float:
    """How long a request that sends `content` may take."""
    return web.patience(timeout) + size_of(content) / _SLOWEST_UPLOAD


def in_time(url: str, work: Callable[[], Result], seconds: float) -> Result:
    """The result of `work` on the store `url`, which is out of order if that takes longer."""
    try:
        return within(seconds, work)
    except TooSlowError as error:
        raise StoreError(f"{url}: {error}") from None


def stream(store: Store, name: str, limit: int, offset: int = 0) -> Iterator[bytes]:
    """Reads an object that never changes, of at most `limit` bytes. A cut read resumes."""
    cuts_in_a_row = resumes = 0
    while True:
        start = offset
        try:
            for chunk in store.read(name, offset):
                offset += len(chunk)
                if offset > limit:
                    raise DamagedError(f"it is longer than {limit} bytes")
                yield chunk
            return
        except CutOffError:
            cuts_in_a_row, resumes = (cuts_in_a_row + 1 if offset == start else 1), resumes + 1
            if cuts_in_a_row >= web.TRIES or resumes > _MAX_RESUMES:
                raise
            time.sleep(0.1 * 2**cuts_in_a_row)


def read_whole(store: Store, name: str, limit: int) -> bytes:
    """Reads a small object. It may change, so a cut read starts again rather than resumes."""
    for tries_left in reversed(range(web.TRIES)):
        data = bytearray()
        try:
            for chunk in store.read(name):
                data += chunk
                if len(data) > limit:
                    raise DamagedError(f"{name} is longer than {limit} bytes")
            break
        except CutOffError:
            if not tries_left:
                raise
    return bytes(data)
