"""Turns the system calls at which the tracer has stopped a process into events."""

from __future__ import annotations

import os
import re
import socket
import stat
import struct
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, cached_property
from io import FileIO

from fa_cache.watching import events, programs, syscalls
from fa_cache.watching.events import Event
from fa_cache.watching.syscalls import Argument, Syscall

_AT_FDCWD = -100
_PAGE = 4096
_NO_FILE = re.compile(r"/(proc|sys|dev(?!/shm/))(/|$)")
_GLIBC_LOADER = re.compile(rb"^(\w+)-(\w+) r.x.*/ld(?:-linux[^/]*|-2\.\d+\.so)$", re.MULTILINE)
_NAME_SERVICE = 53  # a port


class UnwatchableError(Exception):
    """A process is about to do what the tracer would hinder, or could not follow."""


class Process:
    """What the threads of a process share."""

    def __init__(self, pid: int, parent: Process | None, phase: str = "") -> None:
        self.pid = pid
        self.role: str = parent.role if parent else ""
        self.phase: str = parent.phase if parent else phase
        self.loader: range = parent.loader if parent else range(0)  # where ld.so's code is
        self.has_started = True  # the loader has loaded the libraries that it needs
        self.name: str = parent.name if parent else ""  # of its program
        self.last_written = ""
        self.next_program: tuple[str, list[str]] = ("", [])  # of its latest try at an exec

    @cached_property
    def _memory(self) -> FileIO:
        return FileIO(f"/proc/{self.pid}/mem")

    def data(self, address: int, size: int) -> bytes:
        """As much as can be read at `address`. A call with a bad address fails by itself."""
        descriptor = self._memory.fileno()
        try:
            return os.pread(descriptor, size, address)
        except (OSError, OverflowError):
            return b""

    def text(self, address: int) -> str:
        found = b""
        while chunk := self.data(address + len(found), _PAGE - (address + len(found)) % _PAGE):
            head, end, _ = chunk.partition(b"\0")
            found += head
            if end:
                break
        return os.fsdecode(found)

    def texts(self, address: int) -> list[str]:
        """The texts of an array such as `argv`."""
        found: list[str] = []
        while at := int.from_bytes(self.data(address + 8 * len(found), 8), "little"):
            found.append(self.text(at))
        return found

    def folder(self, descriptor: int = _AT_FDCWD) -> str:
        name = "cwd" if descriptor == _AT_FDCWD else f"fd/{descriptor}"
        return os.readlink(f"/proc/{self.pid}/{name}")

    def path(self, argument: Argument, values: Sequence[int]) -> str:
        text = self.text(values[argument.position]).removeprefix("/proc/self/cwd/")
        if text.startswith("/") or not text:
            return text
        at = struct.unpack("<i4x", struct.pack("<Q", values[argument.position - 1]))[0]
        return os.path.join(self.folder(at if argument.is_at else _AT_FDCWD), text)

    def replace_program(self, name: str, role: str) -> None:
        self.__dict__.pop("_memory", None)
        with open(f"/proc/{self.pid}/maps", "rb") as maps:
            code = _GLIBC_LOADER.search(maps.read())
        self.loader = range(int(code[1], 16), int(code[2], 16)) if code else range(0)
        self.name, self.role, self.has_started, self.last_written = name, role, False, ""


def _actions_of_open(flags: int) -> tuple[str, ...]:
    if flags & os.O_PATH:
        return (events.LOOK,)
    if not flags & (os.O_ACCMODE | os.O_CREAT):
        return (events.READ,)
    if flags & os.O_APPEND:
        return (events.WRITE, events.APPEND)
    is_blind = flags & (os.O_TRUNC | os.O_WRONLY)
    return (events.WRITE,) if is_blind else (events.READ, events.WRITE)


class Recorder:
    """Writes the log. A build repeats its calls a great deal, and each is logged once."""

    def __init__(self, log: str, launchers: programs.Launchers) -> None:
        self._log, self._launchers = FileIO(log, "a"), launchers
        self._seen: set[tuple[str, str, str, str]] = set()
        self._logged: set[Event] = set()
        self._real_folder = cache(os.path.realpath)

    def write(self, event: Event) -> None:
        if event not in self._logged:
            self._logged.add(event)
            if self._log.write(line := event.line()) != len(line):
                raise UnwatchableError("the disk is full")

    def _real(self, path: str) -> str:
        folder, name = os.path.split(path)
        if name in ("", ".", "..") or os.path.islink(path):
            return os.path.realpath(path)
        return os.path.join(self._real_folder(folder), name)

    def _note(self, process: Process, action: str, path: str) -> None:
        if (key := (action, process.role, process.phase, path)) in self._seen:
            return
        self._seen.add(key)
        if not path.startswith("/") or _NO_FILE.match(path):
            return
        state = events.state(path)
        if state == events.ABSENT and "://" in path:  # a URL, which may have a password in it
            return
        if action in (events.READ, events.RUN) and state == events.ABSENT:
            action = events.LOOK
        elif action == events.READ and state == events.FOLDER:
            action = events.LIST
        if not _NO_FILE.match(real := self._real(path)):
            self.write(Event(action, process.role, process.phase, path, real, state))

    def _paths_change_meaning(self) -> None:
        self._seen.clear()
        self._real_folder.cache_clear()

    def _note_move(self, process: Process, path: str) -> None:
        self._note(process, events.READ, path)
        self._note(process, events.WRITE, path)
        if os.path.isdir(path):  # what is in it may be read under its new name
            for folder, _, names in os.walk(path):
                for name in (".", *names):
                    self._note(process, events.READ, os.path.normpath(f"{folder}/{name}"))
        if os.path.isdir(path) or os.path.islink(path):
            self._paths_change_meaning()

    def _note_connection(self, process: Process, address: bytes) -> None:
        family, port = struct.unpack("<H", address[:2])[0], int.from_bytes(address[2:4], "big")
        if family == socket.AF_UNIX:
            where = os.fsdecode(address[2:].partition(b"\0")[0])
        elif family in (socket.AF_INET, socket.AF_INET6) and port not in (0, _NAME_SERVICE):
            where = socket.inet_ntop(family, address[4:8] if family == 2 else address[8:24])
        else:
            return
        written = process.last_written
        self.write(Event(events.CONNECT, process.role, process.phase, written, written, where))

    def _prepare_for_program(self, process: Process, path: str, words_at: int) -> None:
        process.next_program = path, process.texts(words_at)
        if not os.path.isfile(path):
            self._note(process, events.LOOK, path)
        elif os.geteuid() and os.stat(path).st_mode & (stat.S_ISUID | stat.S_ISGID):
            raise UnwatchableError(f"it runs {path}, which takes on another user's rights")

    def note_call(self, process: Process, call: Syscall, values: Sequence[int], at: int) -> None:
        """Notes a call that `process` is about to make, from the instruction `at`."""
        if at in process.loader:
            is_wanted = process.has_started or process.role == programs.PROGRAM
            if is_wanted and call.paths[0].action == syscalls.OPEN:
                self._note(process, events.LOAD, process.path(call.paths[0], values))
            return
        process.has_started = True
        for argument in call.paths:
            action, position = argument.action, argument.position
            if action == syscalls.UNWATCHABLE:
                raise UnwatchableError(
                    f"its program `{process.name}` calls {call.name}() as a sanitizer, debugger or "
                    "sandbox does, which cannot be traced"
                )
            if action == events.CONNECT:
                address = process.data(values[position], min(values[position + 1], 128))
                return self._note_connection(process, address.ljust(24, b"\0"))
            path = process.path(argument, values)
            if action == events.RUN:
                return self._prepare_for_program(process, path, values[position + 1])
            if action == syscalls.OPEN:
                flags = values[position + 1]
                if call.name == "openat2":
                    flags = int.from_bytes(process.data(flags, 8), "little")
                for each in _actions_of_open(flags):
                    self._note(process, each, path)
                if flags & os.O_ACCMODE:
                    process.last_written = path
            elif action == syscalls.MOVE:
                self._note_move(process, path)
            elif action == syscalls.SYMLINK:
                self._note(process, events.WRITE, path)
                self._paths_change_meaning()
            else:
                self._note(process, action, path)

    def _note_response_file(self, process: Process, path: str) -> None:
        if (state := events.state(path)) not in (events.ABSENT, events.FOLDER):
            reader = programs.UTILITY  # whose reads count, and are not reported to Ninja
            self.write(Event(events.READ, reader, process.phase, path, self._real(path), state))

    def note_program(self, process: Process) -> None:
        """Notes that `process` has just become the program that it last tried to run."""
        (path, words), parent = process.next_program, process.role
        role = programs.role_of(path, words, parent, self._launchers)
        if not parent and process.phase == events.CONFIGURE:
            role = programs.TOP_CMAKE
        elif parent == programs.NINJA and not process.phase:
            process.phase = programs.phase_of_step(words)
        process.replace_program(os.path.basename(path), role)
        self._note(process, events.RUN, path)
        if role == programs.LAUNCHER:  # it or its server reads these on the compiler's behalf
            for name in programs.response_files(words):
                self._note_response_file(process, os.path.join(process.folder(), name))
        elif role != programs.GIT and parent != programs.LINKER:
            for action, detail in programs.asked_in(path, words, parent):
                self.write(Event(action, role, process.phase, detail=detail))
        elif role == programs.GIT and parent != programs.GIT:
            with suppress(FileNotFoundError):
                for fact, folder in programs.git_facts(words, process.folder()):
                    real = os.path.realpath(folder)
                    self.write(Event(events.GIT, role, process.phase, folder, real, fact))
