"""Turns the files that a build's Python read into a few facts: one for each installed package."""

from __future__ import annotations

import base64
import csv
import hashlib
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from glob import escape
from pathlib import Path
from typing import TYPE_CHECKING

from fa_cache.util import files
from fa_cache.util.programs import output_or_none
from fa_cache.watching.inputs import PYTHONS_OWN

if TYPE_CHECKING:
    from fa_cache.watching.activity import Activity

_TOOLS = {"distutils", "setuptools", "_distutils_hack", "pkg_resources"}  # FindPython uses them
_LISTS_A_FOLDER = re.compile(r"listdir|scandir|glob|walk|iterdir|tree|pkgutil|archive|tarfile")
_CAN_LIST = {"glob", "os", "pathlib", "shutil"}
_PRINT_START = """
import sys
folders, needed = sys.path[1:], []
if sys.argv[1:]:
    from importlib.metadata import requires
    needed = requires("torch")
    import torch
    try:
        import torch.utils.cpp_extension
    except ImportError:
        pass
needed += sys.modules
import json, re
print("\\n" + json.dumps([folders, [re.match(r"[\\w-]*", each)[0] for each in needed]]))
"""


def _rows(record: Path) -> Iterator[tuple[str, str]]:
    """The name and hash of each file of a distribution, less its metadata and its commands."""
    with record.open(encoding="utf-8", errors="replace", newline="") as text:
        for name, digest, *_ in (row for row in csv.reader(text) if len(row) > 1):
            if digest and not name.startswith(("..", "/", record.parent.name)):
                yield name, digest


def _hash_now(path: Path) -> str:
    found = base64.urlsafe_b64encode(hashlib.sha256(path.read_bytes()).digest())
    return f"sha256={found.rstrip(b'=').decode()}"


def describe_distribution(path: Path) -> list[object]:
    """The version and the files of the distribution that `path` names, as `site-packages/numpy`.

    They are as its RECORD says, except for a file that has been edited since it was installed.
    """
    found: list[object] = []
    for record in sorted(path.parent.glob(f"{escape(path.name)}-*.dist-info/RECORD")):
        rows, installed = dict(_rows(record)), record.stat().st_mtime_ns
        for name in rows:
            with suppress(OSError):
                if os.stat(f"{path.parent}/{name}").st_mtime_ns > installed:  # noqa: PTH116
                    rows[name] = _hash_now(path.parent / name)
        found += [record.parent.name, files.digest(rows)]
    return found


def has_module(folder: Path, name: str) -> bool:
    return (folder / name).is_dir() or any(folder.glob(f"{escape(name)}.*[ycod]"))


@cache
def _owners(site: Path) -> dict[str, str]:
    """The distribution that each file in the folder `site` belongs to."""
    owners: dict[str, str] = {}
    for record in site.glob("*.dist-info/RECORD"):
        name = record.parent.name.partition("-")[0]
        owners |= {record.parent.name: name} | {file: name for file, _ in _rows(record)}
    return owners


@cache
def _start(python: Path, imports_torch: bool) -> tuple[list[str], list[str]]:
    """An interpreter's `sys.path`, and the packages that it needs to start and to import PyTorch."""
    printed = output_or_none([python, "-c", _PRINT_START, *["torch"] * imports_torch])
    return tuple(json.loads(printed.splitlines()[-1])) if printed else ([], [])


class PythonUse:
    """Takes out of an `Activity` all that is Python's own doing, and the files of distributions."""

    def __init__(self, activity: Activity, known_folders: Iterable[Path]) -> None:
        self._activity, around = activity, activity.around
        imports_torch = any(map(around.is_pythons, (p for p in activity.read if p.suffix == ".py")))
        starts = [_start(python, imports_torch) for python in sorted(activity.pythons)]
        paths = {Path(each) for folders, _ in starts for each in folders}
        self._folders = {path for path in paths if not around.is_in_mirror(path)}
        self._may_list_inline = bool(
            activity.modules & _CAN_LIST
        )  # so far, only `-c` has given any
        activity.read_imports(lambda path: self._is_pythons(path) or self._is_installed(path))
        loaded = {name.replace("-", "_") for _, names in starts for name in names}
        self._unasked = (loaded - activity.modules) | _TOOLS
        self._imported = set(activity.modules)
        self.modules = activity.modules - sys.stdlib_module_names - _TOOLS
        self.distributions: set[Path] = set()
        listings = (activity.listed, activity.listed_by_python)
        for paths in (activity.read, activity.scripts, activity.looked_for, *listings):
            paths -= {path for path in paths if self._takes(path, paths is activity.read)}
        activity.search_probes -= {p for p in activity.search_probes if self._is_pythons(p)}
        for folder in self._folders.difference(known_folders):
            if folder.is_dir() and not self._is_pythons(folder / "module"):
                self._look_for(self.modules, folder)
        self._narrow_listings()

    def _is_pythons(self, path: Path) -> bool:
        is_own = self._activity.around.is_own(path)
        return not is_own and bool(PYTHONS_OWN.search(path.as_posix()))

    def _is_installed(self, path: Path) -> bool:
        return any(each in self._folders and each.match("*-packages") for each in path.parents)

    def _takes(self, path: Path, is_read: bool) -> bool:
        """Whether `path` needs no question of its own."""
        if self._is_pythons(path) or path in self._folders:
            self._imported |= {path.stem, path.parent.name} & sys.stdlib_module_names
            return True
        site = next((each for each in path.parents if each in self._folders), None)
        if not site or self._activity.around.is_keyed(path):
            return False
        name = path.relative_to(site).as_posix()
        top, owners = name.partition("/")[0], _owners(site)
        if re.split(r"[.-]", top)[0] in self._unasked and path not in self._activity.compiled:
            return True
        if is_read and (owner := owners.get(name) or owners.get(top)):
            self.distributions.add(site / owner)
            return True
        return not is_read and (name in owners or top.endswith("-info") or site.match("*-packages"))

    def _look_for(self, modules: Iterable[str], folder: Path) -> None:
        names = (f"{name}{suffix}" for name in modules for suffix in (".py", "/__init__.py"))
        self._activity.looked_for.update(map(folder.joinpath, names))

    def _narrow_listings(self) -> None:
        """Python lists a script's folder to import from it, and then only those names count.

        Nothing is narrowed if one of the scripts might list a folder itself.
        """
        activity = self._activity
        texts = activity.texts(activity.scripts).values()
        may_list = self._may_list_inline or any(map(_LISTS_A_FOLDER.search, texts))
        homes = {path.parent for path in activity.read if path.suffix == ".py" and not may_list}
        activity.listed |= activity.listed_by_python - homes
        for folder in activity.listed_by_python & homes:
            self._look_for(self._imported, folder)
