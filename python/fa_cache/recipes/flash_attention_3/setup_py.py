"""Upstream's hopper/setup.py."""

from __future__ import annotations

from fa_cache.recipes.shared.setup_py.flags import SOURCE, Flags
from fa_cache.recipes.shared.setup_py.script import Script
from fa_cache.recipes.shared.sources import CUTLASS

API_FILES = {False: "flash_api.cpp", True: "flash_api_stable.cpp"}  # by whether it is stable
_NVCC_FLAGS = (
    *("-D__CUDA_NO_HALF_OPERATORS__", "-D__CUDA_NO_HALF_CONVERSIONS__"),
    *("-D__CUDA_NO_BFLOAT16_CONVERSIONS__", "-D__CUDA_NO_HALF2_OPERATORS__"),
    *("--expt-relaxed-constexpr", "-O3", "-std=c++17", "--use_fast_math"),
    *("-DCUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED", "-DCUTLASS_ENABLE_GDC_FOR_SM90"),
    *("-DCUTLASS_DEBUG_TRACE_LEVEL=0", "-DNDEBUG"),
)
SCRIPT = Script(
    path="hopper/setup.py",
    extension="flash_attn_3._C",
    flags=Flags(_NVCC_FLAGS, (), (f"{SOURCE}/hopper", f"{SOURCE}/{CUTLASS}")),
    api_files=tuple(f"hopper/{name}" for name in API_FILES.values()),
    release_variables=("FLASH_ATTENTION_ENABLE_VCOLMAJOR",),
)
