"""Wheels and mocks for other platforms, and what they give the driver."""

import json

from fa_cache.compile.pinned_zig import zig_toolchain
from fa_cache.recipes.shared.variables import zig
from fa_cache.target.toolkit import Downloads, choose_toolkit
from support.machine import REPOSITORY, Machine, run
from support.pieces import without_loader

SCRIPTS = REPOSITORY / "tests/portable/in_environment"


def with_no_compiler(machine):
    """From now on PATH is empty. CMake and Ninja come with fa-cache."""
    (machine.root / "empty").mkdir(exist_ok=True)
    for name in ("CC", "CXX"):
        machine.env.pop(name, None)
    return machine.set(PATH=machine.root / "empty")


def lend_source(machine, tree):
    """Saves `machine` the download of a release."""
    (machine.cache / "sources").mkdir(parents=True, exist_ok=True)
    (machine.cache / "sources" / tree.name).symlink_to(tree)
    return machine


class ZigBuild:
    """A folder in which a machine with no compiler has made the wheel for a platform."""

    def __init__(self, folder, platform):
        self.folder, self.platform, self.store = folder, platform, folder / "store"

    def make(self, kernels, tree):
        """`kernels` is a store with those for sm_90, and `tree` their source."""
        machine = lend_source(with_no_compiler(Machine(self.folder)), tree)
        without_loader(kernels, self.store)
        target = f"os={self.platform.os},machine={self.platform.machine}"
        flags = ["--archs", "90", "--target", target, "--stores", self.store]
        (self.folder / "log").write_text(machine.cli("wheel", *flags, "--publish").err)

    @property
    def wheel(self):
        (path,) = self.folder.glob("dist/*.whl")
        return path

    def build_mocks(self, folder):
        """Puts the mock driver and the mock of PyTorch's GPU functions in `folder`."""
        flags, downloads = zig.flags(self.platform), Downloads(self.folder / "cache/sources", 60)
        toolchain = zig_toolchain(downloads, self.platform, flags, folder / "zig")
        is_windows = self.platform.os == "windows"
        names = ("nvcuda.dll", "mock.dll") if is_windows else ("libcuda.so.1", "mock.so")
        command = [toolchain.variables["CMAKE_CXX_COMPILER"], "c++", *flags, "-shared", "-fPIC"]
        command += ["-Wl,--export-all-symbols"] * is_windows
        for source, name in zip(("support/mock_driver", "portable/mock_torch"), names, strict=True):
            unit = REPOSITORY / f"tests/{source}.cpp"
            run(*command, unit, "-o", name, env=toolchain.environment, cwd=folder)
        return folder / names[1]


def masks_of_the_structs(tree, folder):
    """The arguments of launches.py."""
    program = r"""
#include <cstdio>
#include <cstring>
#include "flash.h"
template <class Params> void print() {
    Params params;
    std::memset(&params, 255, sizeof params);
    __builtin_clear_padding(&params);
    for (size_t at = 0; at < sizeof params; ++at) printf("%02x", ((unsigned char*)&params)[at]);
    std::puts("");
}
int main() { print<flash::Flash_fwd_params>(), print<flash::Flash_bwd_params>(); }
"""
    (folder / "masks.cpp").write_text(program)
    common, cuda = REPOSITORY / "csrc/common", choose_toolkit("cuda", ()).root / "include"
    searched = (
        f"-I{each}" for each in (tree / "csrc/flash_attn/src", common, common / "stubs", cuda)
    )
    run("g++", "-w", *searched, "masks.cpp", "-o", "masks", cwd=folder)
    return run(folder / "masks").out.split()


class CallsLikeGccs:
    """Asserts that an environment gives the driver what the first one did, and passes calls.py."""

    def __init__(self, masks, run_python):
        self._masks = masks
        self._first = self._launches(run_python, str)
        assert len({each["name"] for each in self._first}) > 25

    def _launches(self, run_python, spell):
        printed = run_python(spell(SCRIPTS / "launches.py"), *self._masks).out
        return json.loads(printed.splitlines()[-1])

    def __call__(self, run_python, spell=str):
        """`run_python` takes a script and its arguments, and `spell` a path."""
        for found, expected in zip(self._launches(run_python, spell), self._first, strict=True):
            assert found == expected
        assert "passed check_nothing_is_leaked" in run_python(spell(SCRIPTS / "calls.py")).err
