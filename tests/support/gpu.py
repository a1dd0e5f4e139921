"""What the tests on a GPU share."""

import os
import site
import sys

from support.machine import REPOSITORY, run
from support.upstream_wheel import upstream_wheel

SCRIPTS = REPOSITORY / "tests/gpu/in_environment"


def release(version):
    """The `source` setting for a release."""
    folder = os.environ.get("FA_TEST_SDISTS")
    return f"{folder}/flash_attn-{version}.tar.gz" if folder else version


def new_environment(folder):
    """The Python of a new environment that sees this one's PyTorch."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    (packages,) = folder.glob("lib/python*/site-packages")
    (packages / "outer.pth").write_text("\n".join(site.getsitepackages()))
    return folder / "bin/python"


def old_wheel(shared):
    """A wheel whose kernels take PyTorch's old dropout state."""
    return os.environ.get("FA_TEST_UPSTREAM_WHEEL") or upstream_wheel(shared)
