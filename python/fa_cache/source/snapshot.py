"""A build's own copy of a source. It may write there, and no edit of the user's reaches it."""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from fa_cache.source.content import CODE_SUFFIXES, is_generated
from fa_cache.source.git import git
from fa_cache.util import files
from fa_cache.util.errors import FaCacheError, UsageError


def _copy_file(original: Path, copy: Path) -> None:
    """Copies a file with its time. If it is no file or cannot be read, no build can need it."""
    with suppress(PermissionError, FileNotFoundError):
        if stat.S_ISREG(mode := original.stat().st_mode):
            shutil.copy2(original, copy)
            if not mode & stat.S_IWUSR:
                copy.chmod(mode | stat.S_IWUSR)


def copy_files(root: Path, names: Iterable[str], copy: Path) -> None:
    """Copies the named files of `root` into the folder `copy`. Links become what they lead to."""
    for name in names:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        _copy_file(root / name, copy / name)


def _link(original: Path, link: Path) -> None:
    """Lets a build reach something that is not copied, unless the link would be inside it."""
    if not link.is_relative_to(original):
        with suppress(OSError):  # Windows may forbid links
            link.symlink_to(original)


def _copy_link(original: Path, copy: Path, root: Path) -> None:
    target = Path(os.path.realpath(original))
    if not target.is_relative_to(root):
        _link(target, copy)
    elif (text := original.readlink()).is_absolute():
        copy.symlink_to(os.path.relpath(target, original.parent))
    else:
        copy.symlink_to(text)


def _copy_folder(folder: Path, copy: Path, root: Path) -> list[Path]:
    """Copies `folder`, and returns the repositories in it."""
    copy.mkdir(parents=True)
    repositories = []
    with suppress(PermissionError), os.scandir(folder) as entries:
        for entry in entries:
            path = Path(entry.path)
            if entry.name == ".git":
                repositories.append(folder)
            elif entry.is_symlink():
                _copy_link(path, copy / entry.name, root)
            elif not entry.is_dir():
                _copy_file(path, copy / entry.name)
            elif not is_generated(path) and not copy.is_relative_to(path):
                repositories += _copy_folder(path, copy / entry.name, root)
            elif entry.name not in ("__pycache__", "CMakeFiles"):
                _link(path, copy / entry.name)
    return repositories


def copy_tree(root: Path, top: Path, mirror: Path) -> list[Path]:
    """Copies the folder `root` to where it would be if `mirror` were its ancestor `top`.

    All else in `top` is only linked to, so that a path such as `../common` still leads there. So
    are the build folders and virtual environments in `root`. Returns the repositories in `root`.
    """
    repositories = _copy_folder(root, mirror / root.relative_to(top), root)
    for step in (root, *root.parents):
        if step == top:
            break
        with suppress(OSError):
            for path in step.parent.iterdir():
                if path != step and path.name != ".git":
                    _link(path, mirror / path.relative_to(top))
    return repositories


def apply_patch(copy: Path, name: Path, text: bytes) -> None:
    """Applies a patch as `git diff` writes it in the source's folder. `copy` has no `.git` yet."""
    try:
        git("-C", copy, "apply", stdin=text, env={"GIT_CEILING_DIRECTORIES": str(copy.parent)})
    except FaCacheError as error:
        raise UsageError(
            f"the patch {name} does not apply: {error.cause}",
            "make it again with `git diff --relative` in the source's top folder",
        ) from None


def written_since(folders: Iterable[Path], time: int) -> dict[Path, tuple[str, int]]:
    """The hash and time of each source file or header written in `folders` since `time`."""
    paths = (folder / name for folder in folders for name in files.walk(folder))
    stats = {path: path.lstat() for path in paths if path.suffix in CODE_SUFFIXES}
    return {
        path: (files.checksum(path), found.st_mtime_ns)
        for path, found in stats.items()
        if stat.S_ISREG(found.st_mode) and found.st_mtime_ns >= time
    }


def restore_times(written: dict[Path, tuple[str, int]]) -> None:
    """Gives each file that was only written again with the same bytes its former time."""
    for path, (checksum, time) in written.items():
        if path.is_file() and path.stat().st_mtime_ns != time and files.checksum(path) == checksum:
            os.utime(path, ns=(time, time))
