"""A source folder of the user's. It is only read, and counts as its commit only if unchanged."""

from __future__ import annotations

import os
import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from fa_cache.source.content import source_files, source_folders
from fa_cache.source.git import LINK, SUBMODULE, git
from fa_cache.source.revision import Revision, short
from fa_cache.util import files
from fa_cache.util.errors import FaCacheError, UsageError

# Ignored files that do not hide the commit: a tool's own, and a compiler's output. Those that a
# build does read are checked by themselves. cmake/detail/lock_source.cmake has the same rule.
HARMLESS = re.compile(r"(^|/)\.|\.egg-info/|(\.(pyc|o|obj|a|so|log)|~|compile_commands\.json)$")
_CLEAN = "`git clean -Xdn` lists such files"

Stamp = tuple[int, int, int] | None


class Scope(tuple[str, ...]):
    """The paths of a checkout that are compared with its commit."""

    __slots__ = ()

    def covers(self, name: str) -> bool:
        """Whether a change to the path `name` would keep the checkout from being its commit."""
        inside = f"{name}/".startswith(tuple(f"{path}/" for path in self))
        return inside and not HARMLESS.search(name)


def _stamp(path: str) -> Stamp:
    try:
        stat = os.stat(path)  # noqa: PTH116, as a Path for each of many files would slow every hit
    except OSError:
        return None
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _stamps(root: Path, scope: Sequence[str]) -> dict[str, Stamp]:
    return {name: _stamp(f"{root}/{name}") for name in source_files(root, scope)}


@dataclass(frozen=True)
class Checkout:
    tree: Path
    scope: Sequence[str]
    stamps: Mapping[str, Stamp]  # of every source file in scope
    revision: Revision | None = None
    why_no_revision: str = ""
    git_files: tuple[Path, ...] = ()  # these change when the commit does
    harmless: frozenset[str] = frozenset()  # the files that are ignored, and match HARMLESS
    absent_submodules: tuple[Path, ...] = ()

    @property
    def has_absent_submodules(self) -> bool:
        return bool(self.absent_submodules)

    @property
    def label(self) -> str:
        return short(self.revision) if self.revision else f"{self.tree.name} (by content)"

    def at_hand(self) -> bool:
        return True

    def edited(self) -> bool:
        def without_harmless(stamps: Mapping[str, Stamp]) -> dict[str, Stamp]:
            return {name: stamp for name, stamp in stamps.items() if name not in self.harmless}

        return without_harmless(_stamps(self.tree, self.scope)) != without_harmless(self.stamps)

    def watched(self) -> list[Path]:
        """Each file, git's record of the commit, and each folder, whose time shows a new file."""
        paths = [self.tree / name for name in self.stamps if name not in self.harmless]
        folders = [Path(folder) for folder, _ in source_folders(self.tree, self.scope)]
        return [*paths, *folders, *map(self.tree.joinpath, self.scope), *self.git_files]


def listed(root: Path, scope: Sequence[str], *options: str) -> list[str]:
    """The entries that `git ls-files` prints for `scope`."""
    return git("-C", root, "ls-files", "-z", *options, "--", *scope).split("\0")[:-1]


def as_git_knows_it(root: Path, name: str) -> str:
    """The link or the submodule that the path `name` leads through, or else `name` itself."""
    for folder in reversed(PurePosixPath(name).parents[:-1]):
        path = root / folder
        # A submodule that is not initialised is an empty folder.
        if path.is_symlink() or (path / ".git").exists() or not any(path.glob("*")):
            return str(folder)
    return name


class _NotTheCommitError(Exception):
    """Names a file, and says how it differs from the commit."""


@dataclass
class _Comparison:
    """Compares a folder's files with its commit, submodules included."""

    top: Path
    harmless: set[str] = field(default_factory=set)
    absent_submodules: list[Path] = field(default_factory=list)
    link_targets: set[Path] = field(default_factory=set)  # those that were compared by themselves

    def _name(self, path: Path) -> str:
        return path.relative_to(self.top).as_posix()

    def _differs(self, path: Path, how: str) -> _NotTheCommitError:
        return _NotTheCommitError(f"{self._name(path)} {how}")

    def _check_status(self, root: Path, scope: Sequence[str], prefix: str) -> None:
        status = ["status", "-z", "--untracked-files=no", "--ignore-submodules=dirty"]
        if changes := git("-C", root, *status, "--", *scope):
            name = changes.partition("\0")[0][3:].removeprefix(prefix)
            raise self._differs(root / name, "has changed")

    def _check_submodule(self, folder: Path, present: set[str]) -> None:
        if (folder / ".git").exists():
            self.check(folder, ["."], present)
        elif present:
            raise self._differs(folder / min(present), "is in a submodule that is not initialised")
        else:
            self.absent_submodules.append(folder)

    def _check_link(self, root: Path, scope: Sequence[str], link: Path, prefix: str) -> None:
        """Compares a link's target with the commit too, even if it is outside `scope`."""
        if not (end := Path(os.path.realpath(link))).is_relative_to(root):
            raise self._differs(link, "is a link that leads out of it")
        if not link.is_symlink():  # git may check one out as a plain file
            return
        target = Path(os.path.normpath(link.parent / link.readlink()))  # which may be a link too
        target = target if target.is_relative_to(root) else end
        if not any(map(target.is_relative_to, [*map(root.joinpath, scope), *self.link_targets])):
            name = as_git_knows_it(root, target.relative_to(root).as_posix())
            self.link_targets |= {target, root / name}
            self.check(root, [name], set(source_files(root, [name])), prefix)

    def _check_unknown(self, root: Path, scope: Sequence[str], unknown: set[str]) -> None:
        if untracked := unknown.intersection(listed(root, scope, "--others", "--exclude-standard")):
            raise self._differs(root / min(untracked), "is untracked")
        if stray := [name for name in unknown if not HARMLESS.search(name)]:
            raise self._differs(
                root / min(stray), f"is ignored by git, but a build may read it ({_CLEAN})"
            )
        self.harmless |= {self._name(root / name) for name in unknown}

    def check(self, root: Path, scope: Sequence[str], present: set[str], prefix: str = "") -> None:
        """Raises _NotTheCommitError unless the files `present` in `root` are the commit's."""
        self._check_status(root, scope, prefix)
        unknown, in_order = set(present), sorted(present)
        for entry in listed(root, scope, "--stage", "-v"):
            about, _, name = entry.partition("\t")
            flag, mode = about.split()[:2]
            if flag != "H":
                raise self._differs(root / name, "is marked assume-unchanged or skip-worktree")
            unknown.discard(name)
            if mode == LINK:
                self._check_link(root, scope, root / name, prefix)
            if mode in (LINK, SUBMODULE):
                first, end = (bisect_left(in_order, name + after) for after in "/0")  # adjacent
                inner = {each[len(name) + 1 :] for each in in_order[first:end]}
                unknown -= {f"{name}/{each}" for each in inner}
                if mode == SUBMODULE:
                    self._check_submodule(root / name, inner)
        if unknown:
            self._check_unknown(root, scope, unknown)


def _git_files(root: Path, folder: str, common: str) -> tuple[Path, ...]:
    head = root / folder / "HEAD"
    branch = head.read_text().strip().removeprefix("ref: ")
    return head, root / folder / "logs" / "HEAD", root / common / branch


def _why_git_failed(root: Path, error: FaCacheError) -> str:
    if "safe.directory" in error.cause:
        return (
            "git refuses it, because it is owned by another user; to trust it, run "
            "`git config --global --add safe.directory` with the repository's path"
        )
    return error.cause.partition("\n")[0] if (root / ".git").exists() else ""


def checkout_source(path: Path, scope: Sequence[str] = (".",)) -> Checkout:
    """The folder `path`, of which only `scope` can change a build.

    A submodule that is not initialised counts as at its pin, so a build must get it or refuse.
    """
    root = path.resolve()
    if not root.is_dir():
        raise UsageError(f"the source folder {path} does not exist", "check the path")
    stamps, comparison = _stamps(root, scope), _Comparison(root)
    try:
        asked = ("HEAD", "--show-prefix", "--git-dir", "--git-common-dir")
        commit, prefix, folder, common = git("-C", root, "rev-parse", *asked).split("\n")[:4]
        git_files = _git_files(root, folder, common)
        if not (entries := listed(root, scope, "--stage")):
            return Checkout(root, scope, stamps, git_files=git_files)
        if not stamps and entries[0].endswith("\t./"):  # it is itself a submodule, not initialised
            pin = Revision("git", entries[0].split()[1])
            return Checkout(root, scope, stamps, pin, "", git_files, frozenset(), (root,))
        comparison.check(root, scope, set(stamps), prefix)
    except FaCacheError as error:  # no repository, no commit yet, or no git
        return Checkout(root, scope, stamps, None, _why_git_failed(root, error))
    except _NotTheCommitError as difference:
        return Checkout(root, scope, stamps, None, str(difference), git_files)
    # One commit can hold several projects.
    revision = Revision("git", commit, files.digest(prefix, 8) if prefix else "")
    harmless, absent = frozenset(comparison.harmless), tuple(comparison.absent_submodules)
    return Checkout(root, scope, stamps, revision, "", git_files, harmless, absent)
