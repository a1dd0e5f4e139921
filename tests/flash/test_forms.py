"""Kernels come as cubins or as libraries, and the loader must be one that runs them."""

from pathlib import Path

import pytest

from fa_cache.engine.call import Call
from fa_cache.engine.fetch import fetch_hits
from fa_cache.engine.job import Job
from fa_cache.engine.provide import provide
from fa_cache.engine.tree import open_tree
from fa_cache.lookup.plan import INSTALLED, Plan
from fa_cache.lookup.search import find
from fa_cache.recipes import package_recipe
from fa_cache.recipes.flash_attention.kinds import KERNEL_LIST
from fa_cache.recipes.flash_attention.layout import Layout
from fa_cache.recipes.flash_attention.units import SRC
from fa_cache.recipes.shared.observer import CompileObserver
from fa_cache.util import files
from support.machine import REPOSITORY
from support.pieces import session_in, without_loader
from support.projects import append, write

FORWARD, KERNELS = "flash_fwd_launch_template.h", "flash_fwd_kernel.h"


def installed(user, archs, *stores, expect=0):
    flags = ["--kernels", "demo", "--prebuilt", "none", "--out", "out"]
    named = ",".join(map(str, stores))
    ran = user.cli("fetch", *flags, "--archs", archs, "--stores", named, expect=expect)
    names = files.walk(user.root / "out")
    return ran.text if expect else [n.rpartition("-")[2] for n in names if "fa_kernels/" in n]


def test_libraries_and_cubins_serve_together_behind_a_launcher(user, library_store, imported):
    assert installed(user, "80", library_store, imported.store) == ["sm80.so"]
    said = installed(user, "80;90", library_store, expect=3)
    assert "1 of 3 pieces" in said and "it has no launcher" in said
    cubins = ["sm90/causal.cubin", "sm90/features.txt", "sm90/plain.cubin"]
    assert installed(user, "80;90", library_store, imported.store) == [
        "sm80.so",
        *cubins,
        KERNEL_LIST,
    ]


def test_cubins_with_no_launcher_for_this_platform_do_not_spoil_a_hit(user, demo, library_store):
    assert installed(user, "80", demo.without_loader(user.root / "arm"), library_store) == [
        "sm80.so"
    ]


def test_a_damaged_library_gives_way_to_cubins_and_a_launcher(user, demo, library_store):
    user.cli("copy", library_store, "old")
    (listed,) = user.cli("list", "old", "--json").json["stores"]
    (kernel,) = (each for each in listed["pieces"] if each["name"].startswith("fwd"))
    write(user.root, {f"old/v1/blobs/{kernel['blob']['sha256']}.tar.zst": "rot"})
    assert installed(user, "80", "old", demo.store)[-2:] == ["sm80/plain.cubin", KERNEL_LIST]


def test_a_shard_needs_the_launcher_since_the_others_may_have_cubins(user, library_store):
    flags = ["--kernels", "demo", "--archs", "80", "--stores", library_store, "--mode", "require"]
    assert user.cli("build", *flags, "--piece", "fwd-hdim64-fp16-sm80", "--json").json["hit"]
    assert "it has no launcher" in user.cli("build", *flags, "--piece", "loader", expect=3).text


def test_installing_a_library_removes_older_cubins_of_its_name(user, demo, library_store):
    lists = "cmake_minimum_required(VERSION 3.25)\nproject(p NONE)\nfind_package(FaCache)\n"
    lists += "fa_cache_flash_attention(ARCHS 80 KERNELS demo)\nfa_cache_install(flash_attention)"
    write(user.root, {"p/CMakeLists.txt": lists})
    for name, store in (("cubins", demo.store), ("libraries", library_store)):
        options = [f"-DFaCache_DIR={REPOSITORY}/cmake", f"-DFA_CACHE_STORES={store}"]
        user.run("cmake", "-S", "p", "-B", name, *options, f"-DFA_CACHE_DIR={name}-cache")
        user.run("cmake", "--install", name, "--prefix", "prefix")
    assert files.walk(user.root / "prefix/lib/fa_kernels") == ["fwd-hdim64-fp16-sm80.so"]


def test_if_the_launcher_does_not_compile_nothing_is_imported_for_it(machine, tree):
    """With a change to `bwd` that only the compiler notices, so that `fwd` could be imported."""
    append(tree / SRC / "flash_bwd_launch_template.h", '\n#include "only_nvcc_finds_this.h"\n')
    flags = ["--archs", "80", "--kernels", "demo", "--source", tree, "--prebuilt", "pinned"]
    with machine.start("build", *flags) as build:
        said = ""
        while "mode=require would stop" not in said.partition("is compiled another way")[2]:
            said += (line := build.stdout.readline())
            assert line, said
        build.terminate()
    assert "only_nvcc_finds_this.h" in said and "0 of 2 pieces cached" in said
    assert "fwd" not in machine.cli("list").out


@pytest.mark.parametrize(
    ("variables", "target", "has_launcher"),
    [
        ({"CMAKE_TOOLCHAIN_FILE": "set(CMAKE_CXX_FLAGS_INIT -g)"}, "", True),
        ({"CMAKE_TOOLCHAIN_FILE": "set(CMAKE_CUDA_FLAGS_INIT -DUNFUSE_FMA)"}, "", False),
        ({"CMAKE_TOOLCHAIN_FILE": "add_compile_definitions(UNFUSE_FMA)"}, "", False),
        ({"CMAKE_CXX_COMPILER": "cl.exe"}, "os=windows", True),  # which Zig compiles
    ],
)
def test_what_the_parent_project_decides(tmp_path, variables, target, has_launcher):
    if text := variables.get("CMAKE_TOOLCHAIN_FILE"):
        variables = {"CMAKE_TOOLCHAIN_FILE": str(write(tmp_path, {"t": text}) / "t")}
    session = session_in(tmp_path / "cache", archs=80, target=target)
    assert bool(package_recipe().request(session, Call(variables)).why_no_launcher) != has_launcher


def forms(cache, **settings):
    """The kinds of piece that a build would use, and whether each is a hit."""
    session = session_in(cache, archs=80, kernels="demo", **settings)
    plan = find(package_recipe().request(session), session)
    return {type(plan.form(piece).kind).__name__: piece in plan.hits for piece in plan.pieces}


def test_a_miss_compiles_the_launcher_wherever_it_can(user, demo, library_store, monkeypatch):
    assert forms(user.cache) == {"Cubins": False, "Launcher": False}
    libraries = without_loader(library_store, user.root / "libraries")
    assert forms(user.cache, stores=libraries) == {"Kernel": True, "Launcher": False}
    assert forms(user.cache, target="driver=470") == {"Kernel": False, "Loader": False}
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-DTHAT_HOST_CODE_MAY_READ")
    assert forms(user.cache) == {"Kernel": False, "Loader": False}


def test_a_worker_that_is_told_of_a_failed_launcher_passes_over_cubins(user, demo, library_store):
    flags = ["--archs", "80", "--kernels", "demo", "--piece", "fwd-hdim64-fp16", "--out", "out"]
    flags += ["--mode", "require", "--stores", f"{demo.store},{library_store}"]
    user.cli("build", *flags, "--uncompilable=loader")
    assert files.walk(user.root / "out/lib") == ["fa_kernels/fwd-hdim64-fp16-sm80.so"]


def test_cubins_that_were_staged_do_not_replace_libraries_that_are_kept(user, demo, library_store):
    """The launcher proves damaged once the cubins are staged, and the folder's own set serves."""
    session = session_in(user.cache, archs=80, kernels="demo", stores=library_store)
    request, out = package_recipe().request(session), user.root / "out"
    provide(request, session, out)
    installed_before = files.walk(out)

    with open_tree(out) as tree:
        other = session_in(user.root / "other", archs=80, kernels="demo", stores=demo.store)
        staged = Job(Plan(request), other, tree)
        fetch_hits(staged)
        kept = Job(Plan(request), session, tree)
        fetch_hits(kept, keep_installed=True)
        assert set(kept.plan.origins.values()) == {INSTALLED}
        tree.commit(kept.plan.pieces)
    assert files.walk(out) == installed_before


def test_a_fork_that_needs_nvcc_for_its_host_code_gets_libraries(user, demo, tree):
    """Even of the family that it has not changed, though a store has those cubins."""
    assert forms(user.cache, source=tree, stores=demo.store) == {"Cubins": True, "Launcher": True}
    append(tree / SRC / "flash_bwd_launch_template.h", "inline void f() { cudaFree(0); }")
    assert forms(user.cache, source=tree, stores=demo.store) == {"Kernel": False, "Loader": False}


@pytest.mark.parametrize(
    ("edits", "obstacle"),
    [
        ({KERNELS: "\n#define X 1\n__device__ int grid() { int kernel = 1; }"}, "`grid`"),
        ({KERNELS: "\n#define X 1\n__device__ int f() {\n    int kernel = 1;\n}"}, ""),
        ({FORWARD: '\n// cudaMalloc(0)\nconstexpr auto kText = "threadIdx";'}, ""),
        ({"softmax.h": "\n#define WIDE", FORWARD: "\n#ifdef WIDE\n#endif"}, "`WIDE`"),
        ({"mask.h": "\nconstexpr int kSinks = 4;", FORWARD: "\nint n = kSinks;"}, "`kSinks`"),
        ({"mask.h": "\nstruct Sinks {};", FORWARD: "\nint n = sizeof(Sinks);"}, "`Sinks`"),
        ({FORWARD: "\nvoid f() { cudaLaunchKernelEx(0); }"}, "`cudaLaunchKernelEx`"),
        ({FORWARD: "\n#if __CUDACC_VER_MAJOR__ > 12\n#endif"}, "`__CUDACC_VER_MAJOR__`"),
        ({FORWARD: "\n#if CUDART_VERSION > 12000\n#endif"}, "`CUDART_VERSION`"),
        ({FORWARD: '\n#include "utils.h"'}, "`__device__`"),
        ({"hardware_info.h": "\nvoid f() { k<<<1, 1>>>(); }"}, "`<<<`"),
        ({"flash_bwd_hdim32_fp16_sm80.cu": "\nstatic int n;"}, "`static`"),
    ],
)
def test_what_keeps_a_source_from_the_launcher(tree, edits, obstacle):
    for name, text in edits.items():
        append(tree / SRC / name, text)
    found = Layout(tree).why_no_launcher
    assert found.endswith(obstacle) and bool(found) == bool(obstacle)


@pytest.mark.slow
def test_a_launch_template_with_a_return_gives_the_same_kernels(machine, imported, tree):
    """Its switches then stay lambdas, which a `return` leaves and a block would not."""
    append(tree / SRC / FORWARD, "\ninline int answer() { return 42; }\n")
    machine.cli("build", "--archs", "90", "--source", tree, "--piece", "loader", "--out", "out")
    ours, plain = (each / KERNEL_LIST for each in (machine.root / "out", imported.prefix))
    assert ours.read_text() == plain.read_text()


@pytest.mark.slow
def test_if_the_launcher_does_not_compile_library_pieces_do(machine, tree):
    append(tree / SRC / "flash_bwd_launch_template.h", '\n#include "only_nvcc_finds_this.h"\n')
    flags = ["--archs", "80", "--kernels", "demo", "--source", tree, "--out", "out"]
    assert "is compiled another way" in machine.cli("build", *flags).text
    assert "hit for" in machine.cli("fetch", *flags).text
    exported = machine.run(
        "nm", "-D", "--defined-only", "out/lib/fa_kernels/fwd-hdim64-fp16-sm80.so"
    )
    assert exported.out.split()[2:] == ["fa_piece"]


def request_in(tmp_path, **settings):
    return package_recipe().request(session_in(tmp_path / "cache", **{"archs": "80", **settings}))


def test_no_search_path_or_option_of_the_shell_reaches_its_compile(tmp_path, monkeypatch):
    shadow = write(tmp_path / "shadow", {"cstdint": "#error not the compiler's"})
    (c_library,) = {path.parents[1] for path in Path("/usr/include").glob("*/bits/types.h")}
    for name in ("CPATH", "CPLUS_INCLUDE_PATH", "PTXAS_FLAGS", "HIPCC_COMPILE_FLAGS_APPEND"):
        monkeypatch.setenv(name, str(shadow))
    monkeypatch.setenv("C_INCLUDE_PATH", f"{shadow}:{c_library}")
    environment = request_in(tmp_path).toolchain.environment
    assert environment["C_INCLUDE_PATH"] == str(c_library)
    assert not [name for name, value in environment.items() if str(shadow) in value]
    assert "HIPCC_COMPILE_FLAGS_APPEND" in request_in(tmp_path, archs="gfx942").toolchain.key()


def test_a_piece_from_a_compiler_with_added_flags_serves_only_such_a_one(tmp_path, monkeypatch):
    def observe():
        request = request_in(tmp_path)
        piece = request.loader({})
        observer = CompileObserver(
            request, {"folder": piece}, request.repository, request.toolchain
        )
        return observer.finish(tmp_path / "stage" / piece.label).observed

    plain = request_in(tmp_path)
    assert observe() == {}
    monkeypatch.setenv("CXX", "g++ -ffast-math")
    observed = observe()
    assert not list(request_in(tmp_path).differences(observed))
    monkeypatch.delenv("CXX")
    assert "C++ compiler was GCC with added flags" in next(plain.differences(observed)).reason
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "there is none here" in next(request_in(tmp_path).differences(observed)).reason


def test_a_checkout_is_compiled_from_a_copy_that_no_later_edit_reaches(tmp_path, tree):
    request, header = request_in(tmp_path, source=tree), "csrc/flash_attn/src/flash.h"
    project = request.project([request.loader({})], tmp_path / "build")
    (copy,), text = project.copies, (tree / header).read_text()
    (tree / header).write_text("edited")
    assert (copy / header).read_text() == text
    assert str(tree) not in (tmp_path / "build/pieces.cmake").read_text()
