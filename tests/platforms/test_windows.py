"""Windows Python and Windows CMake, under Wine."""

import shutil
from pathlib import Path

import pytest

from fa_cache.artifact import binary
from fa_cache.target.toolkit import choose_toolkit
from support.machine import FIXTURES, REPOSITORY, part
from support.projects import MAIN, write

pytestmark = pytest.mark.wine


def windows(path):
    return f"Z:{path}".replace("/", "\\")


@pytest.fixture
def wine(machines, shared):
    """Makes machines whose `run` starts a Windows program."""
    root = Path(part("FA_TEST_WINDOWS"))
    packages = root / "Lib" / "site-packages"
    folders = ["", "Library/bin", "Library/mingw-w64/bin"]
    path = [*(root / each for each in folders), packages / "cmake/data/bin", packages / "bin"]

    def make(name):
        machine = machines(name, WINEPREFIX=shared("wine", lambda _: None), WINEDEBUG="-all")
        machine.set(
            WINEPATH=";".join(map(windows, path)), PYTHONPATH=windows(REPOSITORY / "python")
        )
        return machine.set(FA_CACHE_DIR=windows(machine.cache)).without_compiler()

    return make


def test_publish_and_then_a_hit_on_a_project_with_a_dll(wine, tmp_path, serve):
    tiny = shutil.copytree(FIXTURES / "tiny", tmp_path / "tiny source")
    lists = f"""
        cmake_minimum_required(VERSION 3.25)
        project(parent LANGUAGES C)
        add_subdirectory("Z:{REPOSITORY}" fa-cache-source)
        fa_cache_external_project(tiny SOURCE_DIR "Z:{tiny}" ARCHS 80 CMAKE_ARGS -DTINY_LANGUAGE=C
                                  LIBRARIES bin/libtiny.dll lib/libtiny.dll.a)
        add_executable(app main.c)
        target_link_libraries(app PRIVATE tiny::tiny)
        install(TARGETS app)
        fa_cache_install(tiny TARGETS app)
    """

    def build(machine):
        del machine.env["TINY_BUILDS"]
        write(machine.root, {"parent/CMakeLists.txt": lists, "parent/main.c": MAIN})
        configure = ["-S", "parent", "-B", "build", "-G", "Ninja", "-DCMAKE_C_COMPILER=gcc"]
        steps = [configure, ["--build", "build"], ["--install", "build", "--prefix", "prefix"]]
        said = "".join(machine.run("wine", "cmake", *step).text for step in steps)
        assert machine.run("wine", "prefix/bin/app.exe").out == "42"
        return said

    builder, store = wine("builder"), tmp_path / "store"
    assert "fa-cache: built tiny" in build(builder)
    published = builder.run(
        "wine", "python", "-m", "fa_cache", "publish", "--to", windows(store)
    ).out
    assert "sent" in published and "windows-x86_64" in published

    for number, location in enumerate([windows(store), f"file:///Z:{store}", serve(store).url]):
        user = wine(f"user{number}").set(FA_CACHE_STORES=location)
        said = build(user)
        assert "hit for tiny" in said and "fa-cache: built" not in said
    found = binary.inspect(user.root / "prefix")
    assert (found.systems, found.machines) == ({"windows"}, {"x86_64"})
    user.run("wine", "python", "-m", "fa_cache", "prune", "--keep-commits", "0")


def test_the_loaders_windows_form_compiles(machine, sources):
    """With MinGW: there is no MSVC here, nor a Windows CUDA runtime to link with."""
    csrc = REPOSITORY / "csrc"
    folders = [csrc / each for each in ("include", "common", "common/standins", "loader/common")]
    folders.append(csrc / "loader/cuda")
    folders += [
        sources("2.8.3") / "csrc/flash_attn/src",
        choose_toolkit("cuda", ()).root / "include",
    ]
    flags = ["-std=c++17", "-c", "-DFA_HEAD_DIMS=64", "-D_USE_MATH_DEFINES", "-DNOMINMAX"]
    units = [*csrc.glob("loader/common/*.cpp"), *csrc.glob("loader/cuda/*.cpp")]
    machine.run("x86_64-w64-mingw32-g++", *flags, *(f"-I{each}" for each in folders), *units)
    assert len(list(machine.root.glob("*.o"))) == len(units)
