"""Times every kernel piece as cubins behind the launcher, and as a library piece.

Needs a GPU and nvcc, and takes fa-cache's own settings. The first run compiles the library pieces,
with no features, which is about an hour and a half of one core.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

FEATURELESS = "demo:fwd,split,bwd:32,64,96,128,192,256:fp16,bf16"


def build(kernels, out, **env):
    command = [sys.executable, "-m", "fa_cache", "build", "--kernels", kernels, "--out", out]
    subprocess.run(command, env=os.environ | env, check=True, stdout=subprocess.DEVNULL)
    return out / "lib/libfa_kernels.so"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default="build/kernel-speed")
    work = parser.parse_args().work.absolute()
    cubins = build("all", work / "cubins")
    # Any flag for nvcc gives library pieces, and this one changes nothing else.
    libraries = build(FEATURELESS, work / "libraries", NVCC_APPEND_FLAGS="-DFA_BENCHMARK")
    source = Path(__file__).with_suffix(".cpp")
    compile_it = ["nvcc", "-O2", source, f"-I{work}/cubins/include", "-ldl", "-o", work / "run"]
    subprocess.run(compile_it, check=True)
    subprocess.run([work / "run", libraries, cubins], check=True)


if __name__ == "__main__":
    main()
