"""What a package's build is told, and what is known of particular packages.

This file is in the key of every such piece. After editing it, see recipes/digests.py.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from fa_cache.target.arch import Arch

# These have a setup.py compile its CUDA code, where it would download a wheel, or leave that code
# out on a machine with no GPU. Every build gets them all, so that a renamed fork does too.
FORCE_BUILD = {
    "CAUSAL_CONV1D_FORCE_BUILD": "TRUE",
    "FAST_HADAMARD_TRANSFORM_FORCE_BUILD": "TRUE",
    "FLASH_ATTENTION_FORCE_BUILD": "TRUE",
    "FORCE_CUDA": "1",
    "MAMBA_FORCE_BUILD": "TRUE",
}
# These name their archs line by line: nine for CUDA 13, or even sm_70, which that refuses. Without
# those lines, PyTorch takes ours.
_NAME_THEIR_ARCHS = ("causal-conv1d", "dropout-layer-norm", "mamba-ssm")
_AN_ARCH = re.compile(
    r'cc_flag\.append\("-gencode"\)\s+cc_flag\.append\("arch=compute_\d+,code=sm_\d+"\)'
)
# A test for a GPU that only prints advice, and would tie the wheel to machines with the same GPUs.
_IDLE_TESTS = {"dropout-layer-norm": "if not torch.cuda.is_available():"}


def edited_setup_py(package: str, text: str) -> str:
    """What the private copy has for a package's setup.py. A fork with other archs keeps its own."""
    without_archs = _AN_ARCH.sub("pass", text)
    if package in _NAME_THEIR_ARCHS and "arch=compute_" not in without_archs:
        text = without_archs
    return text.replace(_IDLE_TESTS[package], "if False:") if package in _IDLE_TESTS else text


def own_arch_variables(archs: Sequence[Arch]) -> dict[str, str]:
    """The archs for the packages that do not take them from PyTorch's variable."""
    return {"FLASH_ATTN_CUDA_ARCHS": ";".join(dict.fromkeys(str(a.number) for a in sorted(archs)))}
