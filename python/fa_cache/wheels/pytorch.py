"""PyTorch's builds: which of them an index has, and an environment with one."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from fa_cache.pypi import package_index
from fa_cache.pypi.installer import find_uv
from fa_cache.pytorch.environment import find_environment
from fa_cache.pytorch.interpreter import Environment
from fa_cache.util.errors import FaCacheError
from fa_cache.util.programs import output

NIGHTLY = "nightly"


def index_url(template: str, torch: str, label: str) -> str:
    """The `torch-index` setting's address for a version and a toolkit's label, such as cu128."""
    is_nightly = torch == NIGHTLY or ".dev" in torch
    return template.replace("{channel}", f"nightly/{label}" if is_nightly else label)


@cache
def _builds(index: str) -> list[tuple[Version, Tag]]:
    builds = []
    for name in package_index.file_names(index, "torch"):
        with suppress(InvalidWheelFilename):
            _, version, _, tags = parse_wheel_filename(name)
            builds += [(version, tag) for tag in tags]
    return builds


def newest(template: str, torch: str, label: str, abi: str, machine: str) -> str | None:
    """The newest published version that `torch` means: `nightly`, or a release or its start."""

    def is_meant(version: Version) -> bool:
        if torch == NIGHTLY:
            return version.is_devrelease
        return version.public == version.base_version and f"{version.public}.".startswith(
            f"{torch}."
        )

    found = [
        version
        for version, tag in _builds(index_url(template, torch, label))
        if is_meant(version)
        and (tag.abi, version.local or label) == (abi, label)
        and package_index.is_for(tag.platform, machine)
    ]
    return max(found).public if found else None


def make_environment(folder: Path, python: str, torch: str, index: str) -> Environment:
    """Makes a new environment in `folder`, with these versions of Python and PyTorch."""
    uv = find_uv()
    if uv is None:
        raise FaCacheError("running a matrix needs uv", "install fa-cache with its extra: [matrix]")
    output([uv, "venv", "--quiet", "--no-project", "--python", python, folder])
    install = [uv, "pip", "install", "--quiet", "--python", str(folder)]
    # It is named first too, or an index in uv's own settings would give its PyTorch instead.
    first = f"{index} {os.environ.get('UV_INDEX', '')}".strip()
    output(
        [*install, "--prerelease=if-necessary-or-explicit", f"torch=={torch}"],
        {**os.environ, "UV_INDEX": first, "UV_DEFAULT_INDEX": index},
    )
    return find_environment(str(folder))
