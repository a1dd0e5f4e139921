"""Prints, as JSON, all that some calls of flash_attn give the driver: `launches.py FWD BWD`.

The arguments are masks, in hex, of the bytes of upstream's two structs that are not padding. A
pointer is printed as the number of its tensor and its offset there, so the output should be the
same on every platform.
"""

import ctypes
import json
import sys

import pretend
import torch

MASKS = dict(zip(("fwd", "bwd"), map(bytes.fromhex, sys.argv[1:]), strict=True))
tensors, launches = [], []


def keeping(make):
    def made(*arguments, **options):
        tensors.append(make(*arguments, **options))
        return tensors[-1]

    return made


def describe(word):
    for number, storage in enumerate(each.untyped_storage() for each in tensors):
        if 0 <= (offset := word - storage.data_ptr()) < storage.nbytes():
            return f"tensor {number} + {offset}"
    return hex(word)


@ctypes.CFUNCTYPE(
    None, ctypes.c_char_p, ctypes.POINTER(ctypes.c_int), ctypes.POINTER(ctypes.c_void_p)
)
def on_launch(name, shape, parameters):
    mask = MASKS["bwd" if b"Flash_bwd_params" in name else "fwd"]
    fields = bytes(map(int.__and__, ctypes.string_at(parameters[0], len(mask)), mask))
    words = list(map(describe, memoryview(fields).cast("Q")))
    if b"convert_dq" in name:  # the one kernel with a second parameter
        words.append(ctypes.c_int.from_address(parameters[1]).value)
    launches.append({"name": name.decode(), "shape": shape[:7], "parameters": words})


hook = ctypes.c_void_p.in_dll(pretend.driver, "mock_on_launch")
hook.value = ctypes.cast(on_launch, ctypes.c_void_p).value
torch.empty_like, torch.empty_strided = keeping(torch.empty_like), keeping(torch.empty_strided)
guards = torch._C._dynamo.guards
guards._empty_strided_cuda = keeping(guards._empty_strided_cuda)
flash_attn, ones = __import__("flash_attn"), keeping(torch.ones)  # after those
binding = sys.modules["flash_attn_2_cuda"]

for dtype, dim in (torch.float16, 64), (torch.bfloat16, 128), (torch.float16, 256):
    q, k = ones(2, 300, 4, dim, dtype=dtype), ones(2, 1100, 2, dim, dtype=dtype)
    slopes, used = ones(4), ones(2, dtype=torch.int32)
    for alibi, dropout, masks in (
        (None, 0.0, (False, -1, -1, 0.0)),
        (slopes, 0.25, (True, -1, -1, 0.0)),
        (None, 0.0, (False, 70, 30, 20.0)),
    ):
        options = alibi, dropout, 0.125, *masks
        out, lse, _, state = binding.fwd(q, k, k, None, *options, False, None)
        binding.bwd(q, q, k, k, out, lse, *[None] * 3, *options, bool(dropout), None, state)
    ends = ones(2, dtype=torch.int32)
    sizes, masks = (ends, ends, *[None] * 4, 300, 300), (True, -1, -1, 0.0)
    binding.varlen_fwd(q[0], q[0], q[0], None, *sizes, 0.0, 1.0, False, *masks, False, None)
    one, new = ones(2, 1, 2, dim, dtype=dtype), ones(2, 1, 2, dim, dtype=dtype)
    flash_attn.flash_attn_with_kvcache(one, k, k, new, new, cache_seqlens=used, causal=True)
    pages, table = ones(8, 256, 2, dim, dtype=dtype), ones(2, 4, dtype=torch.int32)
    flash_attn.flash_attn_with_kvcache(q, pages, pages, cache_seqlens=used, block_table=table)
print("\n" + json.dumps(launches))
