"""A released fa-cache, installed from this repository's history, and what it writes."""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from fa_cache.source.content import content_digest, source_files
from fa_cache.util import files
from support.machine import REPOSITORY, Machine, part, run
from support.projects import git, tiny_call, tiny_repository, write

# Add each release's commit. None is ever taken out.
RELEASES = FIRST, LATEST = "5168f8e", "bc00130"
_OUR_PART = ["tests/fixtures/tiny", *(f"tests/support/{n}.py" for n in ("release", "projects"))]
_tried = set()

DEMO = ["--archs", "80", "--kernels", "demo"]
TINY_FOR_PADDLE = "ARCHS_VARIABLE NVCC_ARCH_BIN ARCHS_SEPARATOR - HEADERS_ARGS -DSKIP_BUILD_FA=ON"

# Every function of the module with every keyword. Its archs need no compiler on a hit.
_FRAMEWORK = """
cmake_minimum_required(VERSION 3.25)
project(framework LANGUAGES C)
find_package(FaCache 0.1 REQUIRED)

fa_cache_flash_attention(ARCHS 80 SOURCE 2.8.3 KERNELS demo LOCK_FILE ${locks}/flash.lock)
fa_cache_external_project(tiny
  SOURCE_DIR ${tiny} SOURCE_SUBDIR . ARCHS 90 80 ARCHS_VARIABLE NVCC_ARCH_BIN ARCHS_SEPARATOR -
  CMAKE_ARGS -DTINY_OFFSET=1 -C ${CMAKE_SOURCE_DIR}/options.cmake KEY some-version
  INPUTS src include HEADERS_ARGS -DSKIP_BUILD_FA=ON
  LOCK_FILE ${locks}/tiny.lock LIBRARIES lib/libtiny.so)
fa_cache_external_project(cloned
  GIT_REPOSITORY file://${tiny} GIT_TAG main ARCHS 80 CMAKE_ARGS -DTINY_LANGUAGE=C
  LOCK_FILE ${locks}/cloned.lock LIBRARIES lib/libtiny.so)
set(names flash_attention tiny cloned)
if(python)  # the keywords that the first release lacked
add_custom_target(earlier)
fa_cache_external_project(patched
  SOURCE_DIR ${tiny} ARCHS 80 CMAKE_ARGS -DTINY_LANGUAGE=C UNKEYED_ARGS -DUNUSED=1
  PYTHON ${python} PATCHES new-file.patch COMPONENTS Unspecified DEPENDS earlier
  LOCK_FILE ${locks}/patched.lock LIBRARIES lib/libtiny.so)
list(APPEND names patched)
endif()
fa_cache_add_publish_target(TO ${CMAKE_BINARY_DIR}/published)

add_executable(app main.c)
target_link_libraries(app PRIVATE tiny::tiny FaCache::flash_attention)
install(TARGETS app DESTINATION programs COMPONENT runtime)
fa_cache_install(tiny DESTINATION libraries COMPONENT runtime
  TARGETS app TARGETS_DESTINATION programs)
fa_cache_install(flash_attention DESTINATION libraries COMPONENT runtime)

foreach(name IN LISTS names)
  file(GLOB libraries "${${name}_INSTALL_DIR}/lib/*.so")
  list(LENGTH libraries count)
  string(APPEND results "${${name}_CACHE_HIT} ${count} ")
endforeach()
file(WRITE "${CMAKE_BINARY_DIR}/results" "${results}")
"""
_MAIN = """
#include <fa_kernels.h>
#include <stdio.h>
#include <tiny.h>
int main(void) { printf("%d%s", tiny_answer(), fa_last_error()); }
"""
_PATCH = "--- /dev/null\n+++ b/new.txt\n@@ -0,0 +1 @@\n+new\n"
_SETTINGS = """
archs = [8.0]
kernels = "demo"
stores = ["store"]
max_size = "5GB"
"""


@dataclass(frozen=True)
class Release:
    """The folder in which a release was installed, and did its work."""

    commit: str
    root: Path

    def __getattr__(self, name):
        """Its `store`, `cache`, `locks`, `paddle` bucket, `tiny` repository and so on."""
        return self.root / name

    @property
    def python(self):
        return self.root / "venv/bin/python"

    @property
    def package(self):
        (folder,) = self.root.glob("venv/lib/python*/site-packages/fa_cache")
        return folder

    @property
    def public_key(self):
        return (self.root / "team.pub").read_text()

    def cli(self, machine, *arguments, expect=0):
        return machine.run(self.python, "-m", "fa_cache", *arguments, expect=expect)

    def configure(self, machine, module, *options, cmake="cmake", **how):
        """Configures a copy of the framework with the CMake module in the folder `module`."""
        shutil.copytree(self.framework, machine.root / "parent", dirs_exist_ok=True)
        python = "" if self.commit == FIRST else self.python
        given = [f"-DFaCache_DIR={module}", f"-Dtiny={self.tiny}", f"-Dpython={python}", *options]
        return machine.run(cmake, "-S", "parent", "-B", "build", "-Werror=dev", *given, **how)


def check_out(commit, folder, repository=REPOSITORY):
    found = run("git", "-C", repository, "cat-file", "-e", f"{commit}^{{commit}}", expect=None)
    assert found.status == 0, (
        f"these tests install the release {commit}, which this copy's git history lacks: run "
        "`git fetch --unshallow` in a shallow clone, or else clone the repository"
    )
    git(repository, "archive", "--output", f"{folder}.tar", commit)
    shutil.unpack_archive(f"{folder}.tar", folder)


def _import_from_paddle(release, machine):
    """Leaves a bucket in Paddle's format, and a piece in the local cache that came from it."""
    lists = "cmake_minimum_required(VERSION 3.25)\nproject(parent NONE)\nfind_package(FaCache)\n"
    write(
        release.root,
        {"importer/CMakeLists.txt": lists + tiny_call(release.tiny, TINY_FOR_PADDLE, "90 80")},
    )
    release.cli(machine, "publish", "--package", "tiny", "--to", "paddle+paddle")
    options = [
        f"-DFaCache_DIR={release.package}/cmake",
        f"-DFA_CACHE_STORES=paddle+{release.paddle}",
    ]
    assert "hit for" in machine.run("cmake", "-S", "importer", "-B", "imported", *options).text


def install_and_use(commit, folder):
    """Has the release build, sign, publish and lock one piece of each kind."""
    release = Release(commit, folder)
    # Importing conda-forge's kernels is quicker than compiling them. The first release could not.
    machine = Machine(folder, FA_CACHE_STORES=release.store, FA_CACHE_PREBUILT="pinned")
    del machine.env["TINY_BUILDS"]  # the tiny project reads it, so a hit would need it too
    check_out(commit, release.checkout)
    machine.run(sys.executable, "-m", "venv", "venv")
    options = ["-C", "fa.archs=80", "-C", "fa.kernels=demo"]
    machine.run(release.python, "-m", "pip", "install", "--no-compile", release.checkout, *options)

    tiny_repository(release.tiny)
    sources = {"CMakeLists.txt": _FRAMEWORK, "main.c": _MAIN, "options.cmake": "set(UNUSED 1)"}
    write(release.framework, {**sources, "new-file.patch": _PATCH})
    release.configure(machine, release.package / "cmake", f"-Dlocks={folder}/nowhere")
    machine.run("cmake", "--build", "build")

    (folder / "team.pub").write_text(release.cli(machine, "keygen", "team").out.strip())
    machine.set(FA_CACHE_SIGNING_KEY=folder / "team.key")
    release.cli(machine, "wheel", *DEMO, "--python", part("FA_TEST_TORCH_PYTHON"), "--publish")
    release.cli(machine, "publish")
    release.cli(machine, "index")
    for request in folder.glob("build/fa-cache/*/request.json"):
        lock = release.locks / f"{request.parent.name.partition('_')[0]}.lock"
        flags = ["--out", lock, "--trusted-keys", release.public_key]
        release.cli(machine, "lock", "--request", request.parent, *flags)
    _import_from_paddle(release, machine)
    for package in release.cache.glob("sources/prebuilt-*/"):  # large, and tests copy the cache
        shutil.rmtree(package)
    (folder / "settings.toml").write_text(_SETTINGS, encoding="utf-16")


def used_release(commit):
    """What `install_and_use` leaves. A release never changes, so this is kept with the test tools.

    It is made again when these tests' own part of it, a compiler or Python does change.
    """
    ours = content_digest(REPOSITORY, source_files(REPOSITORY, _OUR_PART))
    tools = [sys.version, *(run(name, "--version").out for name in ("nvcc", "c++", "cmake"))]
    home = Path(part("FA_TEST_TOOLS")) / "releases" / commit
    home.parent.mkdir(exist_ok=True)
    folder = home / files.digest([ours, tools, part("FA_TEST_TORCH_PYTHON")], 12)
    with FileLock(f"{home}.lock"):
        if not (folder / "done").exists():
            assert folder not in _tried, f"using the release {commit} failed in an earlier test"
            _tried.add(folder)
            shutil.rmtree(home, ignore_errors=True)
            folder.mkdir(parents=True)
            install_and_use(commit, folder)
            (folder / "done").touch()
    return Release(commit, folder)


def still_offered(names):
    """`names` less those of the setting that CHANGELOG.md says is gone."""
    assert "`upstream-wheels` is gone" in (REPOSITORY / "CHANGELOG.md").read_text()
    return {name for name in names if "upstream-wheels" not in name}
