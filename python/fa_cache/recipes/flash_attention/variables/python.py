"""The variables of csrc/python/."""

from __future__ import annotations

from pathlib import Path

from fa_cache.source.content import source_files

TEXTS = ("LICENSE", "AUTHORS", "README.md")


def package_files(source: Path) -> list[str]:
    """The modules of `flash_attn`, as setuptools finds them, and the texts that go with them."""
    modules = [name for name in source_files(source, ["flash_attn"]) if name.endswith(".py")]
    packages = {Path(name).parent for name in modules if name.endswith("/__init__.py")}
    found = [name for name in modules if packages.issuperset(Path(name).parents[:-1])]
    return found + [name for name in TEXTS if (source / name).is_file()]


def variables(source: Path) -> dict[str, object]:
    return {"FA_FILES": package_files(source)}
