"""A copy of fa-cache, to travel in a project's sdist or in an on-demand wheel."""

from __future__ import annotations

from fa_cache.config.locations import PACKAGE, cmake_dir, csrc_dir
from fa_cache.source.content import source_files

ENGINE_FOLDER = "fa_cache/cmake/detail"  # has engine.py, which gets the copy its dependencies


def copy_of_fa_cache() -> dict[str, bytes]:
    """The package's files as its wheel has them, less any kernels."""
    modules = [name for name in source_files(PACKAGE) if name.endswith((".py", "/pins.json"))]
    paths = {name: PACKAGE / name for name in modules}
    for folder in (cmake_dir(), csrc_dir()):
        paths |= {f"{folder.name}/{name}": folder / name for name in source_files(folder)}
    return {f"fa_cache/{name}": path.read_bytes() for name, path in sorted(paths.items())}
