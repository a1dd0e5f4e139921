"""Runs work in a process of its own, which may be killed at any of its effects."""

import itertools
import multiprocessing
import os
import signal
import sys
import threading
from functools import partial

from fa_cache.util import terminal

# A fork of the tests' own process could inherit a lock that one of its threads holds.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        *("adlfs", "boto3", "webdav4.fsspec", "fa_cache.stores.oci.store"),
        *("fa_cache.engine.provide", "fa_cache.compile.pack", "fa_cache.upkeep.publish"),
    ]
)
# What a process does to the world outside it. A kill between two of these is like any other there.
EFFECTS = {
    *("open", "write", "replace", "rename", "unlink", "mkdir", "rmdir", "close", "chmod"),
    *("send", "sendall", "sendmsg"),
}


def _run(variables, steps):
    os.environ.clear()
    os.environ.update(variables)
    terminal.show_log()
    for step in steps:
        step()


def start_process(*steps):
    """Starts one with this one's variables. Each step is a function that can be pickled."""
    process = PROCESSES.Process(target=_run, args=(dict(os.environ), steps))
    process.start()
    return process


def _count_effects(step, work, counted):
    counter = itertools.count()

    def watch(_frame, event, function):
        if event == "c_return" and function.__name__ in EFFECTS and next(counter) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    threading.setprofile(watch)
    sys.setprofile(watch)
    work()
    sys.setprofile(None)
    if counted:
        counted.write_text(str(next(counter)))


def killed_at(step, work, counted=None):
    """Runs `work` in a process that gets SIGKILL at its `step`th effect. Returns its exit code."""
    process = start_process(partial(_count_effects, step, work, counted))
    process.join(120)
    return process.exitcode
