"""The question for a build that asks about the machine that it runs on."""

from __future__ import annotations

import re
from pathlib import Path

from fa_cache.target.arch import spell
from fa_cache.target.archs import present_archs
from fa_cache.util import files
from fa_cache.watching.events import GPU

HARDWARE = "hardware"  # a kind of question, about CPU or GPU. Stores hold this name


def answer(subject: str) -> str:
    """The archs of the GPUs, or a digest of the CPU's instruction sets."""
    if subject == GPU:
        return spell(set(present_archs())) or "none"
    found = re.search(r"(?m)^(flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text())
    return files.digest(sorted(found[2].split()) if found else [], 16)


def reason(subject: str, built: str, here: str) -> str:
    if subject == GPU:
        return f"its build asks about the GPUs present, which were {built} and are {here} here"
    return "its build asks about the CPU, as -march=native does, and had another kind"
