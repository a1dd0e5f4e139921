"""Makes a copy of a checkout a repository of its own, which borrows the original's objects."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from fa_cache.source import submodules
from fa_cache.source.checkout import listed
from fa_cache.source.git import (
    git,
)
from fa_cache.util.errors import FaCacheError

# What says where a repository is at, besides its objects and its settings.
_STATE = ("HEAD", "index", "sharedindex.*", "refs", "packed-refs", "reftable", "shallow", "info")
# The settings that git reads only from a repository's own file.
_FORMAT = r"^(core\.repositoryformatversion|extensions\.(objectformat|partialclone|refstorage))$"


def repository_of(folder: Path) -> Path | None:
    """The top of the repository that `folder` is in, if git can use one."""
    try:
        return Path(git("-C", folder, "rev-parse", "--show-toplevel").removesuffix("\n"))
    except FaCacheError:
        return None


def _copy_state(path: Path, copy: Path) -> None:
    """Copies git's state. An error of shutil.copytree would not say which file's disk failed."""
    if not path.is_dir():
        shutil.copyfile(path, copy)
        return
    copy.mkdir(exist_ok=True)
    for each in path.iterdir():
        _copy_state(each, copy / each.name)


def copy_repository(original: Path, copy: Path) -> None:
    """Gives the folder `copy` a `.git` with the commit, branches, tags and index of `original`.

    The settings are included from the original's file, so that no secret in them is copied.
    """
    places = git("-C", original, "rev-parse", "--git-common-dir", "--git-dir").splitlines()
    (common, own), target = ((original / each).resolve() for each in places), copy / ".git"
    (target / "objects" / "info").mkdir(parents=True)
    (target / "objects" / "info" / "alternates").write_bytes(os.fsencode(common / "objects"))
    for folder in dict.fromkeys([common, own]):
        for path in (path for pattern in _STATE for path in folder.glob(pattern)):
            _copy_state(path, target / path.name)
    settings = git("config", "--file", common / "config", "--get-regexp", _FORMAT).splitlines()
    for name, value in [*map(str.split, settings), ("include.path", str(common / "config"))]:
        git("config", "--file", target / "config", name, value)


def overlook_all_but(copy: Path, inner: Path) -> None:
    """Tells git that all in the repository `copy` is unchanged, except in its folder `inner`."""
    others = listed(copy, [f":(exclude,literal){inner.relative_to(copy).as_posix()}"])
    names = os.fsencode("".join(f"{name}\0" for name in others))
    git("-C", copy, "update-index", "--skip-worktree", "-z", "--stdin", stdin=names)
    for folder in submodules.pins(copy, deep=False):  # git would refuse one that is behind a link
        if not folder.is_relative_to(inner):
            submodules.never_update(folder)


def filtered_files(folder: Path) -> list[Path]:
    """The files under `folder` that a filter such as Git LFS puts on disk, submodules included."""
    repositories = [folder, *(each for each in submodules.pins(folder) if (each / ".git").exists())]
    return [
        root / name
        for root in repositories
        for name in listed(root, [".", ":(exclude,attr:!filter)"])
    ]
