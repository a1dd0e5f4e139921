"""PyTorch as an installer sees it, without downloading several GB for each environment."""

import zipfile
from pathlib import Path

from support.machine import part
from support.projects import write

_FORWARD = """\
import sys
sys.path.insert(0, {folder!r})
del sys.modules["torch"]
import torch
sys.path.append(sys.path.pop(0))
"""
_PRETEND = """\
from types import SimpleNamespace
__version__ = {version!r}
version = SimpleNamespace(git_version={commit!r}, cuda={cuda!r}, hip=None)
_C = SimpleNamespace(_GLIBCXX_USE_CXX11_ABI=True)
"""


def forwarding_wheel(folder, name="torch-2.14.1+cu130-py3-none-any.whl"):
    """A small wheel in `folder` whose `import torch` gives the tests' real PyTorch.

    It has the label of the wheels on PyTorch's own index, so it wins over any on the default one.
    """
    version = name.split("-")[1]
    (real,) = Path(part("FA_TEST_TORCH_PYTHON")).parents[1].glob("lib/python*/site-packages")
    info = f"torch-{version}.dist-info"
    members = {
        "torch/__init__.py": _FORWARD.format(folder=str(real)),
        "torch/version.py": f"__version__, cuda = {version!r}, '13.0'",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    members[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*members, f"{info}/RECORD"])
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / name, "w") as archive:
        for each in members.items():
            archive.writestr(*each)
    return folder


def pretend_torch(packages, version, commit="Unknown", cuda="13.0", library="a", header="a"):
    """Puts in `packages` a `torch` that only says what it is. Nothing is compiled against it."""
    texts = {
        "__init__.py": _PRETEND.format(version=version, commit=commit, cuda=cuda),
        "lib/libc10.so": library,
        "include/ATen/ATen.h": header,
    }
    write(packages / "torch", texts)
