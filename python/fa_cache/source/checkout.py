"""A folder of the user's. It is only read, and it passes for its commit only when it is that."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fa_cache.source.content import source_files
from fa_cache.source.git import git
from fa_cache.source.revision import Revision, short
from fa_cache.util import files
from fa_cache.util.errors import FaCacheError, UsageError

# An ignored file can change a build too, unless it is a tool's own or a compiler's output.
# cmake/detail/lock_source.cmake has the same rule.
_CLUTTER = re.compile(r"(^|/)\.|\.egg-info/|(\.(pyc|o|obj|a|so|log)|~|compile_commands\.json)$")

Stamp = tuple[int, int] | None


def _stamp(path: Path) -> Stamp:
    try:
        stat = path.stat()
    except OSError:
        return None
    return stat.st_size, stat.st_mtime_ns


@dataclass(frozen=True)
class Checkout:
    label: str
    revision: Revision | None
    tree: Path
    stamps: Mapping[str, Stamp]  # of every source file in scope
    git_files: tuple[Path, ...]  # these change when the commit does

    def at_hand(self) -> bool:
        return True

    def edited(self) -> bool:
        return any(_stamp(self.tree / name) != stamp for name, stamp in self.stamps.items())

    def watched(self) -> list[Path]:
        """Each file, git's record of the commit, and each folder, which a new file changes."""
        paths = [self.tree / name for name in self.stamps]
        folders = {path.parent for path in paths}
        return sorted({path for path in [*paths, *folders, *self.git_files] if path.exists()})


def _listed(root: Path, scope: Sequence[str], *options: str) -> list[str]:
    return git("-C", root, "ls-files", "-z", *options, "--", *scope).split("\0")[:-1]


def _is_committed(root: Path, scope: Sequence[str], present: set[str], absent_ok: bool) -> bool:
    """Whether the files `present` are exactly the commit's, submodules included."""
    status = ["status", "--porcelain", "--untracked-files=no", "--ignore-submodules=untracked"]
    if git("-C", root, *status, "--", *scope):
        return False
    unknown = set(present)
    for entry in _listed(root, scope, "--stage", "-v"):
        about, _, name = entry.partition("\t")
        flag, mode = about.split()[:2]
        if flag != "H":  # assume-unchanged or skip-worktree: git would not notice an edit
            return False
        unknown.discard(name)
        if mode == "120000" and not (root / name).resolve().is_relative_to(root):
            return False  # the commit does not say what is behind this link
        if mode in ("120000", "160000"):
            inner = {each[len(name) + 1 :] for each in present if each.startswith(f"{name}/")}
            unknown -= {f"{name}/{each}" for each in inner}
            if mode == "160000" and not _submodule_is_committed(root / name, inner, absent_ok):
                return False
    if not all(map(_CLUTTER.search, unknown)):
        return False
    return not unknown or not unknown.intersection(
        _listed(root, scope, "--others", "--exclude-standard")
    )


def _submodule_is_committed(folder: Path, present: set[str], absent_ok: bool) -> bool:
    if (folder / ".git").exists():
        return _is_committed(folder, ["."], present, absent_ok)
    return absent_ok and not present


def _revision(
    root: Path, scope: Sequence[str], present: set[str], absent_ok: bool
) -> Revision | None:
    commit, prefix = git("-C", root, "rev-parse", "HEAD", "--show-prefix").split("\n")[:2]
    if not _listed(root, scope) or not _is_committed(root, scope, present, absent_ok):
        return None
    # One commit can hold several projects.
    return Revision("git", commit, files.digest(prefix, 8) if prefix else "")


def _git_files(root: Path) -> tuple[Path, ...]:
    folder, common = git("-C", root, "rev-parse", "--git-dir", "--git-common-dir").splitlines()
    head = root / folder / "HEAD"
    branch = head.read_text().strip().removeprefix("ref: ")
    return head, root / folder / "logs" / "HEAD", root / common / branch


def checkout_source(
    path: Path, scope: Sequence[str] = (".",), *, absent_submodules_ok: bool = False
) -> Checkout:
    """The folder `path`, of which only `scope` can change a build.

    With `absent_submodules_ok`, a submodule that is not checked out does not hide the commit. That
    is safe only if the build refuses to run without it.
    """
    root = path.resolve()
    if not root.is_dir():
        raise UsageError(f"the source folder {path} does not exist", "check the path")
    stamps = {name: _stamp(root / name) for name in source_files(root, scope)}
    try:
        revision = _revision(root, scope, set(stamps), absent_submodules_ok)
        git_files = _git_files(root)
    except FaCacheError:  # no repository, no commit yet, or no git
        revision, git_files = None, ()
    label = short(revision) if revision else f"{root.name} (by content)"
    return Checkout(label, revision, root, stamps, git_files)
