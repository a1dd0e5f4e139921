"""Reads a cubin: the ELF file that holds machine code for one of NVIDIA's archs."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from typing import NamedTuple

from fa_cache.artifact.elf import Elf, Section
from fa_cache.artifact.reader import Reader, damage_as
from fa_cache.target.version import Version
from fa_cache.util.errors import DamagedError

_KERNEL_INFO = ".nv.info."  # and the kernel's name: a section of attributes
_ATTRIBUTE = struct.Struct("<BBH")  # form, name, and a value or the size of one
_SIZED = 4  # the form whose value follows
_PARAMETER, _CUDA_VERSION = 0x17, 0x37
_MOST_KERNELS = 20_000


class KernelInfo(NamedTuple):
    first_parameter: int  # its size in bytes; 0 if the cubin does not say
    cuda: Version | None  # that compiled it


def _sized_attributes(reader: Reader, section: Section) -> Iterator[tuple[int, bytes]]:
    offset = section.offset
    while offset < section.offset + section.size:
        form, name, size = reader.unpack(_ATTRIBUTE, offset)
        offset += _ATTRIBUTE.size
        if form == _SIZED:
            yield name, reader.read(offset, size)
            offset += size


def _kernel_info(reader: Reader, section: Section) -> KernelInfo:
    first_parameter, cuda = 0, None
    for name, value in _sized_attributes(reader, section):
        if name == _CUDA_VERSION:
            cuda = Version(*divmod(struct.unpack("<I", value)[0], 10))
        elif name == _PARAMETER:
            position, bits = struct.unpack("<4xH2xI", value)
            first_parameter = bits >> 18 if position == 0 else first_parameter
    return KernelInfo(first_parameter, cuda)


def kernels_in(cubin: bytes) -> dict[str, KernelInfo]:
    """The kernels, by their mangled names."""
    reader, kernels = Reader(io.BytesIO(cubin)), {}
    with damage_as("one of its cubins is damaged"):
        for section in Elf(reader).sections():
            if section.name.startswith(_KERNEL_INFO):
                kernels[section.name.removeprefix(_KERNEL_INFO)] = _kernel_info(reader, section)
            if len(kernels) > _MOST_KERNELS:
                raise DamagedError(f"it has more than {_MOST_KERNELS} kernels")
    return kernels
