"""Which Python a command is for, and which PyTorch it has."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from fa_cache.pytorch.interpreter import Environment, Interpreter, describe_python, find_executable
from fa_cache.util.errors import FaCacheError

_GET_TORCH = (
    "install a CUDA build of PyTorch there first (https://pytorch.org/get-started), or name "
    "another environment with --python"
)
# Before 1.13, PyTorch's Philox state is not what csrc/binding/prelude.h converts.
_TOO_OLD = {f"1.{minor}" for minor in range(13)}
# What uv and pipx leave in a tool's environment, or in the cache that holds one for a single run.
_MARKS_OF_A_TOOL = ("uv-receipt.toml", "pipx_metadata.json", "../../CACHEDIR.TAG")


def _active_environment() -> str | None:
    """The activated environment, or the nearest `.venv`. Conda's base is active all day: last."""
    conda, here = os.environ.get("CONDA_PREFIX"), Path.cwd()
    places = [
        os.environ.get("VIRTUAL_ENV"),
        conda if os.environ.get("CONDA_DEFAULT_ENV") != "base" else None,
        *(str(folder / ".venv") for folder in (here, *here.parents)),
        conda,
    ]
    return next(filter(os.path.isdir, filter(None, places)), None)


def choose_python(python: str | None) -> str:
    """The interpreter that `python` names: by default ours if it has PyTorch, else the active one.

    So fa-cache may live in an environment of its own, as under uvx or pipx.
    """
    if python is None and not importlib.util.find_spec("torch"):
        python = _active_environment()
    return find_executable(python)


def find_environment(
    python: str | None = None, variables: Mapping[str, str] | None = None
) -> Environment:
    """Describes the interpreter that `choose_python` gives. It need not have PyTorch."""
    executable, found = describe_python(choose_python(python), variables, "quick_probe.py")
    return Environment(executable=executable, variables=variables, **found)


def check_is_the_users(environment: Environment) -> None:
    """Raises an error if `environment` exists only to run fa-cache as a tool."""
    is_a_tools = any(Path(sys.prefix, name).exists() for name in _MARKS_OF_A_TOOL)
    if is_a_tools and environment.executable == sys.executable and not environment.torch:
        raise FaCacheError(
            f"no environment is active, and {sys.prefix} is only fa-cache's own",
            "activate one, or name it with --python",
        )


def check_can_run(environment: Environment) -> None:
    """Raises an error if no binding works with this Python, or with the PyTorch that it has."""
    has = f"{environment.executable} has torch {environment.torch}, which is"
    if environment.torch and not environment.cuda:
        kind = "a ROCm build, for which fa-cache has no binding" if environment.hip else "CPU-only"
        raise FaCacheError(f"{has} {kind}", _GET_TORCH)
    if environment.torch_minor in _TOO_OLD:
        raise FaCacheError(
            f"{has} too old for the binding",
            "install a current PyTorch there, or name another environment with --python",
        )
    if environment.implementation != "cpython":
        raise FaCacheError(
            f"{environment.executable} is not CPython", "the binding is a CPython extension"
        )


def probe(environment: Environment) -> Interpreter:
    """Imports the environment's PyTorch, to learn all that a native binding depends on."""
    executable, found = describe_python(environment.executable, environment.variables)
    if "error" in found:
        check_is_the_users(environment)
        raise FaCacheError(f"{executable} cannot import torch ({found['error']})", _GET_TORCH)
    interpreter = Interpreter(executable=executable, variables=environment.variables, **found)
    check_can_run(interpreter)
    return interpreter
