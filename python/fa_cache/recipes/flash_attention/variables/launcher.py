"""The variables of csrc/launcher/, besides the loader's."""

from __future__ import annotations

from pathlib import Path


def variables(source: Path) -> dict[str, object]:
    """The launcher is made of every kernel file, whichever kernels are installed."""
    return {"FA_FILES": sorted(path.name for path in source.glob("csrc/flash_attn/src/*.cu"))}
