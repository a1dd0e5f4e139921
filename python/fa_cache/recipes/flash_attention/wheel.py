"""What the `flash_attn` wheel is made of."""

from __future__ import annotations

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


WHEEL = WheelFormat(
    name="flash_attn",
    extension="flash_attn_2_cuda",
    interface="flash_attn",
    requirements=("einops",),
    metadata=_METADATA,
    texts="share/flash-attention",
    binding_seconds=45,
    ceded=("flash_attn/cute/",),  # to flash-attn-4
)
PORTABLE_FIT = BindingFit(".abi3.so", "cp310-abi3", oldest_torch="2.1")
