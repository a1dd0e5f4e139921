"""Reads an ELF file's sections and tables."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from fa_cache.artifact.reader import Reader
from fa_cache.util.errors import DamagedError

ELF_MAGIC = b"\x7fELF"
MOST_TAGS = 10_000
LONGEST_NAME = 4096  # a longer one is cut short

OBJECT_FILE = 1  # a type of file
CUDA, AMDGPU = 190, 224  # machines
# Types of section.
PROGBITS, DYNAMIC, _NOBITS, DYNAMIC_SYMBOLS, VERSIONS_NEEDED = 1, 6, 8, 11, 0x6FFFFFFE
NEEDED, SONAME, RPATH, RUNPATH = 1, 14, 15, 29  # dynamic tags


class Header(NamedTuple):
    abi_version: int
    type: int
    machine: int
    sections_at: int
    flags: int
    section_size: int  # of each section's header
    section_count: int
    names_section: int  # the number of the section that has the names of all


class Section(NamedTuple):
    name: str
    type: int
    offset: int
    size: int  # in the file
    link: int  # the number of its string table


class Elf:
    """An ELF file's header, its sections, and the few tables in them that we need.

    pyelftools is not used, because it trusts every count and size in the file.
    """

    def __init__(self, reader: Reader) -> None:
        start = reader.read(0, min(reader.size, 64))
        if not re.match(ELF_MAGIC + b"[\1\2][\1\2]", start):
            raise DamagedError("it has no ELF header")
        order, word = "<" if start[5] == 1 else ">", "I" if start[4] == 1 else "Q"
        skipped = 4 + 2 * struct.calcsize(word)  # the version, the entry point and the segments
        header = struct.Struct(f"{order}8xB7xHH{skipped}x{word}I6xHHH")
        self.reader, self.header = reader, Header(*reader.unpack(header, 0))
        self._section = struct.Struct(f"{order}II4{word}I")
        self._tag = struct.Struct(f"{order}2{word}")
        self._symbol = struct.Struct(f"{order}I{'10xH' if word == 'I' else '2xH16x'}")
        self._record = struct.Struct(f"{order}8xII")  # a value, and the step to the next record

    def section(self, number: int, names: Section | None = None) -> Section:
        """The section of that number. It has a name only if the table of `names` is given."""
        at = self.header.sections_at + number * self.header.section_size
        name, kind, _, _, offset, size, link = self.reader.unpack(self._section, at)
        size = 0 if kind == _NOBITS else size
        return Section(self.string(names, name) if names else "", kind, offset, size, link)

    def sections(self) -> Iterator[Section]:
        if not self.header.sections_at:
            return
        if self.header.section_size < self._section.size:
            raise DamagedError("its section headers overlap")
        first = self.section(0)  # holds the two numbers, if they are too large for the header
        number = self.header.names_section
        names = self.section(first.link if number == 0xFFFF else number)
        for number in range(self.header.section_count or first.size):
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

    def undefined_symbols(self, table: Section) -> Iterator[str]:
        """The names in a table of symbols that have no section, so that another file must."""
        names, data = self.section(table.link), self.data(table)
        whole = data[: len(data) - len(data) % self._symbol.size]
        symbols = self._symbol.iter_unpack(whole)
        return (self.string(names, name) for name, section in symbols if name and not section)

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
