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

from fa_cache.compile.pinned_files import bundled
from fa_cache.config import pins
from fa_cache.pypi.installer import Installer, has_module, installer_for
from fa_cache.recipes.base import WheelFormat
from fa_cache.util import files, log
from fa_cache.util.errors import FaCacheError
from fa_cache.wheels.import_checks import check_import, check_loads
from fa_cache.wheels.site_packages import Ownership
from fa_cache.wheels.wheel import Wheel


def _installer(python: str, job: str) -> Installer:
    if installer := installer_for(python):
        return installer
    raise FaCacheError(f"{python} has no pip, and uv is not on PATH", f"install either, to {job}")


def _without_others_files(wheel: Wheel, form: WheelFormat, ownership: Ownership) -> Wheel:
    """`wheel` less other packages' files in its subfolders. One anywhere else is an error."""
    parts = ownership.parts(form.name)
    for name in sorted(wheel.members.keys() & ownership.others.keys()):
        if name.count("/") <= 1:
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
        for name in new:
            move(work / "new" / name, folder / name)
        yield
        undo.pop_all()


def install_wheel(
    wheel: Wheel, form: WheelFormat, python: str, folder: Path, bundles: Sequence[Path] = ()
) -> None:
    """Installs `wheel` in the `site_packages` folder, with any requirement that is absent.

    It then imports the package. A portable binding is only loaded, which needs no PyTorch.
    """
    ownership = Ownership.read(folder, form)
    wheel = _without_others_files(wheel, form, ownership)
    for name in form.requirements:
        if not has_module(python, name):
            fix = f"{form.name} needs {name}: install it first"
            file = bundled(pins.requirement(name), bundles)
            wanted = ["--no-index", str(file)] if file else [name]
            _installer(python, f"get {name}").install("--no-deps", *wanted, fix=fix)
    if any(folder.glob(f"{form.name}-*.egg*")) or (folder / f"{form.name}.egg-info").exists():
        _installer(python, "remove what setup.py installed").uninstall(form.name)
    with _replacing(ownership.ours, wheel, folder):
        check_loads(form, python, folder) if wheel.is_portable else check_import(form, python)
