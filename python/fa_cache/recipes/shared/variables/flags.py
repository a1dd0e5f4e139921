"""The variables of csrc/common/setup_flags.cmake."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

# What CMake would take for a part of a generator expression.
_ESCAPES = {"$": "$<1:$>", ">": "$<ANGLE-R>"}


def variables(source: Path, **lists: Iterable[str]) -> dict[str, object]:
    """`lists` are of flags or folders, in which `{source}` stands for the folder `source`."""

    def spell(word: str) -> str:
        word = word.replace("{source}", source.as_posix())
        return re.sub(r"\$(?=<)|>", lambda found: _ESCAPES[found[0]], word)

    return {f"FA_{name.upper()}": list(map(spell, words)) for name, words in lists.items()}
