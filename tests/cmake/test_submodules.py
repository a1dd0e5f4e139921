"""A build gets the submodules that its call allows, and a hit is one that had the same."""

import random
import shutil

import pytest

from fa_cache.util import files
from support.projects import (
    HOST_ONLY,
    Parent,
    append,
    commit,
    edit_answer,
    git,
    tiny_call,
    tiny_repository,
    write,
)

FROM_INNER = '#include "../inner/n.h"\nint tiny_answer(void) { return N; }\n'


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
    commit(tiny, {"src/answer.c": FROM_INNER})
    git(tmp_path, "clone", "--quiet", tiny, "clone")
    shutil.rmtree(tmp_path / "huge")
    where = f"{source} {tmp_path}/clone" + " GIT_TAG main" * (source != "SOURCE_DIR")
    parent = Parent(machine, tiny_call(where, f"{ruling} {HOST_ONLY}"))
    assert "warning" not in parent.configure().text + parent.build().text
    assert parent.answer() == 1 and parent.hits()


def test_a_submodule_that_cannot_be_fetched_is_a_warning(machine, tiny, tmp_path):
    git(tiny, "submodule", "add", tiny_repository(tmp_path / "private"), "private")
    append(tiny / "CMakeLists.txt", "if(EXISTS ${CMAKE_SOURCE_DIR}/private/src)\nendif()")
    commit(tiny)
    git(machine.root, "clone", "--quiet", tiny, "clone")
    shutil.rmtree(tmp_path / "private")
    parent = Parent(machine, tiny_call(machine.root / "clone"))
    parent.configure()
    assert "building without the submodule private" in parent.build().text
    assert parent.answer() == 42
    assert not Parent(machine, tiny_call(machine.root / "clone"), name="again").hits()
    git(machine.root / "clone", "config", "submodule.private.url", tiny / "private")
    git(machine.root / "clone", "submodule", "update", "--init")
    assert parent.make() == 42 and machine.builds == 2


def test_a_submodule_that_has_moved_is_fetched_from_its_new_url(machine, tiny, tmp_path):
    commit(tmp_path / "old", {"n.h": "#define N 1"})
    git(tiny, "submodule", "add", tmp_path / "old", "inner")
    commit(tiny, {"src/answer.c": FROM_INNER})
    git(tmp_path, "clone", "--quiet", tiny, clone := tmp_path / "clone")
    parent = Parent(machine, tiny_call(clone))
    assert parent.make() == 1
    pin = commit(tmp_path / "new", {"n.h": "#define N 2"})
    git(clone, "config", "--file", ".gitmodules", "submodule.inner.url", tmp_path / "new")
    git(clone, "update-index", "--cacheinfo", f"160000,{pin},inner")
    commit(clone)
    assert parent.make() == 2


@pytest.mark.parametrize("ruling", ["", 'GIT_SUBMODULES ""'])
def test_a_clone_that_is_linked_as_a_submodule_is_left_alone(machine, tiny, tmp_path, ruling):
    commit(tmp_path / "inner", {"n.h": ""})
    commit(outer := tmp_path / "outer", {"m.h": ""})
    for repository, name in ((outer, "inner"), (tiny, "outer")):
        git(repository, "submodule", "add", tmp_path / name, name)
        commit(repository)
    git(tmp_path, "clone", "--quiet", outer, mine := tmp_path / "mine")
    shutil.rmtree(tiny / "outer")
    (tiny / "outer").symlink_to(mine)
    before = files.walk(mine), (mine / ".git/config").read_text()
    assert Parent(machine, tiny_call(tiny, f"{ruling} {HOST_ONLY}")).make() == 42
    assert (files.walk(mine), (mine / ".git/config").read_text()) == before


def test_a_submodule_that_is_initialised_later_is_watched(machine, tiny, tmp_path):
    commit(tmp_path / "inner", {"n.h": "#define N 1"})
    git(tiny, "submodule", "add", tmp_path / "inner", "inner")
    commit(tiny, {"src/answer.c": FROM_INNER})
    git(tiny, "submodule", "deinit", "--force", "inner")
    parent = Parent(machine, tiny_call(tiny, f"PATCHES a.patch {HOST_ONLY}"))
    patch = "--- /dev/null\n+++ b/inner/m.h\n@@ -0,0 +1 @@\n+int m;\n"
    write(parent.source, {"a.patch": patch})
    assert parent.make() == 1
    git(tiny, "submodule", "update", "--init")
    write(tiny, {"inner/n.h": "#define N 2"})
    assert parent.answer() == 2
    write(parent.source, {"a.patch": git(tiny, "diff") + "\n"})
    assert "--submodule=diff" in parent.build(expect=False).text


def test_a_fork_that_is_itself_not_initialised_is_at_its_pin(machines, tiny, store):
    for name, stores, builds in (("user", store, 0), ("builder", "none", 1)):
        parent = Parent(machines(name, FA_CACHE_STORES=stores), tiny_call("SOURCE_DIR fork"))
        commit(parent.source)
        git(parent.source, "submodule", "add", tiny, "fork")
        commit(parent.source)
        git(parent.source, "submodule", "deinit", "--force", "fork")
        assert (parent.make(), parent.machine.builds) == (42, builds)
        assert not list((parent.source / "fork").iterdir())


def test_a_checkout_that_an_earlier_copy_linked_to_keeps_its_submodules(machine, tiny, tmp_path):
    commit(tmp_path / "inner", {"n.h": ""})
    git(tiny, "submodule", "add", tmp_path / "inner", "inner")
    commit(tiny)
    git(tmp_path, "clone", "--quiet", tiny, "sibling")
    Parent(machine, tiny_call(tmp_path / "sibling"), name="first").make()
    edit_answer(tiny, 7)
    before = files.walk(tiny / ".git/modules")
    assert Parent(machine, tiny_call(tiny)).make() == 7
    assert before and files.walk(tiny / ".git/modules") == before


def test_a_submodule_that_could_not_be_fetched_is_tried_again(machine, with_extra, tmp_path):
    (tmp_path / "extra").rename(tmp_path / "away")
    parent = Parent(machine, tiny_call(tmp_path / "clone"))
    assert parent.make() == 1
    (tmp_path / "away").rename(tmp_path / "extra")
    assert parent.make() == 2


def test_a_folder_that_became_a_submodule_is_not_taken_to_be_empty(machine, with_extra, tmp_path):
    git(clone := tmp_path / "clone", "rm", "--quiet", "extra")
    commit(clone, {"extra/README.md": "Put it here."})
    parent = Parent(machine, tiny_call(clone))
    assert parent.make() == 1
    git(clone, "checkout", "--quiet", "HEAD~")
    assert parent.make() == 2


def test_a_commit_that_looked_for_a_ruled_out_submodule_needs_no_clone(machine, with_extra):
    url = f"GIT_REPOSITORY file://{with_extra} GIT_TAG {git(with_extra, 'rev-parse', 'HEAD')}"
    call = tiny_call(url, f'GIT_SUBMODULES "" {HOST_ONLY}')
    assert Parent(machine, call).make() == 1
    for folder in (with_extra, machine.cache / "sources"):
        shutil.rmtree(folder)
    assert Parent(machine, call, "again").hits()


def test_a_fork_that_is_not_initialised_gets_no_submodule_that_is_ruled_out(machine, with_extra):
    parent = Parent(machine, tiny_call("SOURCE_DIR fork", f'GIT_SUBMODULES "" {HOST_ONLY}'))
    commit(parent.source)
    git(parent.source, "submodule", "add", with_extra, "fork")
    commit(parent.source)
    git(parent.source, "submodule", "deinit", "--force", "fork")
    assert parent.make() == 1


@pytest.mark.parametrize("subdir", [".", "no-such"], ids=["built", "refused"])
def test_the_password_that_a_submodule_inherits_is_not_left_in_the_cache(
    machine, with_extra, tmp_path, subdir
):
    clone, address = tmp_path / "clone", "https://ci:s3cret-w0rd@example.invalid/"
    git(clone, "config", "--file", ".gitmodules", "submodule.extra.url", "../extra")
    commit(clone)
    git(clone, "remote", "set-url", "origin", f"{address}tiny")
    machine.set(GIT_ALLOW_PROTOCOL="file", GIT_CONFIG_COUNT=1, GIT_CONFIG_VALUE_0=address)
    machine.set(GIT_CONFIG_KEY_0=f"url.{tmp_path}/.insteadOf")
    parent = Parent(machine, tiny_call(clone, f"SOURCE_SUBDIR {subdir} {HOST_ONLY}"))
    parent.configure()
    parent.build(expect=None)
    settings = [path.read_text() for path in machine.cache.glob("builds/**/.git/**/config")]
    assert len(settings) == 1  # with no password, the submodule's repository is of no more use
    assert "https://example.invalid/extra" in settings[0] and "s3cret" not in settings[0]


class Nest:
    """The repositories `top`, `top/mid` and `top/mid/inner`. Each submodule gives one digit."""

    CODE = """
        #if __has_include("../mid/mid.h")
        #include "../mid/mid.h"
        #endif
        #if __has_include("../mid/inner/inner.h")
        #include "../mid/inner/inner.h"
        #endif
        #ifndef mid
        #define mid 0
        #endif
        #ifndef inner
        #define inner 0
        #endif
        int tiny_answer(void) { return 10 * mid + inner; }"""
    UPDATE = """execute_process(COMMAND git -C ${CMAKE_SOURCE_DIR} submodule update --recursive
        COMMAND_ERROR_IS_FATAL ANY)\n"""

    def __init__(self, top, updates_itself):
        self.top, self.root = top, top.parent
        for name in ("inner", "mid"):
            commit(self.root / name, {f"{name}.h": f"#define {name} 1"})
        git(self.root / "mid", "submodule", "add", self.root / "inner", "inner")
        commit(self.root / "mid")
        git(top, "submodule", "add", self.root / "mid", "mid")
        append(top / "CMakeLists.txt", self.UPDATE * updates_itself)
        commit(top, {"src/answer.c": self.CODE})

    def clone(self, name):
        git(self.root, "clone", "--quiet", self.top, name)
        return self.root / name

    def release(self, name, digit):
        """Commits a submodule's new digit, and moves the pins that lead to it."""
        commit(self.root / name, {f"{name}.h": f"#define {name} {digit}"})
        for outer, inner in ((self.root / "mid", "inner"), (self.top, "mid")):
            git(outer / inner, "pull", "--quiet", "--no-recurse-submodules")
            commit(outer)


def test_a_pin_counts_if_the_project_moves_its_submodule_there(machine, tiny):
    nest = Nest(tiny, updates_itself=True)
    old, pulled = nest.clone("old"), nest.clone("pulled")
    for clone in (old, pulled):
        git(clone, "submodule", "update", "--init", "--recursive")
    parent = Parent(machine.set(GIT_ALLOW_PROTOCOL="file"), tiny_call(pulled))
    nest.release("mid", 2)
    git(pulled, "pull", "--quiet")
    assert parent.make() == 21
    assert Parent(machine, tiny_call(old), "old").make() == 11
    nest.release("mid", 3)
    git(pulled, "pull", "--quiet")
    assert "a submodule here is not at its pin" in parent.configure().text
    assert parent.answer() == 31


def test_off_lets_the_project_move_a_submodule_of_its_copy_again_and_back(machine, tiny):
    nest = Nest(tiny, updates_itself=True)
    git(clone := nest.clone("clone"), "submodule", "update", "--init", "--recursive")
    nest.release("mid", 2)
    git(clone, "pull", "--quiet")
    machine.set(GIT_ALLOW_PROTOCOL="file", FA_CACHE_MODE="off")
    parent = Parent(machine, tiny_call(clone, f"PATCHES a.patch {HOST_ONLY}"))
    write(parent.source, {"a.patch": "--- /dev/null\n+++ b/m.h\n@@ -0,0 +1 @@\n+int m;\n"})
    assert parent.make() == 21
    append(clone / "CMakeLists.txt", "# An edit.")
    assert parent.answer() == 21
    git(clone, "checkout", "--quiet", "--force", "HEAD~")
    assert parent.answer() == 11


@pytest.mark.parametrize("is_initialised", [True, False])
def test_a_pin_that_moves_only_in_the_index_is_noticed(machine, tiny, is_initialised):
    nest = Nest(tiny, updates_itself=is_initialised)
    clone = nest.clone("clone")
    if is_initialised:
        git(clone, "submodule", "update", "--init", "--recursive")
    parent = Parent(machine.set(GIT_ALLOW_PROTOCOL="file"), tiny_call(clone))
    assert (parent.make(), parent.answer()) == (11, 11)
    git(clone, "update-index", "--force-write-index", "--index-version=4")
    assert "Configuring" not in parent.build().text
    nest.release("mid", 2)
    git(clone, "update-index", "--cacheinfo", f"160000,{git(tiny, 'rev-parse', ':mid')},mid")
    assert parent.answer() == 21


def test_a_submodule_outside_a_sparse_checkout_is_not_fetched(machine, tiny, tmp_path):
    git(tiny, "submodule", "add", tiny_repository(tmp_path / "theme"), "docs/theme")
    commit(tiny)
    git(tmp_path, "clone", "--quiet", "--sparse", tiny, clone := tmp_path / "clone")
    git(clone, "sparse-checkout", "set", "src", "include")
    parent = Parent(machine, tiny_call(clone))
    parent.configure()
    assert "submodule" not in parent.build().text.replace(str(tmp_path), "")
    assert parent.answer() == 42


def test_the_pin_of_a_submodule_in_a_submodule_counts(machine, tiny):
    nest = Nest(tiny, updates_itself=False)
    parent = Parent(machine, tiny_call(clone := nest.clone("clone")))
    for digit in (2, 3):
        nest.release("inner", digit)
        git(clone, "pull", "--quiet")
        git(clone, "submodule", "update", "--init")
        assert parent.make() == 10 + digit


def random_step(rng, nest, clone):
    """Does to a `clone` one thing that developers do, and says which."""
    name = rng.choice(["mid", "inner"])
    outer = clone if name == "mid" else clone / "mid"
    step = rng.choice(["pull", "pull", "go back", "init", "init", "deinit", "edit", "delete"])
    if step == "pull":
        nest.release(name, rng.randrange(1, 4))
        git(clone, "fetch", "--quiet", "--no-recurse-submodules")
        git(clone, "checkout", "--quiet", "--force", "origin/main")
    elif step == "go back":
        commits = git(clone, "rev-list", "origin/main").split()[:-1]
        git(clone, "checkout", "--quiet", "--force", rng.choice(commits))
    elif step == "init" and (outer / ".git").exists():
        git(outer, "submodule", "update", "--init", "--force")
    elif step == "deinit" and (outer / name / ".git").exists():
        git(outer, "submodule", "deinit", "--force", name)
    elif step == "edit" and (outer / name / ".git").exists():
        write(outer / name, {f"{name}.h": f"#define {name} {rng.randrange(1, 4)}"})
    elif step == "delete":
        files.remove(outer / name)
    return step, name


def outcome(parent):
    """Its answer, or None if the project's own update fails, as over an edited file."""
    parent.configure()
    if parent.build(expect=None).status:
        assert "execute_process failed" in parent.build(expect=False).text
        return None
    return parent.answer()


@pytest.mark.parametrize(
    ("seed", "steps"), [(0, 4), *(pytest.param(n, 25, marks=pytest.mark.slow) for n in range(1, 9))]
)
def test_after_random_steps_every_result_is_that_of_an_empty_cache(machines, tiny, seed, steps):
    """Two clones share a cache. `mode=off` would not do, as it fetches no submodule."""
    rng, nest = random.Random(seed), Nest(tiny, updates_itself=seed % 2)
    ruling = ["", 'GIT_SUBMODULES ""', "GIT_SUBMODULES mid/mid.h", "INPUTS src include mid"]
    calls = {nest.clone(name): f"{ruling[seed // 2 % 4]} {HOST_ONLY}" for name in "ab"}
    user, history = machines("user", GIT_ALLOW_PROTOCOL="file"), []
    for number in range(steps):
        clone = rng.choice(list(calls))
        history += [(clone.name, *random_step(rng, nest, clone)) for _ in range(2)]
        call = tiny_call(clone, calls[clone])
        fresh = Parent(machines(f"fresh{number}", GIT_ALLOW_PROTOCOL="file"), call)
        assert outcome(Parent(user, call, clone.name)) == outcome(fresh), history
