"""Finds the CUDA and ROCm toolkits that are installed, and chooses among them."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from fa_cache.target.arch import Arch
from fa_cache.target.environment import HIP_ENVIRONMENT
from fa_cache.target.version import Version
from fa_cache.util.programs import everything_printed, output_or_none


class _Vendor(NamedTuple):
    title: str
    compiler: str
    variable: str  # names the compiler itself
    homes: tuple[str, ...]  # variables that name its folder
    patterns: tuple[str, ...]  # where it is usually installed
    banner: str


VENDORS = {
    "cuda": _Vendor(
        *("CUDA", "nvcc", "CUDACXX", ("CUDA_HOME", "CUDA_PATH")),
        patterns=("usr/local/cuda", "usr/local/cuda-*", "opt/cuda"),
        banner=r"\bV(\d+\.\d+\.\d+)",
    ),
    "rocm": _Vendor(
        *("ROCm", "hipcc", "HIPCC", ("ROCM_PATH", "HIP_PATH")),
        patterns=("opt/rocm", "opt/rocm-*"),
        banner=r"HIP version: (\d+\.\d+\.\d+)",
    ),
}


class Downloads(NamedTuple):
    """Where a toolkit that is not installed is got."""

    folder: Path  # that it is unpacked in
    timeout: float  # the setting
    bundles: Sequence[Path] = ()  # that may have its files, which saves a download


@dataclass(frozen=True)
class Toolkit:
    vendor: str
    compiler: Path
    version: Version

    def __str__(self) -> str:
        return f"{VENDORS[self.vendor].title} {self.version.major_minor} at {self.compiler}"

    @property
    def needs(self) -> dict[str, Version]:
        """The `needs` of a manifest whose code this toolkit compiled, such as `cuda` 13.0."""
        return {self.vendor: self.version.major_minor}

    @cached_property
    def root(self) -> Path:
        """The toolkit's folder. nvcc is asked, as the one on PATH is often a link or a script."""
        top = None
        if self.vendor == "cuda":
            dry_run = [str(self.compiler), "--dryrun", "-E", "-x", "cu", os.devnull]
            top = re.search(r"^#\$ TOP=(.+)$", everything_printed(dry_run), re.MULTILINE)
        return Path(top[1].strip()).resolve() if top else self.compiler.resolve().parent.parent

    def library_folders(self) -> list[Path]:
        return [self.root / "lib", self.root / "lib64", *self.root.glob("targets/*/lib")]

    @property
    def capabilities(self) -> list[int]:
        """The compute capabilities, times ten, that nvcc compiles for. hipcc cannot be asked."""
        asked = self.vendor == "cuda" and output_or_none([self.compiler, "--list-gpu-code"])
        return sorted(set(map(int, re.findall(r"\bsm_(\d+)\b", asked or ""))))

    def lacks(self, archs: Iterable[Arch]) -> list[Arch]:
        """The archs in `archs` that this toolkit's nvcc does not list."""
        known = self.capabilities
        return [arch for arch in archs if known and arch.number not in known]


@cache
def probe_toolkit(vendor: str, compiler: str) -> Toolkit | None:
    """The toolkit of `compiler`, if that runs and tells its version."""
    path = shutil.which(compiler)
    banner = output_or_none([path, "--version"], os.environ | HIP_ENVIRONMENT) if path else None
    match = re.search(VENDORS[vendor].banner, banner or "")
    if not path or not match:
        return None
    return Toolkit(vendor, Path(path).absolute(), Version.parse(match[1]))


def named_compiler(vendor: str, chosen: str = "") -> str:
    """The compiler that the parent project or the environment names outright, or "" if none."""
    return chosen or os.environ.get(VENDORS[vendor].variable, "")


def candidates(vendor: str, chosen: str = "") -> list[str]:
    """The compilers to try, in order. If the user named one, no other is tried."""
    if named := named_compiler(vendor, chosen):
        return [named]
    about = VENDORS[vendor]
    homes = [Path(os.environ[name]) for name in about.homes if os.environ.get(name)]
    usual = [home for each in about.patterns for home in sorted(Path("/").glob(each), reverse=True)]
    first, last = ([str(home / "bin" / about.compiler) for home in each] for each in (homes, usual))
    return [*first, about.compiler, *last]


def installed_toolkits() -> list[Toolkit]:
    by_root: dict[tuple[str, Path], Toolkit] = {}
    for vendor in VENDORS:
        for toolkit in filter(None, (probe_toolkit(vendor, each) for each in candidates(vendor))):
            by_root.setdefault((vendor, toolkit.root), toolkit)
    return list(by_root.values())


def least_flawed(
    vendor: str, chosen: str, flaws: Callable[[Toolkit], Iterable[object]]
) -> Toolkit | None:
    """The first toolkit that has no flaw, or else the one whose flaws are mildest.

    `flaws` gives a value for each kind of flaw, worst first, which is true if the toolkit has it.
    So (False, True) beats (True, False). Toolkits after a flawless one are not run.
    """
    ranked = []
    for compiler in candidates(vendor, chosen):
        if toolkit := probe_toolkit(vendor, compiler):
            found = list(map(bool, flaws(toolkit)))
            if not any(found):
                return toolkit
            ranked.append((found, toolkit))
    return min(ranked, key=lambda each: each[0])[1] if ranked else None


def choose_toolkit(
    vendor: str, archs: Sequence[Arch], chosen: str = "", driver: Version | None = None
) -> Toolkit | None:
    """The first toolkit that compiles `archs` for `driver`, or else the one with fewest flaws.

    Every hit asks this, so it compiles nothing. A miss looks closer: see compile/toolkits.py.
    """
    return least_flawed(
        vendor,
        chosen,
        lambda each: (each.lacks(archs), driver and each.version.major > driver.major),
    )
