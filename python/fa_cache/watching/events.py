"""The tracer's log: a line of JSON for each distinct thing that a build's processes have done."""

from __future__ import annotations

import json
import os
import stat
from typing import NamedTuple

# Actions on the file at `path`. `detail` is its `state` just before the first such action.
READ = "read"
WRITE = "write"  # or create, rename or delete
LIST = "list"
LOOK = "look"  # ask whether it is there. An open that finds nothing is this too
LOAD = "load"  # as a shared library
RUN = "run"
READING = (READ, LIST, LOOK, LOAD, RUN)
APPEND = "append"  # which is a WRITE too
# Other actions.
CONNECT = "connect"  # to the address `detail`. `path` is the file that it last opened to write
GIT = "git"  # `detail` is one of the facts that programs.py names, about the repository at `path`
VERSION = "version"  # asked of the program `detail`
VARIABLE = "variable"  # `detail` is named in a script on a command line
IMPORT = "import"  # of the Python module `detail`, by such a script
HARDWARE = "hardware"  # a compiler is told to suit the `detail` of this machine, CPU or GPU
CPU, GPU = "CPU", "GPU"
# The last event of a command. If the tracer stops after it has begun, the command is killed.
END = "end"
STOP = "stop"  # the rest of it was not watched, for the reason `detail`

# Phases. The three in the middle are kinds of Ninja's steps.
CONFIGURE, COMPILE, LINK, CUSTOM, INSTALL = "configure", "compile", "link", "custom", "install"

ABSENT, FOLDER = "", "folder"


class Event(NamedTuple):
    action: str
    role: str = ""  # of the process: see programs.py
    phase: str = ""
    path: str = ""  # absolute, and otherwise as the process spelled it
    real: str = ""  # the same with its links followed
    detail: str = ""

    def line(self) -> bytes:
        """Its line in the log. The break comes first, to end a line that a kill has cut short."""
        return b"\n" + json.dumps(self).encode()


def state(path: str) -> str:
    """ABSENT, FOLDER, or for a file a text that changes whenever it is written or replaced."""
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return ABSENT
    if stat.S_ISDIR(found.st_mode):
        return FOLDER
    return f"{found.st_ino} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"


def parse(log: bytes) -> list[Event]:
    """The events of a log, in order. The tracer writes each before its call can go on."""
    return [Event(*json.loads(line)) for line in log.split(b"\n") if line.endswith(b'"]')]
