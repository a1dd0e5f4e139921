"""ARM's Python and PyTorch, under QEMU."""

import shlex
from functools import partial
from pathlib import Path

import pytest

from fa_cache.target.host import Platform
from support.machine import REPOSITORY, part

pytestmark = pytest.mark.slow
ARM = Platform("linux", "aarch64")
# How the kernel knows an ARM program. A user namespace has a table of such rules of its own.
MAGIC = r"\x7fELF\x02\x01\x01" + r"\x00" * 9 + r"\x02\x00\xb7\x00"
MASK = r"\xff" * 7 + r"\x00" + r"\xff" * 8 + r"\xfe\xff\xff\xff"


@pytest.fixture
def arm(machine):
    """A machine that runs ARM's programs, with a new environment `venv` of ARM's Python."""
    root, table = Path(part("FA_TEST_ARM")), "/proc/sys/fs/binfmt_misc"
    usr = Path(part("FA_TEST_EMULATORS"), "usr")
    rule = shlex.quote(f":arm:M::{MAGIC}:{MASK}:{usr}/bin/qemu-aarch64:")
    machine.after(f"mount -t binfmt_misc none {table}; printf %s {rule} > {table}/register")
    machine.set(QEMU_LD_PREFIX=usr / "aarch64-linux-gnu", PYTHONPATH=root / "packages")
    machine.run(root / "bin/python", "-m", "venv", "--without-pip", "venv")
    return machine


def test_the_wheel_installs_and_gives_the_driver_what_x86_64s_does(arm, zig_build, check_calls):
    build, python = zig_build(ARM), partial(arm.run, "venv/bin/python")
    arm.cli("index", build.store)
    index = ["--index-url", (build.store / "simple").as_uri()]
    python("-m", "pip", "--isolated", "install", "--no-deps", "--no-compile", *index, "flash-attn")
    said = python(
        "-c", "import flash_attn, platform, torch; print(platform.machine(), torch.version.cuda)"
    )
    assert said.out == "aarch64 13.0\n"

    arm.set(MOCK_TORCH=build.build_mocks(arm.root), MOCK_ARCH=90, LD_LIBRARY_PATH=arm.root)
    check_calls(python)


def test_install_takes_the_pieces_that_x86_64_made(arm, zig_build):
    arm.set(PYTHONPATH=f"{arm.env['PYTHONPATH']}:{REPOSITORY}/python")
    flags = ["--archs", "90", "--stores", zig_build(ARM).store, "--mode", "require"]
    assert (
        "installed flash_attn"
        in arm.run("venv/bin/python", "-m", "fa_cache", "install", *flags).out
    )
