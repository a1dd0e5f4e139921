"""Which pieces a source has. Manifests keep that as facts, so that a hit needs no source."""

from __future__ import annotations

import re
from typing import NamedTuple

from fa_cache.model import keys
from fa_cache.model.request import Facts
from fa_cache.recipes.flash_attention.variables import rocm

HEAD_DIMS = "head dims"  # the stored name of a fact: see model/keys.py
# The stored words of the fact `keys.LAYOUT`. A source with the usual files has no such fact.
_ABSENT, _LONGER, _EXTRA, _IN_BINDING = "no:", "more:", "extra", "kernels-in-binding"


class Inventory(NamedTuple):
    head_dims: tuple[int, ...]  # empty if the facts do not say
    absent: frozenset[str] = frozenset()  # the names of kernel pieces that it has no files for
    longer: frozenset[str] = frozenset()  # the families whose pieces have more than two files
    has_extra: bool = False
    has_kernels_in_binding: bool = False

    @classmethod
    def from_facts(cls, vendor: str, facts: Facts) -> Inventory:
        if vendor == "rocm":
            return cls(rocm.HEAD_DIMS)
        words = facts.get(keys.LAYOUT, "").split()

        def after(prefix: str) -> frozenset[str]:
            return frozenset(word.removeprefix(prefix) for word in words if word.startswith(prefix))

        head_dims = tuple(map(int, re.findall(r"[0-9]{1,4}", facts.get(HEAD_DIMS, ""))))
        return cls(head_dims, after(_ABSENT), after(_LONGER), _EXTRA in words, _IN_BINDING in words)

    def facts(self) -> dict[str, str]:
        words = [_ABSENT + name for name in self.absent] + [_LONGER + name for name in self.longer]
        words += [_EXTRA] * self.has_extra + [_IN_BINDING] * self.has_kernels_in_binding
        layout = {keys.LAYOUT: " ".join(sorted(words))} if words else {}
        return {HEAD_DIMS: ",".join(map(str, self.head_dims)), **layout}
