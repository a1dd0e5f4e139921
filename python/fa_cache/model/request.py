"""A request, and the two ways to a piece that no store has: an importer, and a build."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Literal, NamedTuple, Protocol

from fa_cache.model.manifest import Content, Manifest
from fa_cache.model.match import Mismatch
from fa_cache.model.observations import Findings, Observed
from fa_cache.model.piece import Piece
from fa_cache.source.base import Source
from fa_cache.target.arch import Arch
from fa_cache.target.host import Host
from fa_cache.target.toolchain import Toolchain
from fa_cache.target.toolkit import Downloads
from fa_cache.target.version import Version

# What a request must know about its source. Manifests keep them, so that a hit needs no source.
Facts = Mapping[str, str]


Step = Literal["configuring", "compiling", "installing"]
# Runs a command and yields the lines that it prints, or raises its failure.
Start = Callable[[Sequence[str]], Iterator[str]]


class Observer:
    """Watches a build, to learn what it depends on that its key does not say."""

    def run(self, step: Step, command: Sequence[str], start: Start) -> Iterator[str]:
        """Has the `command` of a step run, and yields what it prints."""
        return start(command)

    def sift(self, line: str) -> str | None:
        """What may be shown of a line that the build has printed, if anything."""
        return line

    def finish(self, stage: Path) -> Findings:
        """Takes the builder's paths out of the finished piece in `stage`, and reports."""
        return Findings({})

    def close(self) -> None:
        """Is called once the build folder is no longer needed, however the build has ended."""


@dataclass(frozen=True)
class Project:
    """A CMake project, or else a `command`, that builds some pieces.

    It puts each in `stage/<label>` of its build folder and prints `staged piece <label>`. A project
    with a single piece need not: that piece is then its install tree.
    """

    source_dir: Path
    arguments: Sequence[str]
    toolchain: Toolchain
    # The version of the toolkit that it is expected to compile with, by vendor.
    toolkit: Mapping[str, Version] = field(default_factory=dict)
    # The label of the piece that is compiled in each subfolder of the build folder.
    labels: Mapping[str, str] = field(default_factory=dict)
    components: Sequence[str] = ()  # if any, only these are built and installed
    copies: Mapping[Path, Path] = field(default_factory=dict)  # the original of each copied folder
    observer: Observer = field(default_factory=Observer)
    command: Sequence[str] = ()  # run in the build folder, in place of CMake


class Offer(NamedTuple):
    """What an importer can say without downloading its binaries."""

    pieces: Sequence[Piece] = ()  # those that it may have
    is_certain: bool = False  # it has them all, so that they count as hits before any download
    why_not_the_rest: str = ""
    # Pieces that the engine must get first, compiling them if need be, to check an import against.
    needs_first: Sequence[Piece] = ()
    then: Sequence[Importer] = ()  # to ask next, such as a package that an index lists


class Imported(NamedTuple):
    """A piece that an importer has unpacked."""

    piece: Piece  # with the features that it really has
    folder: Path
    toolkit: Mapping[str, Version]  # what it was compiled with, by vendor
    facts: Facts  # where it came from, as its manifest will say
    is_publishable: bool = False  # it is as good as a piece that was compiled here
    observed: Observed = MappingProxyType({})


# The last step of an import: checks what was unpacked against the pieces that its offer needed
# first, which are in these folders, and gives the pieces that pass.
Finish = Callable[[Mapping[Piece, Path]], Iterable[Imported]]


class Importer(Protocol):
    """A place that has binaries which someone else built, in a format that is not ours.

    It only brings the files, and must be sure that they are of the request's source. The engine
    then inspects, packs and matches them like any piece. No error of either method stops a build.
    """

    @property
    def name(self) -> str:
        """How messages name it, with no secret."""

    def offer(self, pieces: Sequence[Piece], request: Request) -> Offer:
        """Which of `pieces` it is worth asking for. This may fetch the source."""

    def unpack(self, pieces: Sequence[Piece], request: Request, scratch: Path) -> Finish:
        """Brings those of `pieces` that it has into `scratch`, while other pieces still compile.

        It and its result raise AbsentError to say what they looked for in vain, and any other
        FaCacheError for a fault.
        """


class Alternative(NamedTuple):
    """A request that a user could make instead, to compile less."""

    setting: str  # as they would type it
    pieces: Sequence[Piece]
    remark: str = ""  # follows its time in a message


class OnDemandRecord(NamedTuple):
    """What an install must keep to get more pieces while a program runs."""

    document: Mapping[str, object]  # JSON, which the recipe is given back
    texts: Mapping[str, str]  # other files to keep beside it, by name


@dataclass(frozen=True, kw_only=True)
class Request(ABC):
    """A source, for some archs, to run on a host. Each recipe has a subclass."""

    package: str
    source: Source
    source_text: str  # as the `source` setting would name it
    archs: Sequence[Arch]
    host: Host
    toolchain: Toolchain
    toolkits: Downloads | None = None  # if a compiler may be downloaded
    kernels: str = ""  # the setting as typed, if this request has kernel sets
    importers: Iterable[Importer] = ()  # asked in order, after the stores
    waits_for_targets: bool = False  # the parent's build makes files that this one reads
    uncompilable: Sequence[str] = ()  # the labels of pieces that failed on another machine
    share: Callable[[list[Piece]], list[Piece]] = list  # picks this machine's part of the pieces

    @abstractmethod
    def facts(self) -> Facts:
        """What `all_pieces` needs to know about the source. This may fetch it."""

    @abstractmethod
    def all_pieces(self, facts: Facts) -> list[Piece]:
        """The pieces, slowest first; none if `facts`, which may be a manifest's, say too little."""

    @abstractmethod
    def content(self, piece: Piece) -> Content | None:
        """The files that `piece` compiles from, or None if only its revision identifies it.

        This may fetch the source.
        """

    @abstractmethod
    def project(self, pieces: Sequence[Piece], scratch: Path, *, is_cached: bool = True) -> Project:
        """How to compile `pieces`, in the folder `build` of `scratch`, which outlives a kill.

        What `is_cached` is compiled from a copy of the source, as it is now.
        """

    def is_of_this_revision(self, manifest: Manifest, known: Facts) -> bool:
        """Whether the revision of `manifest` shows it to be of this source, whatever its content.

        `known` are the source's facts, if they are known yet. This may fetch the source.
        """
        return bool(self.source.revision) and manifest.source.revision == self.source.revision

    def observe(self, piece: Piece) -> Observed:
        """What a build of `piece` depends on besides its key, as far as is known beforehand."""
        return {}

    def differences(self, observed: Observed) -> Iterator[Mismatch]:
        """How this machine differs from what a build has `observed`. This may fetch the source."""
        return iter(())

    def objections(self, manifest: Manifest) -> Iterator[Mismatch]:
        """What still rules out a manifest that has the right source, key and needs."""
        return self.differences(manifest.observed)

    def locate(self, place: str, hint: str) -> Path | None:
        """This machine's folder for one that a piece refers to: see artifact/relocation.py."""
        return None

    def lock_conditions(self, observed: Observed, facts: Facts) -> dict[str, object]:
        """What a lock file says of `observed`. Under `engine` it says why CMake cannot check it."""
        return {"engine": f"only the engine can check its {min(observed)}"} if observed else {}

    def can_build(self, piece: Piece) -> bool:
        """False if a fallback must be compiled in place of `piece`. This may fetch the source."""
        return True

    def fallback(self, pieces: Sequence[Piece], lacking: Collection[str]) -> list[Piece]:
        """Another set to get in place of all `pieces`, if those labelled `lacking` cannot be had.

        Its pieces serve only together. Empty if there is no such set.
        """
        return []

    def check_can_compile(self, pieces: Sequence[Piece]) -> None:  # noqa: B027
        """Raises an error if a compile of `pieces` is known to be in vain."""

    def lacks_a_compiler(self) -> bool:
        """Whether this machine can compile only what an import needs. This is quick to tell."""
        return False

    def builds(self, pieces: Sequence[Piece]) -> list[Sequence[Piece]]:
        """`pieces` in the groups that can each be one `project`, in the order to build them."""
        return [pieces]

    def alternatives(self, missing: Sequence[Piece]) -> list[list[Alternative]]:
        """Ways around a long compile. Of each list, the first that saves enough is offered."""
        return []

    def on_demand_record(
        self, folders: Mapping[Piece, Path], facts: Callable[[], Facts]
    ) -> OnDemandRecord | None:
        """The record to install beside the pieces, which are ready in these `folders`."""
        return None

    def find_compilers(self) -> dict[str, str]:
        """The variables that lead a first call to its compilers, or an error if none would do."""
        return {}

    def other_files(self, pieces: Sequence[Piece]) -> dict[str, str]:
        """The texts to install beside `pieces`, by their paths."""
        return {}

    @property
    def is_partial(self) -> bool:
        """Whether other machines build the rest of its pieces."""
        return self.share is not list

    def pieces(self, facts: Facts) -> list[Piece]:
        """The pieces that this machine wants."""
        pieces = self.share(self.all_pieces(facts))
        return self.fallback(pieces, self.uncompilable) or pieces

    def archs_served(self) -> list[Arch]:
        """Every arch that a user could name and get these same pieces. A lock file lists them."""
        return list(self.archs)

    def variables_set(self, facts: Facts) -> dict[str, str]:
        """The variables whose values chose its pieces, but for secrets."""
        return {}

    def variables_unset(self, facts: Facts) -> list[str]:
        """Those that might have chosen other pieces, had they been set."""
        return []

    def files_read(self, observed: Observed) -> list[Path]:
        """This machine's counterparts of the files outside the source that a build has read."""
        return []

    def watched(self, observed: Observed, facts: Facts) -> list[Path]:
        """The paths that a build system must watch, to notice that this is another request."""
        return self.source.watched()
