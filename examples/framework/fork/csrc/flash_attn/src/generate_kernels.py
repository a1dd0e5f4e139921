"""Writes one file for each of 192 variants of the kernel."""

from itertools import product
from pathlib import Path

for head_dim, dtype, tile in product(range(32, 257, 32), ("float", "double"), range(1, 13)):
    instance = f"template void run_scale<{dtype}, {head_dim}, {tile}>({dtype}*, int);"
    path = Path(f"scale_hdim{head_dim}_{dtype}_tile{tile}_sm80.cu")
    path.write_text(f'#include "scale.h"\n{instance}\n')
