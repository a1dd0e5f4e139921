"""Which of its source's files a build used, so that any commit with the same ones can hit.

A manifest has a table of them, with answers such as `file src/api.h` and `exists src/new.h`.
"""

from __future__ import annotations

import base64
import json
import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath

from fa_cache.model.observations import Observed, Question
from fa_cache.source import submodules
from fa_cache.source.base import Source
from fa_cache.source.checkout import HARMLESS, Checkout, checkout_source, listed
from fa_cache.source.content import HEADER_SUFFIXES, exact_digest, is_generated, source_files
from fa_cache.source.download import RECEIPT
from fa_cache.util import files
from fa_cache.util.errors import FaCacheError

# Stores hold these names: that of the table's parts, and the kinds of its rows, each one word.
TABLE = "source files"
FILE, EXISTS, ENTRIES = "file", "exists", "entries"
TOP_ENTRIES = "top-entries"  # of a Python package's folder, as a list: see `_top_entries`
HEADERS = "headers"  # all their names, and all pins, for when compilers' searches were not seen
_PIN = "pin"  # a submodule's commit. If it is the same, so are the rows under it
_ONLY_PIN = "only-pin"  # the same, for a submodule whose rows are not all known

_PART = 4000  # characters
_MOST_PARTS = 150  # with more, a manifest could be too large
_LARGEST_TABLE = 64 << 20

README = re.compile(r"(?i)readme(\..*)?")
_OUTPUT_IN = {"build": r"lib|(bdist|lib|temp)\..*|scripts-.*", "dist": r".*\.(whl|tar\.gz)|\..*"}

Row = tuple[str, str]  # its kind, and a path within the source


def _pack(table: Mapping[str, str]) -> dict[str, str]:
    text = base64.b64encode(zlib.compress(files.canonical_json(table), 9)).decode()
    starts = enumerate(range(0, len(text), _PART))
    return {str(Question(TABLE, f"{n:03}")): text[at : at + _PART] for n, at in starts}


@lru_cache(maxsize=16)  # each commit that a piece was found to fit has a manifest with its table
def _unpack(text: str) -> dict[Row, str]:
    """The rows of a table. Raises ValueError if it is damaged."""
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(text), _LARGEST_TABLE)
        return {asked.partition(" ")[::2]: found for asked, found in json.loads(data).items()}
    except (zlib.error, AttributeError, RecursionError) as error:
        raise ValueError(error) from None


def _above(name: str) -> Iterator[str]:
    """`name`, and then each folder that it is in."""
    while name:
        yield name
        name = name.rpartition("/")[0]


def _outermost(pins: Mapping[str, str]) -> dict[str, str]:
    """Leaves out the submodules of submodules, which are not known unless those are initialised."""
    return {
        name: pin
        for name, pin in pins.items()
        if pins.keys().isdisjoint(_above(name.rpartition("/")[0]))
    }


def is_left_by_a_tool(path: Path) -> bool:
    """Whether `path`, at the top of a Python package's source, holds only a tool's files."""
    if (path / "pyvenv.cfg").exists() or (path / "CACHEDIR.TAG").exists():
        return True
    if path.suffix == ".egg-info":
        return not path.with_name("PKG-INFO").exists()  # an sdist's lists its files
    pattern = None if path.is_file() else _OUTPUT_IN.get(path.name)
    return bool(pattern and all(re.fullmatch(pattern, each.name) for each in path.glob("*")))


def describe_path(path: Path) -> str:
    """Whether there is a file or a folder at `path`, and if it is a link, its text."""
    link = f" by {path.readlink().as_posix()}" if path.is_symlink() else ""
    return ("folder" if path.is_dir() else "file" if path.exists() else "") + link


@dataclass(frozen=True)
class SourceFiles:
    """A source as a commit of it would have it: with no ignored file, and a submodule as a pin."""

    source: Source
    _answers: dict[Row, str] = field(default_factory=dict)

    @cached_property
    def ignored(self) -> frozenset[str]:
        """The files that a checkout may have and still count as its commit."""
        if not isinstance(source := self.source, Checkout):
            return frozenset()
        if source.revision:
            return source.harmless
        names = set(filter(HARMLESS.search, source.stamps))
        with suppress(FaCacheError):
            names -= set(listed(source.tree, ["."], "--recurse-submodules") if names else ())
        return frozenset(names)

    @cached_property
    def _hidden(self) -> set[str]:
        """The ignored files, and the folders that have no others."""
        hidden = {each for name in self.ignored for each in _above(name)}
        if hidden and isinstance(self.source, Checkout):
            for name in self.source.stamps.keys() - self.ignored:
                hidden.difference_update(_above(name))
        return hidden | {RECEIPT}

    @cached_property
    def _submodules(self) -> dict[str, str]:
        root = self.source.tree
        with suppress(FaCacheError):
            found = submodules.pins(root).items()
            return {path.relative_to(root).as_posix(): pin for path, pin in found if path != root}
        return {}

    @cached_property
    def _absent(self) -> set[str]:
        return {name for name in self._submodules if not any((self.source.tree / name).glob("*"))}

    def lacks(self, name: str) -> str:
        """The submodule that is not initialised, at or above the path `name`; "" for none."""
        return next(filter(self._absent.__contains__, _above(name)), "")

    def off_their_pins(self) -> list[tuple[str, str, str]]:
        """Each submodule that is at another commit than its pin, with both."""
        pins = {} if self.source.revision else self._submodules
        heads = {name: submodules.commit_of(self.source.tree / name) for name in pins}
        return [
            (name, heads[name], pin) for name, pin in pins.items() if heads[name] not in ("", pin)
        ]

    def indexes(self, *, only_of_absent: bool) -> list[Path]:
        """The files in which git has the pins of a checkout's submodules."""
        if not isinstance(source := self.source, Checkout):
            return []
        if only_of_absent and source.revision:  # which saves a hit from listing them
            return submodules.indexes(source.absent_submodules)
        names = self._absent if only_of_absent else self._submodules
        return submodules.indexes(map(source.tree.joinpath, names))

    @cached_property
    def pins(self) -> dict[str, str]:
        """The commit of each submodule that is not initialised, or is exactly at one."""
        pins = {}
        for name, pin in self._submodules.items():
            if self.source.revision or self.lacks(name):
                pins[name] = pin
            elif revision := checkout_source(self.source.tree / name).revision:
                pins[name] = str(revision.commit)
        return pins

    def digest(self, paths: Sequence[str] = (".",)) -> str:
        """A digest of all that git would record at or under `paths`."""
        scopes = [PurePosixPath(path) for path in paths]
        pins = {
            name: pin
            for name, pin in self.pins.items()
            if any(map(PurePosixPath(name).is_relative_to, scopes))
            or (self.lacks(name) and any(scope.is_relative_to(name) for scope in scopes))
        }
        left_out = {*pins, *self.ignored, RECEIPT}
        own = exact_digest(self.source.tree, paths, lambda n: left_out.isdisjoint(_above(n)))
        return files.digest([own, _outermost(pins)])

    def _top_entries(self, folder: str) -> str:
        """The names that a backend may find in a package's folder, less the README."""
        paths = (self.source.tree / folder).glob("[!.]*")
        kept = (p.name for p in paths if not is_generated(p) and not is_left_by_a_tool(p))
        names = (name for name in kept if str(PurePosixPath(folder, name)) not in self._hidden)
        return "/".join(sorted(name for name in names if not README.fullmatch(name)))

    def _find(self, kind: str, name: str) -> str:
        path = self.source.tree / name
        if name in self._hidden:
            return ""
        if kind == EXISTS:
            return str(path.exists()) if path.name == ".git" else describe_path(path)
        if kind == FILE and path.is_file():
            return files.checksum(path)[:16] + ("x" if path.stat().st_mode & 0o100 else "")
        if kind == TOP_ENTRIES:
            return self._top_entries(name)
        if kind == ENTRIES and path.is_dir():
            inside = (PurePosixPath(name, p.name) for p in path.iterdir() if not is_generated(p))
            names = sorted(set(map(str, inside)) - self._hidden)
            return files.digest([(each, self.answer(EXISTS, each)) for each in names], 16)
        if kind == HEADERS:
            names = [n for n in source_files(path) if Path(n).suffix in (*HEADER_SUFFIXES, "")]
            own = (
                n for n in names if n not in self._hidden and self.pins.keys().isdisjoint(_above(n))
            )
            return files.digest([[*own], _outermost(self.pins)], 16)
        return ""

    def answer(self, kind: str, name: str) -> str:
        if (kind, name) not in self._answers:
            self._answers[kind, name] = self._find(kind, name)
        return self._answers[kind, name]

    def _rows_for(self, kind: str, name: str) -> Iterator[Row]:
        for submodule in filter(self.pins.__contains__, _above(name)):
            yield (_ONLY_PIN if self.lacks(submodule) else _PIN), submodule
        if not self.lacks(name):
            absent = [each for each in _above(name) if not self.answer(EXISTS, each)]
            yield (EXISTS, absent[-1]) if absent else (kind, name)

    def table(self, used: Iterable[Row]) -> dict[str, str]:
        """What a manifest keeps of the rows that a build `used`; nothing if they are too many."""
        rows = {row for each in used for row in self._rows_for(*each)}
        table = {
            f"{kind} {name}": self.pins[name] if _PIN in kind else self.answer(kind, name)
            for kind, name in rows
            if kind != EXISTS or (FILE, name) not in rows or self.answer(kind, name) != "file"
        }
        return packed if len(packed := _pack(table)) <= _MOST_PARTS else {}

    def _differences(self, table: Mapping[Row, str]) -> Iterator[str]:
        pinned = {name: found for (kind, name), found in table.items() if _PIN in kind}
        same = {name for name, pin in pinned.items() if self.pins.get(name) == pin}
        for (kind, name), built in table.items():
            if name.startswith("/") or ".." in name.split("/"):
                raise ValueError(name)
            if not same.isdisjoint(_above(name)) or (kind == _PIN and not self.lacks(name)):
                continue
            if _PIN in kind:
                yield f"its submodule {name} was at another commit"
            elif submodule := self.lacks(name):
                yield f"it used {submodule}, which is a submodule here that is not initialised"
            elif kind == HEADERS and self.answer(kind, name) != built:
                yield "its source has other headers, which ccache or sccache may have looked for"
            elif kind == TOP_ENTRIES and (here := self.answer(kind, name)) != built:
                entry = min({*built.split("/")} ^ {*here.split("/")}, default="")
                how = "is gone" if entry in built.split("/") else "is new"
                yield f"it listed the package's folder, in which {entry} {how} here"
            elif (here := self.answer(kind, name)) != built:
                verb = {FILE: "read", ENTRIES: "listed"}.get(kind, "looked for")
                how = "differs" if built and here else "is new" if here else "is gone"
                what = "top folder" if name == "." else name
                yield f"it {verb} the source's {what}, which {how} here"

    def differences(self, observed: Observed) -> Iterator[str]:
        """How this source differs in the files of the table in `observed`."""
        parts = (part for asked, part in sorted(observed.items()) if asked.startswith(TABLE))
        try:
            yield from self._differences(_unpack("".join(parts)))
        except (OSError, ValueError):
            yield "the files that it read of its source cannot be checked"


def has_table(observed: Collection[str]) -> bool:
    return any(asked.startswith(TABLE) for asked in observed)
