"""Runs a command, and follows it and all that it starts with ptrace. That needs no privilege.

The process that starts here becomes the command, and its child is the tracer. So the command's
caller sees its real status and can signal it. A seccomp filter stops the command only at the calls
that name a file. If the tracer ends early, the kernel kills the command, and the log has no END.
"""

from __future__ import annotations

import ctypes
import os
import re
import signal
import socket
from contextlib import suppress

from fa_cache.watching import events, programs, syscalls
from fa_cache.watching.events import Event
from fa_cache.watching.recorder import Process, Recorder, UnwatchableError
from fa_cache.watching.syscalls import checked, libc

_CONTINUE, _GET_MESSAGE, _GET_REGISTERS, _SEIZE, _LISTEN = 7, 0x4201, 0x4204, 0x4206, 0x4208
_FORK, _VFORK, _CLONE, _EXEC, _SECCOMP, _STOP = 1, 2, 3, 4, 7, 128  # why a thread has stopped
_OPTIONS = sum(1 << event for event in (_FORK, _VFORK, _CLONE, _EXEC, _SECCOMP)) | 1 << 20
_THREADS_TOO = 0x40000000  # __WALL
_PR_SET_PTRACER = 0x59616D61  # lets a child trace its parent, where Yama is on
_NT_PRSTATUS = 1


class Tracer:
    def __init__(self, root: int, phase: str, recorder: Recorder) -> None:
        self._root, self._recorder = root, recorder
        self._threads = {root: Process(root, None, phase)}
        self._met_early: set[int] = set()  # the threads that stopped before their makers did
        self._is_recording = True
        machine = os.uname().machine
        self._cpu, self._calls = syscalls.CPUS[machine], syscalls.by_number(machine)
        self._registers = (ctypes.c_uint64 * self._cpu.registers)()
        self._vector = (ctypes.c_uint64 * 2)(
            ctypes.addressof(self._registers), ctypes.sizeof(self._registers)
        )

    def _process(self, thread: int) -> Process:
        """The process of a thread. A new one is met while the one that made it is still stopped."""
        if thread not in self._threads:
            with open(f"/proc/{thread}/status", "rb") as file:
                group, parent = map(int, re.findall(rb"\n(?:Tgid|PPid):\s*(\d+)", file.read()))
            is_a_thread = group != thread
            self._threads[thread] = (
                self._process(group) if is_a_thread else Process(thread, self._threads.get(parent))
            )
        return self._threads[thread]

    def _note_call(self, thread: int) -> None:
        registers, cpu = self._registers, self._cpu
        checked(libc.ptrace(_GET_REGISTERS, thread, _NT_PRSTATUS, ctypes.addressof(self._vector)))
        call = self._calls.get(registers[cpu.number])
        if not call or self._vector[1] != ctypes.sizeof(registers):
            raise UnwatchableError("it runs a 32-bit program")
        values = [registers[each] for each in cpu.arguments]
        self._recorder.note_call(self._process(thread), call, values, registers[cpu.instruction])

    def _note_stop(self, thread: int, event: int) -> None:
        if event == _SECCOMP:
            self._note_call(thread)
        elif event == _EXEC:
            self._recorder.note_program(self._process(thread))
        elif event in (_FORK, _VFORK, _CLONE):
            child = ctypes.c_ulong()
            checked(libc.ptrace(_GET_MESSAGE, thread, 0, ctypes.addressof(child)))
            if child.value in self._met_early:  # and it may have ended already
                self._met_early.remove(child.value)
            else:
                self._process(child.value)
        elif event == _STOP and thread not in self._threads:
            self._met_early.add(thread)
            self._process(thread)

    def _finish(self) -> None:
        """Ends the log. A server that the command has left behind goes on, and still needs us."""
        self._recorder.write(Event(events.END))
        self._is_recording = False
        os.chdir("/")
        os.closerange(1, 3)  # which the caller is waiting for

    def follow(self) -> None:
        """Serves the traced threads until the last has ended."""
        while True:
            try:
                thread, status = os.waitpid(-1, _THREADS_TOO)
            except ChildProcessError:
                return
            if not os.WIFSTOPPED(status):
                self._threads.pop(thread, None)
                if thread == self._root and self._is_recording:
                    self._finish()
                continue
            event, number = status >> 16, os.WSTOPSIG(status)
            if self._is_recording:
                with suppress(ProcessLookupError, FileNotFoundError):  # it has just been killed
                    self._note_stop(thread, event)
            is_paused = event == _STOP and number != signal.SIGTRAP  # as by Ctrl-Z
            libc.ptrace(_LISTEN if is_paused else _CONTINUE, thread, 0, 0 if event else number)


def _trace_parent(phase: str, recorder: Recorder) -> None:
    """Attaches to the parent, tells it so on stdin, and follows it."""
    os.setsid()  # Ctrl-C is for the build, which needs us until it has ended
    try:
        os.read(0, 1)
        checked(libc.ptrace(_SEIZE, os.getppid(), 0, _OPTIONS))
    except OSError as error:
        raise UnwatchableError(f"ptrace is forbidden here ({error.strerror})") from None
    tracer = Tracer(os.getppid(), phase, recorder)
    os.write(0, b"1")
    tracer.follow()


def _start_tracer(phase: str, recorder: Recorder) -> bool:
    """Has a new process trace this one, and says whether it does."""
    ours, theirs = socket.socketpair()
    if not (tracer := os.fork()):
        try:
            ours.close()
            os.dup2(theirs.fileno(), 0)
            _trace_parent(phase, recorder)
        except (UnwatchableError, OSError) as error:
            recorder.write(Event(events.STOP, detail=str(error)))
        finally:
            os._exit(0)
    theirs.close()
    syscalls.prctl(_PR_SET_PTRACER, tracer)
    with ours:
        ours.send(b"1")
        return bool(ours.recv(1))


def main(log: str, phase: str, workspace: str, launchers: str, *command: str) -> None:
    """Becomes `command`, which builds in `workspace`. `launchers` is a list, as PATH is."""
    recorder = Recorder(log, programs.Launchers(set(launchers.split(":")), f"{workspace}/"))
    machine = os.uname().machine
    if machine not in syscalls.CPUS:
        recorder.write(Event(events.STOP, detail=f"there is no tracer for {machine}"))
    elif _start_tracer(phase, recorder):
        try:
            syscalls.install_filter(machine)
        except OSError as error:
            recorder.write(
                Event(events.STOP, detail=f"seccomp is forbidden here ({error.strerror})")
            )
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
        signal.signal(number, signal.SIG_DFL)
    os.execvp(command[0], list(command))
