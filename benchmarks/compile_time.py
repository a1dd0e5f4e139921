"""Where the time of compiling one piece goes, and what other ways to compile it would save.

    python benchmarks/compile_time.py [KERNELS [ARCH]]      # demo 80, or fwd:64:fp16 90

The ways run side by side, and --split-compile is tried only if there are cores to spare. Each is
compared with the recipe's own way by its machine code.
"""

import csv
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from elftools.elf.elffile import ELFFile

from fa_cache.config.load import load_settings
from fa_cache.config.locations import csrc_dir
from fa_cache.recipes.flash_attention.kernel_sets import select
from fa_cache.recipes.flash_attention.layout import Layout
from fa_cache.recipes.flash_attention.releases import open_source
from fa_cache.recipes.flash_attention.units import SRC
from fa_cache.recipes.flash_attention.variables.kernels import FEATURES
from fa_cache.recipes.shared.sources import CUTLASS


def nvcc_command(source, kernel, arch):
    folders = [
        source / SRC,
        source / CUTLASS,
        csrc_dir() / "common",
        csrc_dir() / "common/stubs",
    ]
    return [
        *("nvcc", "-cubin", "-w", f"-arch=sm_{arch}"),
        *Layout(source).setup.flags.nvcc,
        *(f"-I{folder}" for folder in folders),
        *(f"-DFLASHATTENTION_DISABLE_{feature.upper()}" for feature in FEATURES - kernel.features),
    ]


def machine_code(cubin):
    """Each kernel's instructions, by its name."""
    with cubin.open("rb") as file:
        sections = ELFFile(file).iter_sections()
        return {each.name: each.data() for each in sections if each.name.startswith(".text.")}


def compile_unit(command, headers, folder):
    """The seconds in all, those of each phase, the peak memory and the machine code."""
    folder.mkdir()
    (folder / "unit.cu").write_text("".join(f'#include "{header}"\n' for header in headers))
    start = time.monotonic()
    process = subprocess.Popen([*command, "--keep", "--time", "times.csv", "unit.cu"], cwd=folder)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    seconds, phases = time.monotonic() - start, Counter()
    for row in list(csv.reader((folder / "times.csv").read_text().splitlines()))[1:]:
        phases[row[1].split()[0]] += float(row[-2]) / 1000
    return seconds, phases, usage.ru_maxrss / 1e6, machine_code(next(folder.glob("*.cubin")))


def main(work, kernels="demo", arch="80"):
    settings = load_settings()
    source = open_source(settings.source, settings.dir / "sources").tree
    (kernel,) = select(kernels, Layout(source).head_dims)
    both = [source / name for name in Layout(source).files_of(kernel)]
    apart = [[path] for path in both]
    ways = {
        "the recipe's": ([], apart),
        "both files in one compile": ([], [both]),
        "the includes alone": ([], [re.findall(r'#include "(.+)"', both[0].read_text())]),
    }
    cores = len(os.sched_getaffinity(0))
    if cores >= 12:
        ways["--split-compile=4"] = (["--split-compile=4"], apart)
    nvcc = nvcc_command(source, kernel, arch)
    with ThreadPoolExecutor(cores) as pool:
        running = {
            way: [
                pool.submit(compile_unit, nvcc + flags, headers, work / f"{number}-{part}")
                for part, headers in enumerate(units)
            ]
            for number, (way, (flags, units)) in enumerate(ways.items())
        }
    expected = {}
    for way, futures in running.items():
        seconds, phases, memory, codes = zip(*(future.result() for future in futures), strict=True)
        code = {name: text for each in codes for name, text in each.items()}
        expected = expected or code
        same = sum(expected.get(name) == text for name, text in code.items())
        spent = ", ".join(f"{name} {s:.1f}" for name, s in sum(phases, Counter()).most_common(4))
        each = " + ".join(f"{s:.1f}" for s in seconds)
        print(f"{way}: {each} s ({spent}), {max(memory):.1f} GB; ", end="")
        print(f"{same} of {len(code)} kernels are the same")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), *sys.argv[1:])
