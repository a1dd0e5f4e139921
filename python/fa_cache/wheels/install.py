"""Installs a package's wheel, and leaves the environment's PyTorch alone."""

from __future__ import annotations

from pathlib import Path

from fa_cache.recipes.base import WheelFormat
from fa_cache.recipes.interpreter import Interpreter
from fa_cache.util.errors import FaCacheError
from fa_cache.util.installer import has_module, install_command
from fa_cache.util.programs import output

# The working folder is dropped from the path: it may be a checkout of the package.
_IMPORT = """
import sys
sys.path[:1] = sys.argv[1:]
import torch, {wheel.extension}, {wheel.name}
assert all({wheel.extension}.__file__.startswith(folder) for folder in sys.argv[1:])
"""


def check_import(wheel: WheelFormat, interpreter: Interpreter, folder: Path | None = None) -> None:
    """Raises an error unless the installed package imports, or the one unpacked in `folder`."""
    program = _IMPORT.format(wheel=wheel)
    try:
        output([interpreter.executable, "-c", program, *([folder] if folder else [])])
    except FaCacheError as error:
        last = error.cause.splitlines()[-1].strip()
        raise FaCacheError(
            f"{wheel.name} does not import: {last}", "see `fa-cache doctor`"
        ) from None


def install_wheel(path: Path, wheel: WheelFormat, interpreter: Interpreter) -> None:
    """Installs the file `path` and whichever of its requirements are absent, and imports it."""
    python = interpreter.executable
    if not (installer := install_command(python)):
        raise FaCacheError(f"{python} has no pip, and uv is not on PATH", "install either")
    install = [*installer, "--quiet", "--no-deps"]
    for name in wheel.requirements:
        if not has_module(python, name):
            output([*install, name], fix=f"{wheel.name} needs {name}: install it first")
    # Forced, because another set of kernels has the same version.
    fix = "`fa-cache wheel` writes the wheel, to install by other means"
    output([*install, "--force-reinstall", path], fix=fix)
    check_import(wheel, interpreter)
