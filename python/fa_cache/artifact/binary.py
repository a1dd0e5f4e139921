"""Reads from the binaries themselves what they were built for and what they need."""

from __future__ import annotations

import io
import os
import re
import struct
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from fa_cache.artifact import gpu_code, pe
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

# Real binaries are far below these. They bound the time and memory that a damaged one can take.
_LARGEST_READ = 1 << 28
_MOST_READS = 2_000_000
_MOST_EXPANSION = 64  # all that is read and decompressed: this times its size, plus 512 MiB
_MOST_TAGS = 10_000
_LONGEST_NAME = 4096  # a longer one is cut short

_PROGBITS, _DYNAMIC, _NOBITS, _VERSIONS_NEEDED = 1, 6, 8, 0x6FFFFFFE  # types of section
_NEEDED, _SONAME, _RPATH, _RUNPATH = 1, 14, 15, 29  # dynamic tags


class Reader:
    """Reads a binary, or the part of a file that is one, without trusting its offsets and sizes."""

    def __init__(self, file: BinaryIO, start: int = 0, size: int | None = None) -> None:
        self.file, self.start = file, start
        self.size = file.seek(0, os.SEEK_END) if size is None else size
        self._reads_left = min(self.size, _MOST_READS)
        self._bytes_left = 2 * _LARGEST_READ + _MOST_EXPANSION * self.size

    def count(self, size: int) -> None:
        """Counts `size` bytes that are about to be read or decompressed against the limits."""
        self._reads_left -= 1
        self._bytes_left -= size
        if size > _LARGEST_READ:
            raise DamagedError("a part of it claims an impossible size")
        if self._reads_left < 0 or self._bytes_left < 0:
            raise DamagedError("it has more parts, or larger ones, than a real binary of its size")

    def read(self, offset: int, size: int) -> bytes:
        if offset + size > self.size:
            raise DamagedError("it is cut off, or points past its end")
        self.count(size)
        self.file.seek(self.start + offset)
        return self.file.read(size)

    def unpack(self, layout: struct.Struct, offset: int) -> tuple[Any, ...]:
        return layout.unpack(self.read(offset, layout.size))


class Section(NamedTuple):
    name: str
    type: int
    offset: int
    size: int  # in the file
    link: int  # the number of its string table


class Elf:
    """An ELF file's sections, and the few tables in them that we need.

    pyelftools reads only the header. Its sections trust every count and size in the file.
    """

    def __init__(self, reader: Reader) -> None:
        from elftools.common.utils import struct_parse
        from elftools.elf.structs import ELFStructs

        start = reader.read(0, min(reader.size, 64))
        if not re.match(_ELF + b"[\1\2][\1\2]", start):
            raise DamagedError("it has no ELF header")
        structs = ELFStructs(little_endian=start[5] == 1, elfclass=32 * start[4])
        structs.create_basic_structs()
        self.reader, self.header = reader, struct_parse(structs.Elf_Ehdr, io.BytesIO(start))
        order, word = "<" if start[5] == 1 else ">", "I" if start[4] == 1 else "Q"
        self._section = struct.Struct(f"{order}II4{word}I")
        self._tag = struct.Struct(f"{order}2{word}")
        self._record = struct.Struct(f"{order}8xII")  # a value, and the step to the next record

    def section(self, number: int, names: Section | None = None) -> Section:
        """The section of that number. It has a name only if the table of `names` is given."""
        at = self.header["e_shoff"] + number * self.header["e_shentsize"]
        name, kind, _, _, offset, size, link = self.reader.unpack(self._section, at)
        size = 0 if kind == _NOBITS else size
        return Section(self.string(names, name) if names else "", kind, offset, size, link)

    def sections(self) -> Iterator[Section]:
        if not self.header["e_shoff"]:
            return
        if self.header["e_shentsize"] < self._section.size:
            raise DamagedError("its section headers overlap")
        first = self.section(0)  # holds the two numbers, if they are too large for the header
        number = self.header["e_shstrndx"]
        names = self.section(first.link if number == 0xFFFF else number)
        for number in range(self.header["e_shnum"] or first.size):
            yield self.section(number, names)

    def data(self, section: Section) -> bytes:
        return self.reader.read(section.offset, section.size)

    def string(self, table: Section, at: int) -> str:
        if at > table.size:
            raise DamagedError("a name lies outside its table")
        text = self.reader.read(table.offset + at, min(table.size - at, _LONGEST_NAME))
        return text.partition(b"\0")[0].decode(errors="replace")

    def tags(self, dynamic: Section, *wanted: int) -> Iterator[int]:
        """The value of each dynamic tag that is one of `wanted`."""
        for number in range(_MOST_TAGS):
            tag, value = self.reader.unpack(self._tag, dynamic.offset + number * self._tag.size)
            if not tag:
                return
            if tag in wanted:
                yield value
        raise DamagedError(f"it has more than {_MOST_TAGS} dynamic tags")

    def _chain(self, at: int) -> Iterator[tuple[int, int]]:
        """The offset and the value of each record in a list of needed libraries or versions."""
        step = 1
        while step:
            value, step = self.reader.unpack(self._record, at)
            yield at, value
            at += step

    def versions_needed(self, section: Section) -> Iterator[str]:
        """Symbol versions such as GLIBC_2.34."""
        names = self.section(section.link)
        for library, to_versions in self._chain(section.offset) if section.size else ():
            for _, name in self._chain(library + to_versions):
                yield self.string(names, name)


@contextmanager
def damage_as(cause: str) -> Iterator[None]:
    """Turns a failure to parse a binary into a DamagedError that starts with `cause`."""
    from elftools.common.exceptions import ELFError

    try:
        yield
    except (ELFError, ValueError, struct.error, DamagedError) as error:
        raise DamagedError(f"{cause}: {error}") from None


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
        if archive.read(at, min(size, len(_ELF))) == _ELF:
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
    """Its place in the flags changed with version 8."""
    flags, version = elf.header["e_flags"], elf.header["e_ident"]["EI_ABIVERSION"]
    return f"sm_{(flags >> 8 if version >= 8 else flags) & 0xFF}"


def _read_elf(reader: Reader, name: str, found: Binaries) -> None:
    elf = Elf(reader)
    machine = elf.header["e_machine"]
    if machine == "EM_CUDA":
        found.cubins[name] = _arch_of_cubin(elf)
    if machine in _GPU_MACHINES:
        return
    found.systems.add("linux")
    found.machines.add(_MACHINES.get(machine, str(machine)))
    found.has_objects |= elf.header["e_type"] == "ET_REL"
    for section in elf.sections():
        if section.name in gpu_code.NVIDIA_SECTIONS:
            _read_nvidia_code(reader, name, section.offset, section.size, found)
        elif section.name == gpu_code.AMD_SECTION:
            found.archs.setdefault(name, set())
            for arch in gpu_code.amd_archs(reader, section.offset, section.size):
                found.add_arch(name, arch)
        elif section.type == _DYNAMIC:
            names = elf.section(section.link)
            found.libraries |= {elf.string(names, at) for at in elf.tags(section, _NEEDED)}
            if len(found.libraries) > _MOST_TAGS:
                raise DamagedError(f"it needs more than {_MOST_TAGS} libraries")
        elif section.type == _VERSIONS_NEEDED:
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
        return file.read(len(_ELF)) == _ELF


class RunPath(NamedTuple):
    text: bytes
    offset: int  # in the file
    room: int  # the length of the longest text that fits there


def _dynamic_string(path: Path, *tags: int) -> tuple[bytes, int, int] | None:
    """For a library's first such tag: its string table, that table's offset, and the string's."""
    with path.open("rb") as file, suppress(DamagedError), damage_as(path.name):
        elf = Elf(Reader(file))
        for section in elf.sections():
            for at in elf.tags(section, *tags) if section.type == _DYNAMIC else ():
                table = elf.section(section.link)
                return (elf.data(table), table.offset, at) if at < table.size else None
    return None


def soname(path: Path) -> str:
    """The name that a program linked to this shared library will load it by, if it has one."""
    table, _, at = _dynamic_string(path, _SONAME) or (b"", 0, 0)
    return os.fsdecode(table[at : table.find(0, at)])


def run_path(path: Path) -> RunPath | None:
    """The RUNPATH or RPATH of a library or a program."""
    if not (found := _dynamic_string(path, _RUNPATH, _RPATH)):
        return None
    table, offset, at = found
    text = table[at : table.find(0, at)]
    rest = table[at + len(text) :]
    return RunPath(text, offset + at, len(text) + len(rest) - len(rest.lstrip(b"\0")) - 1)


def constants(path: Path) -> Iterator[bytes]:
    """The parts of a binary file that hold its program's strings, and not debug information."""
    with path.open("rb") as file, suppress(DamagedError), damage_as(path.name):
        magic = file.read(len(_ARCHIVE))
        if magic != _ARCHIVE and not magic.startswith(_ELF):
            yield from files.chunks(path)
            return
        for member in _archive_members(Reader(file)) if magic == _ARCHIVE else [Reader(file)]:
            for name, kind, start, size, _ in Elf(member).sections():
                if kind == _PROGBITS and name.startswith((".rodata", ".data")):
                    # The parts overlap, so that each path is whole in one of them.
                    for at in range(0, size, _LARGEST_READ - _LONGEST_NAME):
                        yield member.read(start + at, min(size - at, _LARGEST_READ))


def inspect(root: Path) -> Binaries:
    """Reads every library, program and archive of objects under `root`."""
    found, names = Binaries(), files.walk(root)
    for name in names:
        if (root / name).is_symlink() or not (root / name).is_file():
            continue
        with (root / name).open("rb") as file, damage_as(f"{name} is a damaged binary"):
            magic = file.read(len(_ARCHIVE))
            if magic.startswith(_ELF):
                _read_elf(Reader(file), name, found)
            elif magic.startswith(pe.MAGIC):
                _read_pe(Reader(file), name, found)
            elif magic == _ARCHIVE:
                for member in _archive_members(Reader(file)):
                    _read_elf(member, name, found)
    found.libraries -= {name.rpartition("/")[2] for name in names}
    return found
