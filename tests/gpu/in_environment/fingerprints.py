"""Prints a hash of what each of many calls returns, to compare two bindings bit for bit."""

import contextlib
import hashlib
import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import flash_attn
import flash_attn_2_cuda
import torch
from checks import tensors
from flash_attn import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache


def fingerprint(results):
    """Of the results' layout and bits, and of the generator's next draw."""
    digest = hashlib.sha256()
    for each in [*results, torch.rand(4, device="cuda")]:
        digest.update(f"{type(each)} {each.dtype} {each.shape} {each.stride()}".encode())
        digest.update(each.detach().contiguous().view(torch.uint8).cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def with_gradients(function, inputs, *arguments, **options):
    out = function(*inputs, *arguments, deterministic=True, **options)
    return [out, *torch.autograd.grad(out, inputs, torch.randn_like(out))]


def dense(width, heads_k, rows, options):
    inputs = tensors(rows=rows, heads_k=heads_k, width=width, requires_grad=True)
    return with_gradients(flash_attn_func, inputs, **options)


def packed(dropout):
    qkv = torch.stack(tensors(), 2).bfloat16().requires_grad_()
    return with_gradients(flash_attn.flash_attn_qkvpacked_func, [qkv], dropout_p=dropout)


def varlen(dropout):
    inputs = [each[0] for each in tensors(batch=1, heads_k=2, requires_grad=True)]
    ends = torch.tensor([0, 70, 200], dtype=torch.int32, device="cuda")
    return with_gradients(flash_attn_varlen_func, inputs, ends, ends, 130, 130, dropout_p=dropout)


def kv_cache(width, heads_k, is_paged):
    q, k, v = tensors(rows=1, keys=1024, heads_k=heads_k, width=width)
    _, new_k, new_v = tensors(keys=1, heads_k=heads_k, width=width)
    table = torch.tensor([[1], [0]], dtype=torch.int32, device="cuda") if is_paged else None
    options = {"cache_seqlens": 900, "block_table": table, "return_softmax_lse": True}
    return [*flash_attn_with_kvcache(q, k, v, new_k, new_v, **options), k, v]


def in_a_graph():
    inputs = tensors(requires_grad=True)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = [each for _ in range(2) for each in with_gradients(flash_attn_func, inputs, 0.3)]
    replays = []
    for _ in range(3):
        graph.replay()
        replays += [each.clone() for each in results]
    return replays


def own_generator():
    generator = torch.Generator("cuda").manual_seed(2**63 + 5)
    rest = None, None, 0.3, 1, False, -1, -1, 0, False, generator
    out, _, _, state = flash_attn_2_cuda.fwd(*tensors(), *rest)
    return [out, state, torch.rand(4, device="cuda", generator=generator)]


def dropout(context=contextlib.nullcontext, function=flash_attn_func, kind=torch.Tensor):
    with context():
        out = function(*(each.as_subclass(kind) for each in tensors()), dropout_p=0.3)
    torch.cuda.synchronize()
    return [out]


def in_a_thread():
    with ThreadPoolExecutor() as pool:
        return pool.submit(dropout).result()


class Subclass(torch.Tensor):
    pass


OPTIONS = [{}, {"causal": True, "dropout_p": 0.2}, {"window_size": (9, 3), "softcap": 5.0}]
CASES = [
    *((dense, *each) for each in itertools.product((40, 59, 128, 256), (4, 1), (1, 200), OPTIONS)),
    *((function, p) for function in (packed, varlen) for p in (0.0, 0.2)),
    *((kv_cache, *each) for each in itertools.product((59, 128), (4, 1), (False, True))),
    *((function,) for function in (in_a_graph, own_generator, in_a_thread)),
    (dropout, torch.inference_mode),
    (dropout, lambda: torch.autocast("cuda")),
    (dropout, lambda: torch.device("cuda")),
    (dropout, lambda: torch.cuda.stream(torch.cuda.Stream())),
    (dropout, contextlib.nullcontext, torch.compile(flash_attn_func)),
    (dropout, contextlib.nullcontext, flash_attn_func, Subclass),
]

if __name__ == "__main__":
    found = {"file": flash_attn_2_cuda.__file__}
    for number, (function, *arguments) in enumerate(CASES):
        torch.manual_seed(number)
        found[f"{number} {function.__name__}"] = fingerprint(function(*arguments))
    print(json.dumps(found))
