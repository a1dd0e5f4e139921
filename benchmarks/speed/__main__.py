"""Prints the table of docs/performance.md. `benchmarks/run` sets up what it needs."""

import os
import sys
import tempfile
from pathlib import Path

from . import cold, hits, lookups, scaling, watching
from .scenes import Scenes

PARTS = {
    "kernels": hits.kernels,
    "demo": hits.demo,
    "large": hits.large,
    "lookups": lookups.measure,
    "scaling": scaling.measure,
    "watching": watching.measure,
    "pip": hits.pip,
    "cold": cold.measure,
}

if unknown := set(sys.argv[1:]) - PARTS.keys():
    sys.exit(f"there is no part {min(unknown)}: use {', '.join(PARTS)}")
for name in [name for name in os.environ if name.startswith("FA_CACHE_")]:
    del os.environ[name]
os.environ["FA_CACHE_PREBUILT"] = "none"  # or a miss would not be one
with tempfile.TemporaryDirectory() as folder:
    # While tuning, FA_BENCH_KEEP names a folder that keeps what was built between runs.
    scenes = Scenes(Path(os.environ.get("FA_BENCH_KEEP", folder)))
    print("| Work | fa-cache | Beside | Time | Ratio |\n| --- | --- | --- | --- | --- |")
    for name in sys.argv[1:] or PARTS:
        PARTS[name](scenes)
