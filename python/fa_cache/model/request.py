"""A request, and the pieces that it resolves to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from fa_cache.model.manifest import Content, piece_label
from fa_cache.source.base import Source
from fa_cache.target.archs import Arch
from fa_cache.target.host import Host
from fa_cache.target.toolchain import Toolchain

Facts = Mapping[str, str]


@dataclass(frozen=True)
class Piece:
    """One tarball that a request wants."""

    name: str
    key: Mapping[str, str] = field(hash=False)
    archs: frozenset[Arch] = frozenset()
    features: frozenset[str] = frozenset()
    files: tuple[str, ...] = ()  # it is incomplete without these
    # Shared libraries that the key already answers for, as prefixes of their names.
    keyed_libraries: tuple[str, ...] = ()
    links_runtime: bool = False  # it uses CUDA's or HIP's runtime, even with no GPU code
    seconds: tuple[float, ...] = ()  # a guess at each of its long compiles

    @property
    def arch_names(self) -> tuple[str, ...]:
        return tuple(map(str, sorted(self.archs)))

    @property
    def label(self) -> str:
        return piece_label(self.name, self.arch_names)

    @property
    def kind(self) -> str:
        """What messages group it under: `bwd` for `bwd-hdim64-fp16`."""
        return self.name.partition("-hdim")[0]


@dataclass(frozen=True)
class Project:
    """A CMake project that builds some pieces.

    It puts each in `stage/<label>` of its build folder and prints `staged piece <label>`, or else
    it has only one, which is its install tree.
    """

    source_dir: Path
    arguments: Sequence[str]
    toolchain: Toolchain
    # The toolkit that it compiles with, as {"cuda": "13.0"}, unless CMake's records name another.
    toolkit: Mapping[str, str] = field(default_factory=dict)


class Request(Protocol):
    @property
    def package(self) -> str: ...

    @property
    def source(self) -> Source: ...

    @property
    def archs(self) -> Sequence[Arch]: ...

    @property
    def host(self) -> Host: ...

    def facts(self) -> Facts:
        """What `pieces` needs to know about the source. This may fetch it."""

    def pieces(self, facts: Facts) -> list[Piece] | None:
        """Slowest first. None if `facts`, which may come from a manifest, are not enough."""

    def content(self, piece: Piece) -> Content | None:
        """None if the piece is found by revision alone. This may fetch the source."""

    def project(self, pieces: Sequence[Piece], scratch: Path) -> Project:
        """How to compile `pieces`. It may keep files in `scratch`, which outlives a kill."""
