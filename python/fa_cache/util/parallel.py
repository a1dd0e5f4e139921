"""Work on several threads. Hashing, zstd and I/O all release the interpreter's lock."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from queue import Queue
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
Reader = Callable[[Iterator[bytes]], object]

THREADS = 16
_CHUNKS_AHEAD = 4  # of the slowest reader


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Runs `work` on each item, and returns the results in order. An error cancels the rest."""
    if len(items) < 2:
        return [work(item) for item in items]
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(THREADS)
    try:
        results = list(pool.map(work, items))
    except BaseException as error:
        pool.shutdown(wait=isinstance(error, Exception), cancel_futures=True)  # Ctrl-C won't wait
        raise
    pool.shutdown()
    return results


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
