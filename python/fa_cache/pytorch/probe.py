"""Says what a Python and its PyTorch are. It runs in that Python, which has no fa-cache.

Each wheel has a copy, for import_check.py.
"""

import hashlib
import json
import os
import re
import sys
import sysconfig
from typing import Any

TORCH_LIBRARIES = ("c10", "c10_cuda", "torch", "torch_cpu", "torch_cuda", "torch_python")
# A release or a nightly, and the label that PyTorch's own wheels have.
_STOCK_VERSION = re.compile(r"([\d.]+(?:dev\d+)?)(?:\+(?:cu\d+|rocm[\d.]+|cpu|xpu))?")


def loaded(name: str) -> str:
    """The file of the shared library `lib<name>.so`, if this process has loaded it."""
    try:
        with open("/proc/self/maps") as maps:
            file = rf"lib{re.escape(name)}(?:-[0-9a-f]{{8}})?\.so[\d.]*"  # a wheel may add a hash
            match = re.search(rf"(/.*/{file})$", maps.read(), re.MULTILINE)
    except OSError:
        return ""
    return match[1] if match else ""


def torch_libraries(torch: Any) -> "dict[str, str]":
    """The file of each of PyTorch's libraries: the loaded one, or else that in its own folder."""
    own = os.path.join(os.path.dirname(torch.__file__), "lib")
    return {name: loaded(name) or os.path.join(own, f"lib{name}.so") for name in TORCH_LIBRARIES}


def _fingerprint(libraries: "list[str]") -> str:
    """A digest of the libraries' sizes and first bytes, which hold their layout and build ID."""
    digest = hashlib.sha256()
    for path in filter(os.path.isfile, libraries):
        with open(path, "rb") as file:
            digest.update(b"%d %b" % (os.path.getsize(path), file.read(4096)))
    return digest.hexdigest()[:16]


def identify(torch: Any) -> "dict[str, str]":
    """What tells this build of PyTorch from any that an extension for it may not work with.

    PyTorch's own wheels of one commit and CUDA major are alike. Any other build, such as conda's, a
    container's or a developer's, also has a `fingerprint`.
    """
    version, libraries = str(torch.__version__), torch_libraries(torch)
    commit = torch.version.git_version or ""
    commit = commit if re.fullmatch(r"[0-9a-f]{7,}", commit) else ""  # it may be "Unknown"
    stock = _STOCK_VERSION.fullmatch(version)
    own = os.path.join(os.path.dirname(os.path.realpath(torch.__file__)), "lib")
    has_own_libraries = os.path.dirname(os.path.realpath(libraries["c10"])) == own
    is_stock = stock and commit and has_own_libraries
    return {
        "version": stock[1] if stock else version,
        "commit": commit,
        "cuda": (torch.version.cuda or "").partition(".")[0],
        "cxx11_abi": str(int(torch._C._GLIBCXX_USE_CXX11_ABI)),
        "fingerprint": "" if is_stock else _fingerprint(list(libraries.values())),
    }


def _torch_includes(torch: Any) -> "list[str]":
    """The folders that PyTorch compiles its extensions with."""
    try:
        from torch.utils.cpp_extension import (  # type: ignore[import-not-found, unused-ignore]
            include_paths,
        )
    except ImportError:  # it needs setuptools
        own = os.path.join(os.path.dirname(torch.__file__), "include")
        return [own, os.path.join(own, "torch", "csrc", "api", "include")]
    return list(include_paths())


def describe() -> "dict[str, object]":
    python: dict[str, object] = {
        "implementation": sys.implementation.name,
        "python": "".join(map(str, sys.version_info[:2])),
        "abi_flags": getattr(sys, "abiflags", "t" * ("free-threading" in sys.version)),
        "suffix": sysconfig.get_config_var("EXT_SUFFIX"),
        "python_include": sysconfig.get_paths()["include"],
    }
    try:
        import torch  # type: ignore[import-not-found, unused-ignore]
    except Exception as error:  # a broken install raises all sorts
        return {**python, "error": f"{type(error).__name__}: {error}"}
    from importlib import metadata

    try:
        distribution = metadata.version("torch")
    except metadata.PackageNotFoundError:
        distribution = torch.__version__
    return {
        **python,
        "torch": str(torch.__version__),
        "distribution": distribution,
        "identity": identify(torch),
        "cuda": torch.version.cuda or "",
        "hip": getattr(torch.version, "hip", None) or "",
        "cxx11_abi": bool(torch._C._GLIBCXX_USE_CXX11_ABI),
        "pybind": {
            name: getattr(torch._C, f"_PYBIND11_{name}", None)
            for name in ("COMPILER_TYPE", "STDLIB", "BUILD_ABI")
        },
        "torch_dir": os.path.dirname(torch.__file__),
        "torch_includes": _torch_includes(torch),
        "torch_libraries": torch_libraries(torch),
        "cudart": loaded("cudart"),
        "libstdcxx": loaded("stdc++"),
    }


if __name__ == "__main__":
    sys.path.pop(0)  # our own folder, whose modules could shadow PyTorch's imports
    print("\n" + json.dumps(describe()))
