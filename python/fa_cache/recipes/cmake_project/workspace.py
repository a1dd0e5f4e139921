"""The folder in which a CMake project is built: a copy of its source, and the build beside it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fa_cache.recipes.cmake_project.arguments import replace_folder
from fa_cache.source import private_git, snapshot
from fa_cache.source.base import Source
from fa_cache.source.checkout import Checkout
from fa_cache.util import files


@dataclass(frozen=True)
class Workspace:
    scratch: Path
    source: Source
    folders: Mapping[str, str]  # the call's `source`, `project` and `build`
    in_place: bool  # it builds from the checkout itself

    @property
    def build(self) -> Path:
        return self.scratch / "build"

    @cached_property
    def _repository(self) -> Path | None:
        return private_git.repository_of(self.source.tree)

    @cached_property
    def top(self) -> Path:
        """The highest folder that a relative path can reach from the copy."""
        root = self.source.tree
        if self.in_place or not isinstance(self.source, Checkout):
            return root
        around = [root.parent, Path(self.folders["project"]).resolve(), self._repository or root]
        shared = [each for each in around if each.anchor == root.anchor]
        top = Path(os.path.commonpath(shared))
        return top if top != top.parent else Path(os.path.commonpath(around[::2]))

    @property
    def mirror(self) -> Path:
        """What stands for `top`."""
        return self.top if self.in_place else self.scratch / "source"

    @property
    def root(self) -> Path:
        """The source as the build sees it."""
        return self.mirror / self.source.tree.relative_to(self.top)

    def redirected(self, argument: str) -> str:
        """`argument` with the copy for the source, but still with the parent's build folder."""
        original, build = self.folders.get("source"), self.folders["build"]
        if not original:
            return argument
        parts = argument.split(build) if Path(build).is_relative_to(original) else [argument]
        return build.join(replace_folder(part, original, self.root.as_posix()) for part in parts)

    def _take_copy(self, patches: Mapping[Path, bytes]) -> None:
        original, outer = self.source.tree, self._repository
        repositories = snapshot.copy_tree(original, self.top, self.mirror)
        for name, text in patches.items():
            snapshot.apply_patch(self.root, name, text)
        if outer and original.is_relative_to(outer) and outer.is_relative_to(self.top):
            for each in {outer, *repositories}:
                if private_git.repository_of(each) == each:
                    private_git.copy_repository(each, self.mirror / each.relative_to(self.top))
            if outer != original:
                private_git.overlook_all_but(self.mirror / outer.relative_to(self.top), self.root)
            private_git.fetch_absent_submodules(self.root)

    def fill(self, patches: Mapping[Path, bytes], identity: str) -> None:
        """Copies the source, unless an earlier run has copied the one that `identity` names."""
        record = self.scratch / "copied"
        if self.in_place or (record.is_file() and record.read_text() == identity):
            return
        files.remove(record)
        files.remove(self.mirror)
        self._take_copy(patches)
        if not self.source.edited():
            record.write_text(identity)

    @property
    def is_filled(self) -> bool:
        return (self.scratch / "copied").is_file()
