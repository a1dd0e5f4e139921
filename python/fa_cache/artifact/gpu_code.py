"""Reads the sections where nvcc and hipcc put device code."""

from __future__ import annotations

import mmap
import re
import struct
import zlib
from collections.abc import Container, Iterator
from typing import BinaryIO, NamedTuple

from fa_cache.util.errors import DamagedError

NVIDIA_SECTIONS = (".nv_fatbin", "__nv_relfatbin", ".nv_fatb", ".nv_relf")  # PE cuts names short

AMD_SECTION = ".hip_fatbin"

_FATBIN_MAGIC = 0xBA55ED50
_FATBIN = struct.Struct("<IHHQ")  # magic, version, header size, size of its entries
_ENTRY = struct.Struct("<H2xIQI4xHHI8xQ8xQ")  # the fields of `_Entry`, but for the last
_PREFIXES = {1: "compute", 2: "sm"}  # by kind; other kinds are for the link-time optimiser
_SUFFIXES = {1 << 20: "a", 1 << 21: "f"}  # by flag
_LZ4, _ZSTD = 1 << 13, 1 << 15  # flags: CUDA 12 compresses with the first, and 13 with the second
_LARGEST_CUBIN = 1 << 28


class _Entry(NamedTuple):
    """The header of one arch's code in a fatbin."""

    kind: int
    header_size: int
    size: int
    compressed_size: int
    minor: int  # of its code's format
    major: int
    number: int  # of its arch
    flags: int
    uncompressed_size: int
    offset: int

    @property
    def arch(self) -> str:
        suffix = "".join(letter for flag, letter in _SUFFIXES.items() if self.flags & flag)
        return f"{_PREFIXES[self.kind]}_{self.number}{suffix}"


def _read(file: BinaryIO, offset: int, layout: struct.Struct) -> tuple[int, ...]:
    file.seek(offset)
    data = file.read(layout.size)
    if len(data) < layout.size:
        raise DamagedError("its GPU code is cut off")
    return layout.unpack(data)


def _entries(file: BinaryIO, start: int, size: int) -> Iterator[_Entry]:
    """The PTX and the machine code. Only headers are read, so gigabytes cost no memory."""
    offset, end = start, start + size
    while offset + _FATBIN.size <= end:
        magic, _, header, length = _read(file, offset, _FATBIN)
        if magic != _FATBIN_MAGIC or header < _FATBIN.size:
            offset += 8  # the linker pads between objects
            continue
        at, offset = offset + header, offset + header + length
        while at < min(offset, end):
            entry = _Entry._make((*_read(file, at, _ENTRY), at))
            if entry.kind in _PREFIXES:
                yield entry
            at += max(entry.header_size, _ENTRY.size) + entry.size


def _from_zstd(data: bytes, size: int) -> bytes:
    import zstandard

    try:
        return zstandard.ZstdDecompressor().stream_reader(data).read(size)
    except zstandard.ZstdError as error:
        raise DamagedError(f"its GPU code cannot be decompressed: {error}") from None


def _from_lz4(data: bytes, size: int) -> bytes:
    import lz4.block

    try:
        return bytes(lz4.block.decompress(data, size))
    except lz4.block.LZ4BlockError as error:
        raise DamagedError(f"its GPU code cannot be decompressed: {error}") from None


def _payload(file: BinaryIO, entry: _Entry) -> bytes:
    if max(entry.size, entry.uncompressed_size) > _LARGEST_CUBIN:
        raise DamagedError("its GPU code claims an impossible size")
    file.seek(entry.offset + entry.header_size)
    data, size = file.read(entry.size), entry.uncompressed_size
    if entry.flags & _ZSTD:
        return _from_zstd(data[: entry.compressed_size], size)
    return _from_lz4(data[: entry.compressed_size], size) if entry.flags & _LZ4 else data


def _cuda_major(file: BinaryIO, entry: _Entry) -> int:
    """The CUDA major that wrote an entry.

    PTX 9 and ELF ABI 8 came with CUDA 13. Blackwell had that ABI in 12 already, but a cubin of it
    names its compiler's release, and only 12 compresses with LZ4 by default.
    """
    if _PREFIXES[entry.kind] == "compute":
        return entry.major + 4
    if entry.minor < 8 or entry.number < 100:
        return 13 if entry.minor >= 8 else 12
    release = not entry.flags & _LZ4 and re.search(rb"release (\d+)\.", _payload(file, entry))
    return int(release[1]) if release else 12


def nvidia_code(file: BinaryIO, start: int, size: int) -> Iterator[tuple[str, int]]:
    """Each arch in a section of fatbins, with its CUDA major."""
    kinds = {(entry.arch, entry.major, entry.minor): entry for entry in _entries(file, start, size)}
    return ((entry.arch, _cuda_major(file, entry)) for entry in kinds.values())


def cubins(
    file: BinaryIO, start: int, size: int, archs: Container[str]
) -> Iterator[tuple[str, bytes]]:
    """Each cubin for one of `archs` in a section of fatbins, with its arch."""
    wanted = (entry for entry in _entries(file, start, size) if entry.arch in archs)
    return ((entry.arch, _payload(file, entry)) for entry in wanted)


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
