"""Has the real PyTorch's CPU tensors pass for CUDA ones. Import it before the binding.

MOCK_TORCH is mock_torch.cpp's library. With FUTURE set, PyTorch has only its public functions,
and with FUTURE=2.13, not even `Generator.philox_state`.
"""

import ctypes
import os
import sys
import threading
from types import SimpleNamespace

import torch

SEED = 0x5EED5EED5EED5EED
IS_FUTURE = bool(os.environ.get("FUTURE"))
HAS_PHILOX_STATE = os.environ.get("FUTURE") != "2.13"
IS_WINDOWS = sys.platform == "win32"
_open = ctypes.CDLL
driver = _open("nvcuda.dll", winmode=0) if IS_WINDOWS else _open("libcuda.so.1")
library = _open(os.environ["MOCK_TORCH"])
is_capturing = ctypes.c_bool.in_dll(library, "mock_is_capturing")
has_peer_access = ctypes.c_bool.in_dll(driver, "mock_has_peer_access")
GRAPH_STATE = torch.tensor([1]), torch.tensor([2])
_placed, _empty_strided = {}, torch.empty_strided


class Current(threading.local):
    gpu, stream = 0, 0x1000


current = Current()
filling = None  # the value of new tensors


def on(gpu, tensor):
    """Puts `tensor` on that GPU, or with -1 on the CPU. Any other is on GPU 0."""
    _placed[tensor._cdata] = gpu, tensor
    return tensor


def gpu_of(cdata):
    return _placed.get(cdata, [0])[0]


def last_launch():
    """Its stream, and the words of upstream's struct."""
    words = (ctypes.c_uint64 * 64).in_dll(driver, "mock_parameter")
    return ctypes.c_void_p.in_dll(driver, "mock_stream").value, list(words)


def _set_device(gpu):
    previous, current.gpu = current.gpu, gpu
    return previous


def _allocate(sizes, strides, dtype, device="cuda"):
    made = _empty_strided(sizes, strides, dtype=dtype)
    if filling:
        made.fill_(filling)
    gpu = int(device.partition(":")[2] or current.gpu)
    return on(gpu, made) if gpu else made


class Generator:
    device = torch.device("cuda")

    def __init__(self):
        library.mock_generator.restype = ctypes.c_void_p
        self._cdata, self.offset = library.mock_generator(), 0

    def initial_seed(self):
        return SEED

    def get_offset(self):
        return self.offset

    def set_offset(self, offset):
        self.offset = offset

    if HAS_PHILOX_STATE:

        def philox_state(self, count):
            self.offset += count
            if is_capturing:
                return *GRAPH_STATE, torch.tensor([7])
            return [on(-1, torch.tensor([each])) for each in (SEED, self.offset - count, 0)]


class MockFirst:
    """PyTorch's library, with the mock's functions in place of its own."""

    def __init__(self, name):
        self._libraries = [] if IS_FUTURE else [library, _open(name)]

    def __getattr__(self, symbol):
        for each in self._libraries:
            if hasattr(each, symbol):
                return getattr(each, symbol)
        raise AttributeError(symbol)


def _open_pytorchs(name, *arguments, **options):
    is_pytorchs = name in (torch._C.__file__, "torch_cpu.dll")
    return MockFirst(name) if is_pytorchs else _open(name, *arguments, **options)


_callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(gpu_of)
ctypes.c_void_p.in_dll(library, "mock_gpu_of").value = ctypes.cast(_callback, ctypes.c_void_p).value
ctypes.CDLL = _open_pytorchs
torch.version.cuda = torch.version.cuda or "13.0"  # the package index has no CUDA build for Windows
torch.cuda.is_current_stream_capturing = lambda: is_capturing.value
torch.Tensor.get_device = lambda tensor: gpu_of(tensor._cdata)
torch.Tensor.is_cuda = property(lambda tensor: tensor.get_device() >= 0)
torch.Generator, torch.cuda.default_generators = Generator, (Generator(), Generator())
torch.empty_strided, torch.cuda.set_device = _allocate, _set_device
torch.cuda.current_device = lambda: current.gpu
torch.cuda.current_stream = lambda gpu: SimpleNamespace(cuda_stream=current.stream + gpu)
for owner, name, function in (
    (torch._C, "_cuda_getDevice", torch.cuda.current_device),
    (torch._C, "_cuda_exchangeDevice", _set_device),
    (torch._C, "_cuda_maybeExchangeDevice", _set_device),
    (torch._C, "_cuda_getCurrentRawStream", lambda gpu: current.stream + gpu),
    (torch._C._dynamo.guards, "_empty_strided_cuda", _allocate),
    (torch._C._dynamo.guards, "_reinterpret_tensor", None),
):
    if hasattr(owner, name) and IS_FUTURE:
        delattr(owner, name)
    elif hasattr(owner, name) and function:
        setattr(owner, name, function)
