"""No variable's value can be read from what a build leaves, and a secret is in none of it."""

import hashlib

import pytest

from fa_cache.util.redaction import is_secret
from support.machine import run
from support.projects import HOST_ONLY, Parent, append, commit, edit_answer, tiny_call

SECRET = "s3cr3t-t0ken"


def holding(text, *folders):
    return run("grep", "-rlF", text, *folders, expect=None).out.split()


def test_a_secret_is_known_by_its_last_word():
    secrets = "MY_TOKEN ARTIFACTORY_PASS AWS_SECRET_ACCESS_KEY PGPASSWORD npm_auth GH_PAT DB_PWD"
    others = "MAX_TOKEN_LEN MAX_TOKENS PWD BYPASS KEY_LENGTH COMPAT MONKEY NUM_KEYS"
    assert all(map(is_secret, secrets.split())) and not any(map(is_secret, others.split()))


def test_a_value_is_stored_as_a_slow_digest_and_a_secret_as_set(machine, tiny):
    append(tiny / "CMakeLists.txt", 'set(a "$ENV{LOGIN} $ENV{MY_PASS} $ENV{MAX_TOKEN_LEN}")')
    commit(tiny)
    call = tiny_call(tiny, f"{HOST_ONLY} -DPASSWORD=hunter2")
    parent = Parent(machine.set(LOGIN="hunter2", MY_PASS="hunter2"), call)
    parent.make()
    machine.cli("publish", "--to", "store")
    machine.cli("lock", "--request", parent.request, "--stores", "store")
    for text in ("hunter2", '"hunter2"', '["hunter2"]'):
        quick = hashlib.sha256(text.encode()).hexdigest()[:12]
        assert not holding(quick, machine.root / "store", machine.root / "fa-cache.lock")
    assert Parent(machine.set(MY_PASS="another"), call).hits()
    assert "its LOGIN differs" in Parent(machine.set(LOGIN="other"), call).configure().text
    del machine.set(LOGIN="hunter2").env["MY_PASS"]
    assert "it was built with MY_PASS" in parent.configure().text


@pytest.mark.parametrize(
    ("value", "reason"),
    [(SECRET, "it contains the value of MY_TOKEN"), ("64", "holds a setting but is named as a")],
)
def test_a_piece_that_a_secret_has_changed_is_not_cached(machine, tiny, value, reason):
    append(tiny / "CMakeLists.txt", 'add_compile_definitions(TEXT="$ENV{MY_TOKEN}")')
    commit(tiny, {"src/answer.c": "const char* text = TEXT; int tiny_answer(void) { return 1; }"})
    parent = Parent(machine.set(MY_TOKEN=value), tiny_call(tiny))
    parent.configure()
    assert reason in parent.build().text and parent.answer() == 1
    assert not (machine.cache / "v1").exists() and not holding(SECRET, machine.cache)


@pytest.mark.parametrize("mode", ["auto", "off"])
def test_a_failed_build_leaves_no_secret(machine, tiny, mode):
    saved = 'CACHE STRING ""' * (mode == "auto")  # with the cache off, that folder is the user's
    append(
        tiny / "CMakeLists.txt",
        f'set(header "Bearer $ENV{{MY_TOKEN}}" {saved})\nmessage(${{header}})',
    )
    edit_answer(tiny, "undeclared")
    parent = Parent(machine.set(MY_TOKEN=SECRET, FA_CACHE_MODE=mode), tiny_call(tiny))
    parent.configure()
    assert SECRET not in parent.build(expect=False).text
    assert not holding(SECRET, machine.root)


@pytest.mark.parametrize(
    "lists",
    [
        "set(name HEAD_DIM)\nset(a $ENV{${name}})",
        'execute_process(COMMAND sh -c "echo $HEAD_DIM")',
        "execute_process(COMMAND python3 -c \"import os; os.getenv('HEAD_DIM')\")",
        "add_executable(make make.c)\nadd_custom_target(run ALL make)",
        "configure_file(config.in config)",
        "execute_process(COMMAND awk -f ${CMAKE_SOURCE_DIR}/a.awk)",
        "execute_process(COMMAND base64 ${CMAKE_SOURCE_DIR}/a.rb)",
    ],
    ids=["a computed name", "sh -c", "python -c", "its own program", "a template", "awk", "any"],
)
def test_a_variable_is_checked_however_it_is_read(machine, tiny, lists):
    append(tiny / "CMakeLists.txt", lists)
    commit(tiny, {"make.c": '#include <stdlib.h>\nint main(void) { getenv("HEAD_DIM"); }'})
    scripts = {"a.awk": 'BEGIN { print ENVIRON["HEAD_DIM"] }', "a.rb": 'puts ENV["HEAD_DIM"]'}
    commit(tiny, {"config.in": "$ENV{HEAD_DIM}", **scripts})
    parent = Parent(machine, tiny_call(tiny))
    assert parent.make() == 42 and parent.hits()
    machine.set(HEAD_DIM=64)
    assert "it was built without HEAD_DIM" in parent.configure().text


def test_the_variables_of_makes_own_rules_are_checked(machine, tiny):
    append(tiny / "CMakeLists.txt", "execute_process(COMMAND make -C ${CMAKE_SOURCE_DIR} a.o)")
    commit(tiny, {"a.c": "int a;"})
    parent = Parent(machine, tiny_call(tiny))
    parent.make()
    machine.set(CPPFLAGS="-DN=5")
    assert "it was built without CPPFLAGS" in parent.configure().text


def test_a_secret_in_an_argument_or_a_url_is_not_kept(machine, tiny):
    lists = 'file(WRITE ${CMAKE_BINARY_DIR}/url "$ENV{MIRROR}")\nif(EXISTS $ENV{MIRROR})\nendif()'
    append(tiny / "CMakeLists.txt", lists)
    commit(tiny)
    call = tiny_call(tiny, f"{HOST_ONLY} UNKEYED_ARGS -DAPI_TOKEN={SECRET}")
    parent = Parent(machine.set(MIRROR="https://bob:hunter2@mirror.invalid"), call)
    assert parent.make() == 42 and parent.hits()
    assert not holding(SECRET, machine.cache) and not holding("hunter2", machine.cache)
