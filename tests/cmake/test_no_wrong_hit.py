"""Whatever reaches an external project's build is keyed, checked at a hit, or cleared."""

import os
import random
import shutil
from pathlib import Path

import pytest

from fa_cache.target import environment
from fa_cache.target.system_files import is_toolchain
from support.machine import REPOSITORY
from support.needy import DEFAULTS, World
from support.projects import HOST_ONLY, Parent, append, commit, git, tiny_call, write


@pytest.fixture(scope="session")
def built(shared):
    """The needy project, built and published on one machine, whose files are still there."""

    def make(folder):
        (folder / "libraries").mkdir()
        builder = World(folder / "builder", folder / "libraries").set()
        builder.configure()
        assert builder.results() == builder.expected()
        builder.machine.cli("publish", "--to", folder / "store")

    return shared("needy", make)


@pytest.fixture
def elsewhere(built, tmp_path):
    """Another machine with the same work under other paths."""
    return World(tmp_path / "elsewhere", built / "libraries", FA_CACHE_STORES=built / "store").set()


def test_the_same_work_under_other_paths_hits_and_works_with_no_compiler(elsewhere):
    assert "warning" not in elsewhere.without_compilers().configure() and elsewhere.hit()
    assert elsewhere.results() == elsewhere.expected()
    # The shared library is this machine's own, and another build of it needs no other piece.
    elsewhere.set(shared=2).configure()
    assert elsewhere.hit() and elsewhere.results() == elsewhere.expected()


def test_no_path_of_the_builder_is_in_the_manifest(built):
    (manifest,) = built.glob("store/v1/manifests/*/git-*/*.json")
    assert str(built) not in manifest.read_text()


MISSES = {
    "ignored": "it read the ignored vendor/libignored.a",
    "globbed": "it read the ignored extra/*.a",
    "sibling": "../common/sibling.h in the source folder, which differs",
    "patch": "its PATCHES differs",
    "first_file": "the file that -DFIRST names, which differs",
    "generated": "the file that -DGENERATED names, which differs",
    "folder": "include/folder.h (found through -DFOLDER), which differs",
    "cpath": "cpath.h (found through CPATH), which differs",
    "cflags": "cflags.h (found through CFLAGS), which differs",
    "optional_header": "the header optional.h was in no search path, and is in CPATH",
    "prefix": "lib/libprefix.a (found through CMAKE_PREFIX_PATH), which differs",
    "optional_package": "the package optional was in no search path, and is in CMAKE_PREFIX_PATH",
    "library_path": "liblibrary_path.a (found through LIBRARY_PATH), which differs",
    "variable": "its NEEDY_VARIABLE differs",
    "wrapper": "deps/wrapper) is GCC with added flags",
    "included": "more.cmake (found through toolchain file), which differs",
    "imported": "../tools/numbers_of_tiles.py in the source folder, which differs",
    "optional_module": "its scripts import optional_module, which is in PYTHONPATH here",
    "script_variable": "it was built without NEEDY_HEAD_DIM",
    "program": "it ran needy-tool, which differs",
    "nested": "../nested/nested.c in the source folder, which differs",
    "archive": "archive.tar (found through -DFOLDER), which differs",
    "script": "it read the source's make.py, which differs",
    "submodule": "it read the source's inner/submodule.h, which differs",
    "edit": "is not taken for its commit: edit.h is untracked",
}


@pytest.mark.parametrize("way", MISSES)
def test_a_change_is_a_miss_that_names_it_and_its_undoing_a_hit(elsewhere, way):
    assert MISSES[way] in elsewhere.set(**{way: 3}).configure() and not elsewhere.hit()
    elsewhere.set(**{way: DEFAULTS[way]}).without_compilers().configure()
    assert elsewhere.hit()


@pytest.mark.parametrize("variable", ["PTXAS_FLAGS", "COMPILER_PATH", "C_INCLUDE_PATH"])
def test_so_is_a_rarer_variable(elsewhere, variable):
    folder = write(elsewhere.root / "shadow", {"stdio.h": ""})
    elsewhere.machine.set(**{variable: folder})
    assert variable in elsewhere.configure() and not elsewhere.hit()


def test_search_paths_with_nothing_of_interest_change_nothing(elsewhere):
    other = write(elsewhere.root / "other", {"include/zlib.h": "", "lib/libz.a": ""})
    env = elsewhere.machine.env
    env["CMAKE_PREFIX_PATH"] = f"{other}:{env['CMAKE_PREFIX_PATH']}"
    env["C_INCLUDE_PATH"] = f"{other}/include:/usr/local/cuda/include"
    elsewhere.configure()
    assert elsewhere.hit()


# The ways that no rule of the project declares, and only watching shows.
UNDECLARED = ["script", "imported", "optional_module", "script_variable", "program", "nested"]


def random_change(rng, world, history):
    """Changes a number or two, goes back to an earlier state, or exchanges two files' texts."""
    kind = rng.choice(["change", "change", "change", "undo", "undo", "exchange"])
    if kind == "undo":
        return {name: n for name, n in rng.choice(history).items() if n != world.numbers[name]}
    if kind == "exchange":
        return {
            "first_file": world.numbers["second_file"],
            "second_file": world.numbers["first_file"],
        }
    ways = [*rng.sample(list(DEFAULTS), rng.choice([0, 1, 1])), rng.choice(UNDECLARED)]
    ways = ways[: rng.choice([1, 2, 2])]
    return {way: rng.randrange(DEFAULTS[way] > 0, 4) for way in ways}


@pytest.mark.parametrize(
    ("seed", "steps"), [(0, 6), *(pytest.param(n, 40, marks=pytest.mark.slow) for n in (1, 2, 3))]
)
def test_after_random_changes_every_result_is_that_of_mode_off(built, tmp_path, seed, steps):
    """Two machines share a cache. Each builds now in its old folder, and now in a new one."""
    rng, hits = random.Random(seed), 0
    shared = {"FA_CACHE_DIR": tmp_path / "cache", "FA_CACHE_STORES": built / "store"}
    worlds = [World(tmp_path / name, built / "libraries", **shared).set() for name in "ab"]
    history = [dict(DEFAULTS)]
    for step in range(steps):
        world, folder = rng.choice(worlds), rng.choice(["build", "build", f"build{step}"])
        change = random_change(rng, world, history)
        history.append(world.set(**change).numbers)
        world.configure(folder)
        hits += world.hit(folder)
        world.configure(f"off{step}", "-DFA_CACHE_MODE=off")
        results = world.results(folder)
        assert results == world.results(f"off{step}") == world.expected(), (step, change)
    assert 0 < hits < steps


def test_a_dependency_that_is_edited_is_noticed_by_the_next_build(machine, tiny):
    commit(tiny, {"src/answer.c": "#include <dep.h>\nint tiny_answer(void) { return DEP; }"})
    write(machine.root, {"dep/dep.h": "#define DEP 1"})
    parent = Parent(machine.set(CPATH=machine.root / "dep"), tiny_call(tiny))
    assert parent.make() == 1
    del machine.env["CPATH"]  # the build folder remembers it
    assert (parent.answer(), machine.builds) == (1, 1)
    write(machine.root, {"dep/dep.h": "#define DEP 2"})
    assert (parent.answer(), machine.builds) == (2, 2)


def test_a_path_that_is_compiled_in_or_never_read_counts_as_text(machine, tiny):
    code = "#include <dep.h>\n#include <string.h>\nconst char* volatile at = AT;\n"
    lists = 'target_compile_definitions(tiny PRIVATE AT="${AT}")\n'
    lists += 'target_include_directories(tiny PRIVATE "${AT}")'
    append(tiny / "CMakeLists.txt", lists)
    commit(tiny, {"src/answer.c": code + "int tiny_answer(void) { return strlen(at); }"})
    write(machine.root, {"a/dep.h": "", "bb/dep.h": ""})

    def parent(at, unread):
        paths = f"-DAT={machine.root / at} -DUNREAD={machine.root / unread}"
        return Parent(machine, tiny_call(tiny, f"{HOST_ONLY} {paths}"), name=f"{at}-{unread}")

    assert parent("a", "a2").make() == len(str(machine.root / "a"))
    assert "its -DAT differs" in parent("bb", "a2").configure().text
    assert "its -DUNREAD differs" in parent("a", "b2").configure().text


@pytest.mark.parametrize("how", ["CC", "CMAKE_ARGS"])
def test_code_for_this_cpu_is_not_cached_however_the_flag_comes(machine, tiny, how):
    wrapper = write(machine.root, {"cc": '#!/bin/sh\nexec gcc -march=native "$@"'}) / "cc"
    wrapper.chmod(0o755)
    machine.set(**({"CC": "gcc -march=native"} if how == "CC" else {}))
    extra = HOST_ONLY if how == "CC" else f"{HOST_ONLY} -DCMAKE_C_COMPILER={wrapper}"
    parent = Parent(machine, tiny_call(tiny, extra))
    parent.configure()
    assert "not cached: it is for this CPU" in parent.build().text and parent.answer() == 42


@pytest.mark.tools("hipcc")
def test_another_family_of_compiler_misses_and_another_path_to_it_hits(machine, tiny, store):
    def configure(compiler):
        call = tiny_call(tiny, f"{HOST_ONLY} -DCMAKE_C_COMPILER={compiler}")
        return Parent(machine.set(FA_CACHE_STORES=store), call).configure().text

    clang = max(Path("/usr/bin").glob("clang-[0-9]*"))  # which comes with hipcc
    assert f"its C compiler was GCC and this one's ({clang}) is Clang" in configure(clang)
    script = write(machine.root, {"cc": '#!/bin/sh\nexec gcc "$@"'}) / "cc"
    script.chmod(0o755)
    assert "hit for" in configure(script)


def test_what_git_records_besides_text_is_content(machine, tiny):
    shutil.rmtree(tiny / ".git")
    link = write(tiny, {"a/n.h": "", "b/n.h": "", "src/n.h": ""}) / "src/current"
    link.symlink_to("../a")
    append(tiny / "src/answer.c", '#include "current/n.h"\n')
    write(tiny, {"b/n.h": "// another"})
    parent = Parent(machine, tiny_call(tiny))
    parent.make()
    source = tiny / "src/answer.c"
    text = source.read_bytes()

    def retarget(name):
        link.unlink()
        link.symlink_to(name)

    for change, undo in [
        (lambda: source.chmod(0o755), lambda: source.chmod(0o644)),
        (lambda: retarget("../b"), lambda: retarget("../a")),
        (
            lambda: source.write_bytes(text.replace(b"\n", b"\r\n")),
            lambda: source.write_bytes(text),
        ),
    ]:
        change()
        assert "it read the source's src/" in parent.configure().text
        undo()
    assert parent.hits()


def test_what_a_filter_puts_on_disk_is_checked_at_a_clean_commit(machine, tiny):
    """As Git LFS does, the filter here stores a pointer, and only one clone can expand it."""
    append(tiny / "CMakeLists.txt", "install(FILES big.bin DESTINATION share)")
    commit(tiny, {".gitattributes": "big.bin filter=big", "big.bin": "pointer"})
    Parent(machine, tiny_call(tiny)).make()
    options = ["-c", "filter.big.smudge=echo real", "-c", "filter.big.clean=printf pointer"]
    git(machine.root, "clone", "--quiet", *options, tiny, "expanded")
    said = Parent(machine, tiny_call(machine.root / "expanded"), name="other").configure().text
    assert "it read big.bin in the source folder, which differs" in said and "not taken" not in said


def test_a_project_that_asks_git_for_its_commit_is_not_served_by_content_alone(machine, tiny):
    append(tiny / "CMakeLists.txt", "execute_process(COMMAND git -C ${CMAKE_SOURCE_DIR} log -1)")
    parent = Parent(machine, tiny_call(tiny))
    parent.make()
    git(tiny, "commit", "--quiet", "--allow-empty", "--message", "Nothing")
    assert "asks git for the commit" in parent.configure().text


def test_job_pools_and_unkeyed_arguments_are_passed_on_and_in_no_key(machine, tiny):
    append(tiny / "CMakeLists.txt", 'if(NOT JOBS)\nmessage(FATAL_ERROR "No JOBS")\nendif()')
    commit(tiny)

    def call(jobs, lock=""):
        pools = f"-DCMAKE_JOB_POOLS:STRING=link={jobs} -DCMAKE_JOB_POOL_LINK=link -DMAX_JOBS={jobs}"
        return tiny_call(tiny, f"{lock} UNKEYED_ARGS -DJOBS={jobs} {HOST_ONLY} {pools}")

    first = Parent(machine.set(FA_CACHE_STORES=machine.root / "store"), call(1))
    assert first.make() == 42
    assert Parent(machine, call(2), name="second").hits()
    machine.cli("publish")
    machine.cli("lock", "--request", first.request)
    locked = Parent(machine, call(3, "LOCK_FILE ../fa-cache.lock"), name="locked")
    assert locked.hits("-DFA_CACHE_PYTHON=nowhere")


def test_variables_that_would_overrule_the_call_are_cleared(machine, tiny):
    parent = Parent(machine, tiny_call(tiny))
    parent.configure()
    machine.set(DESTDIR=machine.root / "dest", CMAKE_INSTALL_MODE="SYMLINK", CFLAGS="--wrong")
    assert parent.answer() == 42 and not (parent.request / "install/lib/libtiny.so").is_symlink()


def test_cmake_remembers_the_variables_that_the_engine_pins(machine):
    script = f'include("{REPOSITORY}/cmake/detail/environment.cmake")\n'
    script += '_fa_cache_pinned_variables(names)\nmessage("${names}")'
    printed = machine.run("cmake", "-P", write(machine.root, {"a.cmake": script}) / "a.cmake").err
    assert sorted(printed.strip().split(";")) == sorted(environment.PINNED)


def test_a_systems_packages_are_dependencies_and_its_c_library_is_not():
    nvcc_headers = Path(os.path.realpath("/usr/local/cuda/include/cuda_runtime.h"))
    ours = ["stdio.h", "c++/12/vector", "linux/limits.h", "hip/hip_runtime.h", nvcc_headers]
    assert all(is_toolchain(Path("/usr/include", name)) for name in ours)
    theirs = ["include/zlib.h", "include/eigen3/Eigen/Core", "lib/libz.a", "local/include/math.h"]
    assert not any(is_toolchain(Path("/usr", name)) for name in theirs)
