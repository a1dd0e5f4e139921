"""Lists the GPU archs in the sections where nvcc and hipcc put device code."""

from __future__ import annotations

import mmap
import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from fa_cache.util.errors import DamagedError

NVIDIA_SECTIONS = (".nv_fatbin", "__nv_relfatbin", ".nv_fatb", ".nv_relf")  # PE cuts names short

AMD_SECTION = ".hip_fatbin"

_FATBIN_MAGIC = 0xBA55ED50
_FATBIN = struct.Struct("<IHHQ")  # magic, version, header size, size of its entries
# kind, header size, payload size, the minor and major of its code's format, arch, flags
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ")
_PREFIXES = {1: "compute", 2: "sm"}  # by kind; other kinds are for the link-time optimiser
_SUFFIXES = {1 << 20: "a", 1 << 21: "f"}  # by flag


def _read(file: BinaryIO, offset: int, layout: struct.Struct) -> tuple[int, ...]:
    file.seek(offset)
    data = file.read(layout.size)
    if len(data) < layout.size:
        raise DamagedError("its GPU code is cut off")
    return layout.unpack(data)


def _cuda_major(kind: int, minor: int, major: int, number: int) -> int:
    """The CUDA major that wrote some code, guessed from the version of its format.

    PTX 9 and ELF ABI 8 came with CUDA 13, though Blackwell had that ABI in 12.
    """
    if _PREFIXES[kind] == "compute":
        return major + 4
    return 13 if minor >= 8 and number < 100 else 12


def nvidia_code(file: BinaryIO, start: int, size: int) -> Iterator[tuple[str, int]]:
    """Each arch with its CUDA major. Only headers are read, so gigabytes cost no memory."""
    offset, end = start, start + size
    while offset + _FATBIN.size <= end:
        magic, _, header, length = _read(file, offset, _FATBIN)
        if magic != _FATBIN_MAGIC or header < _FATBIN.size:
            offset += 8  # the linker pads between objects
            continue
        entry, offset = offset + header, offset + header + length
        while entry < min(offset, end):
            kind, header, payload, minor, major, number, flags = _read(file, entry, _ENTRY)
            if kind in _PREFIXES:
                suffix = "".join(letter for flag, letter in _SUFFIXES.items() if flags & flag)
                yield f"{_PREFIXES[kind]}_{number}{suffix}", _cuda_major(kind, minor, major, number)
            entry += max(header, _ENTRY.size) + payload


_BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__"
_COMPRESSED = b"CCOB"
_COMPRESSED_HEADER = {1: 20, 2: 24, 3: 32}  # its size, by version
_BUNDLE_ALIGNMENT = 4096
_LONGEST_HEADER = 1 << 16


def _bundle_targets(bundle: bytes) -> Iterator[str]:
    (count,), offset = struct.unpack_from("<Q", bundle, len(_BUNDLE)), len(_BUNDLE) + 8
    for _ in range(count):
        (length,), offset = struct.unpack_from("<16xQ", bundle, offset), offset + 24
        name, offset = bundle[offset : offset + length].decode(), offset + length
        if "-gfx" in name:  # hipv4-amdgcn-amd-amdhsa--gfx942:xnack-
            yield name[name.index("-gfx") + 1 :]


def _decompressed_start(data: bytes | mmap.mmap, at: int) -> bytes:
    import zstandard

    version, method = struct.unpack_from("<HH", data, at + len(_COMPRESSED))
    if version not in _COMPRESSED_HEADER or method > 1:
        return b""
    start = at + _COMPRESSED_HEADER[version]
    packed = data[start : start + 4 * _LONGEST_HEADER]  # more than one block of either
    try:
        if method == 0:
            return zlib.decompressobj().decompress(packed, _LONGEST_HEADER)
        return zstandard.ZstdDecompressor().stream_reader(packed).read(_LONGEST_HEADER)
    except (zlib.error, zstandard.ZstdError):  # those four bytes were chance
        return b""


def amd_archs(data: bytes | mmap.mmap, start: int, size: int) -> Iterator[str]:
    """Each arch in a section of clang's offload bundles, of which each source file has one."""
    for magic in (_BUNDLE, _COMPRESSED):
        at = start - 1
        while (at := data.find(magic, at + 1, start + size)) >= 0:
            if (at - start) % _BUNDLE_ALIGNMENT:
                continue
            plain = (
                data[at : at + _LONGEST_HEADER]
                if magic == _BUNDLE
                else _decompressed_start(data, at)
            )
            if plain.startswith(_BUNDLE):
                yield from _bundle_targets(plain)
