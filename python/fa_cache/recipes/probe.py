"""Run by the target interpreter, which has no fa-cache: prints what it and its PyTorch are."""

import json
import os
import re
import sys
import sysconfig


def loaded(name: str) -> str:
    """The file of a shared library that this process has loaded."""
    try:
        with open("/proc/self/maps") as maps:
            match = re.search(rf"(/.*/{re.escape(name)}[^/\n]*)$", maps.read(), re.MULTILINE)
    except OSError:
        return ""
    return match[1] if match else ""


def describe() -> "dict[str, object]":
    python: dict[str, object] = {
        "implementation": sys.implementation.name,
        "python": "".join(map(str, sys.version_info[:2])),
        "abi_flags": getattr(sys, "abiflags", ""),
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
        "commit": torch.version.git_version or "",
        "cuda": torch.version.cuda or "",
        "hip": getattr(torch.version, "hip", None) or "",
        "cxx11_abi": bool(torch._C._GLIBCXX_USE_CXX11_ABI),
        "pybind": {
            name: getattr(torch._C, f"_PYBIND11_{name}", None)
            for name in ("COMPILER_TYPE", "STDLIB", "BUILD_ABI")
        },
        "torch_dir": os.path.dirname(torch.__file__),
        "cudart": loaded("libcudart"),
        "libstdcxx": loaded("libstdc++"),
    }


if __name__ == "__main__":
    sys.path.pop(0)  # our own folder, whose modules could shadow PyTorch's imports
    print("\n" + json.dumps(describe()))
