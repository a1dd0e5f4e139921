"""The rarer ways in which a project's CMake files reach outside it, on one build of one project."""

import shutil

import pytest

from support.machine import Machine, run
from support.projects import FIND, HOST_ONLY, append, commit, tiny_repository, write

LISTS = """
include(cmake/version.cmake)
include("${PROJECT_SOURCE_DIR}/../local.cmake" OPTIONAL)
find_package(Dep QUIET)
find_library(HINTED hinted HINTS "${PROJECT_SOURCE_DIR}/../hints")
foreach(name ONE TWO)
  set(unused "$ENV{TINY_OPTION_${name}} $ENV{TINY_TOKEN}")
endforeach()
target_compile_definitions(tiny PRIVATE DATA="$ENV{TINY_DATA}")
target_include_directories(tiny PRIVATE "${A_ROOT}/include" "${B_ROOT}/include")
target_link_libraries(tiny PRIVATE "${A_ROOT}/lib/libutil.a")
"""
FILES = {
    "VERSION": "1",
    "prefix/include/a.h": "",
    "prefix/include/b.h": "",
    "dep/lib/cmake/Dep/README": "",
    "forced.h": "",
}


def configure(machine, *options):
    return machine.run("cmake", "-S", "parent", "-B", "build", "-GNinja", *options).text


def set_up(root):
    machine = Machine(
        root, Dep_ROOT=root / "dep", TINY_TOKEN=f"t0ken-of-{root.name}", TINY_DATA="/opt/data"
    )
    machine.set(CC=f"gcc -include {root}/forced.h")
    tiny = tiny_repository(root / "tiny")
    append(tiny / "CMakeLists.txt", LISTS)
    append(tiny / "src/answer.c", "#include <a.h>\n#include <b.h>\n")
    commit(tiny, {"cmake/version.cmake": "file(STRINGS ../VERSION version)"})
    roots = f"-DA_ROOT={root}/prefix -DB_ROOT={root}/${{B}}"
    call = f"tiny SOURCE_DIR ../tiny ARCHS 80 {HOST_ONLY} {roots} LIBRARIES lib/libtiny.so"
    lists = "cmake_minimum_required(VERSION 3.25)\nproject(parent NONE)\n"
    lists += f'set(B prefix CACHE STRING "")\n{FIND}\nfa_cache_external_project({call})'
    write(root, {**FILES, "parent/CMakeLists.txt": lists, "prefix/lib/libutil.a": "!<arch>\n"})
    (root / "prefix/include/a.h").chmod(0o755)  # as on a Windows drive
    return machine


@pytest.fixture(scope="session")
def observed_store(shared):
    def make(folder):
        builder = set_up(folder / "builder")
        configure(builder)
        builder.run("cmake", "--build", "build")
        builder.cli("publish", "--to", folder / "store")

    return shared("observed", make) / "store"


@pytest.fixture
def user(observed_store, tmp_path):
    return set_up(tmp_path / "user").set(FA_CACHE_STORES=observed_store)


def test_the_same_under_other_paths_hits_whatever_its_secrets(user, observed_store):
    assert "hit for" in configure(user)
    assert run("grep", "-r", "t0ken-of", observed_store, expect=False).out == ""


@pytest.mark.parametrize(
    "name",
    [
        "VERSION",
        "local.cmake",
        "hints/lib/libhinted.a",
        "dep/lib/cmake/Dep/DepConfig.cmake",
        "prefix/include/a.h",
        "prefix/lib/libutil.a",
        "forced.h",
    ],
)
def test_a_file_that_is_new_or_changed_misses(user, name):
    write(user.root, {name: "changed"})
    assert "has a build, but it" in configure(user)


@pytest.mark.parametrize("name", ["TINY_OPTION_TWO", "TINY_DATA"])
def test_a_variable_misses(user, name):
    said = configure(user.set(**{name: "/opt/other"}))
    assert name.removesuffix("TWO") in said and "miss for" in said


def test_each_of_two_arguments_that_named_one_prefix_is_checked(user):
    shutil.copytree(user.root / "prefix", user.root / "other")
    assert "hit for" in configure(user, "-DB=other")
    write(user.root, {"other/include/b.h": "changed"})
    assert "include/b.h (found through -DB_ROOT), which differs" in configure(user)
