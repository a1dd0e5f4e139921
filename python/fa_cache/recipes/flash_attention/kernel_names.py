"""What a kernel's mangled name says: its piece, its file, and the features that it is for."""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from fa_cache.recipes.flash_attention.layout import SRC

_TRAITS = re.compile(r"Flash_(fwd|bwd)_kernel_traitsILi(\d+)E")
_DEFINITION = re.compile(r"^DEFINE_FLASH_\w+_KERNEL\((\w+),(.*)\)", re.MULTILINE)
# The launch templates' parameters, by the words that features.txt and the kernel sets use.
_SWITCHES = {
    "Is_dropout": "dropout",
    "Has_alibi": "alibi",
    "Is_softcap": "softcap",
    "Is_local": "local",
    "Is_causal": "causal",
}


class Place(NamedTuple):
    family: str
    head_dim: int
    dtype: str


def place_of(name: str) -> Place | None:
    """Which piece the kernel `name` belongs to; None if it is not one of flash-attention's."""
    if not (traits := _TRAITS.search(name)):
        return None
    family = "split" if "_splitkv_" in name else traits[1]
    return Place(family, int(traits[2]), "bf16" if "bfloat16_t" in name else "fp16")


def _shape(name: str) -> str:
    """The template arguments that give a kernel its tiles."""
    return "".join(re.findall(r"_kernel_traitsI((?:L[ib]\d+E)+)", name))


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

    def _parameters_of(self, name: str) -> list[str]:
        """Empty for a helper kernel, which has no switches."""
        return next((found for kernel, found in self._parameters.items() if kernel in name), [])

    def of(self, name: str) -> frozenset[str]:
        """The features that the kernel `name` is for, and `causal` if it is."""
        parameters = self._parameters_of(name)
        values = re.findall(r"Lb([01])E", name)
        pairs = zip(reversed(parameters), reversed(values), strict=False)
        return frozenset(_SWITCHES[p] for p, value in pairs if value == "1" and p in _SWITCHES)

    def features_needed(self, names: Collection[str]) -> dict[str, frozenset[str]]:
        """For each of a piece's kernels, the features without which a build leaves it out.

        Some tile shapes are only for dropout. Their other kernels do not say so in their names.
        """
        plain = [
            name for name in names if self._parameters_of(name) and self.of(name) <= {"causal"}
        ]
        used = {(_shape(name), self.of(name)) for name in plain}

        def is_only_for_dropout(name: str) -> bool:
            if self._parameters_of(name):
                return (_shape(name), self.of(name) & {"causal"}) not in used
            return all(shape != _shape(name) for shape, _ in used)

        return {
            name: self.of(name) - {"causal"} | ({"dropout"} if is_only_for_dropout(name) else set())
            for name in names
        }
