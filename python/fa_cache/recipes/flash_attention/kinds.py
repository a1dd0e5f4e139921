"""The kinds of piece that flash-attention is made of."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

from fa_cache.model.piece import Kind
from fa_cache.recipes.flash_attention.variables.kernels import features_of
from fa_cache.recipes.shared.kernel_sets import FAMILIES
from fa_cache.recipes.shared.kinds import OLDEST_FOR_CUBINS, ForOldGlibc, Linked, Loader

DTYPES = ("fp16", "bf16")
CUBIN_FILES = ("plain.cubin", "features.txt")  # that every such piece has
KERNEL_LIST = "share/fa_kernels/kernels.txt"  # the launcher's

# Seconds for the plain and the causal file at head dim 128, and other head dims' share of that.
# docs/performance.md says how these and the peaks were measured.
_SECONDS = {"fwd": (180, 145), "split": (290, 170), "bwd": (225, 150)}
_SHARE = {32: 0.75, 96: 0.8, 192: 0.75, 256: 1.05}
PEAK_MEMORY = {"fwd": 4600 * 10**6, "split": 4600 * 10**6, "bwd": 6600 * 10**6}  # of one file
_SECONDS_WITH_NO_FEATURE = 55
SECONDS_FOR_ONE_KERNEL = {"fwd": 45, "split": 50, "bwd": 70}
# At head dim 64: the attention files, which ALiBi and dropout each double, and the small others.
_ROCM_FILES = {"fwd": (6, 0), "split": (16, 20), "bwd": (40, 18)}


class Shape(NamedTuple):
    """What tells a source's kernel pieces apart, besides the arch."""

    family: str
    head_dim: int
    dtype: str

    @property
    def name(self) -> str:
        return f"{self.family}-hdim{self.head_dim}-{self.dtype}"


@dataclass(frozen=True)
class Kernel(Kind):
    """The kernels of one family, head dim and dtype."""

    family: str
    head_dim: int
    dtype: str
    features: frozenset[str] = frozenset()

    @property
    def shape(self) -> Shape:
        return Shape(self.family, self.head_dim, self.dtype)

    @property
    def name(self) -> str:
        return self.shape.name

    @classmethod
    def from_name(cls, text: str) -> Kernel | None:
        """The kernels whose name `text` starts with: for a store's manifests, and for files."""
        pattern = rf"({'|'.join(FAMILIES)})-hdim([0-9]{{1,4}})-({'|'.join(DTYPES)})"
        match = re.match(pattern, text)
        return cls(match[1], int(match[2]), match[3]) if match else None

    @property
    def group(self) -> str:
        return self.family

    def seconds(self, vendor: str) -> tuple[float, ...]:
        """A guess at how long each of its files takes to compile."""
        if vendor == "rocm":
            attention, helpers = _ROCM_FILES[self.family]
            attention <<= len(self.features & {"alibi", "dropout"})
            seconds = (110 if self.family == "bwd" else 35) * (6 if self.features else 1)
            return (seconds,) * attention + (30,) * helpers
        if not self.features:
            return (_SECONDS_WITH_NO_FEATURE,) * 2
        lacking = len(features_of(self.family) - self.features)
        share = _SHARE.get(self.head_dim, 1) * 0.6**lacking
        return tuple(seconds * share for seconds in _SECONDS[self.family])


@dataclass(frozen=True)
class Cubins(Kernel):
    """Kernels as machine code alone, for any platform. A plain `Kernel` is a library."""

    oldest_cuda = OLDEST_FOR_CUBINS


@dataclass(frozen=True)
class OneKernel(Cubins):
    """The cubin of just one kernel and its helpers, as compiled at its first call."""

    names: tuple[str, ...] = ()  # mangled


@dataclass(frozen=True)
class Extra(Linked):
    """libfa_extra: the source's files that are of no known family, and need no PyTorch."""

    name = "extra"


@dataclass(frozen=True)
class Launcher(Loader, ForOldGlibc):
    """libfa_kernels with upstream's host code in it, so that it runs cubins and libraries."""

    why_other_recipe = "it has no launcher, or one from another version of fa-cache"
