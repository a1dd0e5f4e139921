"""Times the way to `import flash_attn`, beside the latest release of fa-cache.

    python benchmarks/first_result.py PYTHON-WITH-A-CUDA-PYTORCH [ROUNDS]

Each run has a new environment with that PyTorch, and first an empty cache and then the full one.
The two versions take turns. The settings are fa-cache's own, so with no GPU set FA_CACHE_ARCHS.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import psutil

REPOSITORY, RELEASE = Path(__file__).resolve().parents[1], "bc00130"


def memory_of(process):
    """Of a process and its descendants together. One that ends meanwhile spoils the sample."""
    try:
        return sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))
    except psutil.Error:
        return 0


def timed(*command):
    """The seconds and the peak gigabytes of a command."""
    start, peak = time.monotonic(), 0
    with tempfile.TemporaryFile("w+") as said:
        process = psutil.Popen(list(map(str, command)), stdout=said, stderr=said)
        while process.poll() is None:
            time.sleep(0.01)
            if time.monotonic() - start > 2:  # a shorter run would be slowed by the sampling
                peak = max(peak, memory_of(process))
                time.sleep(0.09)
        if process.returncode:
            sys.exit(said.seek(0) or said.read())
    return time.monotonic() - start, peak / 1e9


def tool_from(source, folder):
    """Installs fa-cache as a user would, and returns its program."""
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    timed(folder / "bin/pip", "install", source, "-C", "fa.kernels=none")
    return folder / "bin/fa-cache"


def install_and_import(tool, torch_python, cache, folder):
    shutil.rmtree(folder, ignore_errors=True)
    subprocess.run([torch_python, "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    where = [torch_python, "-c", "import site; print(*site.getsitepackages(), sep='\\n')"]
    (packages / "torch.pth").write_bytes(subprocess.check_output(where))
    installing, memory = timed(tool, "install", "--python", folder, "--dir", cache)
    importing, _ = timed(folder / "bin/python", "-c", "import flash_attn")
    return {
        "install (s)": installing,
        "and import (s)": installing + importing,
        "peak (GB)": memory,
    }


def main():
    torch_python, rounds, *_ = [*(sys.argv[1:] or sys.exit(__doc__)), 3]
    results = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        timed("git", "-C", REPOSITORY, "archive", "--output", work / "old.tar", RELEASE)
        shutil.unpack_archive(work / "old.tar", work / "old")
        tools = [tool_from(REPOSITORY, work / "now"), tool_from(work / "old", work / "then")]
        for tool in tools * int(rounds):
            shutil.rmtree(work / "cache", ignore_errors=True)
            for start in ["from nothing"] + ["from the local cache"] * 3:
                found = install_and_import(tool, torch_python, work / "cache", work / "env")
                for figure in found if start == "from nothing" else list(found)[:2]:
                    results[f"{start}: {figure}"][tool].append(found[figure])
    print(f"{'median':38}   now {RELEASE}  ratio")
    for row, by_tool in results.items():
        now, then = map(statistics.median, by_tool.values())
        print(f"{row:38} {now:5.2f} {then:7.2f} {now / then:6.2f}")


if __name__ == "__main__":
    main()
