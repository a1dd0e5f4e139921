"""Files with odd names or times: they stay text, and edits are still noticed."""

import os
import sys
import time

import pytest

from support.projects import (
    HOST_ONLY,
    Parent,
    append,
    commit,
    commit_copy_of_fa_cache,
    edit_answer,
    git,
    tiny_call,
    write,
)

ODD_NAMES = ["a|b.md", "a\\b.md", "Icon\r", "caf\udce9.txt", 'a#b $x "q" ${y} é:*?.md', "a[b;c"]
generators = pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])


def rests(parent):
    return "Configuring done" not in parent.build().text


@generators
def test_no_name_or_time_stops_a_build_or_hides_an_edit(machine, tiny, generator):
    append(tiny / "CMakeLists.txt", "install(DIRECTORY docs DESTINATION share)")
    code = '#include "a|b[.h"\nint tiny_answer(void) { return N; }'
    odd = {f"docs/{name}": "" for name in ODD_NAMES if "\\" not in name and ";" not in name}
    commit(tiny, {**dict.fromkeys(ODD_NAMES, ""), **odd, "src/answer.c": code})
    header = write(tiny, {"src/a|b[.h": "#define N 1"}) / "src/a|b[.h"
    os.utime(tiny / "CMakeLists.txt", (time.time() + 3600,) * 2)
    os.utime(header, (1e9, 1e9))
    parent = Parent(machine, tiny_call(tiny), generator=generator)
    assert parent.make() == 1 and rests(parent)
    header.write_text("#define N 2")
    os.utime(header, (1e9, 1e9))
    assert parent.answer() == 2 and rests(parent)


@generators
def test_a_hit_becomes_a_miss_within_one_parallel_build(machine, tiny, store, generator):
    made = "add_custom_target(made COMMAND ${CMAKE_COMMAND} -E touch made.txt)"
    call = f"{made}\n{tiny_call(tiny, f'{HOST_ONLY} DEPENDS made')}"
    parent = Parent(machine.set(FA_CACHE_STORES=store), call, generator=generator)
    assert parent.make() == 42 and parent.hit
    (tiny / "src/new").mkdir()
    parent.build()
    write(tiny, {"src/tiny.h": '#include "../include/tiny.h"'})
    parent.build("--parallel", "4")
    assert (machine.builds, (parent.folder / "made.txt").exists()) == (1, True)


@pytest.mark.parametrize("extra", ["", "LOCK_FILE ../fa-cache.lock"], ids=["engine", "lock"])
@pytest.mark.tools
def test_make_configures_again_before_it_reads_any_target(machine, tiny, store, extra):
    call = f"{tiny_call(tiny, f'{extra} {HOST_ONLY}')}\nadd_custom_target(unrelated)"
    parent = Parent(machine.set(FA_CACHE_STORES=store), call, generator="Unix Makefiles")
    parent.configure()
    machine.cli("lock", "--request", parent.request)
    assert parent.make() == 42 and rests(parent)
    edit_answer(tiny, 7)
    parent.build("--target", "unrelated")
    assert not parent.hit


def test_a_lock_file_notices_a_new_file_in_an_ignored_folder(machine, tiny):
    commit(tiny, {".gitignore": "made/", "made/build.log": ""})
    parent = Parent(machine, tiny_call(tiny, f"LOCK_FILE ../fa-cache.lock {HOST_ONLY}"))
    parent.make()
    machine.set(FA_CACHE_STORES=machine.root / "store").cli("publish")
    machine.cli("lock", "--request", parent.request, "--stores", "store")
    assert "not using" not in parent.configure().text
    write(tiny, {"made/config.h": ""})
    assert "has uncommitted changes" in parent.build().text


def test_a_hit_works_in_a_build_folder_that_can_have_no_output(machine, tiny, store):
    parent = Parent(machine.set(FA_CACHE_STORES=store), tiny_call(tiny), name="c#")
    assert parent.make() == 42 and rests(parent)


def test_a_module_that_has_moved_is_found_again(machine, tiny, store):
    commit_copy_of_fa_cache(machine.root / "here")
    places = f"{machine.root}/here/cmake {machine.root}/there/cmake"
    find = f"find_package(FaCache REQUIRED PATHS {places} NO_DEFAULT_PATH)"
    machine.set(FA_CACHE_STORES=store, FA_CACHE_PYTHON=sys.executable)
    parent = Parent(machine, tiny_call(tiny), adopt=find)
    parent.configure()
    (machine.root / "here").rename(machine.root / "there")
    assert parent.answer() == 42


def test_a_configure_that_failed_is_not_forgotten(machine, tiny, store):
    parent = Parent(machine.set(FA_CACHE_STORES=store, FA_CACHE_MODE="require"), tiny_call(tiny))
    assert parent.make() == 42
    edit_answer(tiny, 7)
    parent.configure(expect=False)
    assert "compiling is not allowed" in parent.build(expect=False).text


def test_a_source_that_never_stops_changing_is_built_all_the_same(machine, tiny):
    call = f'{tiny_call(tiny, f"{HOST_ONLY} INPUTS src")}\nfile(APPEND "{tiny}/out.txt" more)'
    parent = Parent(machine, call)
    parent.configure()
    assert "a source keeps changing" in parent.build().text


def test_a_closed_folder_in_a_source_is_passed_over(machine, tiny):
    (tiny / "private").mkdir(0)
    assert Parent(machine.unprivileged(), tiny_call(tiny)).make() == 42


def test_a_lock_file_serves_odd_names_in_any_locale_and_notices_edits(machine, tiny):
    append(tiny / "CMakeLists.txt", "install(DIRECTORY docs/ DESTINATION include)")
    commit(tiny, {"docs/résumé.txt": "", "docs/a[b": "", "a|b.md": ""})
    call = tiny_call(tiny, f"LOCK_FILE ../fa-cache.lock {HOST_ONLY}")
    builder = Parent(machine.set(FA_CACHE_STORES=machine.root / "store"), call)
    builder.make()
    machine.cli("publish")
    machine.cli("lock", "--request", builder.request)
    os.utime(tiny / "a|b.md", (time.time() + 3600,) * 2)
    parent = Parent(machine.set(LC_ALL="C"), call, name="a[b]")
    assert "fa-cache.lock" in parent.configure().text and not (parent.request / "watched").exists()
    assert parent.answer() == 42 and rests(parent)
    (header := parent.request / "install/include/tiny.h").write_text("edited")
    assert parent.hits() and header.read_text() != "edited"
    edit_answer(tiny, 7)
    assert parent.answer() == 7
    git(tiny, "checkout", ".")
    assert parent.answer() == 42
