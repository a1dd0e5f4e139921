"""The `kernels` setting: which kernels, with which features."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import product

from fa_cache.recipes.flash_attention.kinds import DTYPES, Extra, Kernel, OneKernel, Shape
from fa_cache.recipes.flash_attention.variables.kernels import FEATURES, features_of
from fa_cache.recipes.shared.kernel_sets import FAMILIES, Filter, Syntax
from fa_cache.recipes.shared.used import Use

_FEATURES = {"all": FEATURES, "inference": FEATURES - {"dropout"}, "demo": frozenset[str]()}


def _is_piece(word: str) -> bool:
    kernel = Kernel.from_name(word)
    return word in (Extra.name, kernel and kernel.name)


def _help(text: str) -> str:
    if re.search("fp8|e4m3|softcap|-hdim", text):
        return "that is for FlashAttention-3: set package to flash-attn-3"
    return (
        "use all, inference, demo, on-demand, used, none, a piece's name, or families:head "
        "dims:dtypes as in fwd,bwd:64,128:bf16, and join them with +"
    )


SYNTAX = Syntax(DTYPES, "[0-9]{1,4}", (), _is_piece, _help)


def select(text: str, head_dims: Sequence[int], vendor: str = "cuda") -> list[Kernel]:
    """The kernels that the set `text` wants, each with the features that any of its parts wants."""
    wanted: dict[Shape, frozenset[str]] = {}
    for part, choice in SYNTAX.parse(text).items():
        if kernel := Kernel.from_name(part):
            choice = Filter("all", (kernel.family,), (str(kernel.head_dim),), (kernel.dtype,))
        if not choice:
            continue
        choice.check_head_dims(list(map(str, head_dims)))
        # As upstream's, the kernels for ROCm have no softcap.
        features = _FEATURES[choice.named_set] - ({"softcap"} if vendor == "rocm" else set())
        for shape in map(Shape._make, product(FAMILIES, head_dims, DTYPES)):
            if choice.allows(shape.family, str(shape.head_dim), shape.dtype):
                wanted[shape] = features & features_of(shape.family) | wanted.get(shape, set())
    return [Kernel(*shape, features) for shape, features in sorted(wanted.items())]


def with_used(
    selected: Sequence[Kernel], uses: Sequence[Use]
) -> tuple[list[Kernel], list[OneKernel]]:
    """The whole pieces and the single kernels that give `selected`, and what first calls have got.

    A kernel of a piece that is wanted whole is got by adding its features to that piece.
    """
    wholes = {kernel.shape: kernel.features for kernel in selected}
    parts: dict[str, OneKernel] = {}
    for use in sorted(uses, key=lambda use: bool(use.kernels)):
        if not (kernel := Kernel.from_name(use.piece)):
            continue
        if use.kernels and kernel.shape not in wholes:
            features = features_of(kernel.family)
            parts[use.kernels[0]] = OneKernel(*kernel.shape, features, tuple(use.kernels))
        else:
            wholes[kernel.shape] = wholes.get(kernel.shape, frozenset()) | set(use.features)
    return [Kernel(*shape, each) for shape, each in sorted(wholes.items())], list(parts.values())


def wants_extra(text: str) -> bool:
    """Whether the set `text` names `extra`, or is `all` in any spelling."""
    choices = SYNTAX.parse(text)
    spellings = (Filter("all", f, (), d) for f in ((), FAMILIES) for d in ((), DTYPES))
    return Extra.name in choices or any(each in choices.values() for each in spellings)


def narrower_sets(kernels: Sequence[Kernel]) -> list[str]:
    """Ever smaller sets around the likeliest of `kernels` to be used, to suggest in their place."""
    if not kernels:
        return []
    best = min(kernels, key=lambda k: (abs(k.head_dim - 128), k.dtype != "bf16", k.family != "fwd"))
    shape = f"{best.head_dim}:{best.dtype}"
    return [shape, f"inference:{shape}", f"inference:fwd:{shape}", f"demo:{shape}"]
