"""The `kernels` setting: which of upstream's files."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fa_cache.recipes.flash_attention_3.archs import HOPPER
from fa_cache.recipes.flash_attention_3.kinds import (
    COMBINE,
    DTYPES,
    FAMILIES,
    HEAD_DIM,
    SCHEDULER,
    Attention,
    Helper,
    kernels_named,
)
from fa_cache.recipes.shared.set_syntax import (
    NONE,
    ON_DEMAND,
    check_head_dim,
    named_set,
    parts_of,
    words_of,
)
from fa_cache.target.archs import Arch, spell
from fa_cache.util import wording
from fa_cache.util.errors import UsageError

_SOFTCAP = ("softcap", "nosoftcap")
_GRAMMAR = (
    "use all, inference, demo, on-demand, a piece's name, or families:head dims:dtypes as in "
    "fwd,bwd:64,128:bf16:nosoftcap, and join them with +"
)


@dataclass(frozen=True)
class Filter:
    families: tuple[str, ...] = FAMILIES
    head_dims: tuple[str, ...] = ()  # all that the source has
    dtypes: tuple[str, ...] = DTYPES
    softcap: tuple[str, ...] = _SOFTCAP
    is_plain: bool = False  # it wants no variant at all

    def wants(self, kind: Attention, arch: Arch) -> bool:
        head_dims = self.head_dims
        if kind.direction == "bwd" and arch == HOPPER:  # which pads the smaller of two head dims
            head_dims = tuple(max(each.split("x"), key=int) for each in head_dims)
        return (
            kind.group in self.families
            and (not head_dims or kind.head_dim in head_dims)
            and kind.dtype in self.dtypes
            and ("softcap" if "softcap" in kind.variant else "nosoftcap") in self.softcap
            and not (self.is_plain and kind.variant)
        )


_NAMED = {
    "all": Filter(),
    "inference": Filter(("fwd", "split")),
    "demo": Filter(("fwd",), ("64",), ("fp16",), is_plain=True),
}


def _parse_filter(text: str) -> Filter:
    known = [*_NAMED, *FAMILIES, *DTYPES, *_SOFTCAP]
    words = words_of(text, known, (ON_DEMAND, NONE), HEAD_DIM, _GRAMMAR)
    base = _NAMED[named_set(words, list(_NAMED), text)]

    def among(choices: Sequence[str]) -> tuple[str, ...]:
        return tuple(word for word in choices if word in words)

    return Filter(
        among(FAMILIES) or base.families,
        tuple(word for word in words if word not in known) or base.head_dims,
        among(DTYPES) or base.dtypes,
        among(_SOFTCAP) or base.softcap,
        base.is_plain,
    )


def parse_kernels(text: str) -> dict[str, Filter | Attention | Helper]:
    """The filters and the single pieces that `text` names, each by its own text.

    A piece may be named with its arch, as `status` shows it, and listed with commas.
    """
    choices: dict[str, Filter | Attention | Helper] = {}
    for part in (part for part in parts_of(text) if part != ON_DEMAND):
        names = [re.sub(r"-sm(80|90a?)$", "", name) for name in part.split(",")]
        pieces = {name: kind for name in names if (kind := kernels_named(name))}
        choices |= pieces if pieces.keys() == set(names) else {part: _parse_filter(part)}
    return choices


def _sizes(head_dim: str) -> list[int]:
    return list(map(int, head_dim.split("x")))


def _nothing_selected(part: str, names: list[str], archs: Sequence[Arch]) -> UsageError:
    hint = wording.suggest(part, names) if kernels_named(part) else ""
    fix = "upstream has fp8 and two head dims only forward and on sm_90a; name other kernels"
    cause = f"this source has no kernels {part} for {spell(archs)}"
    return UsageError(cause, hint if hint.endswith("?") else fix)


def select(
    text: str, present: Collection[tuple[Attention, Arch]], archs: Sequence[Arch]
) -> list[tuple[Attention | Helper, Arch]]:
    """The kernel pieces that the set `text` wants of those `present`, and the helpers they need."""
    available = sorted((kind, arch) for kind, arch in present if arch in archs)
    head_dims = sorted({kind.head_dim for kind, _ in present}, key=_sizes)
    wanted: list[tuple[Attention | Helper, Arch]] = [(SCHEDULER, arch) for arch in archs]
    for part, choice in parse_kernels(text).items():
        if isinstance(choice, Helper):
            wanted += [(choice, arch) for arch in archs]
            continue
        if isinstance(choice, Filter):
            for head_dim in choice.head_dims:
                check_head_dim(head_dim, head_dims)
            found = [(kind, arch) for kind, arch in available if choice.wants(kind, arch)]
        else:
            found = [(kind, arch) for kind, arch in available if kind == choice]
        if not found:
            raise _nothing_selected(part, [kind.name for kind, _ in available], archs)
        wanted += found + [(COMBINE, arch) for kind, arch in found if "split" in kind.variant]
    return list(dict.fromkeys(wanted))


def narrower_sets(kinds: Sequence[Attention]) -> list[str]:
    """Ever smaller sets around the likeliest of `kinds` to be used, to suggest in their place."""
    if not kinds:
        return []
    candidates = [kind for kind in kinds if kind.direction == "fwd"] or kinds
    best = min(candidates, key=lambda kind: (kind.head_dim != "128", kind.dtype != "bf16", kind))
    shape = f"{best.head_dim}:{best.dtype}:nosoftcap"
    return [shape, f"fwd,bwd:{shape}", f"fwd:{shape}"]
