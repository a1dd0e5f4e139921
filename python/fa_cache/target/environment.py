"""The environment variables that a compile runs with.

This file is in the key of every compiled piece. After editing it, see recipes/digests.py.
"""

from __future__ import annotations

import os
from collections.abc import Mapping

NVCC_FLAGS = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
CMAKE_FLAGS = ("CFLAGS", "CXXFLAGS", "CUDAFLAGS", "HIPFLAGS", "LDFLAGS")
# Without this, hipcc hands the compile to nvcc wherever there is one.
HIP_ENVIRONMENT = {"HIP_PLATFORM": "amd"}
# These would change what a build does behind the key's back.
_CLEARED = (
    "DESTDIR",
    "CMAKE_BUILD_TYPE",
    "CMAKE_TOOLCHAIN_FILE",
    "CMAKE_INSTALL_MODE",
    "MAKEFLAGS",
)


def compile_environment(flags: Mapping[str, str], nvcc_threads: int) -> dict[str, str]:
    """This process's environment, with the `flags` that were keyed, whatever has been set since."""
    dropped = (*NVCC_FLAGS, *CMAKE_FLAGS, *_CLEARED)
    env = {name: value for name, value in os.environ.items() if name not in dropped}
    env |= {**flags, **HIP_ENVIRONMENT}
    if nvcc_threads > 1:  # not on the command line, where a change would rebuild everything
        threads = f"--threads {nvcc_threads}"
        env["NVCC_APPEND_FLAGS"] = f"{env.get('NVCC_APPEND_FLAGS', '')} {threads}".strip()
    return env
