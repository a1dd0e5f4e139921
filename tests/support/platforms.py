"""Wheels and mocks for other platforms, and what they give the driver."""

import json
from pathlib import Path

from fa_cache.compile.pinned_zig import zig_toolchain
from fa_cache.recipes.flash_attention.kinds import KERNEL_LIST
from fa_cache.recipes.shared.variables import zig
from fa_cache.target.toolkit import Downloads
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
        toolchain = zig_toolchain(downloads, self.platform, flags, folder / "zig", "")
        is_windows = self.platform.os == "windows"
        names = ("nvcuda.dll", "mock.dll") if is_windows else ("libcuda.so.1", "mock.so")
        command = [toolchain.variables["CMAKE_CXX_COMPILER"], "c++", *flags, "-shared", "-fPIC"]
        command += ["-Wl,--export-all-symbols"] * is_windows
        for source, name in zip(("support/mock_driver", "portable/mock_torch"), names, strict=True):
            unit = REPOSITORY / f"tests/{source}.cpp"
            run(*command, unit, "-o", name, env=toolchain.environment, cwd=folder)
        return folder / names[1]


def launches(run_python, imported, spell=str):
    """What launches.py prints. `run_python` takes a script and its arguments."""
    sizes = Path(imported.prefix, KERNEL_LIST).read_text().split()[:2]
    found = json.loads(run_python(spell(SCRIPTS / "launches.py"), *sizes).out.splitlines()[-1])
    assert len({each["name"] for each in found}) > 25
    return found
