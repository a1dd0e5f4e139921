"""The variables that every watched build gets.

This file is in the key of every such piece. After editing it, see recipes/digests.py.
"""

from __future__ import annotations

from collections.abc import Sequence

from fa_cache.target.arch import Arch


def arch_environment(archs: Sequence[Arch]) -> dict[str, str]:
    """The archs for PyTorch's build code, which ignores CMake's own and would ask the GPUs."""
    if archs[0].vendor != "cuda":
        return {"PYTORCH_ROCM_ARCH": ";".join(map(str, sorted(archs)))}
    words = {}
    for arch in sorted(archs, key=lambda arch: (arch.number, arch.is_ptx)):
        suffix = arch.bare.lstrip("0123456789")
        words[arch.bare] = f"{arch.number / 10:.1f}{suffix}{'+PTX' if arch.is_ptx else ''}"
    return {"TORCH_CUDA_ARCH_LIST": ";".join(words.values())}
