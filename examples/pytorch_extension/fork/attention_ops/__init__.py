"""The fork's operators."""

from pathlib import Path

import torch

torch.ops.load_library(Path(__file__).with_name("_attention_C.so"))
built_for = torch.ops._attention_C.built_for  # the version of PyTorch's headers
scale = torch.ops._attention_C.scale  # multiplies a contiguous float32 tensor on a GPU in place
