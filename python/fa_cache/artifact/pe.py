"""The little that must be read from a Windows binary: its machine and its sections."""

from __future__ import annotations

import struct

from fa_cache.artifact.reader import Reader

MAGIC = b"MZ"
_MACHINES = {0x8664: "x86_64", 0xAA64: "aarch64", 0x14C: "i686"}
_HEADER = struct.Struct("<4sHH12xH2x")  # signature, machine, sections, optional header's size
_SECTION = struct.Struct("<8sI4xII16x")  # name, size in memory, size in the file, offset


def read(reader: Reader) -> tuple[str, list[tuple[str, int, int]]] | None:
    """The machine, and each section's name, offset and size. None if it is no Windows binary."""
    at = int.from_bytes(reader.read(0x3C, 4), "little") if reader.size >= 0x40 else reader.size
    if at + _HEADER.size > reader.size:
        return None
    signature, machine, count, optional = reader.unpack(_HEADER, at)
    if signature != b"PE\0\0":
        return None
    table = reader.read(at + _HEADER.size + optional, count * _SECTION.size)
    return _MACHINES.get(machine, hex(machine)), [
        (name.rstrip(b"\0").decode("latin-1"), offset, min(size, stored))
        for name, size, stored, offset in _SECTION.iter_unpack(table)
    ]
