"""Work on several threads. Hashing, zstd and I/O all release the interpreter's lock."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from queue import Empty, Queue
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
Reader = Callable[[Iterator[bytes]], object]

THREADS = 16
_CHUNKS_AHEAD = 4  # of the slowest reader


def in_parallel(
    work: Callable[[Item], Result], items: Sequence[Item], most: int = THREADS
) -> list[Result]:
    """Runs `work` on each item, and returns the results in order. An error cancels the rest.

    After Ctrl-C the process can end at once. With an executor, it would wait for stalled work.
    """
    if len(items) < 2:
        return [work(item) for item in items]
    waiting = deque(enumerate(items))
    results: dict[int, Result] = {}
    errors: dict[int, BaseException] = {}

    def run() -> None:
        with suppress(IndexError):  # none is left
            while not errors:
                number, item = waiting.popleft()
                try:
                    results[number] = work(item)
                except BaseException as error:
                    errors[number] = error

    threads = [threading.Thread(target=run, daemon=True) for _ in items[:most]]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive():
                thread.join(0.2)  # a signal that another thread receives does not end a wait
    finally:
        waiting.clear()
    if errors:
        raise errors[min(errors)]
    return [results[number] for number in range(len(items))]


def fan_out(chunks: Iterable[bytes], readers: Sequence[Reader]) -> list[Exception]:
    """Has each reader go through `chunks` at the same time, and returns what they raised.

    One that stops early does not stop the others. If `chunks` raises, they all see it end there.
    """
    queues: list[Queue[bytes | None]] = [Queue(_CHUNKS_AHEAD) for _ in readers]
    errors: list[Exception] = []

    def run(reader: Reader, queue: Queue[bytes | None]) -> None:
        theirs = iter(queue.get, None)
        try:
            reader(theirs)
        except Exception as error:
            errors.append(error)
        for _ in theirs:
            pass

    threads = [
        threading.Thread(target=run, args=each) for each in zip(readers, queues, strict=True)
    ]
    for thread in threads:
        thread.daemon = True
        thread.start()
    try:
        for chunk in chunks:
            for queue in queues:
                queue.put(chunk)
    finally:
        for queue, thread in zip(queues, threads, strict=True):
            queue.put(None)
            thread.join()
    return errors


class TooSlowError(TimeoutError):
    """A result or a download did not arrive in time."""

    def __init__(self, *, has_begun: bool) -> None:
        super().__init__("it sends too slowly" if has_begun else "no answer in time")


def paced(items: Iterator[Item], seconds: float, share: Callable[[Item], float]) -> Iterator[Item]:
    """Yields `items`, and raises TooSlowError if they arrive too slowly.

    Their `share`s must add up to 1 in every `seconds` of waiting: with `len(chunk) / 1000`, that is
    1000 bytes. A socket's own timeout would start again with each byte. The items are read on
    another thread, which is left behind after the error.
    """
    queue: Queue[tuple[Item] | Exception | None] = Queue(_CHUNKS_AHEAD)
    is_unwanted = threading.Event()

    def get_all() -> None:
        try:
            for item in items:
                queue.put((item,))
                if is_unwanted.is_set():
                    return
            queue.put(None)
        except Exception as error:
            queue.put(error)

    threading.Thread(target=get_all, daemon=True).start()
    waited, arrived, has_begun = 0.0, 0.0, False
    try:
        while True:
            start = time.monotonic()
            try:
                found = queue.get(timeout=max(0, seconds - waited))
            except Empty:
                raise TooSlowError(has_begun=has_begun) from None
            if found is None:
                return
            if isinstance(found, Exception):
                raise found
            waited, arrived = waited + time.monotonic() - start, arrived + share(found[0])
            if arrived >= 1:
                waited = arrived = 0
            has_begun = True
            yield found[0]
    finally:
        is_unwanted.set()
        with suppress(Empty):
            for _ in range(_CHUNKS_AHEAD):
                queue.get_nowait()


def within(seconds: float, work: Callable[[], Result]) -> Result:
    """Runs `work` on another thread. After `seconds`, raises TooSlowError and leaves it running."""
    (result,) = paced((work() for _ in range(1)), seconds, lambda _: 1)
    return result
