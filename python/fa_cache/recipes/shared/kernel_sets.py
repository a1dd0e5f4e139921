"""Reads the `kernels` setting: sets, filters and names of pieces, joined by `+`."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fa_cache.config.values import NONE, ON_DEMAND, USED, parts_of
from fa_cache.util import wording
from fa_cache.util.errors import UsageError

FAMILIES = ("fwd", "split", "bwd")
_IN_EVERY_SET = ("loader", "binding", "python")  # so naming one of these pieces adds nothing
_SYNONYMS = {"forward": "fwd", "backward": "bwd", "splitkv": "split", "half": "fp16"}
_SYNONYMS |= {"float16": "fp16", "bfloat16": "bf16", "e4m3": "fp8", "float8": "fp8"}
_ARCH_SUFFIX = re.compile(r"-(sm\d+[af]?|gfx\w+)$")


class Filter(NamedTuple):
    """Selects kernels. A field that is empty allows any."""

    named_set: str = "all"  # the one that it narrows, as `inference:128` does `inference`
    families: tuple[str, ...] = ()
    head_dims: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    options: tuple[str, ...] = ()  # a package's own words, such as `nosoftcap`

    def allows(self, family: str, head_dim: str, dtype: str) -> bool:
        pairs = (family, self.families), (head_dim, self.head_dims), (dtype, self.dtypes)
        return all(value in allowed or not allowed for value, allowed in pairs)

    def check_head_dims(self, present: Sequence[str]) -> None:
        """Raises an error for a head dim that is not `present`, and names the next larger one."""
        if wanted := next((each for each in self.head_dims if each not in present), ""):
            plain = sorted(int(each) for each in present if each.isdigit() and wanted.isdigit())
            larger = [dim for dim in plain if dim > int(wanted)]
            raise UsageError(
                f"this source has no kernels of head dim {wanted}",
                f"it has {', '.join(present)}"
                + (f"; those of {larger[0]} serve {wanted}" if larger else ""),
            )


_NAMED_SETS = {
    "all": Filter(),
    "inference": Filter("inference", ("fwd", "split")),
    "demo": Filter("demo", ("fwd",), ("64",), ("fp16",)),
}


class Syntax(NamedTuple):
    """The words that one package's kernels are chosen by."""

    dtypes: tuple[str, ...]
    head_dim: str  # a pattern
    options: tuple[str, ...]
    is_piece: Callable[[str], object]  # whether a word is a piece's name
    help: Callable[[str], str]  # the fix for a filter that has an unknown word

    def parse(self, text: str) -> dict[str, Filter | None]:
        """The choices in `text`: a filter's text maps to the filter, and a piece's name to None.

        Pieces may be written as `status` shows them, with their arch, and listed with commas.
        """
        choices: dict[str, Filter | None] = {}
        for part in (part for part in parts_of(text) if part not in (ON_DEMAND, USED)):
            names = [_ARCH_SUFFIX.sub("", name) for name in part.split(",")]
            names = [name for name in names if name not in _IN_EVERY_SET]
            are_pieces = all(map(self.is_piece, names))
            choices |= dict.fromkeys(names) if are_pieces else {part: self._filter(part)}
        return choices

    def _filter(self, text: str) -> Filter:
        words = [_SYNONYMS.get(w, w) for w in re.split("[:,]", text) if w not in ("", "*")]
        known = [*_NAMED_SETS, *FAMILIES, *self.dtypes, *self.options]
        for word in words:
            if word in (ON_DEMAND, USED, NONE) or self.is_piece(word):
                fix = f"join it to other sets with +, as in inference:128+{word}"
                raise UsageError(f"kernels cannot have `{word}` inside the filter {text!r}", fix)
            if not (word in known or re.fullmatch(self.head_dim, word)):
                hint = wording.suggest(word, [*known, ON_DEMAND, USED, NONE])
                fix = (f"{hint} " if hint.endswith("?") else "") + self.help(text)
                raise UsageError(f"kernels cannot have `{word}` in {text!r}", fix)

        def among(choices: Sequence[str]) -> tuple[str, ...]:
            return tuple(word for word in choices if word in words)

        if len(named := among(list(_NAMED_SETS))) > 1:
            raise UsageError(f"kernels names two sets in {text!r}", "join sets and filters with +")
        base = _NAMED_SETS[named[0] if named else "all"]
        return Filter(
            base.named_set,
            among(FAMILIES) or base.families,
            tuple(word for word in words if word not in known) or base.head_dims,
            among(self.dtypes) or base.dtypes,
            among(self.options),
        )
