"""What the `flash_attn` wheel is made of, and where upstream publishes its own."""

from __future__ import annotations

import sys
from itertools import product

from fa_cache.pytorch.interpreter import Interpreter
from fa_cache.recipes.base import BindingFit, WheelFormat

_METADATA = """\
Summary: Flash Attention: Fast and Memory-Efficient Exact Attention
Home-page: https://github.com/Dao-AILab/flash-attention
Author: Tri Dao
Author-email: tri@tridao.me
Classifier: Programming Language :: Python :: 3
Classifier: License :: OSI Approved :: BSD License
Classifier: Operating System :: Unix
Requires-Python: >=3.9
Description-Content-Type: text/markdown
"""


def _upstream_path(release: str, interpreter: Interpreter, machine: str) -> str:
    """The path that upstream's setup.py would guess."""
    label = f"cu{interpreter.cuda.partition('.')[0]}torch{interpreter.torch_minor}"
    label += f"cxx11abi{str(interpreter.cxx11_abi).upper()}"
    tag = f"cp{interpreter.python}-{interpreter.abi}-linux_{machine}"
    return f"v{release}/flash_attn-{release}+{label}-{tag}.whl"


def upstream_paths(release: str) -> list[str]:
    """Where any wheel of a release may be, likeliest first. Upstream's releases cannot be listed.

    Those for CUDA 12 come first, since their kernels run on older drivers too.
    """
    torches = (8, 7, 6, 5, 4, *range(9, 16))
    pythons = dict.fromkeys(["cp312", f"cp3{sys.version_info.minor}"])
    return [
        f"v{release}/flash_attn-{release}+cu{cuda}torch2.{torch}cxx11abi{abi}"
        f"-{python}-{python}-linux_x86_64.whl"
        for cuda, abi, python, torch in product((12, 13), ("TRUE", "FALSE"), pythons, torches)
    ]


WHEEL = WheelFormat(
    name="flash_attn",
    extension="flash_attn_2_cuda",
    interface="flash_attn",
    requirements=("einops",),
    metadata=_METADATA,
    texts="share/flash-attention",
    upstream_path=_upstream_path,
    binding_seconds=45,
    ceded=("flash_attn/cute/",),  # to flash-attn-4
)
PORTABLE_FIT = BindingFit(".abi3.so", "cp310-abi3", oldest_torch="2.1")
