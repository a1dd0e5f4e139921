"""The `kernels` setting: which kernels, with which features."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product

from fa_cache.recipes.flash_attention.kinds import DTYPES, FAMILIES, Kernel
from fa_cache.recipes.flash_attention.variables.kernels import FEATURES, features_of
from fa_cache.util import wording
from fa_cache.util.errors import UsageError

# The sets that are not filters.
ON_DEMAND, EXTRA, _NONE = _WORDS = ("on-demand", "extra", "none")
_SYNONYMS = {"forward": "fwd", "backward": "bwd", "splitkv": "split", "half": "fp16"}
_SYNONYMS |= {"float16": "fp16", "bfloat16": "bf16"}
_GRAMMAR = (
    "use all, inference, demo, on-demand, none, or families:head dims:dtypes as in "
    "fwd,bwd:64,128:bf16, and join them with +"
)


@dataclass(frozen=True)
class Filter:
    families: tuple[str, ...] = FAMILIES
    head_dims: tuple[int, ...] = ()  # all that the source has
    dtypes: tuple[str, ...] = DTYPES
    features: frozenset[str] = FEATURES


_NAMED = {
    "all": Filter(),
    "inference": Filter(("fwd", "split"), features=FEATURES - {"dropout"}),
    "demo": Filter(("fwd",), (64,), ("fp16",), frozenset()),
}


def _parse_filter(text: str) -> Filter:
    words = [_SYNONYMS.get(word, word) for word in re.split("[:,]", text) if word not in ("", "*")]
    known = [*_NAMED, *_WORDS, *FAMILIES, *DTYPES]
    for word in words:
        if word in _WORDS:
            fix = f"join it to other sets with +, as in inference:128+{word}"
            raise UsageError(f"kernels cannot have `{word}` inside the filter {text!r}", fix)
        if not (word in known or re.fullmatch("[0-9]{1,4}", word)):
            hint = wording.suggest(word, known)
            fix = f"{hint} " if hint.endswith("?") else ""
            raise UsageError(f"kernels cannot have `{word}` in {text!r}", fix + _GRAMMAR)
    # A named set may be narrowed, as in inference:128.
    named = [_NAMED[word] for word in words if word in _NAMED]
    if len(named) > 1:
        raise UsageError(f"kernels names two sets in {text!r}", "join sets and filters with +")
    base = named[0] if named else Filter()
    return Filter(
        tuple(word for word in FAMILIES if word in words) or base.families,
        tuple(int(word) for word in words if word.isdigit()) or base.head_dims,
        tuple(word for word in DTYPES if word in words) or base.dtypes,
        base.features,
    )


def parts_of(text: str) -> list[str]:
    """The sets and filters in `text`, which joins them with `+` or `;`."""
    parts = re.split(r"[+;\s]+", re.sub(r"\s*([:,])\s*", r"\1", text.lower()))
    return [part for part in parts if part not in ("", _NONE)]


def parse_kernels(text: str) -> list[Filter]:
    """The filters among the parts of `text`."""
    return [_parse_filter(part) for part in parts_of(text) if part not in _WORDS]


def select(filters: Iterable[Filter], head_dims: Sequence[int]) -> list[Kernel]:
    """The kernels that any filter wants, each with the features that any wants of it."""
    wanted: dict[tuple[str, int, str], frozenset[str]] = {}
    for each in filters:
        for head_dim in each.head_dims:
            if head_dim not in head_dims:
                larger = [dim for dim in head_dims if dim > head_dim]
                raise UsageError(
                    f"this source has no kernels of head dim {head_dim}",
                    f"it has {', '.join(map(str, head_dims))}"
                    + (f"; those of {larger[0]} serve {head_dim}" if larger else ""),
                )
        for key in product(each.families, each.head_dims or head_dims, each.dtypes):
            wanted[key] = wanted.get(key, frozenset()) | (each.features & features_of(key[0]))
    return [Kernel(*key, features) for key, features in sorted(wanted.items())]


def for_vendor(filters: Sequence[Filter], vendor: str) -> list[Filter]:
    """`filters` less what the vendor's kernels never have: on ROCm, as upstream's, softcap."""
    lacking = {"softcap"} if vendor == "rocm" else set()
    return [replace(each, features=each.features - lacking) for each in filters]


def narrower_sets(kernels: Sequence[Kernel]) -> list[str]:
    """Ever smaller sets around the likeliest of `kernels` to be used, to suggest in their place."""
    if not kernels:
        return []
    best = min(kernels, key=lambda k: (abs(k.head_dim - 128), k.dtype != "bf16", k.family != "fwd"))
    shape = f"{best.head_dim}:{best.dtype}"
    return [shape, f"inference:{shape}", f"inference:fwd:{shape}", f"demo:{shape}"]
