"""The variables of csrc/launcher/, besides the loader's."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


def variables(pieces: Iterable[Sequence[str]]) -> dict[str, object]:
    """The launcher is made of the files of all kernel `pieces`, whichever are installed."""
    return {"FA_FILES": [name for files in pieces for name in files]}
