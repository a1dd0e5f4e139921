"""The questions that a watched build's manifest asks, and this machine's answers."""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from glob import escape, glob
from pathlib import Path

from fa_cache.model.match import OBSERVED, Mismatch
from fa_cache.model.observations import ARCHS, Observed, Question
from fa_cache.recipes.compiler_question import COMPILER, compiler_difference
from fa_cache.recipes.watched import environment, hardware
from fa_cache.recipes.watched import places as where
from fa_cache.recipes.watched.offers import HEADER, PACKAGE, offered
from fa_cache.recipes.watched.places import Places, describe, parse_subject
from fa_cache.recipes.watched.source_files import (
    ENTRIES,
    EXISTS,
    FILE,
    TABLE,
    SourceFiles,
    describe_path,
    has_table,
)
from fa_cache.recipes.watched.stable_abi import STABLE
from fa_cache.source.checkout import Checkout, listed
from fa_cache.source.git import SubmoduleChoice
from fa_cache.target.host import Host
from fa_cache.target.system_files import is_system
from fa_cache.util import files
from fa_cache.util.errors import FaCacheError

# Kinds of question. Stores hold these names. FILE, EXISTS and ENTRIES are asked here of a file
# outside the source, and the modules that this one imports have further kinds.
SHARED_LIBRARY = "shared library"  # its SONAME, which is all of it that a link keeps
DISTRIBUTION = "distribution"  # an installed Python package's version and files
LISTING = "listing"  # the names that match a pattern
IGNORED = "ignored"  # the checkout's ignored files that match a pattern, and their contents
IGNORED_IN = "ignored in"  # the names of those that are directly in a folder
IGNORED_BINARIES = "ignored binaries"  # the same, for objects and libraries alone
LINE_ENDINGS = "line endings"  # whether git changed those of a file as it checked it out
NOT_INSTALLED = "not installed"  # whether the system still lacks a HEADER or PACKAGE
PROGRAM = "program"  # the content of the one that PATH has by this name
ON_PATH = "on PATH"  # whether it has one
MODULE = "module"  # where Python would import one from
TEXT = "text"  # an argument's text, with its paths
VERSION = "version"  # of a tool, as in `CUDA`; or a test of it, as in `CUDA VERSION_LESS 12.8`
GIT = "git"  # a fact and a repository, as in `tags source|.`
SUBMODULE = "submodule"  # whether a miss would have it: it is initialised, or would be fetched
OFF_THEIR_PINS = "off their pins"  # the submodules that `git submodule update` would move
TREE = "tree"  # all of the source. Like TABLE, it is asked only of another commit
WATCHED = "watched"  # asks nothing: a piece with no such mark is from before builds were watched
OWN_ARCHS = "own archs"  # asks nothing: those of each binary, if its scripts did not look at ours
GLOBBED = "globbed"  # never stored: a folder of the source whose LISTING is asked

PRESENT = "present"  # an answer

_ANSWERED_ELSEWHERE = (ARCHS, OWN_ARCHS, STABLE, TABLE, WATCHED)


def _content(path: Path, folder: Path) -> str:
    """A file's digest. Its own prefix, which a package's files often name, does not count."""
    if path.stat().st_size > files.CHUNK:
        return files.checksum(path)
    data = path.read_bytes()
    if folder not in (path, folder.parent):
        data = data.replace(os.fsencode(folder), b"<prefix>")
    return hashlib.sha256(data).hexdigest()


def _digest(parts: Sequence[object]) -> str:
    return files.digest(parts, 16) if parts else ""


@dataclass(frozen=True)
class Answers:
    places: Places
    host: Host
    top_file: str  # with which the build starts, within its source
    keyed_folders: Sequence[Path]  # Python's and PyTorch's, if the key answers for them
    submodules: SubmoduleChoice
    cuda_major: int  # of the nvcc that a build must have, or 0 for any
    _known: dict[tuple[Question, str], str] = field(default_factory=dict)  # manifests repeat them

    @cached_property
    def source_files(self) -> SourceFiles:
        return SourceFiles(self.places.source)

    def _candidates(self, subject: str) -> Iterator[Path]:
        place, name = parse_subject(subject)
        return (folder / name for folder in self.places.folders(place))

    def _exists(self, subject: str) -> str:
        return ", ".join(dict.fromkeys(filter(None, map(describe_path, self._candidates(subject)))))

    def _entries(self, subject: str) -> str:
        folders = filter(Path.is_dir, self._candidates(subject))
        return _digest([sorted({p.name for p in f.iterdir()} - {"__pycache__"}) for f in folders])

    def _distribution(self, subject: str) -> str:
        from fa_cache.recipes.watched.distributions import describe_distribution

        return _digest([*filter(None, map(describe_distribution, self._candidates(subject)))])

    def _module(self, name: str) -> str:
        from fa_cache.recipes.watched.distributions import has_module

        given, installed = (self.places.folders(each) for each in ("$PYTHONPATH", where.PYTHON))
        if any(has_module(folder, name) for folder in given if folder not in installed):
            return "in PYTHONPATH"
        return "installed" if any(has_module(folder, name) for folder in installed) else ""

    def _which(self, name: str) -> str | None:
        return shutil.which(name, path=self.places.toolchain.environment.get("PATH"))

    def _program(self, name: str) -> str:
        path = self._which(name)
        return _content(Path(path), Path(path).parent.parent)[:16] if path else ""

    def _file(self, subject: str) -> str:
        found = self.places.files(subject)
        return _digest([_content(path, folder) for folder, path in found if path.is_file()])

    def _shared_library(self, subject: str) -> str:
        from fa_cache.artifact.binary import soname

        paths = ((folder, path) for folder, path in self.places.files(subject) if path.is_file())
        found = (soname(path) or _content(path, folder) for folder, path in paths)
        return _digest(list(dict.fromkeys(found)))

    def _listing(self, subject: str) -> str:
        place, pattern = parse_subject(subject)
        return _digest(
            [
                os.path.relpath(name, folder)
                for folder in self.places.folders(place)
                for name in sorted(glob(str(Path(escape(str(folder)), pattern)), recursive=True))  # noqa: PTH207
            ]
        )

    def ignored_files(self, pattern: str) -> list[Path]:
        return [
            self.places.source.tree / name
            for name in sorted(self.source_files.ignored)
            if name == pattern or fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}/*")
        ]

    def _ignored_in(self, folder: str) -> str:
        paths = (
            path for path in map(Path, self.source_files.ignored) if path.is_relative_to(folder)
        )
        return _digest(sorted({path.relative_to(folder).parts[:1] for path in paths}))

    def _ignored_binaries(self, folder: str) -> str:
        inside = (p for p in map(Path, self.source_files.ignored) if p.parent == Path(folder))
        return _digest(sorted(path.name for path in inside if path.suffix in (".o", ".a", ".so")))

    def _line_endings(self, name: str) -> str:
        if isinstance(source := self.places.source, Checkout):
            with suppress(OSError, FaCacheError):
                if b"\r\n" in (source.tree / name).read_bytes():
                    states = " ".join(listed(source.tree, [name], "--eol")).split()[:2]
                    return "changed" if source.revision and states == ["i/lf", "w/crlf"] else ""
        return ""

    def _ignored(self, pattern: str) -> str:
        paths = filter(Path.is_file, self.ignored_files(pattern))
        return _digest([(path.name, files.checksum(path)) for path in paths])

    def _offers(self, kind: str, name: str) -> str:
        """The places that have the name, and a digest of what the first folder of each has."""
        parts = {}
        for place in (*self.places.searched(), *([where.PATH] if kind == PACKAGE else [])):
            for folder in self.places.folders(place):
                found = offered(folder, kind, name)
                paths = [p for p in found if not any(map(p.is_relative_to, self.keyed_folders))]
                if place == where.PATH:  # only packages are looked for there, and no libraries
                    paths = [path for path in paths if "cmake" in path.parts[len(folder.parts) :]]
                if paths and place not in parts:
                    parts[place] = [
                        (path.relative_to(folder).as_posix(), self._pkg_config(path))
                        for path in paths
                    ]
        return " ".join([*sorted(parts), _digest(sorted(parts.items()))]).strip()

    @staticmethod
    def _pkg_config(path: Path) -> str:
        """The digest of a `.pc` file, which nothing else would show a build to have read."""
        return _content(path, path.parent.parent.parent) if path.suffix == ".pc" else ""

    def _not_installed(self, subject: str) -> str:
        kind, _, name = subject.partition(" ")
        return (
            "installed" if kind in (HEADER, PACKAGE) and offered(Path("/usr"), kind, name) else ""
        )

    def _text(self, place: str) -> str:
        arguments, text = self.places.arguments, self.places.text(place) or ""
        shown = arguments.secrets.for_digest(arguments.with_folder_names(text), place[2:])
        return _digest([shown] if text else [])

    def _submodule(self, name: str) -> str:
        source = self.places.source
        is_initialised = isinstance(source, Checkout) and any((source.tree / name).glob("*"))
        return PRESENT if is_initialised or self.submodules.wants(name) else ""

    def _version(self, subject: str) -> str:
        from fa_cache.recipes.watched import tools

        tool = subject.partition(" ")[0]
        version = tools.version_of(tool, self.places.toolchain, self.host, self.cuda_major)
        return tools.version_answer(subject, version)

    def _git(self, subject: str) -> str:
        from fa_cache.recipes.watched import tools

        fact, _, repository = subject.partition(" ")
        source = self.places.source
        if parse_subject(repository)[0] == where.SOURCE and not isinstance(source, Checkout):
            return tools.git_answer(fact, None, source.revision.hash if source.revision else "")
        return " ".join(tools.git_answer(fact, each) for each in self._candidates(repository))

    def _find(self, question: Question, salt: str) -> str:
        if question.kind in (HEADER, PACKAGE):
            return self._offers(*question)
        if question.kind in environment.KINDS:
            values, spell = (
                self.places.toolchain.environment,
                self.places.arguments.with_folder_names,
            )
            return environment.answer(question, values, spell, salt)
        answering = {
            FILE: self._file,
            EXISTS: self._exists,
            ENTRIES: self._entries,
            SHARED_LIBRARY: self._shared_library,
            DISTRIBUTION: self._distribution,
            LISTING: self._listing,
            IGNORED: self._ignored,
            IGNORED_IN: self._ignored_in,
            IGNORED_BINARIES: self._ignored_binaries,
            LINE_ENDINGS: self._line_endings,
            NOT_INSTALLED: self._not_installed,
            PROGRAM: self._program,
            ON_PATH: lambda name: "yes" if self._which(name) else "",
            MODULE: self._module,
            TEXT: self._text,
            SUBMODULE: self._submodule,
            OFF_THEIR_PINS: lambda _: _digest(self.source_files.off_their_pins()),
            TREE: lambda _: self.source_files.digest(),
            VERSION: self._version,
            GIT: self._git,
            hardware.HARDWARE: hardware.answer,
        }
        return answering.get(question.kind, lambda _: "unknown")(question.subject)

    def answer(self, question: Question, salt: str = "") -> str:
        """This machine's answer. An empty one stands for a thing that is absent or unset."""
        try:
            return self._find(question, salt)
        except (OSError, ValueError):
            return "unreadable"

    def _answer_once(self, question: Question, built: str) -> str:
        salt = built.partition(":")[0] if question.kind == environment.VALUES else ""
        if (question, salt) not in self._known:
            self._known[question, salt] = self.answer(question, salt)
        return self._known[question, salt]

    def changes(self, observed: Observed) -> Iterator[tuple[Question, Mismatch]]:
        """Each question of `observed` to which this machine has another answer."""
        is_tabled = has_table(observed)
        for reason in self.source_files.differences(observed) if is_tabled else ():
            yield Question(TABLE), Mismatch("source", reason)
        for text, built in sorted(observed.items(), key=_cheapest_first):
            question = Question.parse(text)
            if question.kind == COMPILER:
                found = compiler_difference(question, built, self.places.toolchain, self.host)
                yield from ((question, mismatch) for mismatch in found)
            elif question.kind not in _ANSWERED_ELSEWHERE and not (is_tabled and text == TREE):
                here = self._answer_once(question, built)
                if here != built and (here or not _may_be_absent(question)):
                    about = "source" if text == TREE else OBSERVED
                    yield question, Mismatch(about, _reason(question, built, here))

    def paths(self, observed: Observed) -> list[Path]:
        """The files here that the answers were read from."""
        found: list[Path] = []
        for kind, subject in map(Question.parse, observed):
            if kind in (FILE, SHARED_LIBRARY):
                found += [path for _, path in self.places.files(subject) if path.is_file()]
            elif kind == PROGRAM:
                found += map(Path, filter(None, [self._which(subject)]))
            elif kind == DISTRIBUTION:
                for path in self._candidates(subject):
                    found += path.parent.glob(f"{escape(path.name)}-*.dist-info/RECORD")
            elif kind == IGNORED:
                found += self.ignored_files(subject)
        return found


def _may_be_absent(question: Question) -> bool:
    """A machine that only hits need have no compiler, nor the system's development packages."""
    place, name = parse_subject(question.subject)
    is_a_file = question.kind in (FILE, SHARED_LIBRARY, DISTRIBUTION) and place == where.ANYWHERE
    return question.kind == VERSION or (is_a_file and is_system(Path(name)))


def _cheapest_first(item: tuple[str, str]) -> tuple[bool, bool]:
    kind = Question.parse(item[0]).kind
    return kind in (TREE, environment.VALUES), kind in (FILE, SHARED_LIBRARY, DISTRIBUTION)


def _reason(question: Question, built: str, here: str) -> str:
    """Finishes "there is a build, but …"."""
    kind, subject = question
    if kind in environment.KINDS:
        return environment.reason(question, built, here)
    if kind == hardware.HARDWARE:
        return hardware.reason(subject, built, here)
    if kind == VERSION:
        asked = f"tests `{subject}`" if " " in subject else f"asks for the version of {subject}"
        return f"its project {asked}, and the answer was {built or 'another'} and is {here} here"
    if kind in (HEADER, PACKAGE):
        then, now = (", ".join(each.split()[:-1]).replace("$", "") for each in (built, here))
        if then == now:
            return f"{now} has another {kind} {subject} here"
        return f"the {kind} {subject} was in {then or 'no search path'}, and is in {now or 'none'}"
    how = "differs" if built and here else "is present" if here else "is absent"
    fact, _, repository = subject.partition(" ")
    return {
        FILE: f"it read {describe(subject)}, which {'differs' if here else 'is absent'} here",
        SHARED_LIBRARY: f"it linked to {describe(subject)}, which {how} here",
        DISTRIBUTION: f"it used the Python package {describe(subject)}, which {how} here",
        EXISTS: f"it looked for {describe(subject)}, which {how} here",
        ENTRIES: f"it listed {describe(subject)}, which {how} here",
        LISTING: f"it looked for {describe(subject)}, which has other matches here",
        IGNORED: f"it read the ignored {subject} of its checkout, which is not the same here",
        IGNORED_IN: f"it listed {subject} of its checkout, which has other ignored files here",
        IGNORED_BINARIES: f"it listed {subject} of its checkout, which has other binaries here",
        LINE_ENDINGS: "git gave its checkout other line endings",
        NOT_INSTALLED: f"it was built without the {subject}, which is installed here",
        PROGRAM: f"it ran {subject}, which {how} here",
        ON_PATH: f"it looked for the program {subject}, which {how} here",
        MODULE: f"its scripts import {subject}, which is {here or 'absent'} here",
        TEXT: f"its {subject} differs",
        SUBMODULE: f"it was built {'with' if built else 'without'} the submodule {subject}",
        OFF_THEIR_PINS: "its project runs `git submodule update`, and a submodule "
        + ("here is not at its pin" if here else "of its checkout was not at its pin"),
        TREE: "its source differs, and the files that it used of that are not known",
        GIT: f"its project asks git for the {fact} of {describe(repository)}, which differs here",
    }.get(kind, f"it depends on a {kind}, which only a newer fa-cache can check")
