"""Installs a `flash_attn` wheel, and leaves the environment's PyTorch alone."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

from fa_cache.util.errors import FaCacheError
from fa_cache.util.programs import output, output_or_none
from fa_cache.wheels.interpreter import Interpreter

# The working folder is dropped from the path: it may be a flash-attention checkout.
_IMPORT = """
import sys
sys.path[:1] = sys.argv[1:]
import torch, flash_attn_2_cuda, flash_attn
assert all(flash_attn_2_cuda.__file__.startswith(folder) for folder in sys.argv[1:])
"""


def check_import(interpreter: Interpreter, folder: Path | None = None) -> None:
    """Of the installed package, or of the one unpacked in `folder`."""
    try:
        output([interpreter.executable, "-c", _IMPORT, *([folder] if folder else [])])
    except FaCacheError as error:
        last = error.cause.splitlines()[-1].strip()
        raise FaCacheError(f"flash_attn does not import: {last}", "see `fa-cache doctor`") from None


def _has(python: str, module: str) -> bool:
    find = "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))"
    return output_or_none([python, "-c", find, module]) is not None


def _installer(python: str) -> list[str]:
    if _has(python, "pip"):
        return [python, "-m", "pip", "install"]
    beside_us = os.pathsep.join([os.environ.get("PATH", ""), str(Path(sys.executable).parent)])
    if uv := shutil.which("uv", path=beside_us):
        return [uv, "pip", "install", "--python", python]
    if _has(sys.executable, "pip"):
        return [sys.executable, "-m", "pip", "--python", python, "install"]
    raise FaCacheError(f"{python} has no pip, and uv is not on PATH", "install either")


def install_wheel(wheel: Path, interpreter: Interpreter) -> None:
    install = [*_installer(interpreter.executable), "--quiet", "--no-deps"]
    fix = "`fa-cache wheel` writes the wheel, to install by other means"
    if not _has(interpreter.executable, "einops"):
        output([*install, "einops"], fix="flash_attn needs einops: install it first")
    # Forced, because another set of kernels has the same version.
    output([*install, "--force-reinstall", wheel], fix=fix)
    check_import(interpreter)
