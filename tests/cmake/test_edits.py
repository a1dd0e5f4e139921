"""A miss after an edit compiles only what the edit touches, and gives what a fresh build would."""

import re
from pathlib import Path

import pytest

from support.machine import part
from support.projects import HOST_ONLY, Parent, append, commit, edit_answer, tiny_call, write

# A second library, of a plain file and one each that are made while configuring and building.
OTHER = """
file(WRITE "${PROJECT_SOURCE_DIR}/src/configured.c" "int configured;")
add_custom_command(OUTPUT built.c
  COMMAND sh "${PROJECT_SOURCE_DIR}/make.sh" "${PROJECT_SOURCE_DIR}")
add_library(other SHARED src/other.c src/configured.c built.c)
target_include_directories(tiny PRIVATE first second "${CMAKE_BINARY_DIR}")
install(TARGETS other)
"""
FILES = {
    "src/other.c": "int other;",
    "make.sh": 'cat "$1/text" > built.c',
    "text": "int built;",
    "second/n.h": "#define N 1",
    "src/answer.c": "#include <n.h>\nint tiny_answer(void) { return N; }\n",
}


def compiled(parent, expect=0):
    return set(re.findall(r"%\] (\S+)", parent.build(expect=expect).text))


def test_each_kind_of_edit_compiles_what_depends_on_it(machine, tiny):
    append(tiny / "CMakeLists.txt", OTHER)
    commit(tiny, FILES)
    parent = Parent(machine, tiny_call(tiny))
    assert parent.make() == 1
    lists = (tiny / "CMakeLists.txt").read_text() + "target_sources(other PRIVATE src/new.c)\n"
    in_the_build = 'file(WRITE "${PROJECT_SOURCE_DIR}/first/n.h" "#define N 5")\n'
    for edit, files, answer in [
        ({"second/n.h": "#define N 2"}, {"answer.c"}, 2),
        ({"text": "int built = 1;"}, {"built.c"}, 2),  # which no rule declares
        ({"CMakeLists.txt": lists, "src/new.c": "int new;"}, {"new.c"}, 2),
        ({"CMakeLists.txt": lists + in_the_build}, {"answer.c"}, 5),  # each of these hides the last
        ({"include/n.h": "#define N 3"}, {"answer.c"}, 3),
    ]:
        commit(tiny, edit)
        assert (compiled(parent), parent.answer()) == (files, answer), edit


def test_a_mistake_costs_no_finished_object(machine, tiny):
    append(tiny / "CMakeLists.txt", OTHER)
    lists = (tiny / "CMakeLists.txt").read_text()
    commit(tiny, FILES)
    parent = Parent(machine, tiny_call(tiny))
    parent.make()
    for mistake in ({"CMakeLists.txt": f"{lists}no_such()"}, {"second/n.h": "#include <new.h>"}):
        write(tiny, {"CMakeLists.txt": lists, **mistake})
        assert compiled(parent, expect=False) <= {"answer.c"}
    write(tiny, {"second/new.h": "#define N 4"})
    assert (compiled(parent), parent.answer()) == ({"answer.c"}, 4)


def test_a_file_that_no_compiler_reports_is_not_overlooked(machine, tiny):
    code = """asm(".data; number: .incbin \\"" FOLDER "/number\\"; .text");
        extern char number[] __attribute__((visibility("hidden")));
        int tiny_answer(void) { return number[0] - '0'; }"""
    append(tiny / "CMakeLists.txt", 'add_compile_definitions(FOLDER="${CMAKE_SOURCE_DIR}")')
    commit(tiny, {"src/answer.c": code, "number": "1"})
    parent = Parent(machine, tiny_call(tiny))
    assert parent.make() == 1
    commit(tiny, {"number": "2"})
    assert parent.answer() == 2


FROM_HEADER = '#include "made.h"\nint tiny_answer(void) { return N; }'
MADE = """target_sources(tiny PRIVATE made.h)
    target_include_directories(tiny PRIVATE ${CMAKE_BINARY_DIR})"""
# Projects whose answer is the @ in one file, by a way that they do not declare to Ninja.
UNDECLARED = {
    "a generator that it builds": (
        f"""add_executable(gen gen.c)
        add_custom_command(OUTPUT made.h COMMAND gen > made.h)\n{MADE}""",
        FROM_HEADER,
        {"gen.c": '#include <stdio.h>\nint main(void) { puts("#define N @"); }'},
    ),
    "an archive that a flag links": (
        """add_library(part STATIC part.c)
        add_dependencies(tiny part)
        target_link_options(tiny PRIVATE
          "LINKER:--whole-archive,$<TARGET_FILE:part>,--no-whole-archive")""",
        "int part(void); int tiny_answer(void) { return part(); }",
        {"part.c": "int part(void) { return @; }"},
    ),
    "a generated file of flags": (
        """configure_file(flags flags)
        target_compile_options(tiny PRIVATE @${CMAKE_BINARY_DIR}/flags)""",
        "int tiny_answer(void) { return N; }",
        {"flags": "-DN=@"},
    ),
    "a step that appends": (
        f"""add_custom_target(more COMMAND echo +1 >> made.h BYPRODUCTS made.h)
        add_dependencies(tiny more)\n{MADE}""",
        'int tiny_answer(void) { return\n#include "n.h"\n#include "made.h"\n-1; }',
        {"src/n.h": "@"},
    ),
}


@pytest.mark.parametrize("how", UNDECLARED)
def test_an_edit_reaches_what_ninja_does_not_know_to_depend_on_it(machine, tiny, how):
    lists, code, edited = UNDECLARED[how]
    append(tiny / "CMakeLists.txt", lists)
    for answer in (1, 2):
        files = {name: text.replace("@", str(answer)) for name, text in edited.items()}
        commit(tiny, {"src/answer.c": code, **files})
        assert Parent(machine, tiny_call(tiny)).make() == answer


@pytest.mark.parametrize("made", ["${CMAKE_SOURCE_DIR}/second/n.h", "n.h"], ids=["edits", "hides"])
def test_a_new_step_that_changes_a_header_unknown_to_ninja_is_not_overlooked(machine, tiny, made):
    append(tiny / "CMakeLists.txt", "include_directories(${CMAKE_BINARY_DIR} second)\n")
    commit(tiny, {**FILES, "other.h": "#define N 2"})
    parent = Parent(machine, tiny_call(tiny))
    assert parent.make() == 1
    step = f"add_custom_target(step cp ${{CMAKE_SOURCE_DIR}}/other.h {made})"
    append(tiny / "CMakeLists.txt", f"{step}\nadd_dependencies(tiny step)")
    assert parent.answer() == 2


def test_a_header_that_only_had_to_exist_is_not_overlooked(machine, tiny):
    code = 'int tiny_answer(void) { return\n#if __has_include("fast.h")\n1 +\n#endif\n1; }'
    commit(tiny, {"src/answer.c": code})
    parent = Parent(machine, tiny_call(tiny))
    assert parent.make() == 1
    commit(tiny, {"src/fast.h": ""})
    assert parent.answer() == 2
    (tiny / "src/fast.h").unlink()
    assert parent.make("-DFA_CACHE_STORES=none") == 1


@pytest.mark.tools
@pytest.mark.parametrize("name", ["ccache", "sccache"])
def test_another_machine_gets_the_other_objects_from_the_launcher(machines, tiny, tmp_path, name):
    launcher = Path(part("FA_TEST_PEERS"), "bin", name)
    append(tiny / "CMakeLists.txt", "add_library(other SHARED src/other.c)\ninstall(TARGETS other)")
    commit(tiny, {"src/other.c": "#include <stdio.h>\nint other;"})
    shared = {"CCACHE_DIR": tmp_path / "objects", "SCCACHE_DIR": tmp_path / "objects"}
    shared |= {"SCCACHE_SERVER_UDS": tmp_path / "s", "SCCACHE_IDLE_TIMEOUT": 60, "CFLAGS": "-g"}
    call = tiny_call(tiny, f"{HOST_ONLY} -DCMAKE_C_COMPILER_LAUNCHER={launcher}")
    first, second = machines("first", **shared), machines("second", **shared)
    try:
        assert Parent(first, call).make() == 42
        commit(tiny, {"README.md": "Words."})
        assert Parent(first, call, name="words").hits()
        edit_answer(tiny, 7)
        first.run(launcher, "--zero-stats")
        assert Parent(second, call).make() == 7
        stats = second.run(launcher, "--show-stats").text
        assert re.search(r"(Cache hits|Hits:) 1 .*(Cache misses|Misses:) 1 ", stats), stats
        # The launcher looked for this one out of our sight.
        commit(tiny, {"include/stdc-predef.h": ""})
        assert not Parent(second, call, name="header").hits()
    finally:
        first.run(launcher, "--stop-server", expect=None)


@pytest.mark.tools
@pytest.mark.nvcc
@pytest.mark.parametrize("name", ["ccache", pytest.param("sccache", marks=pytest.mark.slow)])
def test_a_launcher_gives_no_stale_object(machine, tiny, tmp_path, name):
    launcher = Path(part("FA_TEST_PEERS"), "bin", name)
    lists = """cmake_minimum_required(VERSION 3.25)
        project(tiny CUDA)
        add_library(tiny SHARED answer.cu)
        target_include_directories(tiny PRIVATE first second)
        target_compile_options(tiny PRIVATE "SHELL:--options-file ${CMAKE_SOURCE_DIR}/flags")
        install(TARGETS tiny)
        install(DIRECTORY include DESTINATION .)"""
    code = '#ifndef __CUDA_ARCH__\n#include "n.h"\nextern "C" int tiny_answer() { return N + M; }'
    commit(tiny, {"CMakeLists.txt": lists, "answer.cu": f"{code}\n#endif", "flags": "-DM=0"})
    machine.set(CCACHE_DIR=tmp_path / "objects", SCCACHE_DIR=tmp_path / "objects")
    machine.set(SCCACHE_SERVER_UDS=tmp_path / "s", SCCACHE_IDLE_TIMEOUT=60)
    call = tiny_call(tiny, f"CMAKE_ARGS -DCMAKE_CUDA_COMPILER_LAUNCHER={launcher}")
    try:
        for edit, answer in [
            ({"second/n.h": "#define N 1"}, 1),
            ({"second/n.h": "#define N 2"}, 2),  # which only the host's pass sees
            ({"first/n.h": "#define N 3"}, 3),
            ({"flags": "-DM=1"}, 4),
        ]:
            commit(tiny, edit)
            assert Parent(machine, call).make() == answer, edit
    finally:
        machine.run(launcher, "--stop-server", expect=None)
