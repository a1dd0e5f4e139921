"""A piece: one tarball that a request wants."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from fa_cache.model import keys
from fa_cache.model.manifest import Manifest, piece_label
from fa_cache.target.arch import Arch
from fa_cache.target.budget import MEMORY_PER_COMPILE
from fa_cache.target.version import Version
from fa_cache.util import files
from fa_cache.util.errors import DamagedError


class Kind(ABC):
    """What a piece is, in its recipe's terms. Each recipe has a frozen dataclass for each kind."""

    may_choose_archs: ClassVar[bool] = False  # it may hold other archs than were asked for
    keeps_its_build: ClassVar[bool] = False  # its recipe can tell what of that a later one may use
    oldest_cuda: ClassVar[Version] = Version(0, 0)  # whose driver loads it, whatever compiled it
    # How a miss explains a manifest of this name that another recipe built.
    why_other_recipe: ClassVar[str] = (
        "its recipe differs, as after an upgrade of fa-cache or with other flags"
    )

    @property
    @abstractmethod
    def name(self) -> str:
        """The piece's name in manifests."""

    @property
    def group(self) -> str:
        """What a message calls many such pieces together."""
        return self.name

    def wording(self, field: str) -> keys.Wording:
        """How messages speak of a field of such a piece's key."""
        return keys.wording(field)

    def waived_fields(self, manifest: Manifest, key: Mapping[str, str]) -> set[str]:
        """The fields of `key` that `manifest` need not have the same."""
        return set()

    def serves_other_archs(self, manifest: Manifest, archs: frozenset[Arch]) -> bool:
        """Whether a build that chose its own archs is known to choose the same for `archs`."""
        return False


@dataclass(frozen=True)
class InstallTree(Kind):
    """All that a source's own build installs."""

    may_choose_archs = keeps_its_build = True

    package: str
    headers_arguments: tuple[str, ...] = ()  # with these added, it installs its headers alone

    @property
    def name(self) -> str:
        return self.package


@dataclass(frozen=True)
class Piece:
    kind: Kind
    key: Mapping[str, str] = field(hash=False)  # what a manifest must have in common with it
    archs: frozenset[Arch] = frozenset()
    features: frozenset[str] = frozenset()
    files: tuple[str, ...] = ()  # it is incomplete without these
    # Shared libraries that the key already answers for, as prefixes of their names.
    keyed_libraries: tuple[str, ...] = ()
    links_runtime: bool = False  # it uses CUDA's or HIP's runtime, even with no GPU code
    seconds: tuple[float, ...] = ()  # a guess at each of its long compiles
    memory: int = MEMORY_PER_COMPILE  # that one of those needs at most
    # Another form of it, with the same label, that serves too, as a library does for cubins. It is
    # compiled only if this one cannot be.
    fallback: Piece | None = field(default=None, compare=False)
    # For a part that is installed beside others of its piece. It ends the label, and starts the
    # name of each installed file.
    tag: str = ""

    @property
    def forms(self) -> tuple[Piece, ...]:
        return (self, self.fallback) if self.fallback else (self,)

    @property
    def name(self) -> str:
        return self.kind.name

    @property
    def arch_names(self) -> tuple[str, ...]:
        return tuple(map(str, sorted(self.archs)))

    @property
    def label(self) -> str:
        return piece_label(self.name, self.arch_names) + (self.tag and f".{self.tag}")

    def installed_name(self, name: str) -> str:
        """The path that a file of its tarball is installed at."""
        folder, _, file = name.rpartition("/")
        return f"{folder}/{self.tag}.{file}" if self.tag else name

    def is_same_part(self, manifest: Manifest) -> bool:
        """Whether this and `manifest` are both whole pieces, or else the same part of one."""
        return self.key.get(keys.PART) == manifest.key.get(keys.PART)

    def is_candidate(self, manifest: Manifest) -> bool:
        """Whether `manifest` is of this piece at all, whatever it was built from or for."""
        return manifest.name == self.name and any(f.is_same_part(manifest) for f in self.forms)

    def require_files(self, root: Path) -> None:
        """Raises DamagedError unless the folder `root` has all of `files`."""
        if absent := [name for name in self.files if not (root / name).is_file()]:
            held = [name for name in files.walk(root) if not name.startswith("include/")]
            raise DamagedError(
                f"it lacks {', '.join(absent)}", f"it has: {', '.join(held[:12]) or 'no library'}"
            )
