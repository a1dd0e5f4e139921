"""A miss builds from its own copy of the source, which is fixed and which it may write to."""

import os
import shutil

import pytest

from fa_cache.util import files
from support.projects import (
    HOST_ONLY,
    Parent,
    append,
    commit,
    edit_answer,
    git,
    tiny_call,
    tiny_repository,
    write,
)

FROM_HEADER = '#include "{}"\nint tiny_answer(void) {{ return N; }}\n'


def state(folder):
    return {name: (folder / name).lstat().st_mtime_ns for name in files.walk(folder)}


def run_once(tiny, machine, command, when="PRE_LINK"):
    """Has the project's first build run a shell command. `$PWD` there is its build folder."""
    script = write(machine.root, {"once.sh": f"rm $0; {command}"}) / "once.sh"
    step = f'sh -c "test ! -e {script} || sh {script}" VERBATIM'
    append(tiny / "CMakeLists.txt", f"add_custom_command(TARGET tiny {when} COMMAND {step})\n")
    commit(tiny)


@pytest.mark.integration
def test_the_project_can_write_and_run_git_in_a_subfolder_of_a_linked_worktree(machine, tmp_path):
    outer = tmp_path / "outer"
    shutil.rmtree(tiny_repository(outer / "libs/tiny") / ".git")
    append(
        outer / "libs/tiny/CMakeLists.txt",
        """execute_process(COMMAND git describe --tags --dirty COMMAND_ERROR_IS_FATAL ANY
          OUTPUT_VARIABLE tag WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
        file(WRITE "${PROJECT_SOURCE_DIR}/src/tag.h" "#define N ${tag}")
        execute_process(COMMAND git tag mine WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")""",
    )
    commit(outer, {"libs/tiny/src/answer.c": FROM_HEADER.format("tag.h"), "docs/a.md": "Words."})
    git(outer, "tag", "7")
    git(outer, "worktree", "add", "--quiet", tmp_path / "worktree")
    before = state(outer), state(tmp_path / "worktree")
    assert Parent(machine, tiny_call(tmp_path / "worktree/libs/tiny")).make() == 7
    assert (state(outer), state(tmp_path / "worktree")) == before


def test_what_is_not_copied_is_still_in_reach_and_checked(machine, tiny):
    """A build folder in the source is not source, but a project may use what is in it."""
    commit(tiny, {"src/answer.c": FROM_HEADER.format("../dep-build/n.h")})
    write(tiny, {"dep-build/CMakeFiles/a": "", "dep-build/n.h": "#define N 1"})
    os.mkfifo(tiny / "dep-build/pipe")
    assert Parent(machine, tiny_call(tiny)).make() == 1
    write(tiny, {"dep-build/n.h": "#define N 2"})
    assert "dep-build/n.h" in Parent(machine, tiny_call(tiny), name="again").configure().text


def test_an_edit_during_a_build_that_is_then_interrupted_reaches_no_piece(machine, tiny):
    edit = f"sed -i.bak s/42/666/ {tiny}/src/answer.c; rm CMakeFiles/tiny.dir/src/*.o; exit 1"
    run_once(tiny, machine, edit)
    parent = Parent(machine, tiny_call(tiny))
    parent.configure()
    parent.build(expect=False)
    (copy,) = machine.cache.glob("builds/*/source/**/answer.c")
    assert "666" in (tiny / "src/answer.c").read_text() and "666" not in copy.read_text()
    (tiny / "src/answer.c.bak").replace(tiny / "src/answer.c")
    assert parent.answer() == 42 and Parent(machine, tiny_call(tiny), name="again").hits()


@pytest.mark.parametrize("ending", ["exit 1", "true"], ids=["interrupted", "finished"])
def test_a_dependency_that_is_replaced_during_a_build_is_not_mixed_in(machine, tiny, ending):
    """The new file is the older one, so Ninja alone would not compile again."""
    write(machine.root, {"new.h": "#define N 2", "dep/n.h": "#define N 1"})
    commit(tiny, {"src/answer.c": FROM_HEADER.format("n.h")})
    run_once(tiny, machine, f"mv {machine.root}/new.h {machine.root}/dep/n.h; {ending}")
    parent = Parent(machine.set(CPATH=machine.root / "dep"), tiny_call(tiny))
    parent.configure()
    said = parent.build(expect=None).text
    assert ending == "exit 1" or "n.h changed while it was compiling" in said
    assert parent.answer() == 2


def test_a_failed_build_keeps_nothing_that_it_found_in_another_environment(machine, tiny):
    lists = 'find_path(DEP n.h REQUIRED)\ntarget_include_directories(tiny PRIVATE "${DEP}")'
    append(tiny / "CMakeLists.txt", lists)
    commit(tiny, {"src/answer.c": FROM_HEADER.format("n.h")})
    write(machine.root, {"old/include/n.h": "#error too old", "new/include/n.h": "#define N 2"})
    parent = Parent(machine.set(CMAKE_PREFIX_PATH=machine.root / "old"), tiny_call(tiny))
    parent.configure()
    # The error names the file that the user has, and not its copy.
    assert f"from {tiny}/src/answer.c" in parent.build(expect=False).text
    machine.set(CMAKE_PREFIX_PATH=machine.root / "new")
    assert parent.make() == 2


def patch_for(tiny, value):
    edit_answer(tiny, value)
    text = git(tiny, "diff") + "\n"
    git(tiny, "checkout", ".")
    return text


@pytest.mark.parametrize("mode", ["auto", "off"])
def test_patches_change_the_copy_alone_and_are_watched(machine, tiny, mode):
    parent = Parent(
        machine.set(FA_CACHE_MODE=mode), tiny_call(tiny, f"PATCHES a.patch {HOST_ONLY}")
    )
    write(parent.source, {"a.patch": patch_for(tiny, 7)})
    assert parent.make() == 7
    write(parent.source, {"a.patch": patch_for(tiny, 8)})
    assert parent.answer() == 8 and git(tiny, "status", "--porcelain") == ""
    write(parent.source, {"a.patch": patch_for(tiny, 9).replace("return 42", "return 41")})
    assert "a.patch does not apply" in parent.build(expect=False).text


def test_off_compiles_only_what_changed_even_if_the_project_writes_its_sources(machine, tiny):
    lists = 'file(WRITE "${PROJECT_SOURCE_DIR}/src/made.c" "int made;")\n'
    append(tiny / "CMakeLists.txt", lists + "target_sources(tiny PRIVATE src/made.c)")
    parent = Parent(machine.set(FA_CACHE_MODE="off"), tiny_call(tiny, f"{HOST_ONLY} -Werror=dev"))
    assert parent.make() == 42
    edit_answer(tiny, 7)
    said = parent.build().text
    assert "answer.c" in said and "made.c" not in said and parent.answer() == 7
    assert "no work to do" in parent.build().text


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_a_checkout_of_another_user_says_why_it_misses_and_still_builds(machine, tiny, store):
    edit_answer(tiny, 7)
    commit(tiny)
    machine.run("chown", "-R", "54321", tiny)
    parent = Parent(machine.set(FA_CACHE_STORES=store), tiny_call(tiny))
    assert "safe.directory" in parent.configure().text and parent.answer() == 7


@pytest.mark.integration
def test_neighbours_that_it_names_are_copies_that_it_may_install_and_change(machine, tmp_path):
    """The cache is in one of them, and another is above the folder that holds both projects."""
    tiny = tiny_repository(machine.root / "libs/tiny")
    lists = """file(COPY ../common DESTINATION "${CMAKE_BINARY_DIR}")
        file(REMOVE "${CMAKE_BINARY_DIR}/common/old.h")
        cmake_path(GET PROJECT_SOURCE_DIR PARENT_PATH top)
        file(WRITE "${top}/made/m.h" "#define M 2")
        file(REMOVE_RECURSE "${PROJECT_SOURCE_DIR}/out/mine")
        install(FILES ../LICENSE DESTINATION share)"""
    append(tiny / "CMakeLists.txt", lists)
    code = '#include "../../made/m.h"\n' + FROM_HEADER.format("../../../../high/n.h")
    commit(tiny, {"src/answer.c": code})
    theirs = ["common/old.h", "made/other.h", "LICENSE", "tiny/out/mine", "tiny/out/CMakeFiles/a"]
    write(tiny.parent, dict.fromkeys(theirs, "theirs"))
    write(tmp_path, {"high/n.h": "#define N 3 * M"})
    machine.set(FA_CACHE_DIR=tmp_path / "high/cache")
    before, parent = state(tiny.parent), Parent(machine, tiny_call(tiny))
    assert parent.make() == 6 and state(tiny.parent) == before
    assert not (parent.request / "install/share/LICENSE").is_symlink()
    assert Parent(machine, tiny_call(tiny), name="again").hits()


def test_a_resumed_build_has_the_ignored_files_of_now(machine, tiny):
    commit(tiny, {".gitignore": ".n.h", "src/answer.c": FROM_HEADER.format(".n.h")})
    parent = Parent(machine, tiny_call(tiny))
    parent.configure()
    assert ".n.h: No such file" in parent.build(expect=False).text
    write(tiny, {"src/.n.h": "#define N 2"})
    assert parent.answer() == 2


def test_a_folder_that_became_a_link_keeps_its_files(machine, tiny, tmp_path):
    commit(tiny, {"notes/a.txt": ""})
    parent = Parent(machine, tiny_call(tiny))
    parent.make()
    (tiny / "notes").symlink_to((tiny / "notes").rename(tmp_path / "notes"))
    edit_answer(tiny, 7)
    assert parent.answer() == 7 and (tmp_path / "notes/a.txt").exists()


def test_a_header_behind_a_link_is_never_touched(machine, tiny, tmp_path):
    outside = write(tmp_path / "outside", {"n.h": "#define N 1"})
    (tiny / "src/linked").symlink_to(outside)
    commit(tiny, {"src/answer.c": FROM_HEADER.format("linked/n.h")})
    parent = Parent(machine, tiny_call(tiny))
    assert parent.make() == 1
    append(tiny / "CMakeLists.txt", "message(FATAL_ERROR stop)")
    parent.build(expect=False)
    before = state(write(outside, {"n.h": "#define N 2"}))
    git(tiny, "checkout", "CMakeLists.txt")
    assert parent.answer() == 2 and state(outside) == before
