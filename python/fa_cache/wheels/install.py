"""Installs a package's wheel, and leaves the environment's other packages alone.

It does so by itself, since pip would copy the kernels twice, and may be set to refuse the version.
"""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from fa_cache.pypi.installer import require_installer
from fa_cache.recipes.base import PackageRecipe, WheelRecipe
from fa_cache.util import files, log
from fa_cache.util.errors import FaCacheError
from fa_cache.wheels.dependencies import meet_requirements
from fa_cache.wheels.import_checks import check_import, check_links, check_loads
from fa_cache.wheels.scheme import spread
from fa_cache.wheels.site_packages import Ownership
from fa_cache.wheels.wheel import Wheel

_SHIPPED_BY_ACCIDENT = ("benchmarks", "docs", "examples", "scripts", "test", "tests")


def _without_others_files(wheel: Wheel, folder: Path, ownership: Ownership) -> Wheel:
    """`wheel` less other packages' files. One that differs is an error, if ours would be missed."""
    parts = ownership.parts(wheel.name)
    for name in sorted(wheel.members.keys() & ownership.others.keys()):
        member, there, top = wheel.members[name], folder / name, name.partition("/")[0]
        is_same = isinstance(member, Path) and there.is_file() and files.same_bytes(member, there)
        is_in_a_subfolder = top == wheel.name and name.count("/") > 1
        if not (is_same or is_in_a_subfolder or top in _SHIPPED_BY_ACCIDENT):
            owner = ownership.others[name]
            raise FaCacheError(
                f"{name} belongs to the installed package {owner}, and would be replaced",
                f"run `pip uninstall {owner}` first",
            )
        if not name.startswith(tuple(parts)):
            parts[name] = ownership.others[name]
    for part, owner in parts.items():
        if any(name.startswith(part) for name in wheel.members):
            log.say(f"leaving {part} to {owner}, which installed it")
    kept = {name: each for name, each in wheel.members.items() if not name.startswith(tuple(parts))}
    return replace(wheel, members=kept | {f"{wheel.info_folder}/INSTALLER": b"fa-cache\n"})


def _with_bytecode(folder: Path, names: Iterable[str]) -> Iterator[Path]:
    """The files of these names. A RECORD may also name a folder, which can hold others' files."""
    for path in (folder / name for name in names):
        if not path.is_dir():
            yield path
        if path.suffix == ".py":
            yield from path.parent.glob(f"__pycache__/{glob.escape(path.stem)}.*.pyc")


def _remove_empty_folders(paths: Iterable[Path], top: Path) -> None:
    parents = {path.parent for path in paths}
    below = {each for path in parents for each in (path, *path.parents) if top in each.parents}
    for folder in sorted(below, reverse=True):
        with suppress(OSError):
            folder.rmdir()


@contextmanager
def _replacing(old: Iterable[str], wheel: Wheel, folder: Path) -> Iterator[None]:
    """Puts `wheel` in place of the files `old`. An error, even in the block, undoes that."""
    with files.temporary(folder) as work, ExitStack() as undo:

        def put_back(source: Path, target: Path) -> None:
            target.parent.mkdir(parents=True, exist_ok=True)
            source.rename(target)

        def move(source: Path, target: Path) -> None:
            put_back(source, target)
            undo.callback(put_back, target, source)

        new = wheel.move_into(work / "new")
        replaced = list(dict.fromkeys(_with_bytecode(folder, [*old, *new])))
        undo.callback(_remove_empty_folders, replaced, folder)
        for number, path in enumerate(filter(os.path.lexists, replaced)):
            move(path, work / str(number))
        _remove_empty_folders(replaced, folder)
        for name, path in new.items():
            move(path, folder / name)
        yield
        undo.pop_all()


def _check(wheel: Wheel, recipe: WheelRecipe, python: str, folder: Path) -> None:
    """Imports the package. A portable binding is only loaded, and so are any other's modules."""
    if not isinstance(recipe, PackageRecipe):
        check_links(wheel, python, folder)
    elif wheel.is_portable:
        check_loads(recipe.wheel, python, folder)
    else:
        check_import(recipe.wheel, python)


def install_wheel(
    wheel: Wheel,
    recipe: WheelRecipe,
    python: str,
    folder: Path,
    bundles: Sequence[Path] = (),
    *,
    with_requirements: bool = True,
) -> None:
    """Installs `wheel` in the `site_packages` folder, with any requirement that is absent."""
    wheel = spread(wheel, python, folder)
    ownership = Ownership.read(folder, wheel)
    wheel = _without_others_files(wheel, folder, ownership)
    meet_requirements(wheel, python, bundles, adds_any=with_requirements)
    if any(folder.glob(f"{wheel.name}-*.egg*")) or (folder / f"{wheel.name}.egg-info").exists():
        require_installer(python, "remove what setup.py installed").uninstall(wheel.name)
    with _replacing(ownership.ours, wheel, folder):
        _check(wheel, recipe, python, folder)
