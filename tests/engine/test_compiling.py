"""A build that is killed, or whose compiler is."""

import time

import psutil
import pytest

from fa_cache.compile import heartbeat
from fa_cache.compile.failures import failure
from fa_cache.target.budget import fit
from support.processes import kill_with_children
from support.projects import HOST_ONLY, Parent, commit, tiny_call

# A second file, whose real compiler is held up for as long as the pipe `hold.h` exists.
SLOW = """
target_sources(tiny PRIVATE src/slow.c)
set_property(SOURCE src/slow.c PROPERTY INCLUDE_DIRECTORIES $ENV{TMPDIR})
"""
SLOW_CODE = """
#if __has_include("hold.h")
#include "hold.h"
#endif
int slow;
"""


@pytest.fixture
def held_build(machine, tiny):
    """A running `fa-cache build` with one file compiled, and the compiler that has the other."""
    lists = (tiny / "CMakeLists.txt").read_text() + SLOW
    commit(tiny, {"CMakeLists.txt": lists, "src/slow.c": SLOW_CODE})
    machine.run("mkfifo", "tmp/hold.h")
    parent = Parent(machine.set(MAX_JOBS=2), tiny_call(tiny, HOST_ONLY))
    parent.configure()
    with machine.start("build", "--request", parent.request) as process:
        next(line for line in process.stdout if "answer.c" in line)
        family = psutil.Process(process.pid)
        for _ in range(600):
            compilers = [p for p in family.children(recursive=True) if p.name() == "cc1"]
            # Ninja prints a finished file before it records it.
            records = machine.cache.glob("builds/*/build/.ninja_deps")
            if compilers and any(b"answer.c" in path.read_bytes() for path in records):
                break
            time.sleep(0.05)
        yield parent, process, compilers[0]


def test_a_killed_build_compiles_only_what_is_left_even_in_another_folder(
    machine, tiny, held_build
):
    _, process, _ = held_build
    kill_with_children(process)
    (machine.temporary / "hold.h").unlink()
    parent = Parent(machine, tiny_call(tiny, HOST_ONLY), name="elsewhere")
    parent.configure()
    said = parent.build().text
    assert "slow.c" in said and "answer.c" not in said
    assert parent.answer() == 42


def test_a_compiler_that_outlived_its_build_is_ended_before_the_next_starts(machine, held_build):
    parent, process, compiler = held_build
    process.kill()
    process.wait()
    (machine.temporary / "hold.h").unlink()
    assert compiler.is_running() and "left by a killed build" in parent.build().text
    assert not compiler.is_running() or compiler.status() == psutil.STATUS_ZOMBIE
    assert parent.answer() == 42


def test_the_real_error_is_shown_whatever_words_are_near_it(machine, tiny):
    noise = '#warning "no error here"\n' * 40
    code = 'int f(void) { return g("out of memory: Killed", undeclared); }'
    commit(tiny, {"src/answer.c": noise + code})
    parent = Parent(machine.set(CFLAGS="-Wno-error"), tiny_call(tiny))
    parent.configure()
    said = parent.build(expect=False).text
    assert "undeclared (first use" in said and "lack of memory" not in said


def test_a_failed_step_is_quoted_and_not_the_steps_beside_it(tmp_path):
    printed = ["FAILED: made.c", "python make.py", "KeyError: 7", "[2/3] b", *["warning"] * 40]
    error = failure("compiling", printed, 1, budget=fit(1, 1), log_file=tmp_path, labels={})
    assert "KeyError: 7" in error.cause and "warning" not in error.cause


def test_a_long_file_shows_a_sign_of_life(held_build, monkeypatch, capsys):
    monkeypatch.setattr(heartbeat, "SECONDS", 0.1)
    _, process, compiler = held_build
    said = ""
    with heartbeat.heartbeat(process.pid, "compiling"):
        while "\n" not in said:
            time.sleep(0.05)
            said += capsys.readouterr().err
    compiler.kill()
    assert said.startswith("fa-cache: still compiling slow.c, after")


@pytest.mark.quick
def test_a_terminated_build_takes_its_compilers_with_it(held_build):
    _, process, compiler = held_build
    process.terminate()
    assert "interrupted" in process.communicate()[0]
    gone, alive = psutil.wait_procs([compiler], timeout=5)
    assert gone or alive[0].status() == psutil.STATUS_ZOMBIE


def test_a_compiler_killed_as_for_memory_gets_a_message_that_says_so(held_build):
    _, process, compiler = held_build
    compiler.kill()  # what the kernel's OOM killer does
    said = process.communicate()[0]
    assert process.returncode == 1
    assert "for lack of memory" in said and "MAX_JOBS=1" in said and "Killed" in said
