"""Makes a copy of a checkout a repository of its own, which borrows the original's objects."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from pathlib import Path

from fa_cache.source.checkout import listed
from fa_cache.source.git import (
    SUBMODULE,
    SubmoduleChoice,
    git,
    submodule_options,
    update_submodules,
)
from fa_cache.util import files, log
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
    for folder in submodules(copy, deep=False):  # git would refuse one that is behind a link
        if not folder.is_relative_to(inner):
            _never_update(folder)


def _never_update(submodule: Path) -> None:
    """Has `git submodule update` pass over a submodule of a private copy."""
    outer = next(folder for folder in submodule.parents if (folder / ".git").exists())
    path = submodule.relative_to(outer).as_posix()
    with suppress(FaCacheError):  # if no file names it, it cannot be updated
        for entry in git("-C", outer, "config", "-z", "--blob=:.gitmodules", "--list").split("\0"):
            if entry.endswith(f".path\n{path}"):
                git("-C", outer, "config", entry.rpartition(".path\n")[0] + ".update", "none")


def submodules(folder: Path, *, deep: bool = True) -> dict[Path, str]:
    """The pin of each submodule under `folder`, and if `deep`, of each that those have."""
    found = {}
    for entry in listed(folder, ["."], "--stage"):
        about, _, name = entry.partition("\t")
        if about.startswith(SUBMODULE):
            found[folder / name] = about.split()[1]
            if deep and name != "./" and (folder / name / ".git").exists():
                with suppress(FaCacheError):  # its repository may be gone
                    found |= submodules(folder / name)
    return found


def has_submodules(folder: Path) -> dict[str, bool]:
    """The name of each submodule under `folder`, at any depth, and whether it has files."""
    with suppress(FaCacheError):
        return {p.relative_to(folder).as_posix(): any(p.glob("*")) for p in submodules(folder)}
    return {}


def _fetch(submodule: Path, name: str) -> None:
    log.say(f"fetching the submodule {name}, which the checkout lacks")
    try:
        origin = git("-C", submodule, "config", "--default=.", "remote.origin.url").strip()
        update_submodules(["-C", submodule.parent, *submodule_options(origin)], submodule.name)
    except FaCacheError as error:
        log.warn(f"building without the submodule {name}: {error.cause}")
        files.remove(submodule)
        submodule.mkdir()


def fetch_absent_submodules(copy: Path, choice: SubmoduleChoice, inside: str = "") -> None:
    """Checks out each chosen submodule that a private `copy`, or its submodule `inside`, lacks.

    Failing is a warning. A submodule behind a link is the user's, and is left alone.
    """
    for folder in submodules(copy / inside, deep=False):
        name = folder.relative_to(copy).as_posix()
        if not files.has_folder(copy, next(filter(os.path.lexists, (folder, *folder.parents)))):
            continue
        folder.mkdir(parents=True, exist_ok=True)
        is_empty, is_the_source = not any(folder.iterdir()), folder == copy
        if is_empty and (is_the_source or choice.wants(name)):
            _fetch(folder, copy.name if is_the_source else name)
        elif is_empty:
            log.say(f"leaving out the submodule {name}; GIT_SUBMODULES names those to fetch")
            _never_update(folder)
        if (folder / ".git").exists():
            fetch_absent_submodules(copy, choice, name)


def filtered_files(folder: Path) -> list[Path]:
    """The files under `folder` that a filter such as Git LFS puts on disk, submodules included."""
    repositories = [folder, *(each for each in submodules(folder) if (each / ".git").exists())]
    return [
        root / name
        for root in repositories
        for name in listed(root, [".", ":(exclude,attr:!filter)"])
    ]
