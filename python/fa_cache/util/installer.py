"""pip and uv, whichever is at hand."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

from fa_cache.util.programs import output_or_none

_FIND_MODULE = "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))"


def find_uv() -> str | None:
    """The uv that was installed with fa-cache, or else the one on PATH."""
    folders = [str(Path(sys.executable).parent), os.environ.get("PATH", "")]
    return shutil.which("uv", path=os.pathsep.join(folders))


def has_module(python: str, module: str) -> bool:
    """Whether the interpreter `python` can find `module`."""
    return output_or_none([python, "-c", _FIND_MODULE, module]) is not None


def install_command(python: str) -> list[str] | None:
    """The start of a command that installs packages for `python`: by its pip, uv, or our pip."""
    if has_module(python, "pip"):
        return [python, "-m", "pip", "install"]
    if uv := find_uv():
        return [uv, "pip", "install", "--python", python]
    if has_module(sys.executable, "pip"):
        return [sys.executable, "-m", "pip", "--python", python, "install"]
    return None
