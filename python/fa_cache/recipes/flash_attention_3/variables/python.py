"""The variables of csrc/hopper/python/."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from fa_cache.source.content import source_files

TEXTS = ("LICENSE", "AUTHORS", "README.md")
CONFIG = "flash_attn_config"  # a module that setup.py writes


def modules(root: Path, named: Iterable[str]) -> list[str]:
    """The modules in hopper/ that its setup.py has `named`, and those of the packages there."""
    hopper = root / "hopper"
    packages = {"flash_attn_3", *(path.parent.name for path in hopper.glob("*/__init__.py"))}
    paths = [f"{name}.py" for name in {"flash_attn_interface", *named} - {CONFIG}]
    names = source_files(hopper, [*paths, *packages - {"tests"}])
    return [name for name in names if name.endswith(".py")]


def variables(root: Path, named: Iterable[str], config: str) -> dict[str, object]:
    """`config` is the text that setup.py would give the module `CONFIG`."""
    return {
        "FA_MODULES": modules(root, named),
        "FA_TEXTS": [name for name in TEXTS if (root / name).is_file()],
        "FA_CONFIG": config,
    }
