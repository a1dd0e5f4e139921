"""The `kernels` setting, and the archs that flash-attention is built for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

from fa_cache.target.archs import TEGRA, Arch, spell
from fa_cache.util import console
from fa_cache.util.errors import UsageError

FAMILIES = ("fwd", "split", "bwd")
DTYPES = ("fp16", "bf16")
FEATURES = frozenset({"dropout", "alibi", "softcap", "local"})
_ROCM_HEAD_DIMS = (32, 64, 128, 256)
_ROCM_ARCHS = ("gfx90a", "gfx942", "gfx950")
_CAPABILITIES = (80, 86, 87, 89, 90, 100, 101, 103, 110, 120, 121)
_SYNONYMS = {"forward": "fwd", "backward": "bwd", "splitkv": "split", "half": "fp16"}
_SYNONYMS |= {"float16": "fp16", "bfloat16": "bf16"}
_GRAMMAR = "use all, inference, demo, none, or families:head dims:dtypes as in fwd,bwd:64,128:bf16"

# Seconds for the plain and the causal file at head dim 64, on one ordinary server core.
_SECONDS = {"fwd": (270, 200), "split": (520, 340), "bwd": (390, 260)}
_SECONDS_WITH_NO_FEATURE = (55, 55)
# At head dim 64: the attention files, which ALiBi and dropout each double, and the small others.
_ROCM_FILES = {"fwd": (6, 0), "split": (16, 20), "bwd": (40, 18)}


def features_of(family: str) -> frozenset[str]:
    """Upstream's split kernels have no dropout, so `all` and `inference` share them."""
    return FEATURES - {"dropout"} if family == "split" else FEATURES


@dataclass(frozen=True)
class Kernel:
    family: str
    head_dim: int
    dtype: str
    features: frozenset[str]

    @property
    def name(self) -> str:
        return f"{self.family}-hdim{self.head_dim}-{self.dtype}"

    def seconds(self, vendor: str) -> tuple[float, ...]:
        if vendor == "rocm":
            attention, helpers = _ROCM_FILES[self.family]
            attention <<= len(self.features & {"alibi", "dropout"})
            seconds = (110 if self.family == "bwd" else 35) * (6 if self.features else 1)
            return (seconds,) * attention + (30,) * helpers
        if not self.features:
            return _SECONDS_WITH_NO_FEATURE
        share = 0.6 ** len(features_of(self.family) - self.features)
        return tuple(seconds * share for seconds in _SECONDS[self.family])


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
    known = [*_NAMED, "none", *FAMILIES, *DTYPES]
    for word in words:
        if word == "none" or not (word in known or re.fullmatch("[0-9]{1,4}", word)):
            hint = console.suggest(word, known) if word != "none" else ""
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


def parse_kernels(text: str) -> list[Filter]:
    """Filters joined by `+` or `;`. `none` gives no filter."""
    parts = re.sub(r"\s*([:,])\s*", r"\1", text.lower())
    return [_parse_filter(part) for part in re.split(r"[+;\s]+", parts) if part not in ("", "none")]


def head_dims_of(vendor: str, facts: Mapping[str, str]) -> Sequence[int]:
    """Those that a source has kernels for. Empty if its `facts` do not say."""
    if vendor == "rocm":
        return _ROCM_HEAD_DIMS
    return [int(dim) for dim in re.findall(r"[0-9]{1,4}", facts.get("head dims", ""))]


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


def archs_served(built: Sequence[Arch]) -> list[Arch]:
    """The archs that `kernel_archs` turns into some of `built`. A lock file lists them."""
    numbers = [n for n in _CAPABILITIES if Arch.cuda(_built_for(n)) in built]
    return [*built, *(Arch.cuda(n, ptx=ptx) for n in numbers for ptx in (False, True))]


def _built_for(number: int) -> int:
    return number if number in TEGRA else number // 10 * 10


def _rocm_archs(archs: Sequence[Arch]) -> tuple[Arch, ...]:
    """With no target features, so that a piece runs in every mode of its GPU."""
    plain = sorted({Arch(0, arch.name.partition(":")[0]) for arch in archs})
    others = [arch for arch in plain if arch.name not in _ROCM_ARCHS]
    if others == plain:
        fix = f"it runs on {', '.join(_ROCM_ARCHS)}"
        raise UsageError(f"flash-attention does not support {spell(others)}", fix)
    if others:
        console.say(f"leaving out {spell(others)}: unsupported by flash-attention")
    return tuple(arch for arch in plain if arch not in others)


def rocm_filters(filters: Sequence[Filter]) -> list[Filter]:
    """Like upstream's, the ROCm kernels have no softcap."""
    return [replace(each, features=each.features - {"softcap"}) for each in filters]


def kernel_archs(archs: Sequence[Arch]) -> tuple[Arch, ...]:
    """What upstream builds for these GPUs: machine code for the first of each generation."""
    if archs[0].vendor != "cuda":
        return _rocm_archs(archs)
    too_old = [arch for arch in archs if arch.number < 80]
    numbers = {_built_for(arch.number) for arch in archs if arch.number >= 80}
    if not numbers:
        raise UsageError(
            f"flash-attention does not support {spell(too_old)}",
            "it needs an Ampere GPU (8.0) or newer: name an arch such as 80 or 90",
        )
    built = tuple(Arch.cuda(number) for number in sorted(numbers))
    if too_old:
        console.say(
            f"leaving out {spell(too_old)}: unsupported, as flash-attention needs 8.0 or newer"
        )
    if any(arch.is_ptx and arch.number >= 80 for arch in archs):
        console.say(
            f"like upstream, building no PTX: newer GPUs than {spell(built)} need their own arch"
        )
    return built
