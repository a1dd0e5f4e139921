"""A build's own copy of a source. It may write there, and no edit of the user's reaches it."""

from __future__ import annotations

import os
import re
import shutil
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from fa_cache.source.content import is_generated
from fa_cache.source.git import git
from fa_cache.util import files
from fa_cache.util.errors import FaCacheError, UsageError


def _copy_file(original: Path, copy: Path) -> None:
    """Copies a file with its time. If it is no file or cannot be read, no build can need it."""
    if os.access(original, os.R_OK) and stat.S_ISREG(mode := original.stat().st_mode):
        shutil.copy2(original, copy)
        if copy.stat().st_mtime > time.time():  # Ninja would configure again and again
            os.utime(copy)
        if not mode & stat.S_IWUSR:
            copy.chmod(mode | stat.S_IWUSR)


def copy_files(root: Path, names: Iterable[str], copy: Path) -> None:
    """Copies the named files of `root` into the folder `copy`. Links become what they lead to."""
    for name in names:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        _copy_file(root / name, copy / name)


def link_entries(folder: Path, copy: Path, cache: Path) -> None:
    """Links in `copy` to each entry of `folder` that it lacks, so that a build can reach it."""
    with suppress(OSError):  # a folder may be closed to us
        copy.mkdir(parents=True, exist_ok=True)
        for path in folder.iterdir():
            if path.name != ".git" and not os.path.lexists(copy / path.name):
                _link(path, copy / path.name, cache)


def _link(original: Path, link: Path, cache: Path) -> None:
    """Links to `original`. If that holds `cache`, links to its other entries, to avoid a loop."""
    if not cache.is_relative_to(original):
        with suppress(OSError):  # Windows may forbid links
            link.symlink_to(original)
    elif original != cache:
        link_entries(original, link, cache)


def _copy_link(original: Path, copy: Path, root: Path, cache: Path) -> None:
    target = Path(os.path.realpath(original))
    if not target.is_relative_to(root):
        _link(target, copy, cache)
    elif (text := original.readlink()).is_absolute():
        copy.symlink_to(os.path.relpath(target, original.parent))
    else:
        copy.symlink_to(text)


def copy_entry(original: Path, target: Path, root: Path, cache: Path) -> list[Path]:
    """Copies a file or a folder to `target` in `cache`, and returns the repositories in it.

    Links stay links, and those within the source `root` stay within its copy. Build folders and
    virtual environments are only linked to, and no `.git` is copied.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    repositories = []
    if original.is_symlink():
        _copy_link(original, target, root, cache)
    elif not original.is_dir():
        _copy_file(original, target)
    elif original != cache:
        target.mkdir()
        for path in list(original.iterdir()) if os.access(original, os.R_OK | os.X_OK) else ():
            if path.name == ".git":
                repositories.append(original)
            elif path.is_symlink() or not path.is_dir() or not is_generated(path):
                repositories += copy_entry(path, target / path.name, root, cache)
            elif path.name not in ("__pycache__", "CMakeFiles"):
                _link(path, target / path.name, cache)
    return repositories


def apply_patch(folder: Path, name: Path, text: bytes) -> None:
    """Applies a patch whose paths start at `folder`, whichever repository that is in."""
    fix = "make it again with `git diff --relative --submodule=diff` in the source's top folder"
    if re.search(rb"^\+Subproject commit ", text, re.MULTILINE):
        raise UsageError(f"the patch {name} names a submodule's change, but not its text", fix)
    try:
        git("-C", folder, "apply", stdin=text, env={"GIT_DIR": str(folder / "no repository")})
    except FaCacheError as error:
        raise UsageError(f"the patch {name} does not apply: {error.cause}", fix) from None


def describe_entries(copy: Path) -> dict[str, str]:
    """What each entry under `copy` is, by its relative path. Git's own files are left out."""
    found = {}
    for folder, folders, names in os.walk(copy):
        folders[:] = [name for name in folders if name != ".git"]
        base = Path(folder).relative_to(copy)
        for name in {*folders, *names} - {".git"}:
            mode, text = (path := Path(folder, name)).lstat().st_mode, "folder"
            if stat.S_ISLNK(mode):
                text = f"link {path.readlink()}"
            elif stat.S_ISREG(mode):
                text = f"file {mode & stat.S_IXUSR} {files.checksum(path)[:32]}"
            found[(base / name).as_posix()] = text
    return found
