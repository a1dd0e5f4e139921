"""What every piece that is compiled with hipcc is configured with."""

from __future__ import annotations

from fa_cache.target.toolkit import Toolkit

# Composable Kernel's generator is asked for these, whichever the source has for CUDA.
HEAD_DIMS = (32, 64, 128, 256)


def arguments(toolkit: Toolkit) -> list[str]:
    compiler = f"-DCMAKE_CXX_COMPILER={toolkit.compiler}"
    return ["-DFA_LANGUAGES=CXX", compiler, f"-DFA_HIP_VERSION={toolkit.version}"]
