"""Lists a checkout's submodules, and fetches those that a private copy of it lacks."""

from __future__ import annotations

import os
from collections.abc import Iterable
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


def pins(folder: Path, *, deep: bool = True) -> dict[Path, str]:
    """The pin of each submodule under `folder`, and if `deep`, of each that those have."""
    found = {}
    for entry in listed(folder, ["."], "--stage"):
        about, _, name = entry.partition("\t")
        if about.startswith(SUBMODULE):
            found[folder / name] = about.split()[1]
            if deep and name != "./" and (folder / name / ".git").exists():
                with suppress(FaCacheError):  # its repository may be gone
                    found |= pins(folder / name)
    return found


def have_files(folder: Path) -> dict[str, bool]:
    """The name of each submodule under `folder`, at any depth, and whether it has files."""
    with suppress(FaCacheError):
        return {p.relative_to(folder).as_posix(): any(p.glob("*")) for p in pins(folder)}
    return {}


def commit_of(repository: Path) -> str:
    """The commit that a repository or an initialised submodule is at; "" for any other folder."""
    with suppress(FaCacheError):
        if (repository / ".git").exists():
            return git("-C", repository, "rev-parse", "HEAD").strip()
    return ""


def indexes(submodules: Iterable[Path]) -> list[Path]:
    """The index file of each repository that has one of these `submodules`."""
    found = []
    for folder in {next(filter(Path.is_dir, each.parents)) for each in submodules}:
        with suppress(FaCacheError):
            found.append(folder / git("-C", folder, "rev-parse", "--git-path", "index")[:-1])
    return found


def never_update(submodule: Path) -> None:
    """Has `git submodule update` pass over a submodule of a private copy."""
    outer = next(folder for folder in submodule.parents if (folder / ".git").exists())
    path = submodule.relative_to(outer).as_posix()
    with suppress(FaCacheError):  # if no file names it, it cannot be updated
        for entry in git("-C", outer, "config", "-z", "--blob=:.gitmodules", "--list").split("\0"):
            if entry.endswith(f".path\n{path}"):
                git("-C", outer, "config", entry.rpartition(".path\n")[0] + ".update", "none")


def _is_sparse(folder: Path, path: Path) -> bool:
    """Whether a sparse checkout leaves out the `path` under its `folder`."""
    scope = [f":(literal){path.relative_to(folder).as_posix()}"]
    return path != folder and listed(folder, scope, "-t")[0].startswith("S")


def _fetch(submodule: Path, name: str) -> None:
    log.say(f"fetching the submodule {name}, which the checkout lacks")
    try:
        origin = git("-C", submodule, "config", "--default=.", "remote.origin.url").strip()
        update_submodules(["-C", submodule.parent, *submodule_options(origin)], submodule.name)
    except FaCacheError as error:
        log.warn(f"building without the submodule {name}: {error.cause}")
        files.remove(submodule)
        submodule.mkdir()


def fetch_absent(copy: Path, choice: SubmoduleChoice, inside: str = "") -> None:
    """Checks out each chosen submodule that a private `copy`, or its submodule `inside`, lacks.

    Failing is a warning. One behind a link, or outside a sparse checkout, is left alone.
    """
    for folder in pins(copy / inside, deep=False):
        name = folder.relative_to(copy).as_posix()
        nearest = next(filter(os.path.lexists, (folder, *folder.parents)))
        if not files.has_folder(copy, nearest) or _is_sparse(nearest, folder):
            continue
        folder.mkdir(parents=True, exist_ok=True)
        is_empty, is_the_source = not any(folder.iterdir()), folder == copy
        if is_empty and (is_the_source or choice.wants(name)):
            _fetch(folder, copy.name if is_the_source else name)
        elif is_empty:
            log.say(f"leaving out the submodule {name}; GIT_SUBMODULES names those to fetch")
            never_update(folder)
        if (folder / ".git").exists():
            fetch_absent(copy, choice, name)
