"""A build that no hit could check or repeat is built, is not cached, and says why."""

import hashlib
import shutil
import sys

import psutil
import pytest

from support.machine import part
from support.projects import Parent, append, commit, tiny_call, write

FROM_HEADER = '#include "n.h"\nint tiny_answer(void) { return N; }\n'
IN_BUILD = "target_include_directories(tiny PRIVATE ${CMAKE_BINARY_DIR})\n"
HEADER = "#define N 7\n"


def build(machine, tiny, lists, files=None):
    """What building the project with these lines says, and whether another folder then hits."""
    append(tiny / "CMakeLists.txt", f"{IN_BUILD}{lists}\n")
    commit(tiny, {"src/answer.c": FROM_HEADER, **(files or {})})
    parent = Parent(machine, tiny_call(tiny))
    parent.configure()
    said = parent.build().text
    assert parent.answer() == 7
    # Its own build folder keeps it, as that of any ExternalProject would.
    parent.configure()
    assert "fa-cache: built" not in parent.build().text
    return said, Parent(machine, tiny_call(tiny), name="again").hits()


@pytest.fixture
def url(serve, tmp_path):
    return serve(write(tmp_path / "www", {"n.h": HEADER})).url + "/n.h"


@pytest.mark.parametrize("how", ["by CMake", "by a script", "with a hash"])
def test_a_download_is_cached_only_if_a_hash_pins_it(machine, tiny, url, how):
    pin = f"EXPECTED_HASH SHA256={hashlib.sha256(HEADER.encode()).hexdigest()}"
    fetch = f"import urllib.request as r; r.urlretrieve('{url}', 'n.h')"
    lists = {
        "by CMake": f"file(DOWNLOAD {url} ${{CMAKE_BINARY_DIR}}/n.h)",
        "by a script": f'execute_process(COMMAND "{sys.executable}" -c "{fetch}")',
        "with a hash": f"file(DOWNLOAD {url} ${{CMAKE_BINARY_DIR}}/n.h {pin})",
    }
    said, hits = build(machine, tiny, lists[how])
    assert hits == (how == "with a hash") == ("not cached" not in said)
    assert hits or ("127.0.0.1" in said and "give EXPECTED_HASH, URL_HASH" in said)


@pytest.mark.parametrize("is_pinned", [True, False])
def test_a_clone_is_cached_only_at_a_commit(machine, tiny, tmp_path, is_pinned):
    pin = commit(tmp_path / "dep", {"n.h": HEADER})
    lists = f"""include(FetchContent)
        FetchContent_Declare(dep GIT_REPOSITORY file://{tmp_path}/dep
          GIT_TAG {pin if is_pinned else "main"})
        FetchContent_MakeAvailable(dep)
        target_include_directories(tiny PRIVATE ${{dep_SOURCE_DIR}})"""
    said, hits = build(machine, tiny, lists)
    assert hits == is_pinned == ("git fetched `dep-src` at a branch or a tag" not in said)


def test_a_write_outside_is_not_cached_and_so_happens_each_time(machine, tiny, tmp_path):
    script = f"echo '{HEADER}' > n.h; echo 7 > {tmp_path}/told"
    said, hits = build(
        machine, tiny, "execute_process(COMMAND sh ${CMAKE_SOURCE_DIR}/a.sh)", {"a.sh": script}
    )
    assert f"it wrote {tmp_path}/told, which a hit would not write" in said and not hits
    (tmp_path / "told").unlink()
    Parent(machine, tiny_call(tiny), name="again").build()
    assert (tmp_path / "told").exists()


def test_temporary_files_and_bytecode_are_no_outputs(machine, tiny, tmp_path):
    script = f"""import os, sys, tempfile
sys.dont_write_bytecode = False
sys.path.append("{tmp_path}/tools")
import header
open(tempfile.mkdtemp() + "/left", "w").close()
open("{tmp_path}/brief", "w").close()
os.remove("{tmp_path}/brief")
open("n.h", "w").write(header.TEXT)"""
    write(tmp_path, {"tools/header.py": f"TEXT = {HEADER!r}"})
    lists = f'execute_process(COMMAND "{sys.executable}" ${{CMAKE_SOURCE_DIR}}/a.py)'
    assert build(machine, tiny, lists, {"a.py": script})[1]
    assert (tmp_path / "tools/__pycache__").is_dir()


@pytest.mark.tools
@pytest.mark.parametrize("runs_a_program", [False, True])
def test_with_no_tracer_only_a_project_that_runs_its_toolchain_is_cached(
    machine, tiny, runs_a_program
):
    """A process can have only one tracer, so under strace ours is refused, as on Windows."""
    machine.prefix = [part("strace"), "-f", "--seccomp-bpf", "-etrace=reboot", "-o/dev/null"]
    del machine.env["TINY_BUILDS"]
    lists = "execute_process(COMMAND true)" * runs_a_program
    said, hits = build(machine, tiny, lists, {"src/n.h": HEADER})
    assert hits != runs_a_program
    assert hits or "by execute_process(), and it could not be watched, because ptrace is" in said
    commit(tiny, {"README.md": "Words."})  # which nothing shows to be unread
    assert not Parent(machine, tiny_call(tiny), name="later").hits()


def test_a_program_that_needs_ptrace_itself_still_runs(machine, tiny):
    """As LeakSanitizer does, in any generator that is built with -fsanitize=address."""
    code = '#include <stdio.h>\nint main(void) { puts("enum { N = 7 };"); fflush(0); }'
    lists = """add_executable(generate generate.c)
        target_link_options(generate PRIVATE -fsanitize=leak)
        add_custom_command(OUTPUT n.h COMMAND generate >> n.h)
        target_sources(tiny PRIVATE n.h)"""
    said, hits = build(machine, tiny, lists, {"generate.c": code})
    assert "starts again without being watched, because its program `generate` calls clone" in said
    assert not hits


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_build_that_starts_again_is_cached_only_if_its_source_is_the_same(
    machine, tiny, is_edited
):
    """It starts again since a new step, unknown to Ninja, hides a header of a kept object."""
    append(tiny / "CMakeLists.txt", f"{IN_BUILD}target_include_directories(tiny PRIVATE last)\n")
    commit(tiny, {"src/answer.c": FROM_HEADER, "last/n.h": "#define N 1", "new.h": HEADER})
    parent = Parent(machine, tiny_call(tiny))
    assert parent.make() == 1
    step = "add_custom_target(step sh ${CMAKE_SOURCE_DIR}/a.sh ${CMAKE_SOURCE_DIR})"
    append(tiny / "CMakeLists.txt", f"{step}\nadd_dependencies(tiny step)")
    commit(tiny, {"a.sh": f'cp "$1/new.h" n.h; {f"touch {tiny}/new.h" * is_edited}'})
    assert ("its source changed while it was compiling" in parent.build().text) == is_edited
    assert is_edited or (parent.answer() == 7 and parent.hits())


def test_a_tracer_that_is_killed_does_not_fail_the_build(machine, tiny):
    script = f"""case $(grep TracerPid /proc/$$/status) in
        *[1-9]*) touch $TMPDIR/held; sleep 60; esac
        echo '{HEADER}' > n.h"""
    lists = "add_custom_command(OUTPUT n.h COMMAND sh ${CMAKE_SOURCE_DIR}/a.sh)\n"
    append(tiny / "CMakeLists.txt", f"{IN_BUILD}{lists}target_sources(tiny PRIVATE n.h)")
    commit(tiny, {"src/answer.c": FROM_HEADER, "a.sh": script})
    parent = Parent(machine, tiny_call(tiny))
    parent.configure()
    with machine.start("build", "--request", parent.request) as process:
        while not (machine.temporary / "held").exists():
            assert not psutil.wait_procs([psutil.Process(process.pid)], timeout=0.05)[0]
        family = psutil.Process(process.pid).children(recursive=True)
        (tracer,) = (each for each in family if "watching.tracer" in " ".join(each.cmdline()))
        tracer.kill()
        said = process.communicate()[0]
    assert process.returncode == 0 and "because the tracer was ended" in said
    assert "is not cached" in said and not (machine.cache / "v1").exists()
    shutil.rmtree(machine.cache / "builds")
