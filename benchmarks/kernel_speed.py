"""Times every kernel piece as cubins behind the launcher, and as a library piece.

Needs a GPU and nvcc, and takes fa-cache's own settings. The first run compiles the library pieces,
with no features, which is about an hour and a half of one core.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from fa_cache.config.locations import csrc_dir

FEATURELESS = "demo:fwd,split,bwd:32,64,96,128,192,256:fp16,bf16"


def fa_cache(*arguments, **env):
    command = [sys.executable, "-m", "fa_cache", *arguments]
    subprocess.run(command, env=os.environ | env, check=True, stdout=subprocess.DEVNULL)


def build(kernels, out, **env):
    fa_cache("build", "--kernels", kernels, "--out", out, **env)
    return out / "lib/libfa_kernels.so"


def program(name, work):
    """Compiles one of this folder's programs."""
    source, headers = Path(__file__).with_name(f"{name}.cpp"), csrc_dir() / "include"
    subprocess.run(["nvcc", "-O2", source, f"-I{headers}", "-ldl", "-o", work / name], check=True)
    return work / name


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default="build/kernel-speed")
    work = parser.parse_args().work.absolute()
    cubins = build("all", work / "cubins")
    # Any flag for nvcc gives library pieces, and this one changes nothing else.
    libraries = build(FEATURELESS, work / "libraries", NVCC_APPEND_FLAGS="-DFA_BENCHMARK")
    subprocess.run([program("kernel_speed", work), libraries, cubins], check=True)


if __name__ == "__main__":
    main()
