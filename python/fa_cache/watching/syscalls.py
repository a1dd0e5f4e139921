"""The Linux system calls that name a file, and the seccomp filter that stops a process at them."""

from __future__ import annotations

import ctypes
import os
import struct
from typing import NamedTuple

from fa_cache.watching.events import CONNECT, LOOK, READ, RUN, WRITE

OPEN = "open"  # its flags say whether it reads or writes
MOVE = "move"  # reads a file's content, and takes its name away
SYMLINK = "symlink"
UNWATCHABLE = "unwatchable"  # it needs to be the only tracer, or changes what paths mean


class Argument(NamedTuple):
    """One path that a call takes."""

    action: str
    position: int
    is_at: bool = False  # the argument before it is the descriptor of the folder that it is in


class Syscall(NamedTuple):
    name: str
    x86_64: int
    aarch64: int | None
    paths: tuple[Argument, ...]


def _plain(*actions: str) -> tuple[Argument, ...]:
    return tuple(Argument(action, number) for number, action in enumerate(actions))


def _at(*actions: str) -> tuple[Argument, ...]:
    return tuple(Argument(action, 2 * n + 1, is_at=True) for n, action in enumerate(actions))


SYSCALLS = (
    Syscall("openat", 257, 56, _at(OPEN)),
    Syscall("openat2", 437, 437, _at(OPEN)),
    Syscall("open", 2, None, _plain(OPEN)),
    Syscall("newfstatat", 262, 79, _at(LOOK)),
    Syscall("statx", 332, 291, _at(LOOK)),
    Syscall("stat", 4, None, _plain(LOOK)),
    Syscall("lstat", 6, None, _plain(LOOK)),
    Syscall("faccessat", 269, 48, _at(LOOK)),
    Syscall("faccessat2", 439, 439, _at(LOOK)),
    Syscall("access", 21, None, _plain(LOOK)),
    Syscall("readlinkat", 267, 78, _at(LOOK)),
    Syscall("readlink", 89, None, _plain(LOOK)),
    Syscall("chdir", 80, 49, _plain(LOOK)),
    Syscall("execve", 59, 221, _plain(RUN)),
    Syscall("execveat", 322, 281, _at(RUN)),
    Syscall("creat", 85, None, _plain(WRITE)),
    Syscall("truncate", 76, 45, _plain(WRITE)),
    Syscall("mkdirat", 258, 34, _at(WRITE)),
    Syscall("mkdir", 83, None, _plain(WRITE)),
    Syscall("unlinkat", 263, 35, _at(WRITE)),
    Syscall("unlink", 87, None, _plain(WRITE)),
    Syscall("rmdir", 84, None, _plain(WRITE)),
    Syscall("fchmodat", 268, 53, _at(WRITE)),
    Syscall("chmod", 90, None, _plain(WRITE)),
    Syscall("renameat2", 316, 276, _at(MOVE, WRITE)),
    Syscall("renameat", 264, 38, _at(MOVE, WRITE)),
    Syscall("rename", 82, None, _plain(MOVE, WRITE)),
    Syscall("linkat", 265, 37, _at(READ, WRITE)),
    Syscall("link", 86, None, _plain(READ, WRITE)),
    Syscall("symlinkat", 266, 36, (Argument(SYMLINK, 2, is_at=True),)),
    Syscall("symlink", 88, None, (Argument(SYMLINK, 1),)),
    Syscall("connect", 42, 203, (Argument(CONNECT, 1),)),
    Syscall("ptrace", 101, 117, _plain(UNWATCHABLE)),
    Syscall("clone", 56, 220, _plain(UNWATCHABLE)),
    Syscall("chroot", 161, 51, _plain(UNWATCHABLE)),
    Syscall("mount", 165, 40, _plain(UNWATCHABLE)),
    Syscall("setns", 308, 268, _plain(UNWATCHABLE)),
)
# The calls that matter only with a flag, or only without it: its position, its bit, and which.
_AT_EMPTY_PATH, _CLONE_UNTRACED = 0x1000, 0x800000
_FLAGS = {
    "newfstatat": (3, _AT_EMPTY_PATH, False),  # with it, this is only fstat
    "statx": (2, _AT_EMPTY_PATH, False),
    "clone": (0, _CLONE_UNTRACED, True),  # a child that is to trace its parent, as a sanitizer's
}
_IO_URING_SETUP = 425  # a ring opens files with no call, so it is refused, as Docker refuses it


class Cpu(NamedTuple):
    """How a CPU makes a call. Registers are given by their position in what ptrace reads."""

    audit_arch: int
    registers: int  # how many there are
    number: int
    arguments: tuple[int, ...]
    instruction: int
    seccomp: int  # the number of that call


CPUS = {
    "x86_64": Cpu(0xC000003E, 27, 15, (14, 13, 12, 7, 9), 16, 317),
    "aarch64": Cpu(0xC00000B7, 34, 8, (0, 1, 2, 3, 4), 32, 277),
}

libc = ctypes.CDLL(None, use_errno=True)
libc.ptrace.argtypes = libc.prctl.argtypes = libc.syscall.argtypes = [ctypes.c_ulong] * 4
_PR_SET_NO_NEW_PRIVS, _SET_MODE_FILTER = 38, 1
# Without this flag, Linux before 5.16 takes a filter for a sandbox, and slows the CPU under it.
_SPEC_ALLOW = 4


def checked(result: int) -> None:
    """Raises the C library's error if `result` stands for one."""
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def prctl(option: int, first: int, second: int = 0) -> int:
    return int(libc.prctl(option, first, second, 0, ctypes.c_ulong(0)))


def by_number(machine: str) -> dict[int, Syscall]:
    return {n: call for call in SYSCALLS if (n := getattr(call, machine)) is not None}


def _filter(machine: str) -> bytes:
    """A BPF program over `struct seccomp_data`. A jump skips that many instructions."""
    load, if_equal, if_any_bit, answer = 0x20, 0x15, 0x45, 0x06
    allow, trace, enosys = ((answer, 0, 0, k) for k in (0x7FFF0000, 0x7FF00000, 0x00050026))
    program = [(load, 0, 0, 4), (if_equal, 1, 0, CPUS[machine].audit_arch), trace, (load, 0, 0, 0)]
    program += [(if_equal, 0, 1, _IO_URING_SETUP), enosys]
    for number, call in by_number(machine).items():
        then = [trace]
        if call.name in _FLAGS:
            position, bit, matters_with = _FLAGS[call.name]
            then = [(load, 0, 0, 16 + 8 * position), (if_any_bit, 0, 1, bit)]
            then += [trace, allow] if matters_with else [allow, trace]
        program += [(if_equal, 0, len(then), number), *then]
    return b"".join(struct.pack("HBBI", *each) for each in (*program, allow))


def install_filter(machine: str) -> None:
    """From now on, this process and all that it starts wait for their tracer at each such call."""
    program = ctypes.create_string_buffer(code := _filter(machine))
    header = ctypes.create_string_buffer(
        struct.pack("HP", len(code) // 8, ctypes.addressof(program))
    )
    checked(prctl(_PR_SET_NO_NEW_PRIVS, 1))
    call, address = CPUS[machine].seccomp, ctypes.addressof(header)
    if libc.syscall(call, _SET_MODE_FILTER, _SPEC_ALLOW, address):  # which came in Linux 4.17
        checked(libc.syscall(call, _SET_MODE_FILTER, 0, address))
