"""With no INPUTS, any commit hits whose files, of those that the build used, are the same."""

import shutil
import sys

import pytest

from fa_cache.recipes.watched.source_files import FILE, HEADERS, SourceFiles
from fa_cache.source.checkout import checkout_source
from support.machine import Machine
from support.projects import (
    Parent,
    append,
    commit,
    git,
    tiny_call,
    tiny_repository,
    write,
)

LISTS = f"""
file(GLOB more more/*.c)
target_sources(tiny PRIVATE ${{more}})
if(EXISTS ${{PROJECT_SOURCE_DIR}}/FAST)
endif()
target_include_directories(tiny PRIVATE inner)
execute_process(COMMAND "{sys.executable}" ${{PROJECT_SOURCE_DIR}}/make.py)
"""
FILES = {
    "src/answer.c": "#include <n.h>\nint tiny_answer(void) { return N; }",
    "more/a.c": "int a;",
    "make.py": "import json",
    "unused.c": "",
}


@pytest.fixture(scope="session")
def published(shared):
    def make(folder):
        commit(folder / "inner", {"n.h": "#define N 1", "README.md": ""})
        append(tiny_repository(folder / "tiny") / "CMakeLists.txt", LISTS)
        git(folder / "tiny", "submodule", "add", folder / "inner", "inner")
        commit(folder / "tiny", FILES)
        builder = Machine(folder / "builder")
        assert Parent(builder, tiny_call(folder / "tiny")).make() == 1
        builder.cli("publish", "--to", folder / "store")

    return shared("other-commits", make)


@pytest.fixture
def clone(published, machine):
    machine.set(FA_CACHE_STORES=published / "store")
    git(machine.root, "clone", "--quiet", published / "tiny", "clone")
    return machine.root / "clone"


def said_of(machine, source):
    return Parent(machine, tiny_call(source)).configure().text


@pytest.mark.parametrize("is_initialised", [True, False])
@pytest.mark.parametrize("change", [commit, write])
def test_what_the_build_never_used_may_change(machine, clone, is_initialised, change):
    if is_initialised:
        git(clone, "submodule", "update", "--init")
    change(clone, {"README.md": "Words.", "tool.py": "", "unused.c": "int b;", "src/new.h": ""})
    assert "hit for" in said_of(machine, clone)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("more/a.c", "it read the source's more/a.c, which differs"),
        ("more/b.c", "it listed the source's more, which differs"),
        ("FAST", "it looked for the source's FAST, which is new"),
        ("include/n.h", "it looked for the source's include/n.h, which is new"),
        ("json.py", "it looked for the source's json.py, which is new"),
    ],
)
def test_what_it_read_listed_or_looked_for_may_not(machine, clone, name, reason):
    commit(clone, {name: "changed"})
    assert reason in said_of(machine, clone)


def test_a_submodule_at_another_commit_is_compared_by_its_files(machine, clone):
    git(clone, "submodule", "update", "--init")
    commit(clone / "inner", {"README.md": "Words."})
    commit(clone)
    assert "hit for" in said_of(machine, clone)
    write(clone, {"inner/n.h": "#define N 2"})
    assert "it read the source's inner/n.h, which differs" in said_of(machine, clone)
    git(clone, "submodule", "deinit", "--force", "inner")
    commit(clone, {"README.md": "And now its files cannot be seen."})
    assert "miss for" in said_of(machine, clone)


def test_a_submodule_that_the_builder_lacked_is_compared_by_its_pin(machine, clone):
    assert Parent(machine.set(FA_CACHE_STORES="none"), tiny_call(clone), name="first").make() == 1
    commit(clone, {"README.md": "Words."})
    assert "hit for" in said_of(machine, clone)
    git(clone, "submodule", "update", "--init")
    commit(clone, {"README.md": "More words."})
    assert "hit for" in said_of(machine, clone)
    commit(clone / "inner", {"n.h": "#define N 2"})
    commit(clone)
    assert "its submodule inner was at another commit" in said_of(machine, clone)


def test_a_launcher_may_have_looked_for_a_header_in_any_submodule(clone):
    table = SourceFiles(checkout_source(clone)).table([(HEADERS, ".")])

    def differences():
        return list(SourceFiles(checkout_source(clone)).differences(table))

    git(clone, "submodule", "update", "--init")
    assert differences() == []
    commit(clone / "inner", {"new.h": ""})
    commit(clone)
    assert "has other headers" in differences()[0]


def test_a_store_is_asked_twice_however_many_commits_it_has(
    machines, published, clone, serve, tmp_path
):
    store = shutil.copytree(published / "store", tmp_path / "store")
    for number in range(3):
        commit(clone, {"README.md": str(number)})
        user = machines(f"user{number}", FA_CACHE_STORES=(server := serve(store)).url)
        assert Parent(user, tiny_call(clone)).hits()
        assert len(server.log) == 3  # the indexes of its commit and of its key, and the tarball
        user.cli("publish", "--to", store)
    # A commit that was published as such a hit now needs no clone.
    user = machines("by URL", FA_CACHE_STORES=store)
    assert Parent(user, tiny_call(f"GIT_REPOSITORY file://{clone} GIT_TAG main")).hits()
    assert not list(user.cache.glob("sources/git-*"))


def test_a_damaged_table_is_a_miss(tiny):
    source = SourceFiles(checkout_source(tiny))
    table = source.table([(FILE, "src/answer.c")])
    assert list(source.differences(table)) == []
    for text in ("", "AAAA", "é", *(part[:-8] for part in table.values())):
        assert "cannot be checked" in next(source.differences(dict.fromkeys(table, text)))


def test_a_tag_that_the_project_asks_for_is_checked_at_the_same_commit(machine, tiny):
    append(tiny / "CMakeLists.txt", "execute_process(COMMAND git -C ${CMAKE_SOURCE_DIR} describe)")
    commit(tiny)
    parent = Parent(machine, tiny_call(tiny))
    assert parent.make() == 42 and parent.hits()
    git(tiny, "tag", "--annotate", "v1", "--message", "v1")
    assert "asks git for the tags" in parent.configure().text
