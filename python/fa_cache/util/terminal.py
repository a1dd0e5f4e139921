"""Prints the log and its progress bars on stderr. Only a program's entry point turns this on."""

from __future__ import annotations

import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path
from typing import TextIO

from fa_cache.util import log

# Set by the build backend when pip is swallowing stderr: then the terminal is written to as well.
STDERR_HIDDEN = "_FA_CACHE_STDERR_HIDDEN"

_CLEAR_LINE = "\r\x1b[K"
_PREFIXES = {logging.WARNING: "warning: ", logging.ERROR: "error: "}


@cache
def _hidden_terminal() -> TextIO | None:
    """The user's terminal, if stderr does not lead there."""
    if not os.environ.get(STDERR_HIDDEN):
        return None
    try:
        return Path("CON" if os.name == "nt" else "/dev/tty").open("w", encoding="utf-8")
    except OSError:
        return None


class _Terminal(log.Display):
    _bar_is_shown = False

    def emit(self, record: logging.LogRecord) -> None:
        line = f"fa-cache: {_PREFIXES.get(record.levelno, '')}{record.getMessage()}\n"
        if self._bar_is_shown and sys.stderr.isatty():
            sys.stderr.write(_CLEAR_LINE)
        sys.stderr.write(line)
        sys.stderr.flush()
        if terminal := _hidden_terminal():
            terminal.write(_CLEAR_LINE + line)  # over pip's spinner, or our own bar
            terminal.flush()

    def progress(self, title: str, *, in_bytes: bool) -> AbstractContextManager[log.Progress]:
        terminal = sys.stderr if sys.stderr.isatty() else _hidden_terminal()
        return self._bar(terminal, title, in_bytes=in_bytes) if terminal else log.no_progress()

    @contextmanager
    def _bar(self, terminal: TextIO, title: str, *, in_bytes: bool) -> Iterator[log.Progress]:
        from tqdm import tqdm

        bar = tqdm(
            desc=f"fa-cache: {title}",
            bar_format="{desc} {bar} {n_fmt}/{total_fmt}{unit} {elapsed}",
            unit="B" if in_bytes else "",
            unit_scale=in_bytes,
            file=terminal,
            leave=False,
            miniters=0,
            delay=0.1,  # until the total is known
            ncols=79,
            nrows=24,  # a container's terminal may claim to have no size, and then tqdm is silent
        )
        finished = threading.Event()

        def move(done: float, total: float) -> None:
            bar.total, bar.n = max(done, total), done

        def draw() -> None:  # also while nothing moves, which for a compile is minutes
            while not finished.wait(0.2):
                bar.update(0)

        drawing = threading.Thread(target=draw, daemon=True)
        drawing.start()
        self._bar_is_shown = True
        try:
            yield move
        finally:
            finished.set()
            drawing.join()
            bar.close()
            self._bar_is_shown = False


@cache
def show_log() -> None:
    """Has this process print its messages from now on."""
    log.LOGGER.addHandler(_Terminal())
    log.LOGGER.setLevel(logging.INFO)
    log.LOGGER.propagate = False
