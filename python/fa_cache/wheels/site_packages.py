"""The folder that a Python installs into, and the RECORD files that say who owns what in it."""

from __future__ import annotations

import csv
import json
import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

from fa_cache.pypi import pip_settings
from fa_cache.pypi.places import is_on
from fa_cache.util.errors import FaCacheError
from fa_cache.util.programs import output
from fa_cache.wheels.wheel import Wheel

_DESCRIBE = """
import json, os, site, sys, sysconfig
mark = os.path.join(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED")
is_managed = sys.prefix == sys.base_prefix and os.path.exists(mark)
users = site.getusersitepackages() if site.ENABLE_USER_SITE else ""
print("\\n" + json.dumps([sysconfig.get_path("platlib"), users, is_managed]))
"""
_USE_A_VENV = "make a virtual environment, and activate it or name it with --python"


def _is_writable(folder: Path) -> bool:
    return os.access(next(each for each in (folder, *folder.parents) if each.exists()), os.W_OK)


def site_packages(python: str) -> Path:
    """Where pip would install for `python`: in its own folder, or else in the user's."""
    own, users, is_managed = json.loads(output([python, "-c", _DESCRIBE]).splitlines()[-1])
    allowed = pip_settings.options_seen_by(python).get("break-system-packages")
    if is_managed and not is_on(allowed or os.environ.get("UV_BREAK_SYSTEM_PACKAGES")):
        raise FaCacheError(
            f"{python} is externally managed, so that packages may not be added to it",
            f"{_USE_A_VENV}; or set PIP_BREAK_SYSTEM_PACKAGES=1",
        )
    if folder := next(filter(_is_writable, map(Path, filter(None, [own, users]))), None):
        return folder
    raise FaCacheError(f"{own} cannot be written", _USE_A_VENV)


def _project(name: str) -> str:
    return canonicalize_name(name).replace("-", "_")


def _owners_of_files(folder: Path, own: str, words: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each path, with its package, in the RECORD of `own` and in those with one of `words`."""
    for record in sorted(folder.glob("*.dist-info/RECORD")):
        text = record.read_text(encoding="utf-8", errors="surrogateescape")
        owner = _project(record.parent.name.partition("-")[0])
        if owner == own or any(word in text for word in words):
            yield from ((row[0], owner) for row in csv.reader(text.splitlines()) if row)


class Ownership(NamedTuple):
    """Who has installed the files in and around a package's folder."""

    ours: list[str]  # the files of its earlier install, less those that another package claims
    others: dict[str, str]  # the owner of each other package's file

    @classmethod
    def read(cls, folder: Path, wheel: Wheel) -> Ownership:
        tops = {name.partition("/")[0] for name in wheel.members}
        own = _project(wheel.name)
        every = list(_owners_of_files(folder, own, tops))
        others = {name: owner for name, owner in every if owner != own}
        return cls([name for name, _ in every if name not in others], others)

    def parts(self, package: str) -> dict[str, str]:
        """The subpackages of `package`, such as `package/part/`, that others own, with owners."""
        folders = ((name.split("/"), owner) for name, owner in self.others.items())
        return {
            f"{package}/{path[1]}/": owner
            for path, owner in folders
            if path[0] == package and path[2:] == ["__init__.py"]
        }
