"""A fork may include headers from outside upstream's folders, and they count like any other."""

import pytest

from fa_cache.recipes.flash_attention.kinds import Kernel
from fa_cache.recipes.flash_attention.layout import Layout
from fa_cache.recipes.flash_attention.releases import open_source
from fa_cache.recipes.flash_attention.units import API, SRC
from fa_cache.recipes.shared.sources import CUTLASS
from support.projects import append, commit, git, write

KERNEL_FILE = f"{SRC}/flash_fwd_hdim64_fp16_sm80.cu"
LINKS = {"common/link.h": "linked.h", "alias": "real", f"{SRC}/near.h": "../../../common/far.h"}
# Each is reached in another way.
HEADERS = [
    *(f"common/{name}.h" for name in ("direct", "nested", "linked", "far", "of_cutlass")),
    *("real/aliased.h", "tiles/tiles.h"),
]


@pytest.fixture
def fork(tmp_path):
    root = write(tmp_path / "fork", dict.fromkeys([*HEADERS, "common/unused.h"], ""))
    for link, target in LINKS.items():
        (root / link).parent.mkdir(parents=True, exist_ok=True)
        (root / link).symlink_to(target)
    far = ("common/direct.h", "common/link.h", "common/absent.h", "alias/aliased.h", HEADERS[-1])
    names = ["near.h", "cutlass/cutlass.h", *(f"../../../{name}" for name in far)]
    files = {
        KERNEL_FILE: "".join(f'#include "{name}"\n' for name in names),
        f"{SRC}/flash.h": "",
        f"{CUTLASS}/cutlass/cutlass.h": '#include "../../../../common/of_cutlass.h"',
        "common/direct.h": '#include "nested.h"',
    }
    commit((root / "tiles").rename(tmp_path / "tiles"))
    commit(root, files)
    git(root, "submodule", "add", tmp_path / "tiles", "tiles")
    commit(root)
    return root


def opened(fork):
    return open_source(str(fork), fork.parent / "sources")


def content(fork):
    return Layout(fork).content(Kernel("fwd", 64, "fp16"))


def test_a_build_gets_them_and_other_files_do_not_hide_the_commit(fork):
    append(fork / "common/unused.h", "// edited")
    source = opened(fork)
    assert source.revision.commit == git(fork, "rev-parse", "HEAD")
    assert {"common/nested.h", "common/link.h", "alias/aliased.h", "tiles/tiles.h"} < {
        *source.stamps
    }


@pytest.mark.parametrize("is_deleted", [False, True])
@pytest.mark.parametrize("name", HEADERS)
def test_a_change_to_one_is_noticed(fork, name, is_deleted):
    source, before = opened(fork), content(fork)
    if is_deleted:
        (fork / name).unlink()
    else:
        append(fork / name, "\n// edited")
    assert source.edited() and content(fork) != before
    assert opened(fork).why_no_revision == f"{name} has changed"


def test_so_is_a_new_one(fork):
    write(fork, {"common/absent.h": ""})
    assert opened(fork).why_no_revision == "common/absent.h is untracked"


def test_a_submodule_that_is_not_initialised_is_asked_for(fork, machine):
    git(fork, "submodule", "deinit", "--force", "tiles")
    assert opened(fork).revision
    ask = ["build", "--kernels", "demo", "--archs", "80", "--source", fork]
    assert "`git submodule update --init tiles`" in machine.cli(*ask, expect=2).text


def test_where_a_macro_names_a_header_the_others_count_but_not_a_programs(fork):
    append(fork / KERNEL_FILE, "#include CONFIG\n")
    write(fork, {f"{API}/bench.cu": '#include "../../common/unused.h"\nint main() {}'})
    before = content(fork)
    append(fork / "common/unused.h", "// edited")
    assert content(fork) == before
    append(fork / "common/nested.h", "// edited")
    assert content(fork) != before
