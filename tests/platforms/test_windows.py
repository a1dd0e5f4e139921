"""Windows' Python, PyTorch and CMake, under Wine."""

import shutil
from functools import partial
from pathlib import Path

import pytest

from fa_cache.artifact import binary
from fa_cache.recipes.flash_attention.kinds import KERNEL_LIST
from fa_cache.target.host import WINDOWS
from fa_cache.target.toolkit import choose_toolkit
from support.machine import FIXTURES, REPOSITORY, part
from support.platforms import lend_source
from support.projects import MAIN, commit_copy_of_fa_cache, write

pytestmark = pytest.mark.wine
PYTHON = "venv/Scripts/python.exe"


def windows(*paths):
    return ";".join(f"Z:{path}".replace("/", "\\") for path in paths)


@pytest.fixture
def root():
    return Path(part("FA_TEST_WINDOWS"))


@pytest.fixture
def wine(machines, shared, root):
    """Makes machines on which `run("wine", …)` starts a Windows program. They have only Python."""

    def make(name):
        machine = machines(name, WINEPREFIX=shared("wine", lambda _: None), WINEDEBUG="-all")
        machine.set(
            WINEPATH=windows(root, root / "Library/bin"), FA_CACHE_DIR=windows(machine.cache)
        )
        return machine.set(KMP_AFFINITY="disabled")  # PyTorch's OpenMP would ask what Wine lacks

    return make


@pytest.fixture
def check_package(root, zig_build, check_calls):
    """Checks the flash_attn in a machine's `venv`, beside the real PyTorch and a mock driver."""

    def check(machine):
        mock = zig_build(WINDOWS).build_mocks(machine.root)
        machine.set(PYTHONPATH=windows(root / "packages"), MOCK_TORCH=windows(mock), MOCK_ARCH=90)
        python = partial(machine.run, "wine", PYTHON)
        said = machine.run("sh", "-c", f"wine {PYTHON} -c 'import flash_attn' 2>&1", expect=1).out
        assert "this Python has torch 2.14.1 (no CUDA), so install a CUDA build" in said
        check_calls(python, windows)

    return check


def test_the_wheel_installs_and_gives_the_driver_what_linuxs_does(wine, zig_build, check_package):
    machine, build = wine("Zoë 漢字"), zig_build(WINDOWS)
    assert build.wheel.name == "flash_attn-2.8.3-cp310-abi3-win_amd64.whl"
    machine.cli("index", build.store, "--dir", machine.cache)
    machine.run("wine", "python", "-m", "venv", "venv")
    index = ["--index-url", f"file:///Z:{build.store}/simple"]
    machine.run(
        "wine", PYTHON, "-m", "pip", "--isolated", "install", "--no-deps", *index, "flash-attn"
    )
    check_package(machine)


def test_install_and_pip_need_no_compiler_toolkit_or_store(wine, imported, check_package):
    """Zig runs under Wine, where it takes a quarter of an hour to build its libraries."""
    machine = wine("Zoë 漢字").set(FA_CACHE_PREBUILT="")
    clone = windows(commit_copy_of_fa_cache(machine.root / "clone"))
    machine.run("wine", "python", "-m", "venv", "venv")
    pip = partial(
        machine.run, "wine", PYTHON, "-Xutf8", "-m", "pip", "install", "-v", "--no-compile"
    )
    pip(clone, "-C", "fa.kernels=none")
    cli = partial(machine.run, "wine", "venv/Scripts/fa-cache.exe")

    said = cli("install", "--archs", "90,110", expect=1).text
    assert "on Windows needs nvcc and MSVC" in said and "--target os=windows" in said
    assert "Zig" not in said and "MB" not in said
    ran = cli("install", "--archs", "90")
    assert "installed flash_attn 2.8.3" in ran.out and "warning" not in ran.err
    assert "36 pieces from conda-forge" in ran.err and "using Zig" in ran.err

    pip(clone, "-C", "fa.archs=90", "-C", "fa.mode=rebuild", "-C", "fa.kernels=demo", expect=1)
    assert "hit for" in pip(clone, "-C", "fa.archs=90", "--force-reinstall", "--no-deps").text
    installed = machine.root / "venv/Lib/site-packages/fa_cache"
    listed = [(top / KERNEL_LIST).read_text() for top in (installed, imported.prefix)]
    assert listed[0] == listed[1] and (installed / "lib/fa_kernels.lib").is_file()
    assert "the C API's library is in" in cli("doctor", expect=None).text

    # What Windows has imported serves Linux.
    cli("publish", "--to", "store")
    flags = ["--archs", "90", "--stores", "store", "--dir", "linux", "--json"]
    pieces = machine.cli("status", *flags, "--prebuilt", "none", expect=None).json["pieces"]
    assert [each["name"] for each in pieces if each["state"] != "hit"] == ["loader"]
    check_package(machine)


def test_publish_and_then_a_hit_on_a_project_with_a_dll(wine, root, tmp_path, serve):
    tiny, packages = shutil.copytree(FIXTURES / "tiny", tmp_path / "tiny source"), root / "packages"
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
        tools = windows(
            root / "mingw/Library/mingw-w64/bin", packages / "cmake/data/bin", packages / "bin"
        )
        machine.set(WINEPATH=f"{machine.env['WINEPATH']};{tools}")
        machine.set(PYTHONPATH=windows(REPOSITORY / "python", packages)).without_compiler()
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


def test_an_installed_mingw_comes_before_zig(wine, sources, imported, check_package):
    machine = lend_source(wine("cross"), sources("2.8.3"))
    flags = ["--archs", "90", "--target", "os=windows", "--stores", imported.store]
    ran = machine.cli("wheel", *flags, "--dir", machine.cache)
    assert "built loader" in ran.err and "Zig" not in ran.err and "headers" not in ran.err
    machine.run("wine", "python", "-m", "venv", "venv")
    machine.run("wine", PYTHON, "-m", "pip", "install", "--no-deps", windows(ran.out.strip()))
    check_package(machine)
