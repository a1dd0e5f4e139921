"""What a folder has for a build that looks for a header, a library or a package by name.

This is wider than any one compiler's or CMake's rules, and so needs none of them: two machines
whose folders offer the same for a name will find the same, or nothing.
"""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path

from fa_cache.target.system_files import is_toolchain

# Kinds of question. Stores hold these names.
HEADER, PACKAGE = "header", "package"

_PATTERNS = {
    HEADER: ("*", "include/*", "include/*-linux-*/*"),
    PACKAGE: (
        *("*", "cmake/*", "lib/*", "lib64/*", "lib/*-linux-*/*", "share/*/cmake/*"),
        *(f"{folder}/{kind}/*" for folder in ("lib*", "share") for kind in ("cmake", "pkgconfig")),
        *(f"lib/*-linux-*/{kind}/*" for kind in ("cmake", "pkgconfig")),
    ),
}
_PACKAGE_FILE = re.compile(
    r"lib(.+)\.(?:a|so)|(.+)\.(?:lib|pc)|(.+?)-?config\.cmake|find(.+)\.cmake"
)


def package_name(text: str) -> str:
    """The name under which a library or a package is asked for, or its file is offered."""
    found = _PACKAGE_FILE.fullmatch(text.lower())
    return next(filter(None, found.groups())) if found else text.lower()


def _offered_name(path: Path, kind: str) -> str:
    if kind == HEADER:
        return path.name
    if _PACKAGE_FILE.fullmatch(path.name.lower()):
        return package_name(path.name)
    may_be_a_package = path.parent.name == "cmake" or (path / "cmake").is_dir()
    is_package_folder = may_be_a_package and any(path.glob("*"))
    return re.sub(r"-[\d.]+$", "", path.name.lower()) if is_package_folder else ""


@cache
def _index(folder: Path, kind: str) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for path in sorted({path for pattern in _PATTERNS[kind] for path in folder.glob(pattern)}):
        found.setdefault(_offered_name(path, kind), []).append(path)
    return found


def offered(folder: Path, kind: str, name: str) -> list[Path]:
    """What `folder` has for the header or package `name`, unless that is a toolchain's own."""
    return [path for path in _index(folder, kind).get(name, ()) if not is_toolchain(path)]
