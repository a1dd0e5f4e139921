"""What runs on a cluster's worker: a look at its toolchain, and the build of one piece."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from fa_cache.compile import forecast
from fa_cache.compile.toolkits import ToolkitNeed, require_toolkit
from fa_cache.config.settings import load_settings
from fa_cache.model.keys import platform_key
from fa_cache.recipes import package_recipe
from fa_cache.session import open_session
from fa_cache.target.archs import Arch
from fa_cache.target.budget import job_budget
from fa_cache.target.host import Host, this_host
from fa_cache.target.toolchain import Toolchain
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
    session = open_session(replace(load_settings(), stores=()))
    # As its builds will see it: they are told the versions of the target, and find the rest here.
    guessed = {"cuda": target.toolkit} if target.toolkit else {}
    host = replace(here, versions={**here.versions, **guessed, **target.versions})
    # It may be given any piece, and a library may need all of its builder's glibc.
    glibc = {name: version for name, version in here.versions.items() if name == "glibc"}
    if refusal := forecast.refusal(host, glibc):
        return f"what it builds may be of no use: {refusal.reason}"
    toolchain = Toolchain().compilers_alone()
    try:
        require_toolkit(ToolkitNeed(archs[0].vendor, archs, host, toolchain, session.toolkits))
    except FaCacheError as error:
        return error.cause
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
