"""The variables that tell a binding of its Python and its PyTorch."""

from __future__ import annotations

from pathlib import Path

from fa_cache.pytorch.compiler import check_has_headers, cxx_standard
from fa_cache.pytorch.interpreter import Interpreter


def variables(interpreter: Interpreter, *, has_own_runtime: bool = False) -> dict[str, object]:
    """A binding uses PyTorch's CUDA runtime, unless it `has_own_runtime`, from the toolkit."""
    torch, cudart = Path(interpreter.torch_dir), Path(interpreter.cudart)
    check_has_headers(interpreter)
    includes = [*interpreter.torch_includes, Path(interpreter.python_include)]
    runtime: object = "CUDA::cudart_static" if has_own_runtime else "CUDA::cudart"
    if interpreter.cudart and not has_own_runtime:
        runtime = cudart
        if (cudart.parent.parent / "include" / "cuda_runtime.h").is_file():
            includes.append(cudart.parent.parent / "include")
    # ATen includes cuSPARSE's and cuBLAS's headers. For CUDA 12, each comes in a folder of its own.
    includes += sorted(torch.parent.glob("nvidia/cu[sb]*/include"))
    pybind = interpreter.pybind
    return {
        "FA_PYTHON_SUFFIX": interpreter.suffix,
        "FA_TORCH_STANDARD": cxx_standard(interpreter),
        "FA_TORCH_CXX11_ABI": int(interpreter.cxx11_abi),
        "FA_TORCH_DEFINITIONS": [f'PYBIND11_{name}="{v}"' for name, v in pybind.items() if v],
        "FA_TORCH_INCLUDES": includes,
        "FA_TORCH_LIBRARIES": [*interpreter.torch_libraries.values(), runtime],
    }
