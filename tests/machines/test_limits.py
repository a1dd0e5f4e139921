"""Input past a limit is refused at once, and in little memory."""

import os

import pytest

from support.projects import HOST_ONLY, Parent, tiny_call, write

CAPPED = ["env", "MALLOC_ARENA_MAX=1", "prlimit", "--as=1000000000"]


def nested(depth):
    return "[" * depth + "]" * depth


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"archs={nested(5000)}", "nested too deeply"),
        (f"max-size='{'9' * 400}GB'", "use a number with a unit"),
        (f"archs={'9' * 5000}", "is not valid TOML"),
        (None, "larger than 4 MiB"),
    ],
    ids=["deep", "long size", "long number", "huge"],
)
def test_a_settings_file(machine, text, message):
    path = write(machine.root, {"fa-cache.toml": text or ""}) / "fa-cache.toml"
    if not text:
        os.truncate(path, 10**10)
    machine.prefix = CAPPED
    assert message in machine.cli("list", expect=2).err


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.write_text(nested(10**6)), "is not JSON"),
        (lambda path: path.write_text(f"[{'{},' * 21_000_000}{{}}]"), "more than 5000000 values"),
        (lambda path: os.truncate(path, 10**8), "is longer than"),
    ],
    ids=["deep", "many", "huge"],
)
def test_an_index(machine, store, serve, make, message):
    for index in store.glob("v1/index/*/*"):
        make(index)
    machine.prefix = CAPPED
    assert message in machine.cli("list", serve(store).url).err


def test_a_lock_file_that_would_abort_cmake(machine, tiny):
    write(machine.root, {"deep.lock": f'["]]", {nested(100_000)}]'})
    parent = Parent(machine, tiny_call(tiny, f"LOCK_FILE ../deep.lock {HOST_ONLY}"))
    assert "it is not a lock file" in parent.configure().text
