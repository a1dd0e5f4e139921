"""Loads the extension module of this name, unless it was built for another PyTorch.

fa-cache puts this file in a wheel as the `__init__.py` of a package beside that module. Python
imports the package first, and the module then takes its place.
"""

import importlib.util
import json
import os
import re
import shlex
import sys
from itertools import chain
from pathlib import Path

import torch  # type: ignore[import-not-found, unused-ignore]

from .probe import identify

_IN_A_PROJECT = (
    "go back to the project's torch, or replace the project's sdist using `fa-cache sdist`, or "
    "for this environment alone "
)


def _describe(identity: "dict[str, str]") -> str:
    cuda = f"CUDA {identity['cuda']}" if identity["cuda"] else "no CUDA"
    return f"torch {identity['version']} ({cuda})"


def _minor(version: str) -> "list[int]":
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


def _load() -> None:
    package = Path(__file__).parent
    record = json.loads((package / "built-for.json").read_bytes())
    found = identify(torch)
    if oldest := record["oldest torch"]:
        own, is_release = _minor(found["version"]), re.fullmatch(r"[\d.]+(\+.*)?", found["version"])
        fits = found["cuda"] and (own > _minor(oldest) or (own == _minor(oldest) and is_release))
        then = f"torch {oldest} or later (CUDA)"
    else:
        fits, then = found == record["torch"], _describe(record["torch"])
    if not fits:
        now = _describe(found)
        flags = {**record["install"], "--python": sys.executable}
        command = shlex.join(["fa-cache", "install", *chain(*flags.items())])
        fix = f"{_IN_A_PROJECT if record['is_locked'] else ''}run: {command}"
        raise ImportError(
            f"{record['name']} was built for {then} but this Python has "
            f"{'another build of it' if then == now else now}, so "
            f"{fix if found['cuda'] else 'install a CUDA build of PyTorch'}",
            name=__name__,
        )
    if record["programs"]:  # a first call runs the wheel's own fa-cache, if it finds no other
        programs = package.parent / record["programs"]
        os.environ["PATH"] = f"{os.environ.get('PATH', os.defpath)}{os.pathsep}{programs}"
        os.environ["_FA_CACHE_PYTHON"] = sys.executable
    spec = importlib.util.spec_from_file_location(__name__, package.parent / record["file"])
    assert spec and spec.loader
    del sys.modules[__name__]  # or the module would be taken for loaded
    sys.modules[__name__] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


_load()
