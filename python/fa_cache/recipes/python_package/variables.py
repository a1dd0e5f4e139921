"""What a package's build is told, and what is known of particular packages.

This file is in the key of every such piece. After editing it, see recipes/digests.py.
"""

from __future__ import annotations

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
# Patterns to replace in the copy of a package's setup.py.
EDITS = {
    "dropout-layer-norm": {
        # It names sm_70, which CUDA 13 refuses, and nothing after sm_90. Now it takes ours.
        r'cc_flag\.append\("-gencode"\)\s+cc_flag\.append\("arch=[^"]*"\)': "pass",
        r"if not torch\.cuda\.is_available\(\):": "if False:",  # which only prints advice
    },
}


def own_arch_variables(archs: Sequence[Arch]) -> dict[str, str]:
    """The archs for the packages that do not take them from PyTorch's variable."""
    return {"FLASH_ATTN_CUDA_ARCHS": ";".join(dict.fromkeys(str(a.number) for a in sorted(archs)))}
