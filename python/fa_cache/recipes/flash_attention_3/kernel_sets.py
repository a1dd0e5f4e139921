"""The `kernels` setting: which of upstream's files."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from fa_cache.recipes.flash_attention_3.archs import HOPPER
from fa_cache.recipes.flash_attention_3.kinds import (
    COMBINE,
    DTYPES,
    HEAD_DIM,
    HELPERS,
    SCHEDULER,
    Attention,
    Helper,
    kernels_named,
)
from fa_cache.recipes.shared.kernel_sets import Filter, Syntax
from fa_cache.recipes.shared.used import Use
from fa_cache.target.arch import Arch, spell
from fa_cache.util import wording
from fa_cache.util.errors import UsageError

_HELP = (
    "use all, inference, demo, on-demand, used, a piece's name, or families:head dims:dtypes as "
    "in fwd,bwd:64,128:bf16:nosoftcap, and join them with +"
)
SYNTAX = Syntax(DTYPES, HEAD_DIM, ("softcap", "nosoftcap"), kernels_named, lambda _text: _HELP)


def _wants(choice: Filter, kind: Attention, arch: Arch) -> bool:
    if kind.direction == "bwd" and arch == HOPPER:  # which pads the smaller of two head dims
        padded = tuple(max(each.split("x"), key=int) for each in choice.head_dims)
        choice = choice._replace(head_dims=padded)
    softcap = "softcap" if "softcap" in kind.variant else "nosoftcap"
    return (
        choice.allows(kind.group, kind.head_dim, kind.dtype)
        and (softcap in choice.options or not choice.options)
        and not (choice.named_set == "demo" and kind.variant)
    )


def _sizes(head_dim: str) -> list[int]:
    return list(map(int, head_dim.split("x")))


def _nothing_selected(part: str, names: list[str], archs: Sequence[Arch]) -> UsageError:
    hint = wording.suggest(part, names) if kernels_named(part) else ""
    fix = "upstream has fp8 and two head dims only forward and on sm_90a; name other kernels"
    cause = f"this source has no kernels {part} for {spell(archs)}"
    return UsageError(cause, hint if hint.endswith("?") else fix)


def select(
    text: str,
    present: Collection[tuple[Attention, Arch]],
    archs: Sequence[Arch],
    uses: Sequence[Use] = (),
) -> list[tuple[Attention | Helper, Arch]]:
    """The kernel pieces that the set `text` wants of those `present`, and the helpers they need."""
    available = sorted((kind, arch) for kind, arch in present if arch in archs)
    head_dims = sorted({kind.head_dim for kind, _ in present}, key=_sizes)
    wanted: list[tuple[Attention | Helper, Arch]] = [(SCHEDULER, arch) for arch in archs]
    by_name = {str(arch): arch for arch in archs}
    wanted += [(kind, by_name[use.arch]) for use in uses if (kind := kernels_named(use.piece))]
    for part, choice in SYNTAX.parse(text).items():
        if part in HELPERS:
            wanted += [(HELPERS[part], arch) for arch in archs]
            continue
        if choice:
            choice.check_head_dims(head_dims)
            found = [(kind, arch) for kind, arch in available if _wants(choice, kind, arch)]
        else:
            found = [(kind, arch) for kind, arch in available if kind.name == part]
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
