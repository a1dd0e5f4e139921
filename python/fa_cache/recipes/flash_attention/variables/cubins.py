"""The variables of csrc/cubins/, besides those that every kernel piece has."""

from __future__ import annotations


def variables(features: frozenset[str]) -> dict[str, object]:
    return {"FA_FEATURES": sorted(features)}
