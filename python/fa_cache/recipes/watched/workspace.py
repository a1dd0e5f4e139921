"""The folder in which a source is built: a copy of it, and the build beside it."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from fa_cache.recipes.watched.arguments import replace_folder
from fa_cache.source import private_git, snapshot, submodules
from fa_cache.source.base import Source
from fa_cache.source.checkout import Checkout
from fa_cache.source.git import SubmoduleChoice, redact_settings
from fa_cache.source.neighbours import named_neighbours
from fa_cache.util import files
from fa_cache.watching.inputs import is_within


@dataclass(frozen=True)
class Workspace:
    scratch: Path
    source: Source
    folders: Mapping[str, str]  # a CMake call's `source`, `project` and `build`
    in_place: bool  # it builds from the checkout itself
    choice: SubmoduleChoice  # of the submodules to fetch
    _drafted_submodules: dict[str, bool] = field(default_factory=dict)

    @property
    def build(self) -> Path:
        return self.scratch / "build"

    @property
    def _builds(self) -> Path:
        """The local cache's folder of all such workspaces, which is never copied."""
        return self.scratch.resolve().parent

    @property
    def _record(self) -> Path:
        """A table of the mirror's entries as they were copied. It exists once the copy is whole."""
        return self.scratch / "copied.json"

    @property
    def _draft(self) -> Path:
        """Where the next copy is made."""
        return self.scratch / "next"

    @cached_property
    def _repository(self) -> Path | None:
        return private_git.repository_of(self.source.tree)

    @cached_property
    def _linked_top(self) -> Path:
        """The highest folder whose entries are all in reach: it holds the source and the parent."""
        root = self.source.tree
        if self.in_place or not isinstance(self.source, Checkout):
            return root
        near = Path(os.path.commonpath([root.parent, self._repository or root]))
        with suppress(ValueError):  # they may be on two drives
            project = Path(self.folders.get("project", root)).resolve()
            top = Path(os.path.commonpath([near, project]))
            return top if top != top.parent else near
        return near

    @cached_property
    def _neighbours(self) -> list[Path]:
        """What is copied besides the source. A project may install, copy or write to these."""
        if self._linked_top == self.source.tree:
            return []
        build = Path(self.folders.get("build", self.build)).resolve()
        named = named_neighbours(self.source.tree, self._linked_top)
        return [path for path in named if path != build]

    @cached_property
    def top(self) -> Path:
        """The folder that `mirror` stands for."""
        return Path(os.path.commonpath([self._linked_top, *(p.parent for p in self._neighbours)]))

    @cached_property
    def mirror(self) -> Path:
        return self.top if self.in_place else self.scratch / "source"

    def _copy_of(self, path: Path) -> Path:
        return self._draft / path.relative_to(self.top)

    @cached_property
    def root(self) -> Path:
        """The source as the build sees it."""
        return self.mirror / self.source.tree.relative_to(self.top)

    def has_submodules(self) -> dict[str, bool]:
        """Each of the source's submodules, and whether the build starts with its files."""
        return submodules.have_files(self.root) if self.in_place else self._drafted_submodules

    def redirected(self, argument: str) -> str:
        """`argument` with the copy for the source, but still with the parent's build folder."""
        original, build = self.folders.get("source"), self.folders["build"]
        if not original:
            return argument
        parts = argument.split(build) if Path(build).is_relative_to(original) else [argument]
        return build.join(replace_folder(part, original, self.root.as_posix()) for part in parts)

    def _copy(self, paths: Iterable[Path]) -> None:
        for path in paths:
            files.remove(self._copy_of(path))
            for each in snapshot.copy_entry(
                path, self._copy_of(path), self.source.tree, self._builds
            ):
                if private_git.repository_of(each) == each:
                    private_git.copy_repository(each, self._copy_of(each))

    def _move(self, giver: Path, taker: Path, path: Path) -> None:
        """Gives the copy `taker` what the copy `giver` has for the user's `path`, or nothing."""
        old, new = (copy / path.relative_to(self.top) for copy in (giver, taker))
        if all(files.has_folder(self.scratch, each.parent) for each in (old, new)):
            files.remove(new)
            with suppress(FileNotFoundError):
                old.rename(new)

    def draft_copy(self, patches: Mapping[Path, bytes]) -> dict[str, str]:
        """Copies the source and what is near it, beside the mirror. Returns the copy's entries."""
        original, outer = self.source.tree, self._repository
        root = self._copy_of(original)
        files.remove(self._draft)
        self._copy([original])
        has_git = outer and outer.is_relative_to(self._linked_top)
        if outer and has_git and outer != original:
            private_git.copy_repository(outer, self._copy_of(outer))
            private_git.overlook_all_but(self._copy_of(outer), root)
        self._copy(self._neighbours)
        if outer and has_git:
            self._move(self.mirror, self._draft, outer / ".git/modules")  # those fetched before
            submodules.fetch_absent(root, self.choice)
            self._drafted_submodules.update(submodules.have_files(root))
        for name, text in patches.items():
            snapshot.apply_patch(root, name, text)
        for folder in original.parents:
            if folder.is_relative_to(self._linked_top):
                snapshot.link_entries(folder, self._copy_of(folder), self._builds)
        return snapshot.describe_entries(self._draft)

    def entries(self) -> dict[str, str] | None:
        """What `draft_copy` returned for the mirror, if there is a whole one."""
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads(self._record.read_bytes()))
        return None

    def replace_mirror(self, entries: Mapping[str, str]) -> None:
        """Makes the draft, which has these `entries`, the mirror."""
        files.remove(self._record)
        files.remove(self.mirror)
        self._draft.rename(self.mirror)
        files.write_if_changed(self._record, json.dumps(entries))

    def drop_moved_submodules(self) -> None:
        """Deletes each submodule of the mirror that is at another commit than in the draft.

        The project may have moved it, and then its files are not those that were copied.
        """
        for submodule in map(self.source.tree.joinpath, self._drafted_submodules):
            name = submodule.relative_to(self.top).as_posix()
            was = submodules.commit_of(folder := self.mirror / name)
            is_moved = was not in ("", submodules.commit_of(self._draft / name))
            if is_moved and files.has_folder(self.scratch, folder):
                kept = {n: e for n, e in (self.entries() or {}).items() if not is_within(n, [name])}
                files.write_if_changed(self._record, json.dumps(kept))
                files.remove(folder)

    def update_mirror(self, entries: Mapping[str, str]) -> None:
        """Takes only what has changed from the draft. What the build has written stays."""
        old = self.entries() or {}
        files.remove(self._record)
        for name in sorted(n for n in old.keys() | entries.keys() if old.get(n) != entries.get(n)):
            path, is_a_folder = self.mirror / name, entries.get(name) == "folder"
            if not files.has_folder(self.scratch, path.parent):
                continue
            if is_a_folder and name not in old and files.has_folder(self.scratch, path):
                continue  # the build has made it already
            files.remove(path)
            if is_a_folder:
                path.mkdir()
            elif name in entries:
                (self._draft / name).rename(path)
                if not path.is_symlink():
                    os.utime(path)
        inner = map(self.source.tree.joinpath, (".", *self._drafted_submodules))
        for folder in {*inner, self._repository or self.source.tree}:
            if folder.is_relative_to(self.top):
                self._move(self._draft, self.mirror, folder / ".git")
        files.remove(self._draft)
        files.write_if_changed(self._record, json.dumps(entries))

    def redact_urls(self) -> None:
        """Takes the passwords out of the settings that git has written in the copies.

        The fetched submodules could then fetch nothing more, so the next copy clones them anew.
        """
        outer = self._repository
        for copy in () if self.in_place else (self.mirror, self._draft):
            if redact_settings(copy) and outer and outer.is_relative_to(self.top):
                modules = copy / outer.relative_to(self.top) / ".git/modules"
                if files.has_folder(self.scratch, modules):
                    files.remove(modules)

    def start_over(self) -> None:
        """Deletes all that earlier builds have left, except for the draft."""
        for path in set(self.scratch.glob("*")) - {self._draft}:
            files.remove(path)
