"""Runs one small attention through the installed kernels, with nothing but the driver."""

from __future__ import annotations

import ctypes
import math
import os
import struct
from pathlib import Path

from fa_cache.recipes.flash_attention.c_api import DTYPES, AttentionCall, Tensor
from fa_cache.recipes.flash_attention.kinds import Kernel
from fa_cache.target import driver
from fa_cache.target.arch import Arch
from fa_cache.target.archs import parse_archs
from fa_cache.util.errors import FaCacheError

_ROWS = 16
_TOLERANCE = 0.02


def _encode(values: list[float], dtype: str) -> bytes:
    if dtype == "fp16":
        return struct.pack(f"<{len(values)}e", *values)
    return b"".join(struct.pack("<f", value)[2:] for value in values)


def _decode(data: bytes, dtype: str) -> list[float]:
    pairs = [data[at : at + 2] for at in range(0, len(data), 2)]
    layout, padding = ("<e", b"") if dtype == "fp16" else ("<f", b"\0\0")
    return [struct.unpack(layout, padding + pair)[0] for pair in pairs]


def _reference(rows: list[list[float]]) -> list[float]:
    """Attention of `rows` on themselves."""
    out, scale = [], len(rows[0]) ** -0.5
    for query in rows:
        weights = [math.exp(scale * math.fsum(map(float.__mul__, query, key))) for key in rows]
        for column in zip(*rows, strict=True):
            out.append(math.fsum(map(float.__mul__, weights, column)) / math.fsum(weights))
    return out


def _forward(folder: Path, data: bytes, head_dim: int, dtype: str) -> bytes:
    cuda, size = driver.library(), len(data)
    assert cuda

    def check(status: int) -> None:
        if status:
            raise FaCacheError(f"the CUDA driver failed with error {status}", "see nvidia-smi")

    try:
        kernels = ctypes.CDLL(
            str(folder / ("fa_kernels.dll" if os.name == "nt" else "libfa_kernels.so"))
        )
    except OSError as error:
        raise FaCacheError(f"libfa_kernels does not load: {error}", "fetch it again") from None
    kernels.fa_last_error.restype = ctypes.c_char_p
    context, memory = ctypes.c_void_p(), ctypes.c_void_p()
    check(cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0))
    check(cuda.cuCtxSetCurrent(context))
    check(cuda.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(3 * size)))
    check(cuda.cuMemcpyHtoD_v2(memory, data, ctypes.c_size_t(size)))
    given, out, lse = ((memory.value or 0) + part * size for part in range(3))
    rows = Tensor(given, 0, head_dim, 0)
    call = AttentionCall(
        ctypes.sizeof(AttentionCall), DTYPES[dtype], 1, _ROWS, _ROWS, 1, 1, head_dim
    )
    call.q, call.k, call.v, call.out = rows, rows, rows, Tensor(out, 0, head_dim, 0)
    call.softmax_lse = lse
    if kernels.fa_forward(ctypes.byref(call), None, ctypes.c_size_t(0), None):
        raise FaCacheError(kernels.fa_last_error().decode())
    result = ctypes.create_string_buffer(size)
    check(cuda.cuMemcpyDtoH_v2(result, ctypes.c_void_p(out), ctypes.c_size_t(size)))
    check(cuda.cuMemFree_v2(memory))
    return result.raw


def run_a_kernel(folder: Path) -> str:
    """Compares a forward kernel in `folder` with a reference, and raises an error if it is off."""
    gpu = driver.nvidia_gpus()[0]
    names = sorted(path.stem for path in (folder / "fa_kernels").glob("fwd-*-sm*"))
    found = {name: kernel for name in names if (kernel := Kernel.from_name(name))}
    if not found:
        return f"not run: {folder} has no fwd kernels"
    present = Arch.cuda(gpu.capability)
    fitting = (name for name in found if parse_archs(name.rpartition("-")[2])[0].runs_on(present))
    name = next(fitting, min(found))
    width, dtype = found[name].head_dim, found[name].dtype
    # Eighths, which both dtypes hold exactly.
    rows = [[((row * 7 + i * 3) % 17 - 8) / 8 for i in range(width)] for row in range(_ROWS)]
    out = _forward(folder, _encode([x for row in rows for x in row], dtype), width, dtype)
    errors = [abs(a - b) for a, b in zip(_decode(out, dtype), _reference(rows), strict=True)]
    if not all(error < _TOLERANCE for error in errors):
        raise FaCacheError(f"{name} is wrong on {gpu.name}", "build it again with mode=rebuild")
    return f"{name} ran on {gpu.name}, within {max(errors):.1e} of the reference"
