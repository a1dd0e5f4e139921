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
