"""Ends a process that a test started."""

from contextlib import suppress

import psutil


def kill_with_children(process):
    for each in [process, *psutil.Process(process.pid).children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):  # it ended with its parent
            each.kill()
    process.wait()
