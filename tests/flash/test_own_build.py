"""A hit computes what the source's own build would, on a fork that compiles in seconds."""

import json
import shutil
import sys
from dataclasses import replace

import pytest

from fa_cache.local.cache import LocalCache
from fa_cache.model import keys
from fa_cache.recipes.flash_attention.units import API_FILE, SRC
from fa_cache.recipes.shared.sources import CUTLASS
from support.forks import edit, small_setup_py, with_flags
from support.projects import FIND, append, commit, git, write

pytestmark = pytest.mark.nvcc
UNIT, KERNEL = f"{SRC}/own.cu", f"{SRC}/flash_fwd_hdim64_fp16_sm80.cu"
ASKING = ["--archs=80", "--kernels=extra"]
PRINT = "import ctypes; print(ctypes.CDLL('out/lib/libfa_extra.so').answer())"


@pytest.fixture
def fork(tmp_path):
    """Writes a source whose piece `extra` returns ANSWER, after `lines`."""

    def make(lines="", flags="", **files):
        code = f'{lines}\nextern "C" int answer() {{ return ANSWER; }}\n'
        script = small_setup_py(API_FILE, KERNEL, UNIT).replace(
            "setup(", f"import os\noptions['extra_compile_args']['nvcc'] += [{flags}]\nsetup("
        )
        empty = dict.fromkeys(
            [API_FILE, KERNEL, f"{SRC}/flash.h", f"{CUTLASS}/cutlass/cutlass.h"], ""
        )
        commit(tmp_path / "fork", {**empty, UNIT: code, "setup.py": script, **files})
        return tmp_path / "fork"

    return make


def build(machine, source, *flags):
    """The answer, and whether it was compiled for this."""
    ran = machine.cli(
        "build", *ASKING, "--piece=extra-sm80", "--out=out", "--source", source, *flags
    )
    assert "warning" not in ran.err
    return int(machine.run(sys.executable, "-c", PRINT).out), "compiling" in ran.err


def state(machine, source, *flags):
    pieces = machine.cli("status", *ASKING, "--source", source, "--json", *flags).json["pieces"]
    return next(piece["state"] for piece in pieces if piece["name"] == "extra-sm80")


def test_a_variable_chooses_a_flag_and_a_hit_by_commit_minds_it_with_no_source(machines, fork):
    source = fork(flags="f'-DANSWER=(2 > 1) * {os.getenv(\"KNOB\", 1)}'")
    builder, user = machines("builder"), machines("user")
    assert build(builder, source) == (1, True)
    assert build(builder.set(KNOB=31337), source) == (31337, True)
    builder.cli("publish", "--to", user.root / "store")
    stored = [json.loads(path.read_text()) for path in user.root.glob("store/v1/manifests/*/*/*")]
    assert "31337" not in str([(each["key"], each["source"]["facts"]) for each in stored])

    nowhere = f"git+file://{user.root}/nowhere@{git(source, 'rev-parse', 'HEAD')}"
    user.set(FA_CACHE_STORES="store", FA_CACHE_MODE="require")
    assert build(user, nowhere) == (1, False)
    assert build(user.set(KNOB=31337), nowhere) == (31337, False)
    assert (
        "nothing is cached"
        in user.set(KNOB=3).cli("status", *ASKING, "--source", nowhere, expect=3).err
    )
    assert state(user, source) == "miss"


@pytest.mark.tools("strace")
def test_a_hit_on_a_checkouts_commit_runs_no_setup_py_and_minds_what_that_read(machine, fork):
    source = fork(flags="f'-DANSWER={__import__(\"tuning\").VALUE}'", **{"tuning.py": "VALUE = 1"})
    assert build(machine, source) == (1, True)
    traced = ["strace", "-f", "-s999", "-e", "trace=execve", sys.executable, "-m", "fa_cache"]
    flags = ["build", *ASKING, "--piece=extra-sm80", "--out=out", "--source", source]
    assert "sandbox.py" not in machine.run(*traced, *flags).err
    write(source, {"tuning.py": "VALUE = 2"})
    assert build(machine, source) == (2, True)


BY_A_MACRO = "#define TEXT(x) #x\n#define HEADER(name) TEXT(../../../common/name)\n"


@pytest.mark.parametrize(
    ("lines", "header"),
    [
        ('\ufeff#include "../../../common/a.h"', "common/a.h"),
        (f"{BY_A_MACRO}#include HEADER(a.h)", "common/a.h"),
        ('#include "linked/../a.h"', "common/a.h"),
        ('#include "../../../../a.h"', "../a.h"),
        ('#include "{top}/a.h"', "../a.h"),
        ('#include ".ignored.h"', f"{SRC}/.ignored.h"),
    ],
    ids=["byte order mark", "macro", "link", "above the source", "absolute", "ignored by git"],
)
def test_an_edit_to_a_header_is_a_miss_however_it_is_reached(
    machine, fork, tmp_path, lines, header
):
    source = fork(lines.replace("{top}", str(tmp_path)), **{".gitignore": ".*.h", "common/b/c": ""})
    if "linked" in lines:
        (source / SRC / "linked").symlink_to("../../../common/b")
    commit(source, {header: "#define ANSWER 1"})
    assert build(machine, source) == (1, True) and state(machine, source) == "hit"
    write(source, {header: "#define ANSWER 2"})
    assert state(machine, source) == "miss"
    commit(source)
    assert state(machine, source) == "miss"


def test_the_source_overrules_the_facts_of_another_archs_piece(machine, fork):
    """No mock machine has the pair of an arch and a PyTorch that this setup.py looks for."""
    both = "os.getenv('FLASH_ATTN_CUDA_ARCHS') + __import__('torch').__version__"
    flags = f"*['-DANSWER=2'] * ({both} == '902.14.0')"
    source = fork("#ifndef ANSWER\n#define ANSWER 1\n#endif", flags)
    assert build(machine, source) == (1, True)
    assert build(machine, source, "--archs=90", "--piece=extra-sm90") == (2, True)
    manifests = LocalCache(machine.cache).catalog.scan().manifests.values()
    assert {each.label: keys.SETUP_NVCC in each.key for each in manifests} == {
        "extra-sm80": False,
        "extra-sm90": True,
    }


def test_a_new_header_that_hides_one_on_a_forks_own_search_path_is_a_miss(machine, fork):
    source = fork(
        "#include <sub/a.h>", "'-Ifirst', '-Isecond'", **{"second/sub/a.h": "#define ANSWER 1"}
    )
    assert build(machine, source) == (1, True) and state(machine, source) == "hit"
    assert state(machine, write(source, {"first/sub/a.h": "#define ANSWER 2"})) == "miss"


@pytest.mark.parametrize(
    ("lines", "flags"),
    [("#include HEADER", """'-DHEADER="{top}/a.h"'"""), ("#include <a.h>", "'-Xcompiler=-I{top}'")],
)
def test_so_is_an_edit_to_one_that_a_flag_leads_to(machine, fork, tmp_path, lines, flags):
    source = fork(lines, flags.format(top=write(tmp_path / "far", {"a.h": "#define ANSWER 1"})))
    assert build(machine, source) == (1, True) and state(machine, source) == "hit"
    write(tmp_path, {"far/a.h": "#define ANSWER 2"})
    assert state(machine, source) == "miss"


def test_a_header_that_is_only_looked_for_counts(machine, fork):
    source = fork(
        '#if __has_include("../../../a.h")\n#define ANSWER 2\n#else\n#define ANSWER 1\n#endif'
    )
    assert build(machine, source) == (1, True)
    assert state(machine, write(source, {"a.h": ""})) == "miss"


def test_a_header_of_cudas_that_a_macro_names_costs_nothing(machine, fork):
    lines = "#define STD(name) <cuda/std/name>\n#include STD(cstdint)\n#define ANSWER 1"
    source = fork(lines)
    assert build(machine, source) == (1, True)
    (manifest,) = LocalCache(machine.cache).catalog.scan().manifests.values()
    assert manifest.observed == {}
    commit(source, {"README.md": "More words."})
    assert state(machine, source) == "hit"


def as_an_earlier_release_stored_it(cache):
    """It had upstream's flags, no word of setup.py, and for a macro's header, other content."""
    local = LocalCache(cache)
    (manifest,) = local.catalog.scan().manifests.values()
    facts = {name: text for name, text in manifest.source.facts.items() if name != keys.SETUP}
    origin = replace(manifest.source, facts=facts, content=None)
    key = {name: text for name, text in manifest.key.items() if name != keys.SETUP_NVCC}
    local.forget(manifest)
    local.add(replace(manifest, source=origin, key=key), "built")


def test_a_forks_piece_from_an_earlier_release_hits_once_setup_py_has_been_asked(machine, fork):
    source = fork("#define ANSWER 1")
    build(machine, source)
    as_an_earlier_release_stored_it(machine.cache)
    nowhere = f"git+file://{machine.root}/nowhere@{git(source, 'rev-parse', 'HEAD')}"
    assert "nothing is cached" in machine.cli("status", *ASKING, "--source", nowhere, expect=3).err
    shutil.rmtree(machine.root / "out")
    assert build(machine, source) == (1, False)
    assert build(machine, nowhere, "--mode=require") == (1, False)


def test_but_not_if_that_has_flags_of_its_own(machine, fork):
    build(machine, source := fork(flags="'-DANSWER=1'"))
    as_an_earlier_release_stored_it(machine.cache)
    said = machine.cli("explain", *ASKING, "--source", source).out
    assert "it was built without setup.py's own choice of nvcc flags" in said


def test_a_cpp_file_gets_the_flags_for_host_code(machine, fork):
    tuned = f"{SRC}/tuned.cpp"
    calls = {tuned: "int tuned() { return KNOB; }", KERNEL: "void run() { tuned(); }"}
    source = fork("int tuned();\n#define ANSWER tuned()", **calls)
    more = "options['extra_compile_args']['cxx'] = ['-DKNOB=7']\nsetup("
    edit(source / "setup.py", r"setup\(", more)
    edit(source / "setup.py", f"'{UNIT}'", f"'{UNIT}', '{tuned}'")
    assert build(machine, source) == (7, True)
    edit(source / "setup.py", "KNOB=7", "KNOB=8")
    assert state(machine, source) == "miss"


def test_cmakes_build_step_has_the_variables_that_configuring_had(machine, tree):
    """Its compile stops at once, and quotes the value."""
    with_flags(tree, """f'-DOWN={os.getenv("KNOB")}'""")
    append(tree / SRC / "flash.h", '\n#if OWN == 5\n#error it is five\n#endif\n#include "absent"\n')
    lists = f"""
        cmake_minimum_required(VERSION 3.25)
        project(p NONE)
        {FIND}
        fa_cache_flash_attention(ARCHS 80 KERNELS on-demand SOURCE "{tree}")"""
    write(machine.root, {"p/CMakeLists.txt": lists})
    machine.run("env", "KNOB=5", "cmake", "-S", "p", "-B", "b")
    assert "error it is five" in machine.run("cmake", "--build", "b", expect=False).text
