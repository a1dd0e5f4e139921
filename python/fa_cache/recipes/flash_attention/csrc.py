"""Which of our files each kind of piece is built from."""

from __future__ import annotations

from fa_cache.recipes.digests import ENVIRONMENT, TOP, RecipeFiles, in_folder

_SHARED_MODULES = ("project", "cuda", "flags", "pytorch", "zig")


def _modules(names: str) -> tuple[str, ...]:
    return tuple(
        f"recipes/{'shared' if name in _SHARED_MODULES else 'flash_attention'}/variables/{name}.py"
        for name in ("project", *names.split())
    )


def _files(folder: str, modules: str, *csrc: str) -> RecipeFiles:
    """The files of a compiled piece, named after the `folder` with its CMakeLists.txt."""
    return RecipeFiles(
        folder, (*_modules(modules), ENVIRONMENT), (TOP, f"{folder}/CMakeLists.txt", *csrc)
    )


# Files are named one by one, so that a new file for one kind of piece voids no other kind.
_STANDALONE = in_folder("common", "standalone.cmake exports.map piece.h")
_PYTORCH_STUBS = (
    "common/philox_state.h",
    *in_folder(
        "common/stubs/ATen/cuda", "CUDAGeneratorImpl.h PhiloxCudaState.h detail/UnpackRaw.cuh"
    ),
    *in_folder("common/stubs/ATen/cuda", "CUDAContext.h CUDAGraphsUtils.cuh"),
    *in_folder("common/stubs", "c10/cuda/CUDAException.h torch/csrc/stable/macros.h"),
)
_FLAGS, _UPSTREAM = in_folder("common", "setup_flags.cmake upstream.cmake")
_OLD_GLIBC = in_folder("common", "old_glibc.cmake old_glibc.cpp stub_library.cmake")
_COMPOSABLE_KERNEL = in_folder(
    "kernels/rocm", "composable_kernel.cmake forward_call.h backward_call.h"
)
_LOADER = (
    *_STANDALONE,
    "include/fa_kernels.h",
    *in_folder(
        "loader/common", "loader.cmake exports.def api.cpp calls.h checks.cpp checks.h failure.h"
    ),
    *in_folder(
        "loader/common", "gradients.cpp library.cpp library.h lookup.cpp lookup.h workspace.h"
    ),
)
_VENDORS_PART = "backward.cpp backward.h forward.cpp pieces.cpp pieces.h"
_CUDA_LOADER = (
    *in_folder("loader/cuda", f"{_VENDORS_PART} params.cpp params.h refusals.cpp loader.cmake"),
    _FLAGS,
    _UPSTREAM,
    *_LOADER,
    *_PYTORCH_STUBS,
)

KERNELS = {
    "cuda": _files(
        "kernels/cuda",
        "cuda flags kernels upstream",
        *("kernels/cuda/entry.cu", _FLAGS, _UPSTREAM),
        *_STANDALONE,
        *_PYTORCH_STUBS,
    ),
    "rocm": _files(
        "kernels/rocm",
        "rocm flags kernels",
        *in_folder("kernels/rocm", "entry.cpp generate.cmake"),
        *_STANDALONE,
        *_COMPOSABLE_KERNEL,
    ),
}
LOADER = {
    "cuda": _files("loader/cuda", "cuda flags loader upstream", *_CUDA_LOADER),
    "rocm": _files(
        "loader/rocm",
        "rocm flags loader",
        *in_folder("loader/rocm", f"{_VENDORS_PART} arguments.h"),
        *_LOADER,
        *_COMPOSABLE_KERNEL,
    ),
}
CUBINS = _files(
    "cubins", "cuda flags kernels cubins", "cubins/named_kernels.cmake", *_PYTORCH_STUBS
)
EXTRA = _files("extra", "cuda flags extra", _FLAGS, *_PYTORCH_STUBS)
LAUNCHER = _files(
    "launcher",
    "cuda flags loader launcher upstream zig",
    *in_folder(
        "launcher", "host_code.cmake list_kernels.cmake prelude.h empty_kernels.h runtime.cpp"
    ),
    *in_folder("launcher", "cubins.cpp cubins.h launch.cpp launch.h sum_heads.cpp"),
    *in_folder("launcher", "entries.cpp entries.h on_demand.cpp on_demand.h"),
    *in_folder("loader/common", "driver.cpp driver.h helper.cpp helper.h"),
    *_OLD_GLIBC,
    *_CUDA_LOADER,
)
BINDING = _files(
    "binding",
    "cuda flags pytorch binding extra upstream",
    *in_folder("binding", "binding.cpp launches.h prelude.h"),
    _FLAGS,
    _UPSTREAM,
    "include/fa_kernels.h",
    "common/philox_state.h",
)
PORTABLE = _files(
    "portable",
    "flags extra upstream zig",
    _FLAGS,
    *in_folder("portable", "binding.cpp prelude.h module.h generator.h device.h tensor.h call.h"),
    *in_folder("portable", "checks.h handle.h layout.h python.h pytorch.py"),
    *in_folder("loader/common", "driver.cpp driver.h failure.h"),
    *("binding/launches.h", "common/philox_state.h", "include/fa_kernels.h", _UPSTREAM),
    *_OLD_GLIBC,
)
PYTHON = RecipeFiles(  # only copied, so no compiler's environment matters
    "python", _modules("python"), (TOP, "python/CMakeLists.txt")
)
ALL = (*KERNELS.values(), *LOADER.values(), CUBINS, EXTRA, LAUNCHER, BINDING, PORTABLE, PYTHON)
