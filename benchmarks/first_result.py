"""Times a newcomer's first steps, each in a new environment and with an empty cache.

    python benchmarks/first_result.py PYTHON-WITH-A-CUDA-PYTORCH [pip] [install]

The settings are fa-cache's own, so with no GPU set FA_CACHE_ARCHS. Attention runs if there is one.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

REPOSITORY = Path(__file__).resolve().parents[1]
FIRST_CALL = """
import time, torch, flash_attn
if torch.cuda.is_available():
    q = torch.ones(1, 1024, 8, 128, dtype=torch.bfloat16, device="cuda")
    torch.cuda.synchronize()
    start = time.monotonic()
    assert torch.equal(flash_attn.flash_attn_func(q, q, q, causal=True).cpu(), q.cpu())
    print(f"the first call, to its result: {time.monotonic() - start:.3f} s")
"""


def memory_of(process):
    """Of a process and its descendants together. One that ends meanwhile spoils the sample."""
    try:
        return sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))
    except psutil.Error:
        return 0


def timed(step, *command):
    start, peak = time.monotonic(), 0
    process = psutil.Popen(list(map(str, command)))
    while process.poll() is None:
        peak = max(peak, memory_of(process))
        time.sleep(0.2)
    if process.returncode:
        sys.exit(f"{step} failed")
    print(f"{step}: {time.monotonic() - start:.0f} s, {peak / 1e9:.1f} GB at most", flush=True)


def pip(folder, _torch_python):
    command = [folder / "bin/python", "-m", "pip", "install", "--quiet", REPOSITORY]
    timed("pip install .", *command, "-C", f"fa.dir={folder}/cache")


def install(folder, torch_python):
    (packages,) = folder.glob("lib/python*/site-packages")
    where = [torch_python, "-c", "import site; print(*site.getsitepackages(), sep='\\n')"]
    (packages / "torch.pth").write_bytes(subprocess.check_output(where))
    command = [sys.executable, "-m", "fa_cache", "install", "--python", folder]
    timed("fa-cache install", *command, "--dir", folder / "cache")
    timed("a program that imports it and attends", folder / "bin/python", "-c", FIRST_CALL)


def main():
    torch_python, *steps = sys.argv[1:] or sys.exit(__doc__)
    for step in steps or ["pip", "install"]:
        with tempfile.TemporaryDirectory() as folder:
            without_pip = ["--without-pip"] if step == "install" else []  # PyTorch's has one
            subprocess.run([torch_python, "-m", "venv", *without_pip, folder], check=True)
            {"pip": pip, "install": install}[step](Path(folder), torch_python)


if __name__ == "__main__":
    main()
