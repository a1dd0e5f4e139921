"""Windows Python and Windows CMake, under Wine."""

import shutil
from pathlib import Path

import pytest

from fa_cache.artifact import binary
from fa_cache.engine.call import Call
from fa_cache.recipes import package_recipe
from fa_cache.recipes.flash_attention.kinds import KERNEL_LIST
from fa_cache.target.toolkit import choose_toolkit
from support.machine import FIXTURES, REPOSITORY, part
from support.pieces import session_in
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
    folders = [csrc / each for each in ("include", "common", "common/stubs", "loader/common")]
    folders.append(csrc / "loader/cuda")
    folders += [
        sources("2.8.3") / "csrc/flash_attn/src",
        choose_toolkit("cuda", ()).root / "include",
    ]
    flags = ["-std=c++17", "-c", "-DFA_HEAD_DIMS=64", "-D_USE_MATH_DEFINES", "-DNOMINMAX"]
    flags += ["-DFA_UPSTREAM=FLASH_NAMESPACE", '-DFA_LACKING_FIELD="any"']
    units = [*csrc.glob("loader/common/*.cpp"), *csrc.glob("loader/cuda/*.cpp")]
    machine.run("x86_64-w64-mingw32-g++", *flags, *(f"-I{each}" for each in folders), *units)
    assert len(list(machine.root.glob("*.o"))) == len(units)


def test_the_launcher_compiles_with_mingw_and_lists_the_same_kernels(wine, sources, imported):
    """It links no part of CUDA, so Linux's headers replace a Windows toolkit."""
    machine, include = wine("cross"), choose_toolkit("cuda", ()).root / "include"
    given = {"archs": 90, "target": "os=windows", "source": sources("2.8.3")}
    call = Call({"CMAKE_CXX_COMPILER": shutil.which("x86_64-w64-mingw32-g++")})
    request = package_recipe().request(session_in(machine.cache, **given), call)
    loader = request.loader(request.facts())
    project = request.project([loader], machine.root / "project")
    write(machine.root, {"find/FindCUDAToolkit.cmake": f"set(CUDAToolkit_INCLUDE_DIRS {include})"})
    cross = ["-DCMAKE_SYSTEM_NAME=Windows", f"-DCMAKE_MODULE_PATH={machine.root}/find"]
    cross += ["-DCMAKE_SHARED_LINKER_FLAGS=-static", *project.toolchain.arguments()]
    machine.run("cmake", "-S", project.source_dir, "-B", "b", "-GNinja", *project.arguments, *cross)
    machine.run("cmake", "--build", "b")

    stage = machine.root / "b/stage/loader"
    loader.require_files(stage)
    assert (stage / KERNEL_LIST).read_text() == (imported.prefix / KERNEL_LIST).read_text()
    code = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).fa_forward(None, None, 0, None))"
    ran = machine.run("wine", "python", "-c", code, windows(stage / "lib/fa_kernels.dll"))
    assert ran.out.strip() == "1"
