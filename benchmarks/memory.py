"""The peak memory of packing, publishing and fetching one large piece.

    python benchmarks/memory.py FOLDER [STORE]

FOLDER holds real libraries, such as site-packages/nvidia of a CUDA PyTorch. STORE defaults to a
temporary folder. Each step is a process of its own.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fa_cache.artifact import archive
from fa_cache.local.cache import LocalCache
from fa_cache.model.manifest import Manifest, Origin
from fa_cache.source.revision import Revision
from fa_cache.util import files


def pack(folder, cache):
    local = LocalCache(Path(cache))
    with files.temporary(local.scratch) as draft:
        blob = archive.pack(Path(folder), draft)
        local.add_blob(draft, blob)
    origin = Origin(Revision("git", "0" * 40), None)
    local.add(Manifest("large", "large", origin, {}, (), (), {}, (), blob), "built")
    print(f"{blob.unpacked_size / 1e9:.2f} GB, packed to {blob.size / 1e9:.2f} GB")


def measure(name, *arguments):
    start = time.monotonic()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, name
    print(f"{name}: {usage.ru_maxrss / 1000:.0f} MB, {time.monotonic() - start:.0f} s", flush=True)


def main(folder, store=None):
    with tempfile.TemporaryDirectory() as work:
        store = store or f"{work}/store"
        measure("pack", __file__, "--pack", folder, f"{work}/builder")
        measure("publish", "-m", "fa_cache", "publish", "--dir", f"{work}/builder", "--to", store)
        # The download, the checks and the unpacking of a hit, with no request to describe.
        measure("fetch", "-m", "fa_cache", "verify", store, "--dir", f"{work}/user")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--pack"]:
        pack(*sys.argv[2:])
    elif len(sys.argv) in (2, 3):
        main(*sys.argv[1:])
    else:
        sys.exit(__doc__)
