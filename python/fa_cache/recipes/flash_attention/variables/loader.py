"""The variables of csrc/loader/."""

from __future__ import annotations

from collections.abc import Iterable


def variables(head_dims: Iterable[int]) -> dict[str, object]:
    """The loader picks the first of `head_dims` that is large enough for a call."""
    return {"FA_HEAD_DIMS": sorted(head_dims)}
