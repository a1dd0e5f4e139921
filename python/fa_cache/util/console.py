"""Messages and progress, on stderr."""

from __future__ import annotations

import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import TextIO

# Set by the build backend when pip is swallowing stderr: then the terminal is written to as well.
STDERR_HIDDEN = "_FA_CACHE_STDERR_HIDDEN"

_quiet = ContextVar("quiet", default=False)
_bar_is_shown = threading.Event()
_CLEAR_LINE = "\r\x1b[K"

# A password, even one with a slash that should have been encoded; or on the web, a lone token.
_USER_INFO = re.compile(
    r"(?<=://)[^/\s:@]*:(?!\d+/)\S*?@(?![^/\s]*@)|(?<=http://)[^/\s]*@|(?<=https://)[^/\s]*@"
)
_QUERY = re.compile(r"(https?://[^\s?]*)\?[^\s'\"]*")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def redact(text: str) -> str:
    """`text` without the parts of its URLs that can hold a secret."""
    return _QUERY.sub(r"\1", _USER_INFO.sub("", text))


def printable(text: str) -> str:
    """`text`, which may come from a store, with no secret and no terminal control code."""
    return _CONTROL.sub("?", redact(text))


@cache
def _hidden_terminal() -> TextIO | None:
    if not os.environ.get(STDERR_HIDDEN):
        return None
    try:
        return Path("CON" if os.name == "nt" else "/dev/tty").open("w", encoding="utf-8")
    except OSError:
        return None


@contextmanager
def quiet() -> Iterator[None]:
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


def say(message: str) -> None:
    if _quiet.get():
        return
    line = f"fa-cache: {printable(message)}\n"
    if _bar_is_shown.is_set() and sys.stderr.isatty():
        sys.stderr.write(_CLEAR_LINE)
    sys.stderr.write(line)
    sys.stderr.flush()
    if terminal := _hidden_terminal():
        terminal.write(_CLEAR_LINE + line)  # over pip's spinner, or our own bar
        terminal.flush()


def warn(message: str) -> None:
    say(f"warning: {message}")


@contextmanager
def progress(title: str, *, in_bytes: bool = False) -> Iterator[Callable[[float, float], None]]:
    """Shows a bar where there is a terminal. Call the result with (done, total) to move it."""
    terminal = sys.stderr if sys.stderr.isatty() else _hidden_terminal()
    if terminal is None:
        yield lambda _done, _total: None
        return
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
        nrows=24,  # a container's terminal may claim to have no size, and tqdm would draw nothing
    )
    finished = threading.Event()

    def move(done: float, total: float) -> None:
        bar.total, bar.n = max(done, total), done

    def draw() -> None:  # also while nothing moves, which for a compile is minutes
        while not finished.wait(0.2):
            bar.update(0)

    drawing = threading.Thread(target=draw, daemon=True)
    drawing.start()
    _bar_is_shown.set()
    try:
        yield move
    finally:
        finished.set()
        drawing.join()
        bar.close()
        _bar_is_shown.clear()


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 1000:
            return f"{count:.0f} {unit}" if count >= 10 or unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} GB"


def duration(seconds: float) -> str:
    if seconds < 55:
        return f"{max(5, round(seconds / 5) * 5)} s"
    return f"{round(seconds / 60)} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def suggest(word: str, known: list[str]) -> str:
    """The fix for a misspelt `word`."""
    from difflib import get_close_matches

    close = get_close_matches(word, known, n=1)
    return f"did you mean {close[0]}?" if close else f"use one of: {', '.join(known)}"
