"""What compiling against a PyTorch's headers asks of the C++ compiler."""

from __future__ import annotations

import os
import re
from pathlib import Path

from fa_cache.pytorch.interpreter import Interpreter
from fa_cache.target.compilers import named_command
from fa_cache.target.toolchain import Toolchain
from fa_cache.util.errors import FaCacheError
from fa_cache.util.programs import everything_printed

_OLDEST_GCC = {"17": 9, "20": 10}  # that PyTorch's headers accept, by their standard


def cxx_standard(interpreter: Interpreter) -> str:
    """The C++ standard that PyTorch compiles its own extensions with."""
    helper = Path(interpreter.torch_dir, "utils", "cpp_extension.py")
    text = helper.read_text(encoding="utf-8") if helper.is_file() else ""
    return max(re.findall(r"-std=c\+\+(\d\d)", text), default="17")


def check_has_headers(interpreter: Interpreter) -> None:
    if not Path(interpreter.python_include, "Python.h").is_file():
        raise FaCacheError(
            f"compiling an extension needs Python.h, which {interpreter.python_include} lacks",
            "install this Python's development files, such as python3-dev; or with no root, use a "
            "Python from uv or conda, which has them",
        )


def check_compiler(interpreter: Interpreter, toolchain: Toolchain) -> None:
    """Raises an error if the toolchain's C++ compiler is a GCC that is too old for PyTorch."""
    command, standard = named_command("CXX", toolchain) or ["c++"], cxx_standard(interpreter)
    list_macros = [*command, "-E", "-dM", "-x", "c++", os.devnull]
    macros = everything_printed(list_macros, toolchain.environment)
    gcc, oldest = re.search(r"#define __GNUC__ (\d+)", macros), _OLDEST_GCC.get(standard, 0)
    if gcc and "__clang__" not in macros and int(gcc[1]) < oldest:
        raise FaCacheError(
            f"compiling for torch {interpreter.torch} needs GCC {oldest} or newer, for "
            f"C++{standard}, and {command[0]} is GCC {gcc[1]}",
            "set CXX to a newer one: `conda install -c conda-forge gxx` gets one with no root",
        )
