"""What building from csrc/ needs to know of a request."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from fa_cache.model import keys
from fa_cache.model.piece import Piece
from fa_cache.recipes.base import PackageRequest
from fa_cache.recipes.digests import RecipeFiles
from fa_cache.recipes.shared.setup_py.flags import Flags
from fa_cache.recipes.shared.sources import is_outside
from fa_cache.target.arch import Arch
from fa_cache.target.version import Version

if TYPE_CHECKING:
    from fa_cache.target.toolkit import Toolkit


class Instructions(NamedTuple):
    """The files that build a piece, and the CMake variables that they read."""

    files: RecipeFiles
    variables: dict[str, object]


@dataclass(frozen=True, kw_only=True)
class BuildableRequest(PackageRequest):
    @property
    def vendor(self) -> str:
        return self.archs[0].vendor

    @property
    def repository(self) -> Path:
        """Where upstream's repository is in the source. This may fetch the source."""
        return self.source.tree

    @property
    @abstractmethod
    def flags(self) -> Flags:
        """The flags that the source's setup.py gives."""

    @property
    @abstractmethod
    def reached(self) -> Collection[str]:
        """The files that a scan shows any piece to compile or include, from the repository."""

    @property
    def outside(self) -> list[str]:
        """The files and folders outside the repository that its code or its flags lead to."""
        return list(
            filter(is_outside, [*self.reached, *self.flags.folders, *self.flags.whole_paths])
        )

    def can_be_copied(self, names: Iterable[str]) -> bool:
        """Whether each `..` in an include would lead to the same file in a copy of these files."""
        folders = {folder for name in names for folder in PurePosixPath(name).parents[:-1]}
        has_a_link = any((self.repository / folder).is_symlink() for folder in folders)
        return not has_a_link and not any(name.startswith("..") for name in self.outside)

    @abstractmethod
    def unkeyed(self, piece: Piece, read: Iterable[str], copy: Path) -> list[str]:
        """The source's files, of those `read` in `copy`, that `piece` is not known by yet."""

    @abstractmethod
    def instructions(self, piece: Piece, source: Path) -> Instructions:
        """How to build `piece` from the copy of upstream's repository at `source`."""

    @abstractmethod
    def oldest_toolkit(self, pieces: Sequence[Piece]) -> Version:
        """The oldest toolkit that compiles `pieces`."""

    def toolkit_arguments(self, toolkit: Toolkit, archs: Sequence[Arch]) -> list[str]:
        """The CMake arguments that choose `toolkit`."""
        from fa_cache.recipes.shared.variables import cuda

        return cuda.arguments(toolkit, archs)

    def key_for(self, recipe: RecipeFiles) -> dict[str, str]:
        """The key of a library that `recipe` builds."""
        key = {**keys.platform_key(self.host), keys.GPU: self.vendor, keys.RECIPE: recipe.key}
        return key | self.toolchain.key()
