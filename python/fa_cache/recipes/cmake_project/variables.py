"""The arguments that a CMake project is configured with.

This file is in the key of every such piece. After editing it, see recipes/digests.py.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from fa_cache.target.archs import Arch


def configure_arguments(
    archs: Sequence[Arch],
    arch_variable: str,
    arch_separator: str,
    nvcc: Path | None,
    users_arguments: Sequence[str],
    build_type: str,
) -> list[str]:
    archs = sorted(archs)
    language = "CUDA" if archs[0].vendor == "cuda" else "HIP"
    arguments = [
        f"-DCMAKE_{language}_ARCHITECTURES={';'.join(arch.in_cmake for arch in archs)}",
        # The same layout on every distribution, and libraries that find each other anywhere.
        "-DCMAKE_INSTALL_LIBDIR=lib",
        "-DCMAKE_INSTALL_RPATH=$ORIGIN",
    ]
    if arch_variable:
        bare = dict.fromkeys(arch.bare for arch in archs)
        arguments.append(f"-D{arch_variable}={arch_separator.join(bare)}")
    if nvcc:
        arguments.append(f"-DCMAKE_CUDA_COMPILER={nvcc.as_posix()}")
    # The build type is last, so that it is what the key says even if the user sets an empty one.
    return [*arguments, *users_arguments, f"-DCMAKE_BUILD_TYPE={build_type}"]
