"""What the `flash_attn` wheel is made of, and where upstream publishes its own."""

from __future__ import annotations

from fa_cache.recipes.base import WheelFormat
from fa_cache.recipes.flash_attention.layout import package_version
from fa_cache.recipes.interpreter import Interpreter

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


WHEEL = WheelFormat(
    name="flash_attn",
    extension="flash_attn_2_cuda",
    requirements=("einops",),
    metadata=_METADATA,
    texts="share/flash-attention",
    version=package_version,
    upstream_path=_upstream_path,
    binding_seconds=45,
)
