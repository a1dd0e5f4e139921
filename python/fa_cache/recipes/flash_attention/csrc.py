"""Which of our files each kind of piece is built from, and the copies that a build sees."""

from __future__ import annotations

import shutil
from pathlib import Path

from fa_cache.config.locations import csrc_dir
from fa_cache.recipes.digests import ENVIRONMENT, RecipeFiles

_TOP = "CMakeLists.txt"


def _in(folder: str, names: str) -> tuple[str, ...]:
    return tuple(f"{folder}/{name}" for name in names.split())


def _modules(names: str) -> tuple[str, ...]:
    every = ("project", *names.split())
    return tuple(f"recipes/flash_attention/variables/{name}.py" for name in every)


def _files(folder: str, modules: str, *csrc: str) -> RecipeFiles:
    """The files of a compiled piece, named after the `folder` with its CMakeLists.txt."""
    return RecipeFiles(
        folder, (*_modules(modules), ENVIRONMENT), (_TOP, f"{folder}/CMakeLists.txt", *csrc)
    )


# Files are named one by one, so that a new file for one kind of piece voids no other kind.
_STANDALONE = _in("common", "standalone.cmake exports.map piece.h")
_PYTORCH_STAND_INS = (
    "common/philox_state.h",
    *_in("common/standins/ATen/cuda", "CUDAGeneratorImpl.h PhiloxCudaState.h detail/UnpackRaw.cuh"),
    *_in("common/standins/ATen/cuda", "CUDAContext.h CUDAGraphsUtils.cuh"),
    *_in("common/standins", "c10/cuda/CUDAException.h torch/csrc/stable/macros.h"),
)
_NVCC_FLAGS, _UPSTREAM = _in("common", "nvcc_flags.cmake upstream.cmake")
_COMPOSABLE_KERNEL = _in("kernels/rocm", "composable_kernel.cmake forward_call.h backward_call.h")
_LOADER = (
    *_STANDALONE,
    "include/fa_kernels.h",
    *_in("loader/common", "loader.cmake exports.def api.cpp calls.h checks.cpp checks.h failure.h"),
    *_in("loader/common", "gradients.cpp library.cpp library.h workspace.h"),
)
_VENDORS_PART = "backward.cpp backward.h forward.cpp pieces.cpp pieces.h"
_CUDA_LOADER = (
    *_in("loader/cuda", f"{_VENDORS_PART} params.cpp params.h refusals.cpp loader.cmake"),
    _UPSTREAM,
    *_LOADER,
    *_PYTORCH_STAND_INS,
)

KERNELS = {
    "cuda": _files(
        "kernels/cuda",
        "cuda kernels upstream",
        *("kernels/cuda/entry.cu", _NVCC_FLAGS, _UPSTREAM),
        *_STANDALONE,
        *_PYTORCH_STAND_INS,
    ),
    "rocm": _files(
        "kernels/rocm",
        "rocm kernels",
        *_in("kernels/rocm", "entry.cpp generate.cmake"),
        *_STANDALONE,
        *_COMPOSABLE_KERNEL,
    ),
}
LOADER = {
    "cuda": _files("loader/cuda", "cuda loader upstream", *_CUDA_LOADER),
    "rocm": _files(
        "loader/rocm",
        "rocm loader",
        *_in("loader/rocm", f"{_VENDORS_PART} arguments.h"),
        *_LOADER,
        *_COMPOSABLE_KERNEL,
    ),
}
CUBINS = _files(
    "cubins", "cuda kernels cubins", "cubins/named_kernels.cmake", _NVCC_FLAGS, *_PYTORCH_STAND_INS
)
EXTRA = _files("extra", "cuda extra", _NVCC_FLAGS, *_PYTORCH_STAND_INS)
LAUNCHER = _files(
    "launcher",
    "cuda loader launcher upstream",
    *_in("launcher", "host_code.cmake list_kernels.cmake prelude.h empty_kernels.h runtime.cpp"),
    *_in("launcher", "cubins.cpp cubins.h driver.cpp driver.h launch.cpp launch.h sum_heads.cpp"),
    *_in("launcher", "entries.cpp entries.h helper.cpp helper.h on_demand.cpp on_demand.h"),
    *_CUDA_LOADER,
)
BINDING = _files(
    "binding",
    "cuda binding extra upstream",
    *_in("binding", "binding.cpp prelude.h"),
    _NVCC_FLAGS,
    _UPSTREAM,
    "include/fa_kernels.h",
    "common/philox_state.h",
)
PYTHON = RecipeFiles(  # only copied, so no compiler's environment matters
    "python", _modules("python"), (_TOP, "python/CMakeLists.txt")
)
ALL = (*KERNELS.values(), *LOADER.values(), CUBINS, EXTRA, LAUNCHER, BINDING, PYTHON)


def _copy(name: str, folder: Path) -> None:
    copy, original = folder / name, csrc_dir() / name
    if not copy.is_file() or copy.read_bytes() != original.read_bytes():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(original, copy)


def copy_into(project: Path, recipe: RecipeFiles) -> str:
    """Adds a recipe to the CMake project in the folder `project`, and names its subfolder.

    Each recipe gets a copy of just its own files, so that nothing outside its digest can reach its
    build. A copy also keeps its path, while pip gives the original a new one each time.
    """
    _copy(_TOP, project)
    for name in recipe.csrc:
        _copy(name, project / recipe.digest[:8])
    return f"{recipe.digest[:8]}/{recipe.name}"
