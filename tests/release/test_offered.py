"""The flags, JSON fields, CMake keywords, Python functions and C API of a release."""

import re
import shutil
import sys

import pytest

from support.machine import REPOSITORY, part
from support.projects import write
from support.release import DEMO, still_offered

LIST_FLAGS = """
import json
from fa_cache.cli.main import build_parser
commands = build_parser()._subparsers._group_actions[0].choices
print(json.dumps([
    f"{name} {flag} takes {action.nargs}"
    for name, parser in commands.items()
    for action in parser._actions
    for flag in action.option_strings or [action.metavar]
]))
"""
COMMANDS = [
    ["fetch", *DEMO],
    ["build", *DEMO],
    ["status", *DEMO],
    ["explain", *DEMO, "--target", "glibc=2.12,driver=470"],
    ["lock", *DEMO],
    ["wheel", *DEMO, "--python", "{torch}"],
    ["install", *DEMO, "--python", "venv"],
    ["publish", "--dir", "{cache}", "--to", "published"],
    ["list", "store"],
    ["verify", "store"],
    ["copy", "store", "mirror"],
    ["prune", "store", "--keep-commits", "0", "--dry-run"],
    ["index", "store"],
    ["matrix", "matrix.toml"],
    ["matrix", "matrix.toml", "--github"],
    ["matrix", "nothing-to-build.toml", "--run"],
    ["keygen", "name"],
    ["doctor"],
    ["cmake-dir"],
]


def test_every_command_and_flag(release, machine):
    then, now = (machine.run(p, "-c", LIST_FLAGS).json for p in (release.python, sys.executable))
    assert "prune --keep-commits takes None" in then
    assert still_offered(then) - set(now) == set()


def fields(value, path=""):
    """Each path in a JSON document, with the type that is there."""
    found = {f"{path} is {type(value).__name__}"}
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else (("[]", item) for item in value)
        found.update(*(fields(item, f"{path}/{name}") for name, item in items))
    return found


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: " ".join(command[:3]))
def test_every_json_field(latest, machines, command):
    """The latest release has passed this against each earlier one, so it stands for them all."""
    torch = part("FA_TEST_TORCH_PYTHON")
    arguments = [word.format(torch=torch, cache=latest.cache) for word in command]

    def prepared(name):
        machine = machines(name, FA_CACHE_STORES="store").without_compiler()
        shutil.copytree(latest.store, machine.root / "store")
        (machine.cache / "sources").mkdir(parents=True)
        for source in latest.cache.glob("sources/sdist-*/"):
            (machine.cache / "sources" / source.name).symlink_to(source)
        matrix = 'rocm = 99.0\narchs = "gfx942"\nkernels = "demo"'
        write(machine.root, {"matrix.toml": matrix, "nothing-to-build.toml": matrix})
        if "venv" in command:
            machine.environment_with_torch()
        return machine

    then = latest.cli(prepared("then"), *arguments, "--json").json
    now = prepared("now").cli(*arguments, "--json").json
    assert then and still_offered(fields(then)) - fields(now) == set()


def test_the_framework_of_these_tests_uses_every_cmake_function_and_keyword(release, latest):
    """So test_stored.py, which configures it, shows that each is still taken."""
    used = (latest.framework / "CMakeLists.txt").read_text()
    functions = sorted(release.package.glob("cmake/fa_cache_*.cmake"))
    assert len(functions) >= 4
    for path in functions:
        header = re.search(rf"^{path.stem}\((.*?)\)$", path.read_text(), re.S | re.M)[1]
        keywords = set(re.findall(r"[A-Z_]{2,}", re.sub("#.*", "", header)))
        calls = " ".join(re.findall(rf"^{path.stem}\((.*?)\)$", used, re.S | re.M))
        assert keywords and keywords - set(calls.split()) == set()


def test_every_python_function(release, latest, user):
    user.cli("fetch", *DEMO, "--stores", latest.store, "--out", "out")
    names = user.run(release.python, "-c", "import fa_cache; print(*fa_cache.__all__)").out.split()
    code = (
        f"from fa_cache import {', '.join(names)}; print(library_dir(), include_dir(), cmake_dir())"
    )
    folders = [user.root / "out/lib", user.root / "out/include", REPOSITORY / "cmake"]
    assert user.run(sys.executable, "-c", code).out.split() == list(map(str, folders))


def c_program(header):
    """Prints each constant and each field's place, and the answer to a call that lacks a field."""
    header = re.sub(r"/\*.*?\*/", "", header, flags=re.S)
    numbers = re.findall(r"(FA_\w+) = ", header)
    for body, struct in re.findall(r"typedef struct \w+ \{(.*?)\} (\w+);", header, re.S):
        for field in re.findall(r"(\w+)[,;]", body):
            numbers += [f"offsetof({struct}, {field})", f"sizeof((({struct}*)0)->{field})"]
    functions = re.findall(r"^(fa_status|const char\*) (fa_\w+)(\(.*?\));", header, re.S | re.M)
    return "\n".join(
        [
            "#include <fa_kernels.h>",
            "#include <stdio.h>",
            *(f"{result} (*use_{name}){takes} = {name};" for result, name, takes in functions),
            "int main(void) {",
            *(f'printf("{number} = %d\\n", (int){number});' for number in numbers),
            "fa_attention call = {sizeof call, FA_FP16, 1, 1, 1, 4, 3, 64};",
            "int status = fa_forward(&call, NULL, 0, NULL);",
            'printf("%d %s", status, fa_last_error());',
            "}\n",
        ]
    )


def test_its_c_programs_compile_and_run_as_they_did(release, machine, demo):
    """`demo` holds the header and the loader that today's source builds."""
    (today,) = demo.builder.root.glob("venv/lib/python*/site-packages/fa_cache")
    write(machine.root, {"a.c": c_program((release.package / "include/fa_kernels.h").read_text())})

    def printed(compiled_with, run_with):
        folders = [f"-I{compiled_with}/include", f"-L{compiled_with}/lib"]
        machine.run("cc", "-Werror", "a.c", *folders, "-lfa_kernels", "-o", "program")
        return machine.set(LD_LIBRARY_PATH=run_with / "lib").run("./program").out

    then = printed(release.package, release.package)
    assert "offsetof(fa_kv_cache, v_new) = " in then and "1 heads_k must divide" in then
    assert printed(release.package, today) == printed(today, today) == then
