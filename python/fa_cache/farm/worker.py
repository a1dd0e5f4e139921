"""What runs on a cluster's worker: a look at its toolchain, and the build of one piece."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from fa_cache.compile.toolkits import require_toolkit
from fa_cache.config.settings import load_settings
from fa_cache.model.keys import platform_key
from fa_cache.recipes import package_recipe
from fa_cache.session import open_session
from fa_cache.target.archs import Arch
from fa_cache.target.budget import job_budget
from fa_cache.target.driver import describe_driver
from fa_cache.target.host import Host, this_host
from fa_cache.util import terminal
from fa_cache.util.errors import FaCacheError


@dataclass(frozen=True)
class Offer:
    unfit: str  # why what it builds would not serve the request, or ""
    memory: int
    cores: int


def _why_unfit(package: str, archs: Sequence[Arch], target: Host, wanted: Mapping[str, str]) -> str:
    here, ours = this_host(), package_recipe(package).machine_key()
    if platform_key(here) != platform_key(target):
        return f"it is {here.os}-{here.machine}"
    if differing := sorted(name for name in {*ours, *wanted} if ours.get(name) != wanted.get(name)):
        return f"its {differing[0]} differs: give it the same fa-cache and flags"
    glibc = here.versions.get("glibc")
    if glibc and glibc > target.versions.get("glibc", glibc):
        return f"its glibc {glibc} is newer than the target's"
    vendor = archs[0].vendor
    session = open_session(replace(load_settings(), stores=()))
    try:
        toolkit = require_toolkit(vendor, archs, target, "", session.toolkits)
    except FaCacheError as error:
        return error.cause
    ceiling = target.versions.get(vendor) or (target.toolkit if vendor == "cuda" else None)
    if ceiling and toolkit.version.major > ceiling.major:
        limit = describe_driver(ceiling) if vendor == "cuda" else ceiling
        return f"its {toolkit} is too new for {limit}"
    return ""


def offer(
    package: str, archs: Sequence[Arch], target: Host, machine_key: Mapping[str, str]
) -> Offer:
    """What this worker can do for a request that was made on a machine with `machine_key`."""
    terminal.show_log()  # it may be about to download a compiler
    budget = job_budget()
    return Offer(_why_unfit(package, archs, target, machine_key), budget.memory, budget.cores)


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
