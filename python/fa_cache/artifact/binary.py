"""Reads from the binaries themselves what they were built for and what they need."""

from __future__ import annotations

import os
import re
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fa_cache.artifact import gpu_code, pe
from fa_cache.artifact.elf import (
    AMDGPU,
    CUDA,
    DYNAMIC,
    DYNAMIC_SYMBOLS,
    ELF_MAGIC,
    LONGEST_NAME,
    MOST_TAGS,
    NEEDED,
    OBJECT_FILE,
    PROGBITS,
    RPATH,
    RUNPATH,
    SONAME,
    VERSIONS_NEEDED,
    Elf,
)
from fa_cache.artifact.reader import LARGEST_READ, Reader, damage_as
from fa_cache.target.version import Version
from fa_cache.util import files
from fa_cache.util.errors import DamagedError

_ARCHIVE = b"!<arch>\n"
_MACHINES = {3: "i686", 21: "ppc64le", 62: "x86_64", 183: "aarch64"}
_SYMBOL_VERSION = re.compile(r"(GLIBC|GLIBCXX|CXXABI)_(\d+(?:\.\d+)+)")
_NAMED_VERSIONS = {"GLIBC_ABI_DT_RELR": "GLIBC_2.36"}


@dataclass
class Binaries:
    """The facts that were read from all the binaries of a folder."""

    systems: set[str] = field(default_factory=set)
    machines: set[str] = field(default_factory=set)
    archs: dict[str, set[str]] = field(default_factory=dict)  # of each file that has GPU code
    cubins: dict[str, str] = field(default_factory=dict)  # the arch of each file that is one
    minimums: dict[str, Version] = field(default_factory=dict)  # of glibc, glibcxx and cxxabi
    libraries: set[str] = field(default_factory=set)  # needed, and not in the folder
    cuda_major: int = 0  # a guess, for when nobody saw the compiler
    cxx11_abi: bool | None = None  # None: no symbol tells
    has_objects: bool = False  # unlinked code, whose minimums are not written down yet

    def add_arch(self, name: str, arch: str) -> None:
        """Notes that the file `name` has GPU code for `arch`."""
        self.archs.setdefault(name, set()).add(arch)
        if len(self.archs[name]) > gpu_code.MOST_ARCHS:
            raise DamagedError(f"it has code for more than {gpu_code.MOST_ARCHS} archs")

    def need(self, symbol_version: str) -> None:
        """Notes that a binary refers to a version such as GLIBC_2.34."""
        if match := _SYMBOL_VERSION.fullmatch(_NAMED_VERSIONS.get(symbol_version, symbol_version)):
            name = match[1].lower()
            self.minimums[name] = max(self.minimums.get(name, Version()), Version.parse(match[2]))


def _archive_members(archive: Reader) -> Iterator[Reader]:
    """The ELF files in a static library."""
    at = len(_ARCHIVE)
    while at + 60 <= archive.size:
        size, at = int(archive.read(at + 48, 10)), at + 60
        if not 0 <= size <= archive.size - at:
            raise DamagedError("one of its members is cut off")
        if archive.read(at, min(size, len(ELF_MAGIC))) == ELF_MAGIC:
            yield Reader(archive.file, at, size)
        at += size + size % 2


def _read_nvidia_code(reader: Reader, name: str, start: int, size: int, found: Binaries) -> None:
    for arch, cuda in gpu_code.nvidia_code(reader, start, size):
        found.add_arch(name, arch)
        found.cuda_major = max(found.cuda_major, cuda)


def _read_pe(reader: Reader, name: str, found: Binaries) -> None:
    if headers := pe.read(reader):
        found.systems.add("windows")
        found.machines.add(headers[0])
        for section, start, size in headers[1]:
            if section in gpu_code.NVIDIA_SECTIONS:
                _read_nvidia_code(reader, name, start, size, found)


def _arch_of_cubin(elf: Elf) -> str:
    """A cubin's arch, which moved to the second byte of its flags with ABI version 8."""
    flags, version = elf.header.flags, elf.header.abi_version
    return f"sm_{(flags >> 8 if version >= 8 else flags) & 0xFF}"


def _read_elf(reader: Reader, name: str, found: Binaries) -> None:
    elf = Elf(reader)
    machine = elf.header.machine
    if machine == CUDA:
        found.cubins[name] = _arch_of_cubin(elf)
    if machine in (CUDA, AMDGPU):
        return
    found.systems.add("linux")
    found.machines.add(_MACHINES.get(machine, f"ELF machine {machine}"))
    found.has_objects |= elf.header.type == OBJECT_FILE
    for section in elf.sections():
        if section.name in gpu_code.NVIDIA_SECTIONS:
            _read_nvidia_code(reader, name, section.offset, section.size, found)
        elif section.name == gpu_code.AMD_SECTION:
            found.archs.setdefault(name, set())
            for arch in gpu_code.amd_archs(reader, section.offset, section.size):
                found.add_arch(name, arch)
        elif section.type == DYNAMIC:
            names = elf.section(section.link)
            found.libraries |= {elf.string(names, at) for at in elf.tags(section, NEEDED)}
            if len(found.libraries) > MOST_TAGS:
                raise DamagedError(f"it needs more than {MOST_TAGS} libraries")
        elif section.type == VERSIONS_NEEDED:
            for version in elf.versions_needed(section):
                found.need(version)
        elif section.name == ".dynstr":
            symbols = elf.data(section)
            if b"__cxx11" in symbols or b"B5cxx11" in symbols:
                found.cxx11_abi = True
            elif b"\0_ZNSs" in symbols and found.cxx11_abi is None:  # the old std::string
                found.cxx11_abi = False


def cubins_in(library: Path, archs: Container[str]) -> Iterator[tuple[str, bytes]]:
    """Each cubin for one of `archs` in a Linux library, with its arch."""
    with library.open("rb") as file, damage_as("its library is damaged"):
        reader = Reader(file)
        for section in Elf(reader).sections():
            if section.name == gpu_code.NVIDIA_SECTIONS[0]:
                yield from gpu_code.cubins(reader, section.offset, section.size, archs)


def is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(ELF_MAGIC)) == ELF_MAGIC


def imported_symbols(path: Path) -> set[str]:
    """The symbols that a library or a program takes from others; none for any other file."""
    if not is_elf(path):
        return set()
    with path.open("rb") as file, damage_as(f"{path.name} is a damaged binary"):
        elf = Elf(Reader(file))
        tables = [each for each in elf.sections() if each.type == DYNAMIC_SYMBOLS]
        return {name for table in tables for name in elf.undefined_symbols(table)}


class RunPath(NamedTuple):
    text: bytes
    offset: int  # in the file
    capacity: int  # the length of the longest text that fits there


def _dynamic_string(path: Path, *tags: int) -> tuple[bytes, int, int] | None:
    """The string of a library's first such tag, as its table, the table's offset and its own."""
    with path.open("rb") as file, suppress(DamagedError), damage_as(path.name):
        elf = Elf(Reader(file))
        for section in elf.sections():
            for at in elf.tags(section, *tags) if section.type == DYNAMIC else ():
                table = elf.section(section.link)
                return (elf.data(table), table.offset, at) if at < table.size else None
    return None


def soname(path: Path) -> str:
    """The name that a program linked to this shared library will load it by, if it has one."""
    table, _, at = _dynamic_string(path, SONAME) or (b"", 0, 0)
    return os.fsdecode(table[at : table.find(0, at)])


def run_path(path: Path) -> RunPath | None:
    """The RUNPATH or RPATH of a library or a program."""
    if not (found := _dynamic_string(path, RUNPATH, RPATH)):
        return None
    table, offset, at = found
    text = table[at : table.find(0, at)]
    rest = table[at + len(text) :]
    return RunPath(text, offset + at, len(text) + len(rest) - len(rest.lstrip(b"\0")) - 1)


def constants(path: Path) -> Iterator[bytes]:
    """The parts of a binary file that hold its program's strings, and not debug information."""
    with path.open("rb") as file, suppress(DamagedError), damage_as(path.name):
        magic = file.read(len(_ARCHIVE))
        if magic != _ARCHIVE and not magic.startswith(ELF_MAGIC):
            yield from files.chunks(path)
            return
        for member in _archive_members(Reader(file)) if magic == _ARCHIVE else [Reader(file)]:
            for name, kind, start, size, _ in Elf(member).sections():
                if kind == PROGBITS and name.startswith((".rodata", ".data")):
                    # The parts overlap, so that each path is whole in one of them.
                    for at in range(0, size, LARGEST_READ - LONGEST_NAME):
                        yield member.read(start + at, min(size - at, LARGEST_READ))


def inspect(root: Path) -> Binaries:
    """Reads every library, program and archive of objects under `root`."""
    found, names = Binaries(), files.walk(root)
    for name in names:
        if (root / name).is_symlink() or not (root / name).is_file():
            continue
        with (root / name).open("rb") as file, damage_as(f"{name} is a damaged binary"):
            magic = file.read(len(_ARCHIVE))
            if magic.startswith(ELF_MAGIC):
                _read_elf(Reader(file), name, found)
            elif magic.startswith(pe.MAGIC):
                _read_pe(Reader(file), name, found)
            elif magic == _ARCHIVE:
                for member in _archive_members(Reader(file)):
                    _read_elf(member, name, found)
    found.libraries -= {name.rpartition("/")[2] for name in names}
    return found
