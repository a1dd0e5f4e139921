"""Says what a Python is and which PyTorch it has, without the seconds that importing that takes.

It runs in that Python, which has no fa-cache.
"""

import importlib.util
import json
import os
import runpy
import sys
from contextlib import suppress


def _torch_version() -> "dict[str, str | None]":
    """The variables of `torch.version`; none if there is no PyTorch."""
    spec = importlib.util.find_spec("torch")
    if spec and spec.origin:
        with suppress(FileNotFoundError):
            return runpy.run_path(os.path.join(os.path.dirname(spec.origin), "version.py"))
        with suppress(Exception):  # a broken install raises all sorts
            torch = importlib.import_module("torch")
            return {**vars(torch.version), "__version__": str(torch.__version__)}
    return {}


def describe() -> "dict[str, str]":
    version = _torch_version()
    return {
        "implementation": sys.implementation.name,
        "python": "".join(map(str, sys.version_info[:2])),
        "abi_flags": getattr(sys, "abiflags", "t" * ("free-threading" in sys.version)),
        "torch": version.get("__version__") or "",
        "cuda": version.get("cuda") or "",
        "hip": version.get("hip") or "",
    }


if __name__ == "__main__":
    sys.path.pop(0)  # our own folder, whose modules could shadow PyTorch's imports
    print("\n" + json.dumps(describe()))
