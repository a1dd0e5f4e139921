"""Times a call on the host with one install of flash_attn, beside another. It needs a GPU.

    ENV/bin/python benchmarks/host_time.py OTHER-ENV

`fa-cache install` fills both, one of them with `--binding native` or with another compiler. Both
bindings take turns in one process. The tensors are tiny, so that no call waits for the GPU.
"""

import importlib.util
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import flash_attn
import flash_attn_2_cuda
import torch
from flash_attn import flash_attn_interface

CALLS, ROUNDS = 50, 300


def load_other(environment):
    (path,) = Path(environment).glob("lib/*/*/flash_attn_2_cuda.*.so")
    del sys.modules["flash_attn_2_cuda"]
    spec = importlib.util.spec_from_file_location("flash_attn_2_cuda", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def calls_of(binding):
    def tensor(*sizes):
        return torch.randn(*sizes, 64, device="cuda", dtype=torch.float16)

    q, one, cache, shared = tensor(1, 16, 4), tensor(1, 1, 4), tensor(1, 64, 4), tensor(1, 64, 1)
    packed, flat = tensor(1, 16, 3, 4).unbind(2), q[0]
    ends = torch.tensor([0, 16], dtype=torch.int32, device="cuda")
    used, masks = ends[1:], (False, -1, -1, 0.0)

    def forward(inputs=(q, q, q), dropout=0.0):
        return binding.fwd(*inputs, None, None, dropout, 1.0, *masks, False, None)

    def varlen():
        sizes = ends, ends, *[None] * 4, 16, 16
        binding.varlen_fwd(flat, flat, flat, None, *sizes, 0.0, 1.0, False, *masks, False, None)

    def backward(k, *, is_deterministic=False):
        binding.bwd(
            q, q, k, k, out, lse, *[None] * 4, 0.0, 1.0, *masks, is_deterministic, None, state
        )

    def decode(k):
        binding.fwd_kvcache(one, k, k, None, None, used, *[None] * 7, 1.0, *masks, True, 0)

    out, lse, _, state = forward()
    return {
        "fwd": forward,
        "fwd, packed": lambda: forward(packed),
        "fwd, dropout": lambda: forward(dropout=0.1),
        "varlen_fwd": varlen,
        "bwd": lambda: backward(cache),
        "bwd, deterministic": lambda: backward(cache, is_deterministic=True),
        "bwd, grouped heads": lambda: backward(shared),
        "fwd_kvcache": lambda: decode(cache),
        "fwd_kvcache, grouped heads": lambda: decode(shared),
        "flash_attn_func": lambda: flash_attn.flash_attn_func(q, q, q),
    }


def microseconds(binding, call):
    flash_attn_interface.flash_attn_gpu = binding
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS * 1e6


def main():
    (environment,) = sys.argv[1:] or sys.exit(__doc__)
    bindings = {each: calls_of(each) for each in (flash_attn_2_cuda, load_other(environment))}
    assert len({each.__file__ for each in bindings}) == 2
    print(f"{'call':28}     this   other  difference (µs), ratio")
    for name in bindings[flash_attn_2_cuda]:
        timers = [partial(microseconds, each, calls[name]) for each, calls in bindings.items()]
        rounds = [[timer() for timer in timers[::step]][::step] for step in (1, -1) * (ROUNDS // 2)]
        this, other = map(statistics.median, zip(*rounds, strict=True))
        more, ratio = statistics.median(one - two for one, two in rounds), this / other
        print(f"{name:28} {this:8.1f} {other:7.1f} {more:+7.1f} {ratio:6.2f}")


if __name__ == "__main__":
    main()
