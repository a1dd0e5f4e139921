"""What runs on a cluster's worker: a look at its toolchain, and the build of one piece."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fa_cache.compile.toolkits import require_toolkit
from fa_cache.config.settings import load_settings
from fa_cache.recipes.flash_attention.csrc import RECIPES, recipe_digest
from fa_cache.target.archs import Arch
from fa_cache.target.budget import job_budget
from fa_cache.target.driver import describe_driver, spell_version
from fa_cache.target.host import Host, this_host
from fa_cache.target.toolchain import Toolchain
from fa_cache.util.errors import FaCacheError


@dataclass(frozen=True)
class Offer:
    unfit: str  # why what it builds would not serve the request, or ""
    memory: int
    cores: int


def identity() -> dict[str, str]:
    """What must be the same here and there, besides the platform, for the keys to be."""
    flags = Toolchain().without_cmake_flags().key()
    return {**flags, **{f"recipe for {name}": recipe_digest(name) for name in RECIPES}}


def _unfit(archs: Sequence[Arch], target: Host, wanted: Mapping[str, str]) -> str:
    here, ours, settings = this_host(), identity(), load_settings()
    if here.key != target.key:
        return f"it is {here.os}-{here.machine}"
    if differing := sorted(name for name in {*ours, *wanted} if ours.get(name) != wanted.get(name)):
        return f"its {differing[0]} differs: give it the same fa-cache and flags"
    glibc = here.versions.get("glibc", ())
    if glibc > target.versions.get("glibc", glibc):
        return f"its glibc {spell_version(glibc)} is newer than the target's"
    vendor = archs[0].vendor
    sources = settings.dir / "sources" if settings.download_toolkit else None
    try:
        toolkit = require_toolkit(vendor, archs, target, "", sources)
    except FaCacheError as error:
        return error.cause
    ceiling = target.versions.get(vendor) or (vendor == "cuda" and target.toolkit)
    if ceiling and toolkit.version[0] > ceiling[0]:
        limit = describe_driver(ceiling) if vendor == "cuda" else spell_version(ceiling)
        return f"its {toolkit} is too new for {limit}"
    return ""


def offer(archs: Sequence[Arch], target: Host, wanted: Mapping[str, str]) -> Offer:
    budget = job_budget()
    return Offer(_unfit(archs, target, wanted), budget.memory, budget.cores)


def build_piece(label: str, settings: Mapping[str, str], jobs: int) -> str:
    """Builds and publishes in a process of its own. Returns the error, or ""."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "fa_cache", "build", "--piece", label, "--publish"]
        done = subprocess.run(
            [*command, "--out", out],
            env={**os.environ, **settings, "MAX_JOBS": str(jobs)},
            capture_output=True,
            text=True,
            check=False,
        )
    error = done.stderr.rpartition("fa-cache: error: ")[2].strip()[-2000:]
    return (error or f"exit status {done.returncode}") if done.returncode else ""
