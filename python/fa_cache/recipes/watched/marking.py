"""Takes this machine's folders out of what a build has installed."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from fa_cache.artifact import relocation
from fa_cache.recipes.watched import places as where
from fa_cache.recipes.watched.outside import Outside
from fa_cache.recipes.watched.workspace import Workspace
from fa_cache.source.checkout import Checkout
from fa_cache.target.toolchain import TOOLCHAIN_FILE
from fa_cache.util import files


def _movable_folders(outside: Outside) -> dict[Path, str]:
    """The place that stands for each folder. PATH does only where a file was read through it."""
    nearest = {folder: places[0] for folder, places in outside.places_of.items()}
    return {
        folder: place
        for folder, place in nearest.items()
        if place != TOOLCHAIN_FILE and (place != where.PATH or outside.read_in.get((place, folder)))
    }


def _mark_for(outside: Outside, place: str, folder: Path, rest: str) -> str:
    """The mark for a `folder` of `place`, if that leads back to it; else ""."""
    places = outside.places
    if where.is_searched(place):
        hint = rest or outside.read_in.get((place, folder)) or "."
    else:
        hint = str(places.folders(place).index(folder))
    is_clear = "}" not in hint and places.locate(place, hint) == folder
    return relocation.mark(place, hint) if is_clear else ""


def _made_files(stage: Path, space: Workspace) -> Iterator[str]:
    """The files of `stage`, less those that are simply copies of the source's."""
    originals: dict[str, list[Path]] = {}
    if not space.in_place:  # where what the project has made is in the source too
        for path in map(
            space.source.tree.joinpath, files.walk(space.source.tree, skip_unreadable=True)
        ):
            originals.setdefault(path.name, []).append(path)
    for name in files.walk(stage):
        if (path := stage / name).is_file() and not path.is_symlink():
            twins = filter(Path.is_file, originals.get(path.name, ()))
            if not any(files.same_bytes(path, twin) for twin in twins):
                yield name


def mark_paths(stage: Path, outside: Outside, *, warns: bool) -> set[str]:
    """Marks the install tree `stage`, and returns the places whose paths have stayed in it.

    Only the same path may then hit. A file that keeps one of the build's own folders is warned of.
    """
    space, movable = outside.workspace, _movable_folders(outside)
    own_marks = {stage: relocation.mark(relocation.INSTALL), space.scratch: "", space.root: ""}
    if isinstance(space.source, Checkout):
        own_marks[space.root] = relocation.mark(where.SOURCE)

    def mark_for(text: str, rest: str) -> str:
        if (folder := Path(text)) in own_marks:
            return own_marks[folder]
        return _mark_for(outside, movable[folder], folder, rest)

    marker = relocation.Marker(
        stage,
        [folder.as_posix() for folder in (*own_marks, *movable)],
        mark_for,
        lambda path: Path(os.path.normpath(path)) in outside.activity.compiled,
    )
    for name in _made_files(stage, space):
        marker.mark_file(name)
    exact, fixed = set(), set()
    for name, left in marker.left.items():
        for folder in map(Path, left):
            named = list(filter(outside.places.text, outside.places_of.get(folder, ())))
            if folder in movable and named and not outside.is_own(folder):
                exact.update(named)
            else:
                fixed.add(name)
    marker.write_notes(fixed if warns else ())
    return exact
