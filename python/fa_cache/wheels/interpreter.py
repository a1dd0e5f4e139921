"""Asks a Python which PyTorch it has."""

from __future__ import annotations

from fa_cache.recipes.interpreter import Interpreter, describe_python
from fa_cache.util.errors import FaCacheError

_GET_TORCH = "install a CUDA build of PyTorch there first (https://pytorch.org/get-started)"


def probe(python: str | None = None) -> Interpreter:
    """Describes the interpreter or the environment `python`; by default, the one that runs us."""
    executable, found = describe_python(python)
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
