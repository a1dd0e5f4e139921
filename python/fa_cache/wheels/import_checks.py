"""Whether an installed package imports, and the command that would install it again."""

from __future__ import annotations

import json
import os
import re
import shlex
from contextlib import suppress
from itertools import chain
from pathlib import Path

from fa_cache.recipes.base import WheelFormat
from fa_cache.util import log
from fa_cache.util.errors import FaCacheError
from fa_cache.util.programs import output
from fa_cache.wheels.assemble import BUILT_FOR
from fa_cache.wheels.wheel import Wheel

# The working folder is dropped from the path: it may be a checkout of the package.
_IMPORT = """
import sys
del sys.path[0]
import torch, {wheel.extension}, {wheel.interface}
print({wheel.extension}.__file__)
"""
_LOAD = """
import sys
del sys.path[0]
import ctypes, importlib.util
for library in sys.argv[1:]:
    ctypes.CDLL(library)
for name in "{wheel.extension}", "{wheel.interface}":
    print(importlib.util.find_spec(name).origin)
"""
_LINK = """
import sys
del sys.path[0]
import torch, ctypes
for library in sys.argv[1:]:
    ctypes.CDLL(library)
"""


def _last_line(error: FaCacheError) -> str:
    return error.cause.splitlines()[-1].strip().removeprefix("ImportError: ")


def check_import(wheel: WheelFormat, python: str) -> Path:
    """Imports the installed package, and says where it is."""
    try:
        printed = output([python, "-Xutf8", "-c", _IMPORT.format(wheel=wheel)])
    except FaCacheError as error:
        if (last := _last_line(error)).startswith(f"{wheel.name} was built for"):
            raise FaCacheError(last) from None  # it names its own fix
        fix = "if it was built for another PyTorch, run `fa-cache install` again"
        if last.endswith("No module named 'torch'"):
            fix = "install a CUDA build of PyTorch there (https://pytorch.org/get-started)"
        raise FaCacheError(f"{wheel.name} does not import: {last}", fix) from None
    return Path(printed.splitlines()[-1]).parents[wheel.extension.count(".")]


def check_loads(wheel: WheelFormat, python: str, folder: Path) -> None:
    """Raises an error unless `python` can load the libraries of the package in `folder`."""
    module, library = (".pyd", ".dll") if os.name == "nt" else (".abi3.so", ".so")
    libraries = [folder / (wheel.extension + module), *folder.glob(f"{wheel.libraries}/*{library}")]
    try:
        printed = output([python, "-Xutf8", "-c", _LOAD.format(wheel=wheel), *libraries])
    except FaCacheError as error:
        raise FaCacheError(f"{wheel.name} does not load: {_last_line(error)}") from None
    for found in map(Path, printed.splitlines()[-2:]):
        if found.parents[1].resolve() != folder.resolve():
            log.warn(
                f"{python} will import {found}, and not the one in {folder}; if that is not meant, "
                "uninstall that copy, or take its folder out of PYTHONPATH"
            )


def check_links(wheel: Wheel, python: str, folder: Path) -> None:
    """Loads the extension modules of a package in `folder`, and runs none of its Python code.

    One may lack a library, such as the driver's, that will be there when it is used. So only a
    missing part of PyTorch is an error.
    """
    modules = [
        folder / name for name in wheel.members if re.search(r"\.(abi3|cpython-.*)\.so$", name)
    ]
    try:
        output([python, "-Xutf8", "-c", _LINK, *modules])
    except FaCacheError as error:
        cause = f"{wheel.name} does not load: {_last_line(error).removeprefix('OSError: ')}"
        if re.search(r"undefined symbol: _Z\w*?N[KVRO]*(2at|3c10|5torch)\d", cause):
            fix = (
                "name a release that supports this PyTorch; `fa-cache wheel` gives the file anyway"
            )
            raise FaCacheError(cause, fix) from None
        log.warn(cause)


def reinstall_command(folder: Path, wheel: WheelFormat, python: str) -> str:
    """The command that installs again what is in `folder`, less its archs."""
    flags: dict[str, str] = {}
    with suppress(FileNotFoundError):  # an earlier release wrote none
        flags = json.loads((folder / wheel.extension_path / BUILT_FOR).read_bytes())["install"]
        del flags["--archs"]
    return shlex.join(["fa-cache", "install", *chain(*flags.items()), "--python", python])
