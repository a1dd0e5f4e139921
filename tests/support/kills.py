"""Runs work in a process of its own, which may be killed at any of its effects."""

import gc
import itertools
import multiprocessing
import os
import signal
import sys
import threading

# What a process does to the world outside it. A kill between two of these is like any other there.
EFFECTS = {
    *("open", "write", "replace", "rename", "unlink", "mkdir", "rmdir", "close", "chmod"),
    *("send", "sendall", "sendmsg"),
}


def start_child(work):
    def run():
        gc.freeze()  # the parent's clients would wait for its threads as they close
        work()

    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()
    return child


def in_child(work):
    child = start_child(work)
    child.join(120)
    return child.exitcode


def killed_at(step, work, counted=None):
    """Runs `work` in a process that gets SIGKILL at its `step`th effect. Returns its exit code."""

    def run():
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

    return in_child(run)
