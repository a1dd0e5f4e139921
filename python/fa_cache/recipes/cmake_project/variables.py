"""The arguments and variables that a CMake project is configured with.

This file is in the key of every such piece. After editing it, see recipes/digests.py.
"""

from __future__ import annotations

from collections.abc import Sequence

from fa_cache.target.arch import Arch
from fa_cache.target.toolkit import Toolkit

# Installing overwrites the run path of the build folder with zeros. A long one leaves the space
# that artifact/relocation.py needs for another machine's folders.
_RUN_PATH_PADDING = "/room-for-a-run-path" * 50


def arch_arguments(archs: Sequence[Arch], variable: str, separator: str) -> list[str]:
    """A project with a `variable` of its own writes its own flags, so CMake must add none."""
    name = f"CMAKE_{'CUDA' if archs[0].vendor == 'cuda' else 'HIP'}_ARCHITECTURES"
    if not variable or variable == name:
        return [f"-D{name}={';'.join(arch.in_cmake for arch in sorted(archs))}"]
    bare = dict.fromkeys(arch.bare for arch in sorted(archs))
    return [f"-D{name}=OFF", f"-D{variable}={separator.join(bare)}"]


def configure_arguments(
    archs: Sequence[str],
    cuda: Toolkit | None,
    python: str,
    users_arguments: Sequence[str],
    build_type: str,
) -> list[str]:
    arguments = [
        *archs,
        # The same layout on every distribution, and libraries that find each other anywhere.
        "-DCMAKE_INSTALL_LIBDIR=lib",
        "-DCMAKE_INSTALL_RPATH=$ORIGIN",
        f"-DCMAKE_BUILD_RPATH={_RUN_PATH_PADDING}",
    ]
    if cuda:
        arguments.append(f"-DCMAKE_CUDA_COMPILER={cuda.compiler.as_posix()}")
    if cuda and python and (cuda.root / "include" / "cuda_runtime.h").is_file():
        # PyTorch's CMake files would look beside nvcc, which is often only a link or a script.
        arguments.append(f"-DCUDA_TOOLKIT_ROOT_DIR={cuda.root.as_posix()}")
    if python:  # FindPython, FindPython3 and FindPythonInterp each have a name for it
        arguments += [f"-D{name}_EXECUTABLE={python}" for name in ("Python", "Python3", "PYTHON")]
    # The build type is last, so that it is what the key says even if the user sets an empty one.
    return [*arguments, *users_arguments, f"-DCMAKE_BUILD_TYPE={build_type}"]
