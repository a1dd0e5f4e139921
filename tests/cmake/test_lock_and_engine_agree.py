"""One table of cases for all that a lock file's CMake and the engine both decide.

Each case is configured twice: by CMake with a lock file and no engine, and by the engine with the
same store and no lock file.
"""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import pairwise

import pytest

from fa_cache.stores.catalog import Catalog
from fa_cache.stores.directory import DirectoryStore
from fa_cache.target.archs import VARIABLES
from fa_cache.target.version import Version
from support.machine import Machine, run
from support.projects import (
    FIND,
    HOST_ONLY,
    append,
    commit,
    edit_answer,
    git,
    tiny_repository,
    write,
)

# Whether the lock file hits, and whether the engine does. A lock never hits alone.
HIT, MISS, ENGINE_ONLY = (True, True), (False, False), (False, True)
TINY = f"fa_cache_external_project(tiny SOURCE_DIR ../tiny LIBRARIES lib/libtiny.so {HOST_ONLY}"
FLASH = "fa_cache_flash_attention("
IGNORED = "*.log\n*.o\n*.inc\n.idea\nout\n"


@dataclass(frozen=True)
class Case:
    outcome: tuple[bool, bool]
    arguments: str = "ARCHS 80"
    env: dict = field(default_factory=dict)
    options: tuple = ()  # CMake's
    needs: dict = field(default_factory=dict)  # as if the piece had been built to need these
    libraries: tuple = ()
    change: Callable = lambda _source: None  # to the checkout


def files(*names):
    return lambda source: write(source, dict.fromkeys(names, ""))


def beside(**texts):
    return lambda source: write(source.parent, texts)


def hide_an_edit(source):
    git(source, "update-index", "--assume-unchanged", "src/answer.c")
    edit_answer(source, 7)


def deinitialise(source):
    git(source, "submodule", "deinit", "--force", "inner")
    return source


def with_crlf(source):
    git(source, "config", "core.autocrlf", "true")
    (source / "CMakeLists.txt").unlink()
    git(source, "checkout", "CMakeLists.txt")


def old_libstdcxx(source):
    """A real library of that name whose newest version is GLIBCXX_3.4.19."""
    folder = write(source.parent / "old", {"a.c": "int a;", "map": "GLIBCXX_3.4.19 { a; };"})
    run("cc", "-shared", "a.c", "-Wl,--version-script=map", "-o", "libstdc++.so.6", cwd=folder)


def launcher(source):
    (write(source.parent, {"add": '#!/bin/sh\nexec "$@" -O1'}) / "add").chmod(0o755)


def target(text, outcome, **needs):
    return Case(outcome, env={"FA_CACHE_TARGET": text}, needs=needs)


def arch_variable_cases():
    """Each variable is read, and wins over the next."""
    for first, second in pairwise(["FA_CACHE_ARCHS", *VARIABLES]):
        yield f"{first} before {second}", Case(HIT, "", {first: "8.0", second: "90"})
    yield "the last arch variable", Case(MISS, "", {VARIABLES[-1]: "90"})


PROJECT_CASES = {
    "nothing differs": Case(HIT),
    # Archs
    **{f"archs {text}": Case(HIT, f"ARCHS {text}") for text in ("8.0", "SM_80,80-real")},
    **{f"archs {text}": Case(MISS, f"ARCHS {text}") for text in ("86", "80-90", "8.0+PTX")},
    "archs by name": Case(ENGINE_ONLY, "ARCHS Ampere"),
    "archs as nvcc's flags": Case(ENGINE_ONLY, "ARCHS -gencode arch=compute_80,code=sm_80"),
    "an argument before the setting": Case(HIT, env={"FA_CACHE_ARCHS": "90"}),
    "an empty argument": Case(MISS, 'ARCHS ""', {"FA_CACHE_ARCHS": "90"}),
    "CMake's variable": Case(MISS, "", {"CUDAARCHS": "80"}, ("-DCMAKE_CUDA_ARCHITECTURES=90",)),
    "CMake's variable, OFF": Case(
        HIT, "", {"CUDAARCHS": "80"}, ("-DCMAKE_CUDA_ARCHITECTURES=OFF",)
    ),
    "a parent's own variable": Case(MISS, "", {"GPU_ARCHS": "90"}, ("-DGPU_ARCHS=80",)),
    "one that is no arch list": Case(HIT, "", {"GPU_ARCHS": "80"}, ("-DGPU_ARCHS=ALL",)),
    **dict(arch_variable_cases()),
    # What else is keyed
    "another argument": Case(MISS, "-DTINY_OFFSET=1 ARCHS 80"),
    "KEY": Case(MISS, "ARCHS 80 KEY 2"),
    "a debug build": Case(MISS, options=("-DCMAKE_BUILD_TYPE=Debug",)),
    "the default build type, spelt out": Case(HIT, options=("-DCMAKE_BUILD_TYPE=Release",)),
    "the same in capitals": Case(MISS, options=("-DCMAKE_BUILD_TYPE=RELEASE",)),
    "job pools": Case(HIT, "-DCMAKE_JOB_POOLS=a=1 -DCMAKE_JOB_POOL_LINK=a ARCHS 80"),
    "UNKEYED_ARGS": Case(HIT, "ARCHS 80 UNKEYED_ARGS -DA=1"),
    "COMPONENTS": Case(MISS, "ARCHS 80 COMPONENTS Unspecified"),
    "PATCHES": Case(MISS, "ARCHS 80 PATCHES ../tiny/.gitignore"),
    "PYTHON": Case(MISS, "ARCHS 80 PYTHON python"),
    # What its build observed
    "a compiler with a flag": Case(MISS, env={"CC": "gcc -O1"}),
    "the compiler by another name": Case(HIT, env={"CC": "gcc"}),
    "a launcher that adds a flag": Case(MISS, options=("-Dlauncher=add",), change=launcher),
    "no compiler": Case(HIT, env={"CC": "/nowhere/cc"}),
    "a compiler of a language that it has not": Case(HIT, env={"CXX": "g++ -O1"}),
    "one of nvcc's options": Case(MISS, env={"PTXAS_FLAGS": "-O1"}),
    "a variable that the project reads": Case(MISS, env={"TINY_BUILDS": "relative"}),
    "a variable that it reads, at another path": Case(HIT, env={"TINY_BUILDS": "/tmp/other"}),
    "a header that would be found first": Case(
        MISS, options=("-Dcpath=first",), change=beside(**{"first/stdc-predef.h": ""})
    ),
    "a header that it did without": Case(
        MISS, options=("-Dcpath=first",), change=beside(**{"first/optional.h": ""})
    ),
    "a search path with nothing of interest": Case(
        HIT, options=("-Dcpath=first",), change=beside(**{"first/zlib.h": ""})
    ),
    "an ignored file that it looks for": Case(MISS, change=files("extra.o")),
    "CFLAGS": Case(MISS, env={"CFLAGS": "-O1"}),
    "a harmless nvcc flag": Case(ENGINE_ONLY, env={"NVCC_APPEND_FLAGS": "--threads 4"}),
    # Modes and keys
    "mode=rebuild": Case(MISS, options=("-DFA_CACHE_MODE= Rebuild",)),
    "FA_BUILD_WITH_CACHE=no": Case(MISS, options=("-DFA_BUILD_WITH_CACHE=no",)),
    "trusted keys": Case(MISS, env={"FA_CACHE_TRUSTED_KEYS": f"team:{'A' * 43}="}),
    # The host
    "a newer glibc": Case(MISS, needs={"glibc": "2.999"}),
    "an older glibc": Case(HIT, needs={"glibc": "2.9"}),
    "a newer libstdc++": Case(MISS, needs={"cxxabi": "1.3.99"}),
    "an older libstdc++": Case(HIT, needs={"glibcxx": "3.4.21"}),
    "an old libstdc++ in LD_LIBRARY_PATH": Case(
        MISS, options=("-Dlibrary_path=old",), needs={"glibcxx": "3.4.21"}, change=old_libstdcxx
    ),
    "a library that is here": Case(HIT, libraries=("libstdc++.so.6",)),
    "a library that is not": Case(MISS, libraries=("libnope.so.1",)),
    "a need of a later release": Case(MISS, needs={"quantum": "2"}),
    "a target with enough": target("glibc=2.999", HIT, glibc="2.999"),
    "a target typed loosely": target("driver=580; GLIBC = 2.9", MISS, glibc="2.17"),
    "a target's last word": target("glibc=2.31,glibc=2.9", MISS, glibc="2.17"),
    "another machine": target("machine=s390x", MISS),
    "another system": target("os=windows", MISS),
    "an old driver": target("driver=550", MISS, cuda="13.0"),
    "a driver of the same major": target("driver=525.60.13", HIT, cuda="12.9"),
    "a driver named by its CUDA": target("cuda=12.4", MISS, cuda="13.0"),
    "a later minor of ROCm": target("rocm=6.4", HIT, rocm="6.2"),
    "an earlier minor of ROCm": target("rocm=6.1", MISS, rocm="6.2"),
    "a later major of ROCm": target("rocm=7.0", MISS, rocm="6.2"),
    # The checkout
    "another commit": Case(ENGINE_ONLY, change=commit),
    "other line endings": Case(MISS, change=with_crlf),
    "an edit": Case(MISS, change=lambda source: edit_answer(source, 7)),
    "an edit that git is told to overlook": Case(MISS, change=hide_an_edit),
    # The build read none of the files that follow, which only the engine knows.
    "an edit in a submodule": Case(
        ENGINE_ONLY, change=lambda source: edit_answer(source / "inner", 7)
    ),
    "a submodule that is not initialised": Case(HIT, change=deinitialise),
    "a file in its place": Case(
        ENGINE_ONLY, change=lambda s: write(deinitialise(s), {"inner/a.h": ""})
    ),
    "an untracked file": Case(ENGINE_ONLY, change=files("new/notes.txt")),
    "an ignored header": Case(ENGINE_ONLY, change=files("src/local.inc")),
    "an ignored header with an odd name": Case(ENGINE_ONLY, change=files("[a.inc", "b.log")),
    "an ignored header in an ignored folder": Case(
        ENGINE_ONLY, change=files("out/a.log", "out/a.h")
    ),
    "an ignored header in a submodule": Case(ENGINE_ONLY, change=files("inner/src/local.inc")),
    "ignored harmless": Case(HIT, change=files("build.log", "inner/a.o", ".idea/x", "out/a.log")),
    "build folders": Case(HIT, change=files("out/CMakeFiles/a.h", "out/a.h", "b/CMakeFiles/a.h")),
    "a virtual environment": Case(HIT, change=files("env/pyvenv.cfg", "env/a.h")),
    "an ignored project that was built in place": Case(
        ENGINE_ONLY, change=files("out/CMakeFiles/a.h", "out/CMakeLists.txt")
    ),
}
FLASH_CASES = {
    "nothing differs": Case(HIT, "ARCHS 80 KERNELS demo SOURCE 2.8.3"),
    "archs that share kernels": Case(HIT, "ARCHS 8.6 8.9+PTX KERNELS demo"),
    "a Tegra": Case(MISS, "ARCHS 87 KERNELS demo"),
    "more kernels": Case(MISS, "ARCHS 80", {"FA_CACHE_KERNELS": "inference"}),
    "the kernels spelt otherwise": Case(ENGINE_ONLY, "ARCHS 80 KERNELS demo:64"),
    "CXXFLAGS": Case(HIT, "ARCHS 80 KERNELS demo", {"CXXFLAGS": "-O1"}),
    "an nvcc flag": Case(MISS, "ARCHS 80 KERNELS demo", {"NVCC_APPEND_FLAGS": "-G"}),
    "another release": Case(MISS, "ARCHS 80 KERNELS demo", {"FA_CACHE_SOURCE": "2.7.4.post1"}),
}


def configure(machine, call, folder, *options):
    """Whether `call` hits, in a project that needs no compiler."""
    lists = f"""cmake_minimum_required(VERSION 3.25...4.2)
        project(parent LANGUAGES NONE)
        if(library_path)  # only now: CMake itself may need the real libstdc++
          set(ENV{{LD_LIBRARY_PATH}} "{machine.root}/${{library_path}}")
        endif()
        if(cpath)
          set(ENV{{CPATH}} "{machine.root}/${{cpath}}")
        endif()
        if(launcher)
          set(CMAKE_C_COMPILER_LAUNCHER "{machine.root}/${{launcher}}")
        endif()
        {FIND}
        {call})
        message(STATUS "hit: ${{tiny_CACHE_HIT}}${{flash_attention_CACHE_HIT}}")"""
    write(machine.root, {"parent/CMakeLists.txt": lists})
    return machine.run("cmake", "-S", "parent", "-B", folder, "-Werror=dev", *options, expect=None)


def outcome(machine, call, case):
    machine.set(**case.env)
    call = f"{call} {case.arguments}"
    no_engine = [*case.options, "-DFA_CACHE_PYTHON=nowhere"]
    locked = configure(machine, f"{call} LOCK_FILE ../fa-cache.lock", "by-lock", *no_engine).text
    assert "hit: TRUE" in locked or "fa-cache needs Python" in locked
    engine = configure(machine, call, "by-engine", *case.options).text
    assert any(sign in engine for sign in ("hit: TRUE", "hit: FALSE", "miss for", "nothing is cac"))
    return "hit: TRUE" in locked, "hit: TRUE" in engine


@pytest.fixture(scope="session")
def published(shared):
    """A checkout with a submodule, a store with its piece, and a lock file for that."""

    def make(folder):
        source, inner = tiny_repository(folder / "tiny"), tiny_repository(folder / "inner")
        commit(inner, {".gitignore": IGNORED})
        git(source, "submodule", "add", inner, "inner")
        append(source / "CMakeLists.txt", "if(EXISTS ${PROJECT_SOURCE_DIR}/extra.o)\nendif()")
        append(source / "src/answer.c", "#if __has_include(<optional.h>)\n#endif")
        commit(source, {".gitignore": IGNORED})
        builder = Machine(folder, FA_CACHE_STORES=folder / "store")
        configure(builder, f"{TINY} ARCHS 80", "build")
        builder.cli("build", "--request", "build/fa-cache/tiny", "--publish")
        builder.cli("lock", "--request", "build/fa-cache/tiny")

    return shared("lock-and-engine", make)


def relabel(published, machine, case):
    """Changes what the piece needs in the store, and locks it again from a machine that has all."""
    catalog = Catalog(DirectoryStore(machine.root / "store"))
    (manifest,) = catalog.scan().manifests.values()
    known = {name: text for name, text in case.needs.items() if name != "quantum"}

    def file(needs, libraries):
        shutil.rmtree(machine.root / "store/v1/manifests")
        versions = {name: Version.parse(text) for name, text in needs.items()}
        catalog.add(replace(manifest, needs=versions, libraries=libraries))

    file(known, ())
    stated = ",".join(map("=".join, known.items()))
    flags = ["--stores", "store", "--dir", "locking", "--target", stated]
    lock = machine.cli(
        "lock", "--request", published / "build/fa-cache/tiny", *flags, "--json"
    ).json
    # No machine here could have locked these two.
    file(case.needs, case.libraries)
    lock["needs"] = {**case.needs, **lock["needs"], "libraries": case.libraries}
    (machine.root / "fa-cache.lock").write_text(json.dumps(lock))


@pytest.mark.parametrize("name", PROJECT_CASES)
def test_an_external_project(machine, published, name):
    case = PROJECT_CASES[name]
    for part in ("tiny", "store", "parent"):
        shutil.copytree(published / part, machine.root / part)
    shutil.copy(published / "fa-cache.lock", machine.root)
    if case.needs or case.libraries:
        relabel(published, machine, case)
    case.change(machine.root / "tiny")
    machine.set(FA_CACHE_STORES=machine.root / "store")
    assert outcome(machine, TINY, case) == case.outcome


@pytest.mark.parametrize("name", FLASH_CASES)
def test_flash_attention(machine, demo, name):
    machine.cli("lock", *demo.flags)
    machine.set(FA_CACHE_STORES=demo.store, FA_CACHE_MODE="require", PIP_NO_INDEX=1)
    assert outcome(machine, FLASH, FLASH_CASES[name]) == FLASH_CASES[name].outcome
