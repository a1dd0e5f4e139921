"""Reads from the binaries themselves what they were built for and what they need."""

from __future__ import annotations

import io
import mmap
import os
import re
import struct
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from fa_cache.artifact import cubin, gpu_code, pe
from fa_cache.target.version import Version
from fa_cache.util import files
from fa_cache.util.errors import DamagedError

_ELF, _ARCHIVE = b"\x7fELF", b"!<arch>\n"
_MACHINES = {
    "EM_X86_64": "x86_64",
    "EM_AARCH64": "aarch64",
    "EM_PPC64": "ppc64le",
    "EM_386": "i686",
}
_GPU_MACHINES = ("EM_CUDA", "EM_AMDGPU")
_SYMBOL_VERSION = re.compile(r"(GLIBC|GLIBCXX|CXXABI)_(\d+(?:\.\d+)+)")
_NAMED_VERSIONS = {"GLIBC_ABI_DT_RELR": "GLIBC_2.36"}


@dataclass
class Binaries:
    """What all the binaries of a folder say together."""

    systems: set[str] = field(default_factory=set)
    machines: set[str] = field(default_factory=set)
    archs: dict[str, set[str]] = field(default_factory=dict)  # of each file that has GPU code
    cubins: dict[str, str] = field(default_factory=dict)  # the arch of each file that is one
    minimums: dict[str, Version] = field(default_factory=dict)  # of glibc, glibcxx and cxxabi
    libraries: set[str] = field(default_factory=set)  # needed, and not in the folder
    cuda_major: int = 0  # a guess, for when nobody saw the compiler
    cxx11_abi: bool | None = None  # None: no symbol tells
    has_objects: bool = False  # unlinked code, whose minimums are not written down yet

    def need(self, symbol_version: str) -> None:
        """Notes that a binary refers to a version such as GLIBC_2.34."""
        if match := _SYMBOL_VERSION.fullmatch(_NAMED_VERSIONS.get(symbol_version, symbol_version)):
            name = match[1].lower()
            self.minimums[name] = max(self.minimums.get(name, Version()), Version.parse(match[2]))


def _archive_members(file: BinaryIO) -> Iterator[BinaryIO]:
    file.seek(len(_ARCHIVE))
    while len(header := file.read(60)) == 60:
        size = int(header[48:58])
        member = file.read(size + size % 2)
        if member.startswith(_ELF):
            yield io.BytesIO(member)


def _bytes_of(file: BinaryIO) -> bytes | mmap.mmap:
    if isinstance(file, io.BytesIO):
        return file.getvalue()
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _read_nvidia_code(file: BinaryIO, name: str, start: int, size: int, found: Binaries) -> None:
    for arch, cuda in gpu_code.nvidia_code(file, start, size):
        found.archs.setdefault(name, set()).add(arch)
        found.cuda_major = max(found.cuda_major, cuda)


def _read_pe(file: BinaryIO, name: str, found: Binaries) -> None:
    if headers := pe.read(file):
        found.systems.add("windows")
        found.machines.add(headers[0])
        for section, start, size in headers[1]:
            if section in gpu_code.NVIDIA_SECTIONS:
                _read_nvidia_code(file, name, start, size, found)


def _read_elf(file: BinaryIO, name: str, found: Binaries) -> None:
    from elftools.elf.elffile import ELFFile

    elf: Any = ELFFile(file)
    if elf["e_machine"] == "EM_CUDA":
        found.cubins[name] = cubin.arch_of(elf)
    if elf["e_machine"] in _GPU_MACHINES:
        return
    found.systems.add("linux")
    found.machines.add(_MACHINES.get(elf["e_machine"], str(elf["e_machine"])))
    found.has_objects |= elf["e_type"] == "ET_REL"
    for section in elf.iter_sections():
        if section.name in gpu_code.NVIDIA_SECTIONS:
            _read_nvidia_code(file, name, section["sh_offset"], section["sh_size"], found)
        elif section.name == gpu_code.AMD_SECTION:
            archs = gpu_code.amd_archs(_bytes_of(file), section["sh_offset"], section["sh_size"])
            found.archs.setdefault(name, set()).update(archs)
        elif section["sh_type"] == "SHT_DYNAMIC":
            found.libraries |= {tag.needed for tag in section.iter_tags("DT_NEEDED")}
        elif section["sh_type"] == "SHT_GNU_verneed":
            for _, versions in section.iter_versions():
                for version in versions:
                    found.need(version.name)
        elif section.name == ".dynstr":
            symbols = section.data()
            if b"__cxx11" in symbols or b"B5cxx11" in symbols:
                found.cxx11_abi = True
            elif b"\0_ZNSs" in symbols and found.cxx11_abi is None:  # the old std::string
                found.cxx11_abi = False


def cubins_in(library: Path, archs: Container[str]) -> Iterator[tuple[str, bytes]]:
    """Each cubin for one of `archs` in a Linux library, with its arch."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    with library.open("rb") as file:
        try:
            section: Any = ELFFile(file).get_section_by_name(gpu_code.NVIDIA_SECTIONS[0])
            if section is not None:
                yield from gpu_code.cubins(file, section["sh_offset"], section["sh_size"], archs)
        except (ELFError, ValueError, OverflowError) as error:
            raise DamagedError(f"its library is damaged: {error}") from None


def is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_ELF)) == _ELF


class RunPath(NamedTuple):
    text: bytes
    offset: int  # in the file
    room: int  # the length of the longest text that fits there


def _dynamic_strings(path: Path, *tags: str) -> Iterator[tuple[bytes, int, int]]:
    """For each such tag of a library: its string table, that table's offset, and the string's."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    with path.open("rb") as file, suppress(ELFError, ValueError, struct.error, OverflowError):
        elf: Any = ELFFile(file)
        for section in elf.iter_sections("SHT_DYNAMIC"):
            table = elf.get_section(section["sh_link"])
            for tag in section.iter_tags():
                if tag["d_tag"] in tags:
                    yield table.data(), table["sh_offset"], tag["d_val"]


def soname(path: Path) -> str:
    """The name that a program linked to this shared library will load it by, if it has one."""
    names = [table[at : table.find(0, at)] for table, _, at in _dynamic_strings(path, "DT_SONAME")]
    return os.fsdecode(names[0]) if names else ""


def run_path(path: Path) -> RunPath | None:
    """The RUNPATH or RPATH of a library or a program."""
    for table, offset, at in list(_dynamic_strings(path, "DT_RUNPATH", "DT_RPATH")):
        text = table[at : table.find(0, at)]
        rest = table[at + len(text) :]
        return RunPath(text, offset + at, len(text) + len(rest) - len(rest.lstrip(b"\0")) - 1)
    return None


def constants(path: Path) -> Iterator[bytes]:
    """The parts of a binary file that hold its program's strings, and not debug information."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    with path.open("rb") as file, suppress(ELFError, ValueError, struct.error, OverflowError):
        magic = file.read(len(_ARCHIVE))
        if magic != _ARCHIVE and not magic.startswith(_ELF):
            yield from files.chunks(path)
            return
        for member in _archive_members(file) if magic == _ARCHIVE else [file]:
            elf: Any = ELFFile(member)
            for section in elf.iter_sections("SHT_PROGBITS"):
                if section.name.startswith((".rodata", ".data")):
                    yield section.data()


def inspect(root: Path) -> Binaries:
    """Reads every library, program and archive of objects under `root`."""
    from elftools.common.exceptions import ELFError

    found, names = Binaries(), files.walk(root)
    for name in names:
        if (root / name).is_symlink() or not (root / name).is_file():
            continue
        with (root / name).open("rb") as file:
            magic = file.read(len(_ARCHIVE))
            try:
                if magic.startswith(_ELF):
                    _read_elf(file, name, found)
                elif magic.startswith(pe.MAGIC):
                    _read_pe(file, name, found)
                elif magic == _ARCHIVE:
                    for member in _archive_members(file):
                        _read_elf(member, name, found)
            except (ELFError, ValueError, struct.error, OverflowError, DamagedError) as error:
                raise DamagedError(f"{name} is a damaged binary: {error}") from None
    found.libraries -= {name.rpartition("/")[2] for name in names}
    return found
