"""Times a kernel's first call under kernels=on-demand, and its later calls beside a full install's.

Needs a GPU and nvcc, and takes fa-cache's own settings to get the full install. It compiles three
kernels, which is about three minutes.
"""

import os
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

from kernel_speed import build, fa_cache, program
from speed.links import LOOPBACK, WebServer


def main(work):
    full = build("all", work / "full", FA_CACHE_DIR=str(work / "full-cache"))
    fa_cache("copy", "local", work / "pieces", "--dir", work / "full-cache")
    on_demand = build("on-demand", work / "on-demand", FA_CACHE_DIR=str(work / "full-cache"))
    first_call, cache = program("first_call", work), work / "cache"

    def settings(store=None, mode="require"):
        stores = WebServer(store).urls[LOOPBACK] if store else "none"
        ours = {"FA_CACHE_DIR": str(cache), "FA_CACHE_STORES": stores, "FA_CACHE_PREBUILT": "none"}
        return os.environ | ours | {"FA_CACHE_MODE": mode}

    def row(title, env, *, library=on_demand, rounds=7, keeps_cache=False):
        times = []
        for _ in range(rounds):
            if not keeps_cache:
                shutil.rmtree(cache, ignore_errors=True)
            ran = subprocess.run([first_call, library], env=env, capture_output=True, text=True)
            assert ran.returncode == 0, ran.stdout + ran.stderr
            times.append(map(float, ran.stdout.split()))
        medians = (f"{statistics.median(each):.2f} s" for each in zip(*times, strict=True))
        print("|", " | ".join([title, *medians]), "|", flush=True)

    print("| The kernel is in | `fwd` | `split` | `bwd` |\n| --- | --- | --- | --- |")
    row("no place, so it is compiled", settings(mode="auto"), rounds=1)
    row("the local cache", settings(), keeps_cache=True)
    fa_cache("publish", "--to", work / "kernels", "--dir", cache)
    row("a store, alone", settings(work / "kernels"))
    row("a store, with its whole piece", settings(work / "pieces"))
    row("a full install", settings(), library=full)
    print(flush=True)
    later_calls = [program("kernel_speed", work), full, on_demand]
    subprocess.run(
        later_calls, env=settings(work / "pieces"), stderr=subprocess.DEVNULL, check=True
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
