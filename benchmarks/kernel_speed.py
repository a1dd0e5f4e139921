"""Compares a cached kernel with the same files compiled as upstream's setup.py compiles them.

Needs a GPU, nvcc and a CUDA PyTorch. The settings are fa-cache's own. The first run compiles two
full kernel files into --work, which takes a few minutes.
"""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from torch.utils import cpp_extension

from fa_cache.config.settings import load_settings
from fa_cache.recipes.flash_attention.releases import open_source
from fa_cache.target.archs import present_archs
from fa_cache.wheels.interpreter import probe

UPSTREAM_FLAGS = """-O3 -U__CUDA_NO_HALF_OPERATORS__ -U__CUDA_NO_HALF_CONVERSIONS__
    -U__CUDA_NO_HALF2_OPERATORS__ -U__CUDA_NO_BFLOAT16_CONVERSIONS__ --expt-relaxed-constexpr
    --expt-extended-lambda --use_fast_math"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default="build/kernel-speed")
    parser.add_argument("--compile-only", action="store_true")
    arguments = parser.parse_args()
    work = arguments.work.absolute()
    work.mkdir(parents=True, exist_ok=True)

    settings = load_settings()
    source = open_source(settings.source, settings.dir / "sources").tree / "csrc"
    build = [sys.executable, "-m", "fa_cache", "build", "--kernels", "fwd:64:fp16"]
    subprocess.run([*build, "--out", work / "pieces"], check=True)

    includes = [source / "flash_attn/src", source / "cutlass/include", work / "pieces/include"]
    nvcc = ["nvcc", "-w", f"-std=c++{probe().cmake_variables()['FA_TORCH_STANDARD']}"]
    nvcc += [f"-I{folder}" for folder in (*includes, *cpp_extension.include_paths())]
    nvcc += [*cpp_extension.COMMON_NVCC_FLAGS, *UPSTREAM_FLAGS.split()]
    generation = present_archs()[0].number // 10 * 10
    nvcc += [f"-gencode=arch=compute_{generation},code=sm_{generation}"]

    def compiled(path):
        target = work / f"{path.stem}.o"
        if not target.exists():
            subprocess.run([*nvcc, "-c", path, "-o", target], check=True)
        return target

    kernels = sorted(source.glob("flash_attn/src/flash_fwd_hdim64_fp16*.cu"))
    objects = list(
        ThreadPoolExecutor().map(compiled, [*kernels, Path(__file__).with_suffix(".cpp")])
    )
    link = ["nvcc", "--cudart=shared", *objects, "-lc10", "-lc10_cuda", "-lfa_kernels"]
    for folder in (*cpp_extension.library_paths(), work / "pieces/lib"):
        link += [f"-L{folder}", f"-Xlinker=-rpath={folder}"]
    subprocess.run(
        [*link, f"-Xlinker=-rpath={Path(probe().cudart).parent}", "-o", work / "run"], check=True
    )
    if not arguments.compile_only:
        subprocess.run([work / "run"], check=True)


if __name__ == "__main__":
    main()
