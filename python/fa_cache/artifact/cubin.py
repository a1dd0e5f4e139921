"""Reads a cubin: the ELF file that holds machine code for one of NVIDIA's archs."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from fa_cache.target.version import Version
from fa_cache.util.errors import DamagedError

_KERNEL_INFO = ".nv.info."  # and the kernel's name: a section of attributes
_ATTRIBUTE = struct.Struct("<BBH")  # form, name, and a value or the size of one
_SIZED = 4  # the form whose value follows
_PARAMETER, _CUDA_VERSION = 0x17, 0x37


class KernelInfo(NamedTuple):
    first_parameter: int  # its size in bytes; 0 if the cubin does not say
    cuda: Version | None  # that compiled it


def arch_of(elf: Any) -> str:
    """The arch of a cubin that pyelftools has opened. Its place changed with version 8."""
    flags, version = elf["e_flags"], elf["e_ident"]["EI_ABIVERSION"]
    return f"sm_{(flags >> 8 if version >= 8 else flags) & 0xFF}"


def _sized_attributes(section: bytes) -> Iterator[tuple[int, bytes]]:
    offset = 0
    while offset < len(section):
        form, name, size = _ATTRIBUTE.unpack_from(section, offset)
        offset += _ATTRIBUTE.size
        if form == _SIZED:
            yield name, section[offset : offset + size]
            offset += size


def _kernel_info(section: bytes) -> KernelInfo:
    first_parameter, cuda = 0, None
    for name, value in _sized_attributes(section):
        if name == _CUDA_VERSION:
            cuda = Version(*divmod(struct.unpack("<I", value)[0], 10))
        elif name == _PARAMETER:
            position, bits = struct.unpack("<4xH2xI", value)
            first_parameter = bits >> 18 if position == 0 else first_parameter
    return KernelInfo(first_parameter, cuda)


def kernels_in(cubin: bytes) -> dict[str, KernelInfo]:
    """The kernels, by their mangled names."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        elf: Any = ELFFile(io.BytesIO(cubin))
        return {
            each.name.removeprefix(_KERNEL_INFO): _kernel_info(
                cubin[each["sh_offset"] : each["sh_offset"] + each["sh_size"]]
            )
            for each in elf.iter_sections()
            if each.name.startswith(_KERNEL_INFO)
        }
    except (ELFError, ValueError, struct.error, OverflowError) as error:
        raise DamagedError(f"one of its cubins is damaged: {error}") from None
