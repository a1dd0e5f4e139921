"""The ways in, and being a good guest."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from fa_cache.engine.call import saved_call
from support.machine import REPOSITORY, part
from support.projects import HOST_ONLY, Parent, commit, edit_answer, git, tiny_call, write

WAYS_IN = {
    "add_subdirectory": f'add_subdirectory("{REPOSITORY}" fa-cache-source)',
    "FetchContent": f"""include(FetchContent)
        FetchContent_Declare(FaCache SOURCE_DIR "{REPOSITORY}")
        FetchContent_MakeAvailable(FaCache)""",
}


@pytest.mark.parametrize("generator", ["Ninja", "Ninja Multi-Config", "Unix Makefiles"])
@pytest.mark.parametrize(
    "oldest", [True, pytest.param(False, marks=pytest.mark.slow)], ids=["oldest", "newest"]
)
@pytest.mark.tools
def test_every_generator_builds_notices_edits_and_otherwise_rests(machine, tiny, generator, oldest):
    cmake = part("FA_TEST_OLDEST_CMAKE") if oldest else "cmake"
    parent = Parent(machine, tiny_call(tiny), generator=generator, cmake=cmake)
    assert parent.make() == 42
    assert "fa-cache:" not in parent.build().text
    edit_answer(tiny, 7)
    assert (parent.answer(), machine.builds) == (7, 2)
    git(tiny, "checkout", ".")
    assert (parent.answer(), parent.hit, machine.builds) == (42, True, 2)
    (parent.request / "install/lib/libtiny.so").unlink()
    assert (parent.answer(), machine.builds) == (42, 2)


@pytest.mark.parametrize("way", WAYS_IN)
def test_vendored_it_only_defines_its_functions(machine, tiny, store, way):
    parent = Parent(machine.set(FA_CACHE_STORES=store), tiny_call(tiny), adopt=WAYS_IN[way])
    assert (parent.make(), parent.hit) == (42, True)
    assert [path.name for path in (parent.folder / "fa-cache").iterdir()] == ["tiny"]


def test_vendored_it_gets_its_dependencies_outside_the_users_environment(machine, tiny, store):
    machine.run(sys.executable, "-m", "venv", "venv")
    before = sorted(machine.root.glob("venv/lib/*/site-packages/*"))
    machine.set(FA_CACHE_STORES=store, PATH=f"{machine.root}/venv/bin:{machine.env['PATH']}")
    parent = Parent(machine, tiny_call(tiny), adopt=WAYS_IN["add_subdirectory"])
    assert "installing the engine's dependencies" in parent.configure().text
    assert parent.hit and sorted(machine.root.glob("venv/lib/*/site-packages/*")) == before
    assert "installing" not in Parent(machine, tiny_call(tiny), name="again").configure().text


def test_nothing_leaks_into_the_parent(machine, tiny):
    lists = f"""
        cmake_minimum_required(VERSION 3.16)
        project(parent LANGUAGES NONE)
        set(arg_KEY stray)
        get_cmake_property(before VARIABLES)
        {WAYS_IN["add_subdirectory"]}
        {tiny_call(tiny)}
        get_cmake_property(after VARIABLES)
        list(REMOVE_ITEM after before ${{before}})
        get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
        cmake_policy(GET CMP0140 policy)
        message(STATUS "new: <${{after}}> <${{languages}}> <${{policy}}>")
    """
    write(machine.root, {"parent/CMakeLists.txt": lists})
    said = machine.run("cmake", "-S", "parent", "-B", "build", "-Werror=dev").text
    assert "new: <tiny_CACHE_HIT;tiny_INSTALL_DIR> <NONE> <>" in said
    assert "stray" not in (machine.root / "build/fa-cache/tiny/request.json").read_text()


def test_several_folders_may_ask_for_the_same_thing_but_not_for_different_ones(machine, tiny):
    parent = Parent(machine, f"add_subdirectory(sub)\n{tiny_call(tiny)}")
    write(parent.source, {"sub/CMakeLists.txt": tiny_call(tiny)})
    assert (parent.make(), machine.builds) == (42, 1)
    write(parent.source, {"sub/CMakeLists.txt": tiny_call(tiny, archs="90")})
    assert "already asked for with other arguments" in parent.configure(expect=False).text


def test_a_new_submodule_commit_is_noticed_by_the_next_build(machine, tiny):
    parent = Parent(machine, tiny_call("SOURCE_DIR fork"))
    commit(parent.source)
    git(parent.source, "submodule", "add", tiny, "fork")
    assert parent.make() == 42
    edit_answer(parent.source / "fork", 7)
    commit(parent.source / "fork")
    assert (parent.answer(), machine.builds) == (7, 2)


def test_a_launcher_is_passed_on_and_not_keyed(machine, tiny):
    script = write(machine.root, {"launch.sh": 'echo "$*" >> "$0.log"; exec "$@"'}) / "launch.sh"
    Parent(machine, tiny_call(tiny)).make(f"-DCMAKE_C_COMPILER_LAUNCHER=sh;{script}")
    assert "answer.c" in (machine.root / "launch.sh.log").read_text()
    assert Parent(machine, tiny_call(tiny), name="plain").hits()


def test_the_build_type_flags_and_toolchain_file_are_passed_on_and_keyed(machine, tiny):
    code = "int tiny_answer(void) { return EXTRA\n#ifdef NDEBUG\n+ 100\n#endif\n; }\n"
    commit(tiny, {"src/answer.c": "#ifndef EXTRA\n#define EXTRA 0\n#endif\n" + code})
    names = iter("abcdef")

    def answer(*options):
        return Parent(machine, tiny_call(tiny), name=next(names)).make(*options)

    assert (answer(), answer("-DCMAKE_BUILD_TYPE=Debug")) == (100, 0)
    for extra in (1, 2):
        write(machine.root, {"t.cmake": f"set(CMAKE_C_FLAGS_INIT -DEXTRA={extra})"})
        assert answer(f"-DCMAKE_TOOLCHAIN_FILE={machine.root}/t.cmake") == 100 + extra
    machine.set(CFLAGS="-DEXTRA=3")
    assert answer() == 103


def test_configuring_again_makes_no_request_and_outlives_the_cache_and_the_shell(
    machine, tiny, store, serve
):
    server = serve(store)
    parent = Parent(
        machine.set(FA_CACHE_STORES=server.url, FA_CACHE_ARCHS=80), tiny_call(tiny, archs="")
    )
    assert parent.make() == 42
    server.log.clear()
    shutil.rmtree(machine.cache)
    del machine.env["FA_CACHE_ARCHS"]
    assert parent.hits() and not server.log
    assert "no work to do" in parent.build().text


def test_inputs_let_a_commit_that_leaves_them_alone_hit(machine, tiny):
    call = tiny_call(tiny, f"{HOST_ONLY} INPUTS src include")
    Parent(machine, call).make()
    commit(tiny, {"README.md": "Words."})
    assert Parent(machine, call, name="docs").hits()
    commit(tiny, {"include/new.h": ""})
    assert not Parent(machine, call, name="header").hits()


def test_the_publish_target_builds_and_publishes(machines, tiny, tmp_path):
    store = tmp_path / "a store"
    parent = Parent(
        machines("builder"), f'fa_cache_add_publish_target(TO "{store}")\n{tiny_call(tiny)}'
    )
    parent.configure()
    parent.build("--target", "fa_cache_publish")
    assert Parent(machines("user", FA_CACHE_STORES=store), tiny_call(tiny)).hits()


def test_four_builds_at_once_on_one_cache_compile_once(machine, tiny):
    parents = [Parent(machine, tiny_call(tiny, ""), name=f"parent{n}") for n in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(Parent.hits, parents)) == [False] * 4
        assert list(pool.map(Parent.answer, parents)) == [42] * 4
    assert machine.builds == 1


def test_it_satisfies_its_own_version_and_those_before_it(machine):
    lists = f"""cmake_minimum_required(VERSION 3.25)
        project(parent NONE)
        foreach(version 0.1 0.2 0.3 1.0)
          find_package(FaCache ${{version}} QUIET PATHS "{REPOSITORY}/cmake" NO_DEFAULT_PATH)
          file(APPEND "${{CMAKE_BINARY_DIR}}/found" "${{version}}=${{FaCache_FOUND}} ")
        endforeach()"""
    write(machine.root, {"CMakeLists.txt": lists})
    machine.run("cmake", "-S", ".", "-B", "build")
    assert (machine.root / "build/found").read_text() == "0.1=1 0.2=1 0.3=0 1.0=0 "


def test_the_build_step_keeps_the_timeout_that_was_configured(machine, tiny, store):
    parent = Parent(machine.set(FA_CACHE_STORES=store), tiny_call(tiny))
    parent.configure("-DFA_CACHE_TIMEOUT=77")
    assert saved_call(parent.request).settings().timeout == 77


@pytest.mark.parametrize("is_taken", [True, False])
def test_the_calls_name_is_a_target_unless_the_parent_has_one(machine, tiny, is_taken):
    parent = Parent(machine, tiny_call(tiny) + "\nadd_custom_target(tiny)" * is_taken)
    parent.configure()
    parent.build("--target", "tiny")
    assert machine.builds == (not is_taken) and parent.answer() == 42
