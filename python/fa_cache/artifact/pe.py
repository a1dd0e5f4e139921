"""The little that must be read from a Windows binary: its machine and its sections."""

from __future__ import annotations

import struct
from typing import BinaryIO

MAGIC = b"MZ"
_MACHINES = {0x8664: "x86_64", 0xAA64: "aarch64", 0x14C: "i686"}
_HEADER = struct.Struct("<4sHH12xH2x")  # signature, machine, sections, optional header's size
_SECTION = struct.Struct("<8sI4xII16x")  # name, size in memory, size in the file, offset


def read(file: BinaryIO) -> tuple[str, list[tuple[str, int, int]]] | None:
    """The machine, and each section's name, offset and size. None if it is no Windows binary."""
    file.seek(0x3C)
    file.seek(int.from_bytes(file.read(4), "little"))
    header = file.read(_HEADER.size)
    if len(header) < _HEADER.size or not header.startswith(b"PE\0\0"):
        return None
    _, machine, count, optional = _HEADER.unpack(header)
    file.seek(optional, 1)
    sections = [_SECTION.unpack(file.read(_SECTION.size)) for _ in range(count)]
    return _MACHINES.get(machine, hex(machine)), [
        (name.rstrip(b"\0").decode("latin-1"), offset, min(size, stored))
        for name, size, stored, offset in sections
    ]
