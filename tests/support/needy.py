"""A small C project that takes a number from each way by which anything can reach a build."""

import io
import os
import shutil
import sys
import tarfile
from pathlib import Path

from support.machine import Machine, run
from support.projects import FIND, commit

# The numbers, by the way that each takes. 0 leaves out whatever can be left out.
DEFAULTS = {
    "source": 1,  # a committed file
    "edit": 0,  # an uncommitted one
    "link": 1,  # where a link in the source leads
    "submodule": 1,  # a header in the commit that the source pins
    "ignored": 1,  # an ignored archive that it links
    "globbed": 0,  # an ignored archive that it links if there is one
    "sibling": 1,  # a header above the source
    "patch": 1,
    "argument": 1,
    "first_file": 1,  # two files that arguments name
    "second_file": 2,
    "generated": 1,  # a header that the parent writes into its build folder
    "folder": 1,  # a header in a folder that an argument names
    "shared": 1,  # a shared library that an argument names, found by its run path
    "cpath": 1,
    "cflags": 1,  # a header that CFLAGS leads to
    "optional_header": 0,
    "prefix": 1,  # an archive that CMAKE_PREFIX_PATH leads to
    "optional_package": 0,
    "library_path": 1,
    "variable": 1,  # one of the project's own, in the environment
    "wrapper": 0,  # a flag that the compiler's wrapper adds
    "included": 1,  # a script that the toolchain file includes
    "script": 1,  # a generator in the source, which runs while building
    "imported": 1,  # a module beside the source that it imports, and no rule declares
    "optional_module": 0,  # one that it imports if PYTHONPATH has it
    "script_variable": 0,  # a variable that it reads
    "program": 1,  # a program on PATH that it runs
    "nested": 1,  # a project beside the source that ExternalProject builds
    "archive": 1,  # an archive that it unpacks
    "debug": 0,  # the build type: none, `debug`, `Debug` or `DEBUG`
}
_FUNCTIONS = ("ignored", "globbed", "shared", "prefix", "library_path", "nested")
_CODE = """
#include <stdio.h>
#include "../common/sibling.h"
#include "backend/link.h"
#include "archive.h"
#include "inner/submodule.h"
#include "made.h"
#include "patched.h"
#include "source.h"
#include <cflags.h>
#include <cpath.h>
#include <folder.h>
#include GENERATED_HEADER
#if __has_include(<optional.h>)
#include <optional.h>
#endif
#if __has_include("edit.h")
#include "edit.h"
#endif
"""
_LISTS = """
cmake_minimum_required(VERSION 3.25)
project(needy C)
add_library(needy SHARED needy.c)
file(STRINGS "${FIRST}" first)
file(STRINGS "${SECOND}" second)
find_library(PREFIX_LIBRARY prefix REQUIRED)
find_package(Optional QUIET)
file(GLOB globbed extra/*.a)
if(globbed)
  target_compile_definitions(needy PRIVATE HAS_GLOBBED)
endif()
if(CMAKE_BUILD_TYPE STREQUAL "debug")
  target_compile_definitions(needy PRIVATE DEBUG=1)
elseif(CMAKE_BUILD_TYPE STREQUAL "Debug")
  target_compile_definitions(needy PRIVATE DEBUG=2)
elseif(CMAKE_BUILD_TYPE STREQUAL "DEBUG")
  target_compile_definitions(needy PRIVATE DEBUG=3)
endif()
target_compile_definitions(needy PRIVATE ARGUMENT=${ARGUMENT} FIRST_FILE=${first}
  SECOND_FILE=${second} VARIABLE=$ENV{NEEDY_VARIABLE} INCLUDED=${INCLUDED}
  GENERATED_HEADER="${GENERATED}")
target_include_directories(needy PRIVATE "${FOLDER}/include")
target_link_libraries(needy PRIVATE "${PROJECT_SOURCE_DIR}/vendor/libignored.a" ${globbed}
  "${SHARED}" "${PREFIX_LIBRARY}" library_path)
file(ARCHIVE_EXTRACT INPUT "${FOLDER}/archive.tar")
add_custom_command(OUTPUT made.h COMMAND python3 -B "${PROJECT_SOURCE_DIR}/make.py" > made.h)
target_sources(needy PRIVATE made.h)
target_include_directories(needy PRIVATE "${PROJECT_BINARY_DIR}")
include(ExternalProject)
ExternalProject_Add(nested SOURCE_DIR "${PROJECT_SOURCE_DIR}/../nested" BINARY_DIR nested
  INSTALL_COMMAND "" BUILD_BYPRODUCTS nested/libnested.a)
target_link_libraries(needy PRIVATE "${PROJECT_BINARY_DIR}/nested/libnested.a")
set_target_properties(needy PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
file(WRITE "${PROJECT_SOURCE_DIR}/needy.pc"
  "prefix=${CMAKE_INSTALL_PREFIX}\\nuses=${FOLDER}/include")
install(TARGETS needy)
install(FILES needy.pc DESTINATION lib/pkgconfig)
"""
_NESTED = """
cmake_minimum_required(VERSION 3.25)
set(CMAKE_C_COMPILER_FORCED TRUE)
project(nested C)
add_library(nested STATIC nested.c)
target_compile_options(nested PRIVATE -fPIC)
"""
_SCRIPT = """
import os, subprocess, sys
sys.path.append(os.path.join(os.path.dirname(__file__), "..", "tools"))
import numbers_of_tiles
try:
    from optional_module import NUMBER
except ImportError:
    NUMBER = 0
print("#define SCRIPT {script}")
print("#define IMPORTED", numbers_of_tiles.NUMBER)
print("#define OPTIONAL_MODULE", NUMBER)
print("#define SCRIPT_VARIABLE", os.environ.get("NEEDY_HEAD_DIM", 0))
print("#define PROGRAM", subprocess.check_output("needy-tool", text=True))
"""
_PARENT = """
cmake_minimum_required(VERSION 3.25)
project(parent NONE)
{find}
file(CONFIGURE OUTPUT generated.h CONTENT "#define GENERATED {generated}\\n")
fa_cache_external_project(needy SOURCE_DIR needy ARCHS 80 PATCHES number.patch
  CMAKE_ARGS -DARGUMENT={argument} -DCMAKE_BUILD_TYPE={type}
    -DFIRST=${{CMAKE_SOURCE_DIR}}/first.txt -DSECOND=${{CMAKE_SOURCE_DIR}}/second.txt
    -DGENERATED=${{CMAKE_BINARY_DIR}}/generated.h "-DFOLDER={deps}/folder"
    "-DSHARED={deps}/shared/libshared.so" "-DCMAKE_TOOLCHAIN_FILE={deps}/tools/toolchain.cmake"
  LIBRARIES lib/libneedy.so)
file(WRITE "${{CMAKE_BINARY_DIR}}/hit" "${{needy_CACHE_HIT}}")
"""
_PATCH = "--- a/patched.h\n+++ b/patched.h\n@@ -1 +1 @@\n-#define PATCH 0\n+#define PATCH {}\n"
_PRINT = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).print_numbers()"


def _source_code():
    lines = [_CODE, *(f"int {name}(void);" for name in _FUNCTIONS)]
    lines += ["#ifndef HAS_GLOBBED", "#define globbed() 0", "#endif"]
    for name in DEFAULTS:
        value = f"{name}()" if name in _FUNCTIONS else "0"
        lines += [f"#ifndef {name.upper()}", f"#define {name.upper()} {value}", "#endif"]
    calls = "".join(f'printf("{name}=%d ", {name.upper()});' for name in DEFAULTS)
    return "\n".join([*lines, f"void print_numbers(void) {{ {calls} }}", ""])


def _archive(name, text):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as tar:
        (member := tarfile.TarInfo(name)).size = len(text)
        tar.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


def _put(path, content):
    """Writes a file only if it would change, or with no content, removes it."""
    data = content.encode() if isinstance(content, str) else content
    if not data:
        path.unlink(missing_ok=True)
    elif not path.is_file() or path.read_bytes() != data:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


class World:
    """A machine with the project, its parent and its dependencies, all under `root`."""

    def __init__(self, root, libraries, **env):
        self.root, self.libraries = Path(root), Path(libraries)
        self.machine, self.numbers = Machine(root, **env), {}
        self.deps, self.parent = self.root / "deps", self.root / "parent"
        self.machine.set(PATH=f"{self.deps}/programs:{os.environ['PATH']}")

    def _library(self, name, suffix):
        """The bytes of a library whose function `name` gives its number."""
        if not (number := self.numbers[name]):
            return b""
        path = self.libraries / f"{name}-{number}{suffix}"
        if not path.exists():
            draft = self.root / "draft"
            draft.with_suffix(".c").write_text(f"int {name}(void) {{ return {number}; }}")
            shared = ["-shared", f"-Wl,-soname,lib{name}.so"] if suffix == ".so" else ["-c"]
            run("cc", "-fPIC", *shared, "draft.c", "-o", "draft", cwd=self.root)
            if suffix == ".a":
                run("ar", "rcD", "draft.a", "draft", cwd=self.root)
            shutil.move(draft.with_suffix(".a") if suffix == ".a" else draft, path)
        return path.read_bytes()

    def _define(self, name):
        return f"#define {name.upper()} {self.numbers[name]}\n" if self.numbers[name] else ""

    def _write_source(self, is_a_commit):
        source = self.parent / "needy"
        committed = {
            ".gitignore": "*.a\n",
            ".gitmodules": '[submodule "inner"]\npath = inner\nurl = ./inner\n',
            "inner/submodule.h": self._define("submodule"),
            "CMakeLists.txt": _LISTS,
            "needy.c": _source_code(),
            "make.py": _SCRIPT.format(**self.numbers),
            "source.h": self._define("source"),
            "patched.h": "#define PATCH 0\n",
            **{f"backends/{n}/link.h": f"#define LINK {n}\n" for n in (1, 2, 3)},
        }
        for name, text in committed.items():
            _put(source / name, text)
        link, target = source / "backend", Path(f"backends/{self.numbers['link']}")
        if not link.is_symlink() or link.readlink() != target:
            link.unlink(missing_ok=True)
            link.symlink_to(target)
        if is_a_commit:
            _put(source / "edit.h", "")
            for each in (source / "inner", source):
                shutil.rmtree(each / ".git", ignore_errors=True)  # the same files, the same commit
                commit(each)
        _put(source / "edit.h", self._define("edit"))
        _put(source / "vendor/libignored.a", self._library("ignored", ".a"))
        _put(source / "extra/libglobbed.a", self._library("globbed", ".a"))

    def set(self, **changes):
        """Makes every file and variable say the `DEFAULTS`, with `changes` and all earlier ones."""
        is_a_commit = not self.numbers or changes.keys() & {"source", "script", "submodule"}
        numbers = self.numbers = {**DEFAULTS, **self.numbers, **changes}
        self._write_source(is_a_commit)
        build_type = ["", "debug", "Debug", "DEBUG"][numbers["debug"]]
        added = f"-DWRAPPER={numbers['wrapper']} " if numbers["wrapper"] else ""
        package = f"add_compile_definitions(OPTIONAL_PACKAGE={numbers['optional_package']})"
        contents = {
            "parent/CMakeLists.txt": _PARENT.format(
                **numbers, find=FIND, deps=self.deps, type=build_type
            ),
            "parent/number.patch": _PATCH.format(numbers["patch"]),
            "parent/first.txt": str(numbers["first_file"]),
            "parent/second.txt": str(numbers["second_file"]),
            "parent/common/sibling.h": self._define("sibling"),
            "parent/tools/numbers_of_tiles.py": f"NUMBER = {numbers['imported']}",
            "parent/nested/CMakeLists.txt": _NESTED,
            "parent/nested/nested.c": f"int nested(void) {{ return {numbers['nested']}; }}",
            "deps/modules/optional_module.py": f"NUMBER = {numbers['optional_module']}"
            * bool(numbers["optional_module"]),
            "deps/programs/needy-tool": f"#!/bin/sh\necho {numbers['program']}\n",
            "deps/folder/archive.tar": _archive("archive.h", self._define("archive")),
            "deps/folder/include/folder.h": self._define("folder"),
            "deps/shared/libshared.so": self._library("shared", ".so"),
            "deps/cpath/cpath.h": self._define("cpath"),
            "deps/cpath/optional.h": self._define("optional_header"),
            "deps/cflags/cflags.h": self._define("cflags"),
            "deps/prefix/lib/libprefix.a": self._library("prefix", ".a"),
            "deps/prefix/lib/cmake/Optional/OptionalConfig.cmake": package
            * bool(numbers["optional_package"]),
            "deps/libraries/liblibrary_path.a": self._library("library_path", ".a"),
            "deps/tools/toolchain.cmake": 'include("${CMAKE_CURRENT_LIST_DIR}/more.cmake")',
            "deps/tools/more.cmake": f"set(INCLUDED {numbers['included']})",
            "deps/wrapper": f'#!/bin/sh\nexec gcc {added}"$@"\n',
        }
        for name, content in contents.items():
            _put(self.root / name, content)
        for name in ("wrapper", "programs/needy-tool"):
            if not os.access(self.deps / name, os.X_OK):
                (self.deps / name).chmod(0o755)
        self.machine.env.pop("NEEDY_HEAD_DIM", None)
        if numbers["script_variable"]:
            self.machine.set(NEEDY_HEAD_DIM=numbers["script_variable"])
        self.machine.set(
            CC=self.deps / "wrapper",
            CFLAGS=f"-I{self.deps}/cflags",
            CPATH=self.deps / "cpath",
            CMAKE_PREFIX_PATH=self.deps / "prefix",
            LIBRARY_PATH=self.deps / "libraries",
            PYTHONPATH=self.deps / "modules",
            NEEDY_VARIABLE=numbers["variable"],
        )
        return self

    def without_compilers(self):
        (self.root / "bin").mkdir()
        for tool in ("git", "uname"):
            (self.root / "bin" / tool).symlink_to(shutil.which(tool))
        path = f"{self.root}/bin:{self.deps}/programs:{Path(sys.executable).parent}"
        self.machine.without_compiler().set(PATH=path)
        return self

    def configure(self, folder="build", *options):
        return self.machine.run("cmake", "-S", "parent", "-B", folder, "-GNinja", *options).text

    def hit(self, folder="build"):
        return (self.root / folder / "hit").read_text() == "TRUE"

    def results(self, folder="build"):
        """Builds, and gives the numbers that the library has, and its `.pc` file's text."""
        self.machine.run("cmake", "--build", folder)
        install = self.root / folder / "fa-cache/needy/install"
        printed = self.machine.run(sys.executable, "-Sc", _PRINT, install / "lib/libneedy.so").out
        text = (install / "lib/pkgconfig/needy.pc").read_text().replace(str(install), "<install>")
        return {name: int(n) for name, n in (word.split("=") for word in printed.split())}, text

    def expected(self):
        return self.numbers, f"prefix=<install>\nuses={self.deps}/folder/include"
