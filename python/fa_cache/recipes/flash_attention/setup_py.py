"""Upstream's setup.py, and how a source's own is asked."""

from __future__ import annotations

from pathlib import Path

from fa_cache.recipes.flash_attention.composable_kernel import CK, files_of
from fa_cache.recipes.flash_attention.units import API, API_FILE, SRC, family_of
from fa_cache.recipes.shared.setup_py.conditions import Circumstances
from fa_cache.recipes.shared.setup_py.flags import SOURCE, Flags
from fa_cache.recipes.shared.setup_py.script import Answer, Script
from fa_cache.recipes.shared.sources import CUTLASS, check_has_cutlass
from fa_cache.source.content import UNIT_SUFFIXES, source_files
from fa_cache.util import log

_NVCC_FLAGS = (
    *("-O3", "-std=c++17", "-U__CUDA_NO_HALF_OPERATORS__", "-U__CUDA_NO_HALF_CONVERSIONS__"),
    *("-U__CUDA_NO_HALF2_OPERATORS__", "-U__CUDA_NO_BFLOAT16_CONVERSIONS__"),
    *("--expt-relaxed-constexpr", "--expt-extended-lambda", "--use_fast_math"),
)
SCRIPT = Script(
    path="setup.py",
    extension="flash_attn_2_cuda",
    flags=Flags(_NVCC_FLAGS, (), tuple(f"{SOURCE}/{each}" for each in (API, SRC, CUTLASS))),
    api_files=(API_FILE,),
)
_BUILD_FILES = (
    "setup.*",
    "*.toml",
    "MANIFEST.in",
    "CMakeLists.txt",
    "Makefile",
    "*.build",
    "BUILD*",
)
_TYPES = ("BF16", "BF8", "FP16", "FP32", "FP64", "FP8", "INT8")
_HIPCC_FLAGS = (
    *("-O3", "-std=c++17", "-fgpu-flush-denormals-to-zero", "-DCK_TILE_FMHA_FWD_FAST_EXP2=1"),
    *(f"-DCK_ENABLE_{name}" for name in _TYPES),
    *("-DCK_USE_XDL", "-DUSE_PROF_API=1", "-D__HIP_PLATFORM_HCC__=1"),
    "-DCK_TILE_FLOAT_TO_BFLOAT16_DEFAULT=3",
)
_CK_FOLDERS = ("include", "library/include", "example/ck_tile/01_fmha")
ROCM_SCRIPT = SCRIPT._replace(
    flags=Flags(_HIPCC_FLAGS, (), tuple(f"{SOURCE}/{CK}/{each}" for each in _CK_FOLDERS)),
    api_files=(),
    release_variables=("CK_TILE_FLOAT_TO_BFLOAT16_DEFAULT",),
    hip="6.4.43482",
    # csrc/kernels/rocm/ gives these by the version of the real hipcc.
    ours=r"--offload-arch=.*|-fno-offload-uniform-block|-mllvm=(--lsr-drop-solution=1"
    r"|-enable-post-misched=0|-amdgpu-(early-inline-all=true|function-calls=false))",
)


def answer_for_rocm(root: Path, circumstances: Circumstances) -> Answer:
    from fa_cache.recipes.shared.setup_py.asking import ask

    files_of(root)  # whose error says best what a source without Composable Kernel needs
    return ask(root, ROCM_SCRIPT, circumstances)


def _of_a_bare_copy(root: Path) -> Answer:
    """Upstream's answer, for a copy of its files that has no build at all, as xformers vendors."""
    units = [name for name in source_files(root, [API]) if name.endswith(UNIT_SUFFIXES)]
    if own := next((name for name in units if name != API_FILE and not family_of(name)), ""):
        reason = f"there is no such file to say how {own} is compiled"
        raise SCRIPT.refusal(root, reason, "put the source's own setup.py back")
    log.say(f"{root} has no setup.py or other build, so it gets upstream's flags")
    return Answer(tuple(units), SCRIPT.flags)


def answer_of(root: Path, circumstances: Circumstances) -> Answer:
    """What the setup.py in `root` would compile."""
    from fa_cache.recipes.shared.setup_py.asking import ask

    if not any(any(root.glob(pattern)) for pattern in _BUILD_FILES):
        return _of_a_bare_copy(root)
    if not (root / "CMakeLists.txt").is_file():
        check_has_cutlass(root)  # which says more than setup.py's own complaint
    return ask(root, SCRIPT, circumstances)
