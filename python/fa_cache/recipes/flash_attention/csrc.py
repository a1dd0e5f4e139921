"""The recipes in csrc/: what each covers, and the project that builds some pieces with them."""

from __future__ import annotations

import shutil
from functools import cache
from pathlib import Path

from fa_cache.config.locations import csrc_dir
from fa_cache.source.content import content_digest, source_files
from fa_cache.target.toolkit import Toolkit
from fa_cache.util.errors import FaCacheError

_COMMON = ("common/piece.h", "common/standalone.cmake", "common/exports.map")
# The parts of csrc/ that each kind of piece compiles from, its CMake folder first.
RECIPES = {
    "kernels/cuda": ("kernels/cuda", "common"),
    "loader/cuda": ("loader/cuda", "loader/common", "include", "common"),
    "kernels/rocm": ("kernels/rocm", *_COMMON),
    "loader/rocm": ("loader/rocm", "loader/common", "include", "kernels/rocm", *_COMMON),
    "binding": ("binding", "include", "common/philox_state.h"),
    "python": ("python",),
}
_OLDEST = {"cuda": (11, 7), "rocm": (6, 0)}


@cache
def recipe_digest(recipe: str) -> str:
    return content_digest(csrc_dir(), source_files(csrc_dir(), RECIPES[recipe]))[:16]


def copy_recipes(folder: Path) -> Path:
    """A copy, because pip gives the original a new path each time, and a build must resume."""
    for name in source_files(csrc_dir()):
        copy, original = folder / name, csrc_dir() / name
        if not copy.is_file() or copy.read_bytes() != original.read_bytes():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(original, copy)
    return folder


def toolkit_arguments(toolkit: Toolkit, *, kernels: bool) -> list[str]:
    if toolkit.version < (oldest := _OLDEST[toolkit.vendor]):
        raise FaCacheError(
            f"{toolkit} is too old for flash-attention", "it needs {}.{} or newer".format(*oldest)
        )
    if toolkit.vendor == "rocm":
        version = ".".join(map(str, toolkit.version))
        compiler = f"-DCMAKE_CXX_COMPILER={toolkit.compiler}"
        return ["-DFA_LANGUAGES=CXX", compiler, f"-DFA_HIP_VERSION={version}"]
    return [
        f"-DFA_LANGUAGES={'CXX;CUDA' if kernels else 'CXX'}",
        f"-DCMAKE_CUDA_COMPILER={toolkit.compiler.as_posix()}",
        f"-DCUDAToolkit_ROOT={toolkit.root.as_posix()}",
    ]
