"""The variables of csrc/cubins/, besides those that every kernel piece has."""

from __future__ import annotations

from collections.abc import Sequence


def cubin_names(count: int) -> list[str]:
    """The files of a piece that has this many cubins."""
    names = ["plain", "causal", *(f"part{number}" for number in range(3, count + 1))]
    return [f"{name}.cubin" for name in names[:count]]


def variables(
    features: frozenset[str], files: int, kernels: Sequence[str], includes: Sequence[str]
) -> dict[str, object]:
    """With any `kernels`, which are mangled names, only those are compiled, after `includes`."""
    return {
        "FA_FEATURES": sorted(features),
        "FA_KERNELS": kernels,
        "FA_INCLUDES": includes,
        "FA_CUBINS": cubin_names(1 if kernels else files),
    }
