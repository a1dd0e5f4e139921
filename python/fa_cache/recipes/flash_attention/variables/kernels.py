"""The variables of csrc/kernels/."""

from __future__ import annotations

from fa_cache.target.archs import Arch

FEATURES = frozenset({"dropout", "alibi", "softcap", "local"})
_STEMS = {"fwd": "flash_fwd", "split": "flash_fwd_split", "bwd": "flash_bwd"}


def features_of(family: str) -> frozenset[str]:
    """The features that a family can have. Upstream's `split` kernels have no dropout."""
    return FEATURES - {"dropout"} if family == "split" else FEATURES


def kernel_files(family: str, head_dim: int, dtype: str) -> list[str]:
    """Upstream's two files for one piece: the plain kernels and the causal ones."""
    stem = f"csrc/flash_attn/src/{_STEMS[family]}_hdim{head_dim}_{dtype}"
    return [f"{stem}_sm80.cu", f"{stem}_causal_sm80.cu"]


def variables(
    family: str, head_dim: int, dtype: str, features: frozenset[str], arch: Arch
) -> dict[str, object]:
    return {
        "FA_FAMILY": family,
        "FA_HEAD_DIM": head_dim,
        "FA_DTYPE": dtype,
        "FA_ARCH": arch.bare,
        "FA_FILES": kernel_files(family, head_dim, dtype),
        "FA_DISABLED": sorted(features_of(family) - features),
    }
