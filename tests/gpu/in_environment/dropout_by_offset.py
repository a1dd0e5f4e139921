"""Prints hashes of what dropout gives. With an argument, the binding calls none of PyTorch's C++.

That is how it works on Windows, where before PyTorch 2.14 it moves the generator's offset itself.
"""

import hashlib
import sys

import torch

if sys.argv[1:]:
    torch.__version__ = "2.99.0"
flash_attn = __import__("flash_attn")

for seed in (0, 2**64 - 5):
    torch.manual_seed(seed)
    q = torch.randn(3, 99, 5, 64, device="cuda", dtype=torch.float16, requires_grad=True)
    for _ in range(2):
        out = flash_attn.flash_attn_func(q, q, q, dropout_p=0.3)
        results = out, *torch.autograd.grad(out, q, out), torch.rand(7, device="cuda")
        print(*(hashlib.sha256(r.detach().cpu().numpy().tobytes()).hexdigest() for r in results))
