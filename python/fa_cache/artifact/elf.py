"""Reads an ELF file's sections and tables."""

from __future__ import annotations

import io
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from fa_cache.artifact.reader import Reader
from fa_cache.util.errors import DamagedError

ELF_MAGIC = b"\x7fELF"
MOST_TAGS = 10_000
LONGEST_NAME = 4096  # a longer one is cut short

PROGBITS, DYNAMIC, _NOBITS, VERSIONS_NEEDED = 1, 6, 8, 0x6FFFFFFE  # types of section
NEEDED, SONAME, RPATH, RUNPATH = 1, 14, 15, 29  # dynamic tags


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
        if not re.match(ELF_MAGIC + b"[\1\2][\1\2]", start):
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
        text = self.reader.read(table.offset + at, min(table.size - at, LONGEST_NAME))
        return text.partition(b"\0")[0].decode(errors="replace")

    def tags(self, dynamic: Section, *wanted: int) -> Iterator[int]:
        """The value of each dynamic tag that is one of `wanted`."""
        for number in range(MOST_TAGS):
            tag, value = self.reader.unpack(self._tag, dynamic.offset + number * self._tag.size)
            if not tag:
                return
            if tag in wanted:
                yield value
        raise DamagedError(f"it has more than {MOST_TAGS} dynamic tags")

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
