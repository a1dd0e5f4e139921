import shutil

import pytest

from fa_cache.recipes.flash_attention.layout import API, CUTLASS


@pytest.fixture
def tree(sources, tmp_path):
    """A copy of what matters of 2.8.3, to edit."""
    source, folder = sources("2.8.3"), tmp_path / "flash-attention"
    for part in (API, CUTLASS, "flash_attn"):
        shutil.copytree(source / part, folder / part)
    shutil.copy(source / "LICENSE", folder)
    return folder


@pytest.fixture
def user(machine, sources):
    """A machine with the default `prebuilt`, no compiler, and the releases' sources at hand."""
    (machine.cache / "sources").mkdir(parents=True)
    for version in ("2.8.2", "2.8.3", "2.8.3.post1", "2.8.3.post2"):
        (machine.cache / "sources" / sources(version).name).symlink_to(sources(version))
    return machine.set(FA_CACHE_PREBUILT="", CXX="/nowhere")
