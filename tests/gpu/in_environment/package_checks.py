"""Compares an installed package with its reference: `package_checks.py NAME`."""

import importlib.util
import itertools
import sys
import types
from pathlib import Path

import torch
import torch.nn.functional as F

DTYPES = {torch.float32: 1e-3, torch.float16: 1e-2, torch.bfloat16: 5e-2}
compared = 0


def random(*shape, dtype=torch.float32):
    return torch.randn(shape, device="cuda", dtype=dtype, requires_grad=True)


def agree(fast, reference, *inputs):
    """The results and the gradients differ by a small part of their largest value."""
    global compared
    results, upstream = [], None
    for function in (fast, reference):
        out = function(*inputs)
        upstream = torch.randn_like(out) if upstream is None else upstream
        results.append([out, *torch.autograd.grad(out, inputs, upstream)])
    for ours, theirs in zip(*results, strict=True):
        error = (ours.float() - theirs.float()).abs().max() / theirs.float().abs().max()
        assert error < DTYPES[inputs[0].dtype], error
        compared += 1


def without_its_init(name):
    """Lets a package's submodules be imported without the dependencies of all the rest."""
    package = sys.modules[name] = types.ModuleType(name)
    package.__path__ = [str(Path(next(p for p in sys.path if Path(p, name).is_dir()), name))]


def causal_conv1d():
    from causal_conv1d.causal_conv1d_interface import causal_conv1d_fn, causal_conv1d_ref

    for dtype, width, length, last in itertools.product(DTYPES, (2, 3, 4), (8, 151, 2048), (0, 1)):
        x = random(2, length, 64, dtype=dtype).mT if last else random(2, 64, length, dtype=dtype)
        agree(
            lambda *inputs: causal_conv1d_fn(*inputs, activation="silu"),
            lambda *inputs: causal_conv1d_ref(*inputs, activation="silu"),
            *(x, random(64, width), random(64)),
        )


def fused_dense_lib():
    from flash_attn.ops.fused_dense import fused_dense_func, fused_mlp_func

    def mlp(x, first, second, *biases):
        hidden = F.gelu(F.linear(x, first, biases[0]), approximate="tanh")
        return F.linear(hidden, second, biases[1])

    for dtype, size in itertools.product((torch.float16, torch.bfloat16), (256, 1024)):
        x, weight, other = (random(rows, size, dtype=dtype) for rows in (512, size, size))
        biases = [random(size, dtype=dtype) for _ in range(2)]
        agree(fused_dense_func, F.linear, x, weight, biases[0])
        agree(fused_mlp_func, mlp, x, weight, other, *biases)


def dropout_layer_norm():
    from flash_attn.ops.layer_norm import layer_norm

    for dtype, size in itertools.product(DTYPES, (256, 1000, 4096, 8192)):
        agree(
            lambda x, weight, bias: layer_norm(x, weight, bias, 1e-5),
            lambda x, weight, bias: F.layer_norm(x, weight.shape, weight, bias, 1e-5),
            *(random(*shape, dtype=dtype) for shape in ((64, size), (size,), (size,))),
        )


def mamba_ssm():
    without_its_init("mamba_ssm")
    from mamba_ssm.ops.selective_scan_interface import selective_scan_fn, selective_scan_ref

    for dtype, length in itertools.product(DTYPES, (128, 300)):
        u, delta = (random(2, 4, length, dtype=dtype) for _ in range(2))
        b, c = (random(2, 8, length, dtype=dtype) for _ in range(2))
        a = (-torch.rand(4, 8, device="cuda")).requires_grad_()
        agree(
            lambda *inputs: selective_scan_fn(*inputs, delta_softplus=True),
            lambda *inputs: selective_scan_ref(*inputs, delta_softplus=True),
            *(u, delta, a, b, c),
        )


def colossalai():
    global compared
    without_its_init("colossalai")
    norm = importlib.import_module("colossalai._C.layernorm_cuda")
    for dtype in DTYPES:
        x, weight, bias = (random(*shape, dtype=dtype) for shape in ((64, 512), (512,), (512,)))
        out = norm.forward_affine(x, [512], weight, bias, 1e-5)[0]
        assert (out - F.layer_norm(x, [512], weight, bias)).abs().max() < 10 * DTYPES[dtype]
        compared += 1


def scale():
    global compared
    from scale import scale_

    assert scale_(torch.ones(5, device="cuda")).tolist() == [2] * 5
    compared += 1


torch.manual_seed(0)
globals()[sys.argv[1].replace("-", "_")]()
print(compared)
