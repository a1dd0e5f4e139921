"""What is measured: real GPU libraries, in a store, and a CMake project that asks for them."""

import os
import shlex
import shutil
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import fa_cache
from fa_cache.util import files, wording

from .links import WebServer
from .timing import sh

FA_CACHE = f"{shlex.quote(sys.executable)} -m fa_cache"
DEMO = "--archs 80 --kernels demo"
CONFIGURE = "cmake -S parent -B out -G Ninja"
WITH_CACHE = shlex.join(
    [f"-DFaCache_DIR={fa_cache.cmake_dir()}", f"-DFA_CACHE_PYTHON={sys.executable}"]
)
HIT = f"{CONFIGURE} {WITH_CACHE} -DFA_CACHE_DIR=$PWD/user -DFA_CACHE_MODE=require"

PARENT = """
cmake_minimum_required(VERSION 3.25)
project(parent LANGUAGES NONE)
if(FaCache_DIR)
  find_package(FaCache REQUIRED)
  {call}
endif()
"""
_INSTALLER = """
cmake_minimum_required(VERSION 3.25)
project(installer LANGUAGES NONE)
install(DIRECTORY $ENV{LIBRARIES}/ DESTINATION lib)
"""
_2_GB = "cusolver cublas cublasLt cusolverMg cusparse cusparseLt curand nccl"
_2_GB += " cudnn_engines_precompiled cudnn_adv"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@dataclass(frozen=True)
class Scene:
    """A folder that holds `parent`, the store `www`, and the same files unpacked in `fa_libs`."""

    name: str
    folder: Path

    @cached_property
    def server(self):
        return WebServer(self.folder / "www")

    @property
    def blobs(self):
        return sorted(self.folder.glob("www/v1/blobs/*"))

    def __str__(self):
        unpacked = self.folder / "fa_libs"
        sizes = ([unpacked / name for name in files.walk(unpacked)], self.blobs)
        whole, packed = (wording.size(sum(p.stat().st_size for p in paths)) for paths in sizes)
        return f"{self.name}, {whole} packed to {packed}"


@dataclass(frozen=True)
class Scenes:
    root: Path

    def _scene(self, name, folder, call, build):
        folder = self.root / folder
        if not (folder / "www").is_dir():
            files.remove(folder)
            write(folder / "parent/CMakeLists.txt", PARENT.format(call=call))
            build(folder)
            sh(f"{FA_CACHE} publish --dir builder --to www; rm -rf builder/v1", folder)
        return Scene(name, folder)

    @cached_property
    def demo(self):
        def build(folder):
            sh(f"{FA_CACHE} build {DEMO} --dir builder --out fa_libs", folder)

        call = "fa_cache_flash_attention(ARCHS 80 KERNELS demo)"
        return self._scene("`demo`", "demo", call, build)

    @cached_property
    def kernels(self):
        def build(folder):
            sh(f"{FA_CACHE} build --archs 90 --prebuilt pinned --dir builder --out fa_libs", folder)

        return self._scene("all of sm_90", "kernels", "fa_cache_flash_attention(ARCHS 90)", build)

    @cached_property
    def large(self):
        def build(folder):
            write(folder / "installer/CMakeLists.txt", _INSTALLER)
            write(folder / "fa_libs/marker.so", "")  # NVIDIA's are not all for one arch list
            for name in _2_GB.split():
                found = Path(os.environ["FA_BENCH_LIBRARIES"]).rglob(f"lib{name}.so.*")
                shutil.copy(next(found), folder / "fa_libs")
            sh(f"{CONFIGURE} {WITH_CACHE} -DFA_CACHE_DIR=$PWD/builder", folder)
            sh("LIBRARIES=$PWD/fa_libs cmake --build out", folder)

        call = "fa_cache_external_project(big SOURCE_DIR ../installer ARCHS 80 LIBRARIES "
        return self._scene("NVIDIA's libraries", "large", f"{call}lib/marker.so)", build)
