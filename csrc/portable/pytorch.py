"""All that the portable binding asks of PyTorch. It is compiled in as text, and run at import.

Where a private function is much quicker than the public one, it is used for as long as PyTorch
has it.
"""

import ctypes
import functools
import re
import sys
from typing import Any

import torch

Sizes = tuple[int, ...]
Tensor, Generator = torch.Tensor, torch.Generator
float16, bfloat16, float32 = torch.float16, torch.bfloat16, torch.float32
int32, int64 = torch.int32, torch.int64

# Taken from the class, so that as in C++, no subclass overrides them.
size, stride, data_ptr, get_device = Tensor.size, Tensor.stride, Tensor.data_ptr, Tensor.get_device
dtype_of, is_cuda = Tensor.dtype.__get__, Tensor.is_cuda.__get__
is_contiguous = Tensor.is_contiguous
reshape, as_strided, maximum, item = Tensor.reshape, Tensor.as_strided, Tensor.max, Tensor.item
zero, fill, copy = Tensor.zero_, Tensor.fill_, Tensor.copy_
empty_like, pad = torch.empty_like, torch.nn.functional.pad
has_overrides = torch.overrides.has_torch_function_unary


def disable_overrides() -> Any:
    """Turns `__torch_function__` off, which C++ never sees. Returns what turns it on again."""
    disabled = torch._C.DisableTorchFunction()
    disabled.__enter__()
    return functools.partial(disabled.__exit__, None, None, None)


def empty(sizes: Sizes, strides: Sizes, dtype: Any, device: str = "cuda") -> Any:
    return torch.empty_strided(sizes, strides, dtype=dtype, device=device)


def sum_into(out: Any, tensor: Any, dims: Sizes) -> None:
    torch.sum(tensor, dims, out=out)


def first_columns(tensor: Any, count: int) -> Any:
    return tensor[..., :count]


def _exchange_device(index: int) -> int:
    previous: int = torch.cuda.current_device()
    torch.cuda.set_device(index)
    return previous


def _private(path: str, public: Any) -> Any:
    try:
        return functools.reduce(getattr, path.split("."), torch._C)
    except AttributeError:
        return public


current_device = _private("_cuda_getDevice", torch.cuda.current_device)
exchange_device = _private("_cuda_exchangeDevice", _exchange_device)
restore_device = _private("_cuda_maybeExchangeDevice", _exchange_device)
current_stream = _private(
    "_cuda_getCurrentRawStream", lambda index: torch.cuda.current_stream(index).cuda_stream
)
empty_on_current_gpu = _private("_dynamo.guards._empty_strided_cuda", empty)
view_of_new = _private("_dynamo.guards._reinterpret_tensor", as_strided)  # unknown to autograd


def _address(symbol: str) -> int:
    """The address of a function in PyTorch's libraries, or 0 if there is none."""
    library = "torch_cpu.dll" if sys.platform == "win32" else torch._C.__file__
    function = getattr(ctypes.CDLL(library), symbol, 0)
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _offset_of_cdata() -> int:
    """Where a Python tensor keeps its `at::Tensor`, which is one pointer, or else 0."""
    tensor = torch.empty(0, device="cpu")
    words, pointer = (ctypes.c_size_t * 4).from_address(id(tensor)), getattr(tensor, "_cdata", -1)
    return next((at * ctypes.sizeof(ctypes.c_size_t) for at in range(4) if words[at] == pointer), 0)


# The C API is stable. C++ is called only in the releases whose classes are known, and not on
# Windows, where its functions have other names.
_IS_KNOWN = [int(each) for each in re.findall(r"\d+", torch.__version__)[:2]] <= [2, 16]
_OFFSET = _offset_of_cdata()
_C_API = (
    *("get_dim", "get_sizes", "get_strides", "get_dtype", "get_device_type", "get_device_index"),
    *("get_data_ptr", "zero_", "_reinterpret_tensor", "delete_tensor_object"),
)
_SUM = (
    "_ZN2at4_ops15sum_IntList_out4callERKNS_6TensorEN3c1016OptionalArrayRefIlEEb"
    "St8optionalINS5_10ScalarTypeEERS2_"
)
SHORTCUTS = (  # for handle.h
    _OFFSET,
    *(_OFFSET and _address(f"aoti_torch_{name}") for name in _C_API),
    _OFFSET and _IS_KNOWN and _address(_SUM),
)

# Dropout must reserve its random numbers in one step, also while a graph is captured. Python can
# do that from PyTorch 2.14, but slowly, so generator.h calls C++ where it may.
_RESERVE = _address("_ZN2at17CUDAGeneratorImpl17philox_cuda_stateEm") if _IS_KNOWN else 0


def describe_generator(generator: Any) -> tuple[Any, int, int]:
    """The generator, and the addresses of that C++ method and of its object, or else zeros."""
    if (found := generator.device.type) != "cuda":
        raise RuntimeError(f"Expected a 'cuda' device type for generator but found '{found}'")
    return generator, _RESERVE, _RESERVE and generator._cdata


@functools.cache
def default_generator(index: int) -> tuple[Any, int, int]:
    return describe_generator(torch.cuda.default_generators[index])


def _reserve_by_offset(generator: Any, count: int) -> tuple[int, int, int, bool]:
    """The only way that Python has before PyTorch 2.14. An offset is a multiple of 4."""
    if torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            "on this platform, dropout in a CUDA graph needs PyTorch 2.14 or later, and this is "
            f"{torch.__version__}"
        )
    offset = generator.get_offset()
    generator.set_offset(offset + (count + 3) // 4 * 4)
    return ctypes.c_int64(generator.initial_seed()).value, offset, 0, False


def philox_state(generator: Any, count: int) -> tuple[int, int, int, bool]:
    """Reserves `count` random numbers, and returns the fields of a `PhiloxState`."""
    if not hasattr(generator, "philox_state"):
        return _reserve_by_offset(generator, count)
    seed, offset, offset_in_graph = generator.philox_state(count)
    read = data_ptr if seed.is_cuda else item
    return read(seed), read(offset), item(offset_in_graph), seed.is_cuda
