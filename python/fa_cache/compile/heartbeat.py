"""Says now and then that a silent build is still running, for a log that has no progress bar."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from pathlib import Path

import psutil

from fa_cache.source.content import UNIT_SUFFIXES
from fa_cache.util import log, wording

SECONDS = 60


def _files_in_work(pid: int) -> list[str]:
    """The source files that the process's children have on their command lines."""
    names = []
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                words = [path for path in map(Path, child.cmdline()) if path.is_absolute()]
                names += [word.name for word in words if word.suffix in UNIT_SUFFIXES]
    return [name for name in dict.fromkeys(names) if not name.startswith("tmpxft_")]


@contextmanager
def heartbeat(pid: int, doing: str) -> Iterator[Callable[[], None]]:
    """Reports on the process `pid` after each silence. Gives a function to call when it speaks."""
    finished, last_word = threading.Event(), time.monotonic()

    def heard() -> None:
        nonlocal last_word
        last_word = time.monotonic()

    def beat() -> None:
        pause: float = SECONDS
        while not finished.wait(pause):
            silence = time.monotonic() - last_word
            pause = SECONDS - silence if silence < SECONDS else SECONDS
            if silence >= SECONDS:
                names = _files_in_work(pid)
                what = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")
                log.say(f"still {f'{doing} {what}'.strip()}, after {wording.duration(silence)}")

    thread = threading.Thread(target=copy_context().run, args=[beat], daemon=True)
    thread.start()
    try:
        yield heard
    finally:
        finished.set()
        thread.join()
