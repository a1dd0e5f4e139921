"""The Python and the PyTorch that a binding is for."""

from __future__ import annotations

import json
import re
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from fa_cache.target.driver import parse_version
from fa_cache.target.host import Host, libstdcxx_versions
from fa_cache.util.errors import FaCacheError, UsageError
from fa_cache.util.programs import output

_GET_TORCH = "install a CUDA build of PyTorch there first (https://pytorch.org/get-started)"
_TORCH_LIBRARIES = ("c10", "c10_cuda", "torch", "torch_cpu", "torch_cuda", "torch_python")


@dataclass(frozen=True)
class Interpreter:
    executable: str
    implementation: str
    python: str  # "313"
    abi_flags: str  # "t" when free-threaded
    suffix: str
    python_include: str
    torch: str  # "2.14.1+cu130"
    distribution: str  # the version that pip knows it by, which may lack the label
    commit: str
    cuda: str
    hip: str
    cxx11_abi: bool
    pybind: Mapping[str, str | None]
    torch_dir: str
    cudart: str
    libstdcxx: str

    @property
    def abi(self) -> str:
        return f"cp{self.python}{self.abi_flags}"

    @property
    def torch_minor(self) -> str:
        return ".".join(self.torch.split(".")[:2])

    @property
    def key(self) -> dict[str, str]:
        """PyTorch keeps no C++ ABI between versions, and a nightly is only its commit."""
        public = self.torch.partition("+")[0]
        released = re.fullmatch(r"[\d.]+", public)
        return {
            "torch": public if released else f"{public} ({self.commit[:12]})",
            "torch's CUDA": self.cuda.partition(".")[0],
            "C++11 ABI": str(int(self.cxx11_abi)),
            "python": self.abi,
            **{f"pybind11 {name}": value for name, value in self.pybind.items() if value},
        }

    def as_host(self, host: Host) -> Host:
        """A conda environment brings its own libstdc++, and PyTorch implies a driver."""
        library = Path(self.libstdcxx) if self.libstdcxx else None
        versions = {**host.versions, **libstdcxx_versions(library)}
        # Never below the local toolkit, or what is built here could not hit here.
        toolkit = max(parse_version(self.cuda)[:2], host.toolkit or ())
        return replace(host, versions=versions, toolkit=toolkit)

    def _standard(self) -> str:
        """The C++ standard that PyTorch compiles its own extensions with."""
        helper = Path(self.torch_dir, "utils", "cpp_extension.py").read_text(encoding="utf-8")
        return max(re.findall(r"-std=c\+\+(\d\d)", helper), default="17")

    def cmake_variables(self) -> dict[str, object]:
        torch, cudart = Path(self.torch_dir), Path(self.cudart)
        if not Path(self.python_include, "Python.h").is_file():
            raise FaCacheError(
                f"compiling the binding needs Python.h, which {self.python_include} lacks",
                "install this Python's development files, such as python3-dev",
            )
        includes = [torch / "include", torch / "include/torch/csrc/api/include"]
        includes.append(Path(self.python_include))
        libraries: list[object] = [torch / "lib" / f"lib{name}.so" for name in _TORCH_LIBRARIES]
        libraries.append(cudart if self.cudart else "CUDA::cudart")
        if self.cudart and (cudart.parent.parent / "include" / "cuda_runtime.h").is_file():
            includes.append(cudart.parent.parent / "include")
        return {
            "FA_PYTHON_SUFFIX": self.suffix,
            "FA_TORCH_STANDARD": self._standard(),
            "FA_TORCH_CXX11_ABI": int(self.cxx11_abi),
            "FA_TORCH_DEFINITIONS": [f'PYBIND11_{n}="{v}"' for n, v in self.pybind.items() if v],
            "FA_TORCH_INCLUDES": includes,
            "FA_TORCH_LIBRARIES": libraries,
        }


def _executable(python: str | None) -> str:
    """Links stay unresolved: following one would leave its virtual environment."""
    if python is None:
        return sys.executable
    inside = [str(Path(python, folder, "python")) for folder in ("bin", "Scripts")]
    found = next(filter(None, map(shutil.which, [python, *inside])), None)
    if found is None:
        raise UsageError(
            f"there is no Python at {python}", "name an interpreter or its environment"
        )
    return str(Path(found).absolute())


def probe(python: str | None = None) -> Interpreter:
    executable = _executable(python)
    printed = output(
        [executable, Path(__file__).with_name("probe.py")], fix="is it Python 3.9 or newer?"
    )
    try:
        found = json.loads(next(line for line in reversed(printed.splitlines()) if line[:1] == "{"))
    except (StopIteration, ValueError):
        raise UsageError(f"{executable} is not a Python", "name an interpreter") from None
    if "error" in found:
        raise FaCacheError(f"{executable} cannot import torch ({found['error']})", _GET_TORCH)
    interpreter = Interpreter(executable, **found)
    if not interpreter.cuda:
        kind = "a ROCm build, for which fa-cache has no binding" if interpreter.hip else "CPU-only"
        raise FaCacheError(
            f"{executable} has torch {interpreter.torch}, which is {kind}", _GET_TORCH
        )
    if interpreter.implementation != "cpython":
        raise FaCacheError(f"{executable} is not CPython", "the binding is a CPython extension")
    return interpreter
