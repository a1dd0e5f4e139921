"""Ends the compilers that a killed build has left running in its folder."""

from __future__ import annotations

import time
from contextlib import suppress
from pathlib import Path

import psutil

from fa_cache.util import log, wording
from fa_cache.util.errors import FaCacheError

# Every process of a build inherits this variable, which names the build's folder.
MARK = "_FA_CACHE_BUILDING_IN"
_SECONDS_TO_END = 30


def _leftovers(folder: Path) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            # A compiler cache's server has the mark too, but works for others, and elsewhere.
            is_there = Path(process.cwd()).is_relative_to(folder.resolve().parent)
            if is_there and process.environ().get(MARK) == str(folder):
                found.append(process)
    return found


def stop_leftovers(folder: Path) -> None:
    """Kills what still runs in the build folder `folder`, whose turn the caller has taken.

    Ninja gives each step a process group of its own, so a step outlives a SIGKILL of its build, and
    would write over the next one's files.
    """
    deadline = time.monotonic() + _SECONDS_TO_END
    running = _leftovers(folder) if folder.is_dir() else []
    if running:
        log.say(f"ending {wording.plural(len(running), 'program')} left by a killed build")
    while running:
        if time.monotonic() > deadline:
            raise FaCacheError(f"process {running[0].pid} still runs in {folder}", "end it")
        for process in running:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(running, timeout=3)
        running = _leftovers(folder)  # which they may just have started
