"""Git repositories and parent projects for the tests to build."""

import os
import shutil
from pathlib import Path

from fa_cache.source.content import source_files
from support.machine import FIXTURES, REPOSITORY, part, run

HOST_ONLY = "CMAKE_ARGS -DTINY_LANGUAGE=C"
FIND = f'find_package(FaCache REQUIRED PATHS "{REPOSITORY}/cmake" NO_DEFAULT_PATH)'
MAIN = """
#include <stdio.h>
#include <tiny.h>
int main(void) { printf("%d", tiny_answer()); }
"""


def git(folder, *arguments):
    identity = ["-c", "user.name=Tests", "-c", "user.email=tests@example.invalid"]
    options = [*identity, "-c", "protocol.file.allow=always", "-c", "init.defaultBranch=main"]
    # A fixed date makes equal files equal commits, on every machine of a test.
    dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2026-01-01T00:00:00Z")
    return run("git", "-C", folder, *options, *arguments, env=os.environ | dates).out.strip()


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def commit(folder, files=None):
    write(folder, files or {})
    if not (folder / ".git").exists():
        git(folder, "init", "--quiet")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", "--message", "A commit")
    return git(folder, "rev-parse", "HEAD")


def tiny_repository(folder):
    shutil.copytree(FIXTURES / "tiny", folder)
    commit(folder)
    return folder


def commit_copy_of_fa_cache(folder):
    """Of the working tree, so that what is not yet committed is tested too."""
    shipped = [
        "CMakeLists.txt",
        "LICENSE",
        "README.md",
        "cmake",
        "csrc",
        "pyproject.toml",
        "python",
    ]
    for name in source_files(REPOSITORY, shipped):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPOSITORY / name, folder / name)
    commit(folder)
    return folder


def edit_answer(source, value):
    path = source / "src" / "answer.c"
    path.write_text(path.read_text().replace("return 42", f"return {value}"))


def tiny_call(source, extra=HOST_ONLY, archs="80"):
    where = source if isinstance(source, str) else f'SOURCE_DIR "{source}"'
    archs = f"ARCHS {archs}" if archs else ""
    return f"fa_cache_external_project(tiny {where} {archs} {extra} LIBRARIES lib/libtiny.so)"


def without_python(machine):
    """PATH gets a folder with the build tools alone."""
    (machine.root / "bin").mkdir()
    for tool in ("cc", "as", "ld", "make", "git", "uname"):
        (machine.root / "bin" / tool).symlink_to(shutil.which(tool, path="/usr/bin:/bin"))
    (binary,) = Path(part("FA_TEST_OLDEST_CMAKE")).parents[1].glob("lib/*/*/cmake/data/bin/cmake")
    machine.set(PATH=machine.root / "bin")
    return {"cmake": binary, "generator": "Unix Makefiles"}


class Parent:
    """A project with a program that prints the tiny library's answer."""

    def __init__(self, machine, call, name="parent", adopt=FIND, generator="Ninja", cmake="cmake"):
        self.machine, self.generator, self.cmake = machine, generator, cmake
        self.source, self.folder = machine.root / name, machine.root / f"{name}-build"
        self.request = self.folder / "fa-cache" / "tiny"
        self.adopt = adopt
        self.rewrite(call)

    def rewrite(self, call):
        lists = f"""
cmake_minimum_required(VERSION 3.25)
set(CMAKE_C_COMPILER_FORCED TRUE)  # trying it out is half of a configure's time
project(parent LANGUAGES C)
{self.adopt}
{call}
file(WRITE "${{CMAKE_BINARY_DIR}}/hit" "${{tiny_CACHE_HIT}}")
add_executable(app main.c)
target_link_libraries(app PRIVATE tiny::tiny)
"""
        write(self.source, {"CMakeLists.txt": lists, "main.c": MAIN})
        return self

    def configure(self, *options, expect=0):
        folders = ["-S", self.source, "-B", self.folder, "-G", self.generator]
        return self.machine.run(self.cmake, *folders, "-Werror=dev", *options, expect=expect)

    def build(self, *options, expect=0):
        return self.machine.run(self.cmake, "--build", self.folder, *options, expect=expect)

    @property
    def hit(self):
        return {"TRUE": True, "FALSE": False}[(self.folder / "hit").read_text()]

    def hits(self, *options):
        self.configure(*options)
        return self.hit

    def answer(self):
        """Builds the program, and runs it."""
        self.build()
        (program,) = Path(self.folder).glob("*/app" if "Multi" in self.generator else "app")
        return int(self.machine.run(program).out)

    def make(self, *options):
        self.configure(*options)
        return self.answer()


def append(path, text):
    path.write_text(path.read_text() + text)
