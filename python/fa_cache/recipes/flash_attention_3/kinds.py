"""The kinds of piece that FlashAttention-3 is made of, and what each costs to compile."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

from fa_cache.model.piece import Kind
from fa_cache.recipes.flash_attention_3.archs import AMPERE, HOPPER
from fa_cache.recipes.shared.kinds import NativeBinding
from fa_cache.target.arch import Arch

DTYPES = ("fp16", "bf16", "fp8")
HEAD_DIM = r"[0-9]{1,4}(?:x[0-9]{1,4})?"  # as in 192x128, if the values have another
_NAME = re.compile(
    rf"(fwd|bwd)-hdim({HEAD_DIM})-({'|'.join(DTYPES)})((?:-[a-z0-9]{{1,20}}){{0,9}})"
)


class Cost(NamedTuple):
    """The cost of compiling one file. docs/performance.md says how these were measured."""

    seconds: int
    gigabytes: int

    @property
    def memory(self) -> int:
        return self.gigabytes * 2**30


ATTENTION_COSTS = {HOPPER: Cost(200, 8), AMPERE: Cost(300, 10)}


class Kernels(Kind):
    """A library with the kernels of one of upstream's files."""

    def cost(self, arch: Arch) -> Cost:
        return ATTENTION_COSTS[arch]


@dataclass(frozen=True, order=True)
class Attention(Kernels):
    """One file of instantiations/."""

    direction: str  # fwd or bwd
    head_dim: str
    dtype: str
    variant: tuple[str, ...] = ()  # the other words of its name, such as paged and softcap

    @classmethod
    def from_name(cls, text: str) -> Attention | None:
        match = _NAME.fullmatch(text)
        if not match:
            return None
        return cls(match[1], match[2], match[3], tuple(match[4].split("-")[1:]))

    @property
    def name(self) -> str:
        return "-".join([self.direction, f"hdim{self.head_dim}", self.dtype, *self.variant])

    @property
    def group(self) -> str:
        """The piece's family. As in FlashAttention-2, `split` serves paged caches too."""
        return "split" if {"split", "paged"} & set(self.variant) else self.direction


@dataclass(frozen=True)
class Helper(Kernels):
    """A file whose kernels serve every head dim and dtype."""

    word: str
    file: str
    its_cost: Cost

    @property
    def name(self) -> str:
        return self.word

    def cost(self, arch: Arch) -> Cost:
        return self.its_cost


SCHEDULER = Helper("scheduler", "flash_prepare_scheduler.cu", Cost(55, 2))  # for variable lengths
COMBINE = Helper("combine", "flash_fwd_combine.cu", Cost(140, 4))  # adds up a split call's parts
HELPERS = {helper.name: helper for helper in (SCHEDULER, COMBINE)}


def kernels_named(text: str) -> Attention | Helper | None:
    return HELPERS.get(text) or Attention.from_name(text)


@dataclass(frozen=True)
class Api(NativeBinding):
    """The binding, with the one of upstream's API files that it is made from."""

    is_stable: bool  # flash_api_stable.cpp, and else flash_api.cpp
