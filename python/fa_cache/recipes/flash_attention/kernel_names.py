"""What a kernel's mangled name says: its piece, its file, and the features that it is for."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from fa_cache.recipes.flash_attention.kinds import Shape
from fa_cache.recipes.flash_attention.units import SRC

_TRAITS = re.compile(r"Flash_(fwd|bwd)_kernel_traitsILi(\d{1,9})E")
_DEFINITION = re.compile(r"^DEFINE_FLASH_\w+_KERNEL\((\w+),(.*)\)", re.MULTILINE)
_HAS_SWITCHES = re.compile(r"(?:Lb[01]E){4,}EE?v")  # its template arguments end in many flags
# The launch templates' parameters, by the words that features.txt and the kernel sets use.
_SWITCHES = {
    "Is_dropout": "dropout",
    "Has_alibi": "alibi",
    "Is_softcap": "softcap",
    "Is_local": "local",
    "Is_causal": "causal",
}
# Each kernel's switches from 2.6 on, for messages. One that is "uneven" is so when it is false.
_COMMON = ["causal", "local", "alibi", "uneven lengths", "uneven head dim", "softcap"]
_WORDS = {
    "flash_fwd_kernel": ["dropout", *_COMMON, "returns softmax"],
    "flash_fwd_splitkv_kernel": [*_COMMON, "several splits", "appends to the cache"],
    "flash_bwd_dq_dk_dv_loop_seqk_parallel_kernel": ["dropout", *_COMMON],
}


class KernelList:
    """The kernels that a launcher may ask for, and the size of the struct that it gives each."""

    def __init__(self, path: Path) -> None:
        forward, backward, *self.names = path.read_text().split()
        self.sizes = {"fwd": int(forward), "split": int(forward), "bwd": int(backward)}
        self._by_shape: dict[Shape | None, set[str]] = {}
        for name in self.names:
            self._by_shape.setdefault(shape_of(name), set()).add(name)

    def of(self, shape: Shape | None) -> set[str]:
        return set(self._by_shape.get(shape, ()))

    def group_for(self, needed: str, of_the_call: Sequence[str]) -> tuple[str, ...]:
        """What to compile together so as to have `needed`: a kernel, and then its helpers.

        Parsing is most of a compile, so helpers cost little. If `needed` is itself a helper, the
        kernel is the one that it helps in this call.
        """
        tiles, shape = _tiles(needed), shape_of(needed)
        alike = [n for n in sorted(self.of(shape)) if _tiles(n) == tiles] if shape else [needed]
        helpers = [name for name in alike if not _HAS_SWITCHES.search(name)]
        called = [name for name in (needed, *of_the_call) if name in alike and name not in helpers]
        return (*called[:1], *helpers)


def shape_of(name: str) -> Shape | None:
    """Which piece the kernel `name` belongs to; None if it is not one of flash-attention's."""
    if not (traits := _TRAITS.search(name)):
        return None
    family = "split" if "_splitkv_" in name else traits[1]
    return Shape(family, int(traits[2]), "bf16" if "bfloat16_t" in name else "fp16")


def _tiles(name: str) -> str:
    """The template arguments that give a kernel its tiles."""
    return "".join(re.findall(r"_kernel_traitsI((?:L[ib]\d+E)+)", name))


def describe(name: str) -> str:
    """A kernel in words, such as `flash_fwd_kernel with 128x64 tiles (causal, uneven lengths)`."""
    kernel, tiles = re.search(r"flash_\w+?_kernel", name), re.findall(r"\d+", _tiles(name))
    if not kernel or len(tiles) < 3:
        return name
    values = re.findall(r"Lb([01])E", "".join(_HAS_SWITCHES.findall(name)))
    words = _WORDS.get(kernel[0], [])
    if len(words) != len(values):  # an older release's, or a fork's own
        return name
    chosen = [
        word
        for word, value in zip(words, values, strict=True)
        if (value == "1") != ("uneven" in word)
    ]
    return f"{kernel[0]} with {tiles[1]}x{tiles[2]} tiles ({', '.join(chosen) or 'plain'})"


class Switches:
    """Reads a kernel's template arguments, by the parameters that a source gives it."""

    def __init__(self, root: Path) -> None:
        templates = sorted((root / SRC).glob("*_launch_template.h"))
        text = "".join(path.read_text(errors="replace") for path in templates)
        # By the kernel's own name, as it is mangled.
        self._parameters = {
            f"{len(kernel)}{kernel}I": re.findall(r"\bbool (\w+)", parameters)
            for kernel, parameters in _DEFINITION.findall(text)
        }

    @property
    def features(self) -> set[str]:
        """The features that this source has at all."""
        return {_SWITCHES.get(name, "") for found in self._parameters.values() for name in found}

    def _parameters_of(self, name: str) -> list[str]:
        """Empty for a helper kernel, which has no switches."""
        return next((found for kernel, found in self._parameters.items() if kernel in name), [])

    def has_any(self, name: str) -> bool:
        return bool(self._parameters_of(name))

    def of(self, name: str) -> frozenset[str]:
        """The features that the kernel `name` is for, and `causal` if it is."""
        parameters = self._parameters_of(name)
        values = re.findall(r"Lb([01])E", name)
        pairs = zip(reversed(parameters), reversed(values), strict=False)
        return frozenset(_SWITCHES[p] for p, value in pairs if value == "1" and p in _SWITCHES)

    def are_causal(self, names: Collection[str]) -> bool:
        """Whether each of these kernels is for causal calls, if it has such a switch."""
        switched = [name for name in names if "Is_causal" in self._parameters_of(name)]
        return all("causal" in self.of(name) for name in switched)

    def features_needed(self, names: Collection[str]) -> dict[str, frozenset[str]]:
        """For each of a piece's kernels, the features without which a build leaves it out.

        Some tile shapes are only for dropout. Their other kernels do not say so in their names.
        """
        plain = [name for name in names if self.has_any(name) and self.of(name) <= {"causal"}]
        used = {(_tiles(name), self.of(name)) for name in plain}

        def is_only_for_dropout(name: str) -> bool:
            if self.has_any(name):
                return (_tiles(name), self.of(name) & {"causal"}) not in used
            return all(tiles != _tiles(name) for tiles, _ in used)

        return {
            name: self.of(name) - {"causal"} | ({"dropout"} if is_only_for_dropout(name) else set())
            for name in names
        }
