"""A fork may include headers from outside upstream's folders, and they count like any other."""

import pytest

from fa_cache.recipes.flash_attention.kinds import Kernel
from fa_cache.recipes.flash_attention.layout import Layout
from fa_cache.recipes.flash_attention.releases import open_source
from fa_cache.recipes.flash_attention.units import API, API_FILE, SRC
from fa_cache.recipes.shared.record import can_change
from fa_cache.recipes.shared.sources import CUTLASS
from support.forks import small_setup_py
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
        API_FILE: "",
        "setup.py": small_setup_py(API_FILE, KERNEL_FILE),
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


def test_so_is_a_link_in_the_middle_of_a_chain(fork):
    (fork / "middle.h").symlink_to("common/far.h")
    (fork / SRC / "first.h").symlink_to("../../../middle.h")
    (fork / SRC / "tiles.h").symlink_to("../../../tiles/tiles.h")
    append(fork / KERNEL_FILE, '#include "first.h"')
    assert commit(fork) == opened(fork).revision.commit
    (fork / "middle.h").unlink()
    (fork / "middle.h").symlink_to("common/unused.h")
    assert opened(fork).why_no_revision == "middle.h has changed"


def test_a_link_into_a_submodule_keeps_the_commit(fork):
    (fork / SRC / "tiles.h").symlink_to("../../../tiles/tiles.h")
    assert commit(fork, {KERNEL_FILE: '#include "tiles.h"'}) == opened(fork).revision.commit
    append(fork / "tiles/tiles.h", "// edited")
    assert opened(fork).why_no_revision == "tiles/tiles.h has changed"


def test_an_absent_submodule_is_needed_only_if_the_code_can_tell(fork, machine):
    git(fork, "submodule", "deinit", "--force", "tiles")
    assert opened(fork).revision and can_change(opened(fork))
    ask = ["status", "--kernels", "demo", "--archs", "80", "--source", fork]
    assert not machine.cli(*ask, "--json").json["hit"]
    append(fork / KERNEL_FILE, '#if __has_include("../../../tiles/tiles.h")\n#endif\n')
    commit(fork)
    assert "`git submodule update --init tiles`" in machine.cli(*ask, expect=2).text


def test_a_header_that_only_an_unlisted_program_includes_does_not_count(fork):
    append(fork / KERNEL_FILE, '#include CONFIG\n#include "../../cutlass/tools/util.h"\n')
    write(fork, {"csrc/cutlass/tools/util.h": ""})
    write(fork, {f"{API}/bench.cu": '#include "../../common/unused.h"\nint main() {}'})
    before = content(fork)
    append(fork / "common/unused.h", "// edited")
    assert content(fork) == before
    for name in ("common/nested.h", "csrc/cutlass/tools/util.h"):
        before = content(fork)
        append(fork / name, "// edited")
        assert content(fork) != before
