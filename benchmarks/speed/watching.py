"""What watching costs: a miss of an external project of real kernels, beside `mode=off`."""

import os
import statistics
from concurrent.futures import ThreadPoolExecutor

from fa_cache.config.locations import csrc_dir
from fa_cache.recipes.flash_attention.releases import open_source

from .scenes import CONFIGURE, PARENT, WITH_CACHE, write
from .timing import Result, race, report, sh

_CALL = (
    "fa_cache_external_project(kernels SOURCE_DIR ../source ARCHS 80 LIBRARIES lib/libkernels.so)"
)
_PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(kernels LANGUAGES CUDA)
add_library(kernels SHARED src/flash_fwd_hdim64_fp16_sm80.cu src/flash_fwd_hdim128_bf16_sm80.cu)
target_include_directories(kernels PRIVATE src cutlass common common/stubs)
target_compile_options(kernels PRIVATE -std=c++17 --expt-relaxed-constexpr --use_fast_math)
install(TARGETS kernels)
"""
_COMMIT = "git init -q; git add .; git -c user.name=a -c user.email=a@example.invalid commit -qm a"


def _build(folder, mode, core):
    """On one core, which the tracer must share with the compiler."""
    options = f"-B out-{mode} -DFA_CACHE_DIR=$PWD/user -DFA_CACHE_MODE={mode}"
    steps = f"{CONFIGURE} {WITH_CACHE} {options}; cmake --build out-{mode}"
    return sh(f"taskset -p -c {core} $$; export MAX_JOBS=1; {steps}", folder)


def measure(scenes):
    folder, upstream = scenes.root / "watching", open_source("2.8.3", scenes.root / "sources").tree
    write(folder / "parent/CMakeLists.txt", PARENT.format(call=_CALL))
    write(folder / "source/CMakeLists.txt", _PROJECT)
    parts = {
        "src": upstream / "csrc/flash_attn/src",
        "cutlass": upstream / "csrc/cutlass/include",
        "common": csrc_dir() / "common",
    }
    copy = "; ".join(f"cp -rT '{path}' {name}" for name, path in parts.items())
    sh(f"rm -rf .git; {copy}; {_COMMIT}", folder / "source")

    # A machine's speed drifts by more than the cost, so the two run at once, and then swap cores.
    modes, cores, rounds = ("auto", "off"), sorted(os.sched_getaffinity(0))[:2], []
    for order in (cores, cores[::-1]):
        sh("rm -rf out-* user", folder)
        with ThreadPoolExecutor() as pool:
            rounds.append(list(pool.map(_build, [folder] * 2, modes, order)))
    ours, off = (
        Result(statistics.mean(r.seconds for r in each), 0) for each in zip(*rounds, strict=True)
    )
    report("a watched miss of two kernel files", {"ours": ours, "`mode=off`": off})

    hit = f"{CONFIGURE} {WITH_CACHE} -DFA_CACHE_DIR=$PWD/copy -DFA_CACHE_MODE=require"
    fresh = "rm -rf out copy; mkdir copy; cp -r user/v1 copy"
    known = race({"ours": hit}, folder, fresh, rounds=7)["ours"]
    sh(f"echo words > README.md; {_COMMIT}", folder / "source")
    other = race({"ours": hit}, folder, fresh, rounds=7)["ours"]
    report(
        "a hit after a commit to its README", {"ours": other, "on the commit that was built": known}
    )
