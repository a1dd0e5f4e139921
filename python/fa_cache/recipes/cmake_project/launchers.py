"""The programs that stand between a build and its compilers."""

from __future__ import annotations

import shutil

from fa_cache.target.compilers import launcher_of, named_command
from fa_cache.target.environment import COMPILERS
from fa_cache.target.toolchain import Toolchain
from fa_cache.watching import programs


def named_programs(toolchain: Toolchain) -> list[str]:
    """The paths of the call's wrappers and launchers, whose doings a compiler's dry run shows."""
    commands = [
        named_command(each, toolchain)[:1] + launcher_of(each, toolchain)[:2] for each in COMPILERS
    ]
    paths = (shutil.which(word) or word for command in commands for word in command)
    return sorted({p for p in paths if "/" in p and programs.role_by_name(p) == programs.PROGRAM})
