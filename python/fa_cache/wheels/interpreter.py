"""Asks a Python which PyTorch it has."""

from __future__ import annotations

import json
import shutil
import sys
from pathlib import Path

from fa_cache.recipes.interpreter import Interpreter
from fa_cache.util.errors import FaCacheError, UsageError
from fa_cache.util.programs import output

_GET_TORCH = "install a CUDA build of PyTorch there first (https://pytorch.org/get-started)"


def _executable(python: str | None) -> str:
    """The interpreter that `python` names. A link is not followed out of its environment."""
    if python is None:
        return sys.executable
    inside = [str(Path(python, folder, "python")) for folder in ("bin", "Scripts")]
    found = next(filter(None, map(shutil.which, [python, *inside])), None)
    if found is None:
        raise UsageError(
            f"there is no Python at {python}", "name an interpreter or its environment"
        )
    return str(Path(found).absolute())


def probe(python: str | None = None) -> Interpreter:
    """Describes the interpreter or the environment `python`; by default, the one that runs us."""
    executable = _executable(python)
    printed = output(
        [executable, Path(__file__).with_name("probe.py")], fix="is it Python 3.9 or newer?"
    )
    try:
        found = json.loads(next(line for line in reversed(printed.splitlines()) if line[:1] == "{"))
    except (StopIteration, ValueError):
        raise UsageError(f"{executable} is not a Python", "name an interpreter") from None
    if "error" in found:
        raise FaCacheError(f"{executable} cannot import torch ({found['error']})", _GET_TORCH)
    interpreter = Interpreter(executable, **found)
    if not interpreter.cuda:
        kind = "a ROCm build, for which fa-cache has no binding" if interpreter.hip else "CPU-only"
        raise FaCacheError(
            f"{executable} has torch {interpreter.torch}, which is {kind}", _GET_TORCH
        )
    if interpreter.implementation != "cpython":
        raise FaCacheError(f"{executable} is not CPython", "the binding is a CPython extension")
    return interpreter
