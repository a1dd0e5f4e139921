"""With no INPUTS, any commit hits whose files, of those that the build used, are the same."""

import shutil
import sys

import pytest

from fa_cache.recipes.cmake_project.source_files import FILE, HEADERS, SourceFiles
from fa_cache.source.checkout import checkout_source
from support.machine import Machine
from support.projects import (
    HOST_ONLY,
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


@pytest.fixture
def with_extra(tiny, tmp_path):
    """A checkout whose answer is 2 with its submodule, and 1 in a `clone`, which lacks that."""
    commit(tmp_path / "extra", {"n.h": ""})
    git(tiny, "submodule", "add", tmp_path / "extra", "extra")
    code = 'int tiny_answer(void) { return\n#if __has_include("../extra/n.h")\n1 +\n#endif\n1; }'
    commit(tiny, {"src/answer.c": code})
    git(tmp_path, "clone", "--quiet", tiny, "clone")
    return tiny


@pytest.mark.parametrize(
    ("builder", "is_dirty", "inputs"),
    [("tiny", False, ""), ("clone", True, ""), ("tiny", False, "INPUTS src extra")],
)
def test_a_submodule_that_is_ruled_out_counts_if_it_is_used(
    machine, with_extra, tmp_path, builder, is_dirty, inputs
):
    answers, ruling = {"tiny": 2, "clone": 1}, f'{inputs} GIT_SUBMODULES "" {HOST_ONLY}'
    write(tmp_path / builder, {"notes.txt": ""} if is_dirty else {})
    first, second = (
        Parent(machine, tiny_call(tmp_path / name, ruling), name)
        for name in (builder, *answers.keys() - {builder})
    )
    assert first.make() == answers.pop(builder)
    how = "with" if builder == "tiny" else "without"
    assert f"it was built {how} the submodule extra" in second.configure().text
    assert [second.answer()] == list(answers.values())


def test_a_clone_with_all_submodules_does_not_serve_a_call_for_none(machine, with_extra):
    url = f"GIT_REPOSITORY file://{with_extra} GIT_TAG main"
    assert Parent(machine, tiny_call(url)).make() == 2
    assert Parent(machine, tiny_call(url, f'GIT_SUBMODULES "" {HOST_ONLY}'), "none").make() == 1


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


@pytest.mark.parametrize("source", ["SOURCE_DIR", "GIT_REPOSITORY"])
@pytest.mark.parametrize("ruling", ["GIT_SUBMODULES inner", "INPUTS src include inner/n.h"])
def test_a_miss_fetches_no_submodule_that_the_call_rules_out(
    machine, tiny, tmp_path, source, ruling
):
    """Not even if the project asks git for all of them, as Paddle's fork does."""
    for name in ("inner", "huge"):
        commit(tmp_path / name, {"n.h": "#define N 1"})
        git(tiny, "submodule", "add", "--name", f"the {name}", tmp_path / name, name)
    update = "git -C ${CMAKE_SOURCE_DIR} submodule update --init COMMAND_ERROR_IS_FATAL ANY"
    append(tiny / "CMakeLists.txt", f"execute_process(COMMAND {update})")
    commit(tiny, {"src/answer.c": '#include "../inner/n.h"\nint tiny_answer(void) { return N; }'})
    git(tmp_path, "clone", "--quiet", tiny, "clone")
    shutil.rmtree(tmp_path / "huge")
    where = f"{source} {tmp_path}/clone" + " GIT_TAG main" * (source != "SOURCE_DIR")
    parent = Parent(machine, tiny_call(where, f"{ruling} {HOST_ONLY}"))
    assert "warning" not in parent.configure().text + parent.build().text
    assert parent.answer() == 1 and parent.hits()
