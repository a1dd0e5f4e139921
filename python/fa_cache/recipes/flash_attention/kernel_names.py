"""What a kernel's mangled name says: its piece, its file, and the features that it is for."""

from __future__ import annotations

import re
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

    def of(self, name: str) -> frozenset[str]:
        """The features that the kernel `name` is for, and `causal` if it is."""
        parameters = next((found for k, found in self._parameters.items() if k in name), [])
        values = re.findall(r"Lb([01])E", name)
        pairs = zip(reversed(parameters), reversed(values), strict=False)
        return frozenset(_SWITCHES[p] for p, value in pairs if value == "1" and p in _SWITCHES)
