"""Opens a package's source, and reads its name without running anything."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from configparser import ConfigParser, Error
from contextlib import suppress
from email.parser import HeaderParser
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from fa_cache.config.requirement import (
    BUILD_FILES,
    PARTS,
    has_a_build,
    is_a_requirement,
    split_subdirectory,
)
from fa_cache.config.values import FLASH_ATTN, RELEASE
from fa_cache.recipes.shared.sources import RELEASES, open_location
from fa_cache.source import checkout, git, sdist
from fa_cache.source.base import Source
from fa_cache.util import files
from fa_cache.util.errors import UsageError
from fa_cache.util.toml_file import read_toml

_FLASH_HEADER = "csrc/flash_attn/src/flash.h"


def _newest_release(text: str, python: str) -> str:
    """The release that a requirement such as `mamba-ssm>=2` means for a Python, such as 3.12."""
    wanted = Requirement(text)
    pins = [s.version for s in wanted.specifier if "==" in s.operator and "*" not in s.version]
    if pins and wanted.specifier.contains(pins[0], prereleases=True):
        return pins[0]
    from fa_cache.pypi import package_index  # here, since a hit on a pinned release needs none

    return package_index.newest_sdist(wanted.name, wanted.specifier, python)


def _open(location: str, sources: Path) -> Source:
    return open_location(
        location,
        sources,
        left_out=(),
        commit_of=lambda _: None,
        open_folder=checkout.checkout_source,
    )


def open_source(package: str, text: str, sources: Path, python: str) -> tuple[Source, str]:
    """The source that `text` names, and the package's folder within it. It is not fetched yet."""
    location, subdir = split_subdirectory(text)
    project = FLASH_ATTN if package in PARTS else package
    is_a_folder = Path(location).is_dir()
    if not subdir and (not is_a_folder or Path(location, PARTS.get(package, "")).is_dir()):
        subdir = PARTS.get(package, "")
    if release := RELEASE.fullmatch(location):
        version = release[1]
    elif is_a_requirement(location):
        version = _newest_release(location, python)
    else:
        return _open(location, sources), subdir
    known = RELEASES.get(version) if project == FLASH_ATTN else None
    return sdist.release_source(project, version, known and known.sha256, None, sources), subdir


def check_has_a_build(folder: Path) -> None:
    if not has_a_build(folder):
        raise UsageError(
            f"{folder} has no {' or '.join(BUILD_FILES)}",
            "name the package's own folder, or add #subdirectory= and its path to the URL",
        )


def _name_given_to_setup(code: bytes) -> Iterator[object]:
    """The `name` in each call of `setup` or `dict`, if it is a constant or names one."""
    nodes = list(ast.walk(ast.parse(code)))
    constants = {
        ast.unparse(node.targets[0]): node.value.value
        for node in nodes
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant)
    }
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        for word in call.keywords if ast.unparse(call.func).endswith(("setup", "dict")) else ():
            if word.arg == "name":
                yield getattr(word.value, "value", None) or constants.get(ast.unparse(word.value))


def _stated_names(folder: Path) -> Iterator[object]:
    with suppress(OSError):
        yield HeaderParser().parsestr(files.read_text(folder / "PKG-INFO", "replace"))["Name"]
    with suppress(UsageError, LookupError, TypeError):
        yield read_toml(folder / "pyproject.toml")["project"]["name"]
    with suppress(OSError, SyntaxError, ValueError):
        yield from _name_given_to_setup((folder / "setup.py").read_bytes())
    with suppress(Error, ValueError):
        (settings := ConfigParser()).read(folder / "setup.cfg", "utf-8")
        yield settings.get("metadata", "name")


def _name_in(folder: Path) -> str:
    if (folder / _FLASH_HEADER).is_file():  # a fork may have another name, or no setup.py
        return FLASH_ATTN
    check_has_a_build(folder)
    names = (name for name in _stated_names(folder) if isinstance(name, str))
    valid = (name for name in names if re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", name, re.ASCII))
    return canonicalize_name(next(valid, "unnamed"))


def package_at(text: str, sources: Path) -> str:
    """The name of the package at a path or a URL. One that is not a folder is fetched, once.

    It only chooses the recipe, and where pieces are filed. A wheel has the name that it is built
    with.
    """
    location, subdir = split_subdirectory(text)
    if location.startswith("git+"):
        url, ref = git.split_url(location)
        if re.search(r"[/:]flash-attention(\.git)?/?$", url) and not subdir:
            return FLASH_ATTN
        source: Source = git.git_source(url, unquote(ref), sources, git.SubmoduleChoice(only=()))
    elif Path(location).is_dir():
        return _name_in(Path(location, subdir))
    else:
        source = _open(location, sources)
    memo = sources / "refs" / files.digest(["name", str(source.revision), subdir])
    if not memo.is_file():
        files.write_if_changed(memo, _name_in(source.tree / subdir))
    return memo.read_text()
