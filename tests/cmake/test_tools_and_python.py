"""What a project asks of its tools' versions, and takes from Python's packages and ABI."""

import os
import sys
import sysconfig
from dataclasses import replace

import pytest

from fa_cache.engine.call import saved_call
from fa_cache.model import match
from fa_cache.recipes import request_for
from fa_cache.recipes.watched.stable_abi import stable_in
from fa_cache.recipes.watched.tools import version_answer
from fa_cache.watching.scripts import version_tests
from support.machine import part, run
from support.pieces import session_in
from support.projects import HOST_ONLY, Parent, append, commit, tiny_call, write


@pytest.mark.parametrize(
    ("text", "asked"),
    [
        ("if(CMAKE_C_COMPILER_VERSION VERSION_LESS 12)", ["C VERSION_LESS 12"]),
        ('if("${CMAKE_CUDA_COMPILER_VERSION}" GREATER_EQUAL "12.0")', ["CUDA GREATER_EQUAL 12.0"]),
        (
            "if(CUDA_VERSION VERSION_LESS ${least})\nset(a ${CMAKE_MINOR_VERSION})",
            ["CUDA", "CMAKE"],
        ),
        ('message(STATUS "Using (${CMAKE_CXX_COMPILER_VERSION})")\n# CMAKE_VERSION', []),
    ],
)
def test_a_test_of_a_version_is_told_from_a_use_of_it(text, asked):
    assert list(version_tests(text)) == asked


def test_versions_are_compared_as_cmake_compares_them(machine):
    tests = [f"{kind}{order}" for kind in ("", "VERSION_") for order in ("LESS", "GREATER_EQUAL")]
    cases = [
        (v, t, n) for v in ("12.10.1", "12.8") for t in tests for n in ("12.8.0", "12.9", "12")
    ]
    script = "".join(
        f"if({v} {t} {n})\nmessage(yes)\nelse()\nmessage(no)\nendif()\n" for v, t, n in cases
    )
    printed = machine.run("cmake", "-P", write(machine.root, {"a.cmake": script}) / "a.cmake").err
    assert [version_answer(f"C {t} {n}", v) for v, t, n in cases] == printed.split()


@pytest.mark.tools
@pytest.mark.parametrize(
    ("lists", "reason"),
    [
        ("if(CMAKE_VERSION VERSION_LESS 3.20)\nendif()", ""),
        ("if(CMAKE_VERSION VERSION_LESS 3.26)\nendif()", "tests `CMAKE VERSION_LESS 3.26`"),
        ('execute_process(COMMAND sh -c "cmake --version")', "asks for the version of cmake"),
    ],
)
def test_another_version_misses_only_if_the_answer_differs(machine, tiny, lists, reason):
    append(tiny / "CMakeLists.txt", lists)
    commit(tiny)
    Parent(machine, tiny_call(tiny)).make()
    oldest = part("FA_TEST_OLDEST_CMAKE")
    (alone := machine.root / "bin").mkdir()  # without the Python that is beside it
    (alone / "cmake").symlink_to(oldest)
    machine.set(PATH=f"{alone}:{machine.env['PATH']}")
    said = Parent(machine, tiny_call(tiny), name="old", cmake=oldest).configure().text
    assert (reason or "hit for") in said


SIZES = "import os; os.environ.get('TILE_SIZE')"


def test_a_distribution_is_one_fact(machine, tiny):
    machine.run(sys.executable, "-m", "venv", "--without-pip", "venv")
    (site,) = machine.root.glob("venv/lib/*/site-packages")

    def install(name, version):
        for old in site.glob(f"{name}-*/RECORD"):
            old.unlink()
        rows = f"{name}/__init__.py,sha256=a,1\n{name}/sizes.py,sha256=b,1\n"
        write(site, {f"{name}/__init__.py": "from . import sizes", f"{name}/sizes.py": SIZES})
        write(site, {f"{name}-{version}.dist-info/RECORD": rows})

    install("tiles", "1.0")
    append(
        tiny / "CMakeLists.txt", 'execute_process(COMMAND ${Python_EXECUTABLE} -c "import tiles")'
    )
    commit(tiny)
    call = tiny_call(tiny, f"PYTHON {machine.root}/venv/bin/python {HOST_ONLY}")
    parent = Parent(machine, call)
    parent.make()
    listed = machine.cli("list", "--json").out
    assert "distribution: python|tiles" in listed and "sizes.py" not in listed
    install("unrelated", "1.0")
    assert parent.hits()
    assert (
        "without TILE_SIZE" in Parent(machine.set(TILE_SIZE=1), call, name="set").configure().text
    )
    del machine.env["TILE_SIZE"]
    install("tiles", "2.0")
    assert "the Python package tiles" in parent.configure().text
    install("tiles", "1.0")
    assert parent.hits()
    os.utime(write(site, {"tiles/sizes.py": "edited = 1"}) / "tiles/sizes.py", (2**32, 2**32))
    assert not parent.hits()


SHIM = 'extern "C" int aoti_torch_dtype_float32(); int a = aoti_torch_dtype_float32();'
ATEN = "namespace at { int get_num_threads(); } int b = at::get_num_threads();"
PYTHON = "#include <Python.h>\nPyObject* c() { return PyLong_FromLong(1); }"
LIMITED = f"#define Py_LIMITED_API 0x030a0000\n{PYTHON}"


@pytest.mark.parametrize(
    ("code", "name", "stable"),
    [
        (f"{LIMITED}\n{SHIM}", "m.abi3.so", {"torch", "python"}),
        (SHIM, "libops.so", {"torch", "python"}),
        (f"{LIMITED}\n{SHIM}{ATEN}", "m.abi3.so", {"python"}),
        (f"{PYTHON}\n{SHIM}", "m.abi3.so", {"torch"}),  # whose name is a false claim
        (SHIM, "m.cpython-311-x86_64-linux-gnu.so", {"torch"}),
        ("int d;", "libplain.so", set()),
    ],
)
def test_the_binaries_say_which_abi_they_need(tmp_path, code, name, stable):
    (tmp_path / "stage").mkdir()
    options = ["-shared", "-fPIC", "-MD", "-MFm.d", f"-I{sysconfig.get_path('include')}"]
    run("c++", *options, "m.cpp", "-o", f"stage/{name}", cwd=write(tmp_path, {"m.cpp": code}))
    compiled = map(tmp_path.joinpath, (tmp_path / "m.d").read_text().split())
    assert {each.subject for each in stable_in(tmp_path / "stage", compiled, True)} == stable


def test_such_a_module_serves_later_versions_and_no_earlier_one(machine, tiny, torch):
    """Nor does it depend on the packages that PyTorch imports, wherever those are installed."""
    extra = {
        "tqdm/__init__.py": "tqdm = 1",
        "tqdm-1.dist-info/RECORD": "tqdm/__init__.py,sha256=a,1",
    }
    machine.set(PYTHONPATH=write(machine.root / "extra", extra))
    append(
        tiny / "CMakeLists.txt", 'execute_process(COMMAND ${Python_EXECUTABLE} -c "import torch")'
    )
    code = "int aoti_torch_dtype_float32(void); int a(void) { return aoti_torch_dtype_float32(); }"
    commit(tiny, {"src/answer.c": code})
    parent = Parent(machine, tiny_call(tiny, f"PYTHON {torch.executable} {HOST_ONLY}"))
    parent.configure()
    parent.build("--target", "tiny")
    session = session_in(machine.cache, archs=80)
    (manifest,) = session.local.catalog.scan().manifests.values()
    assert [
        a for a in manifest.observed if a.startswith(("dist", "file", "entries", "exists: $"))
    ] == []
    request = request_for(saved_call(parent.request), session)
    (piece,) = request.pieces({})

    def objections(**fields):
        wanted = replace(piece, key={**piece.key, **fields})
        return {each.field for each in match.mismatches(manifest, wanted, request.host)}

    assert objections(torch="2.100.0", python="cp399", **{"torch's build": "other"}) == set()
    assert objections(torch="2.9.1", python="cp39") == {"torch", "python"}
    assert objections(torch=f"{piece.key['torch']}.dev1 (abc)", python="cp399t") == {
        "torch",
        "python",
    }
    assert objections(**{"torch's CUDA": "99"}) == {"torch's CUDA"}
