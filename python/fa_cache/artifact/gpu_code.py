"""Reads the sections where nvcc and hipcc put device code."""

from __future__ import annotations

import re
import struct
import zlib
from collections.abc import Container, Iterator
from typing import NamedTuple

from fa_cache.artifact.reader import Reader
from fa_cache.util.errors import DamagedError

NVIDIA_SECTIONS = (".nv_fatbin", "__nv_relfatbin", ".nv_fatb", ".nv_relf")  # PE cuts names short

AMD_SECTION = ".hip_fatbin"

MOST_ARCHS = 1000  # in one file

_FATBIN_MAGIC = 0xBA55ED50
_FATBIN = struct.Struct("<IHHQ")  # magic, version, header size, size of its entries
_ENTRY = struct.Struct("<H2xIQI4xHHI8xQ8xQ")  # the fields of `_Entry`, but for the last
_PREFIXES = {1: "compute", 2: "sm"}  # by kind; other kinds are for the link-time optimiser
_SUFFIXES = {1 << 20: "a", 1 << 21: "f"}  # by flag
_LZ4, _ZSTD = 1 << 13, 1 << 15  # flags: CUDA 12 compresses with the first, and 13 with the second
_LARGEST_CUBIN = 1 << 27  # that is taken out of a library; LZ4 holds it in memory three times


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


def _entries(reader: Reader, start: int, size: int) -> Iterator[_Entry]:
    """The PTX and the machine code. Only headers are read, so gigabytes cost no memory."""
    offset, end = start, start + size
    while offset + _FATBIN.size <= end:
        magic, _, header, length = reader.unpack(_FATBIN, offset)
        if magic != _FATBIN_MAGIC or header < _FATBIN.size:
            offset += 8  # the linker pads between objects
            continue
        at, offset = offset + header, offset + header + length
        while at < min(offset, end):
            entry = _Entry._make((*reader.unpack(_ENTRY, at), at))
            if entry.kind in _PREFIXES:
                yield entry
            at += max(entry.header_size, _ENTRY.size) + entry.size


def _from_zstd(data: bytes, size: int) -> bytes:
    import zstandard

    try:
        return zstandard.ZstdDecompressor().stream_reader(data).read(size + 1)
    except zstandard.ZstdError as error:
        raise DamagedError(f"its GPU code cannot be decompressed: {error}") from None


def _from_lz4(data: bytes, size: int) -> bytes:
    import lz4.block

    try:
        return bytes(lz4.block.decompress(data, size))
    except lz4.block.LZ4BlockError as error:
        raise DamagedError(f"its GPU code cannot be decompressed: {error}") from None


def _payload(reader: Reader, entry: _Entry) -> bytes:
    start, size = entry.offset + entry.header_size, entry.uncompressed_size
    if not entry.flags & (_ZSTD | _LZ4):
        return reader.read(start, entry.size)
    reader.count(size)
    decompress = _from_zstd if entry.flags & _ZSTD else _from_lz4
    code = decompress(reader.read(start, min(entry.size, entry.compressed_size)), size)
    if len(code) != size:
        raise DamagedError("its GPU code is not of the size that it claims")
    return code


def _cuda_major(reader: Reader, entry: _Entry) -> int:
    """The CUDA major that wrote an entry.

    PTX 9 and ELF ABI 8 came with CUDA 13. Blackwell had that ABI in 12 already, but a cubin of it
    names its compiler's release, and only 12 compresses with LZ4 by default.
    """
    if _PREFIXES[entry.kind] == "compute":
        return entry.major + 4
    if entry.minor < 8 or entry.number < 100:
        return 13 if entry.minor >= 8 else 12
    release = not entry.flags & _LZ4 and re.search(rb"release (\d{1,3})\.", _payload(reader, entry))
    return int(release[1]) if release else 12


def nvidia_code(reader: Reader, start: int, size: int) -> Iterator[tuple[str, int]]:
    """Each arch in a section of fatbins, with its CUDA major."""
    kinds = {}
    for entry in _entries(reader, start, size):
        kinds[entry.arch, entry.major, entry.minor] = entry
        if len(kinds) > MOST_ARCHS:
            raise DamagedError(f"it has code for more than {MOST_ARCHS} archs")
    return ((entry.arch, _cuda_major(reader, entry)) for entry in kinds.values())


def cubins(
    reader: Reader, start: int, size: int, archs: Container[str]
) -> Iterator[tuple[str, bytes]]:
    """Each cubin for one of `archs` in a section of fatbins, with its arch."""
    for entry in _entries(reader, start, size):
        if entry.arch in archs:
            if max(entry.size, entry.uncompressed_size) > _LARGEST_CUBIN:
                raise DamagedError("its GPU code claims an impossible size")
            yield entry.arch, _payload(reader, entry)


_BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__"
_COMPRESSED = b"CCOB"
_COMPRESSED_HEADER = {1: 20, 2: 24, 3: 32}  # its size, by version
_BUNDLE_ALIGNMENT = 4096
_LONGEST_HEADER = 1 << 16
_LONGEST_TARGET = 4096


def _bundle_targets(bundle: bytes) -> Iterator[str]:
    (count,), offset = struct.unpack_from("<Q", bundle, len(_BUNDLE)), len(_BUNDLE) + 8
    for _ in range(count):
        (length,), offset = struct.unpack_from("<16xQ", bundle, offset), offset + 24
        if length > _LONGEST_TARGET:
            raise DamagedError("its GPU code names an impossible target")
        name, offset = bundle[offset : offset + length].decode(), offset + length
        if "-gfx" in name:  # hipv4-amdgcn-amd-amdhsa--gfx942:xnack-
            yield name[name.index("-gfx") + 1 :]


def _decompressed_start(data: bytes) -> bytes:
    import zstandard

    version, method = struct.unpack_from("<HH", data, len(_COMPRESSED))
    if version not in _COMPRESSED_HEADER or method > 1:
        return b""
    packed = data[_COMPRESSED_HEADER[version] :]
    try:
        if method == 0:
            return zlib.decompressobj().decompress(packed, _LONGEST_HEADER)
        return zstandard.ZstdDecompressor().stream_reader(packed).read(_LONGEST_HEADER)
    except (zlib.error, zstandard.ZstdError):  # those four bytes were chance
        return b""


def amd_archs(reader: Reader, start: int, size: int) -> Iterator[str]:
    """Each arch in a section of clang's offload bundles, of which each source file has one."""
    end = start + size
    for at in range(start, end, _BUNDLE_ALIGNMENT):
        bundle = reader.read(at, min(end - at, len(_BUNDLE)))
        if bundle == _BUNDLE:
            bundle = reader.read(at, min(end - at, _LONGEST_HEADER))
        elif bundle.startswith(_COMPRESSED):  # it takes more than one block of either method
            bundle = _decompressed_start(reader.read(at, min(end - at, 4 * _LONGEST_HEADER)))
        if bundle.startswith(_BUNDLE):
            yield from _bundle_targets(bundle)
