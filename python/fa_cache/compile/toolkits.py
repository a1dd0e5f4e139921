"""Gets a toolkit for a miss: an installed one, or else NVIDIA's compiler from its wheels."""

from __future__ import annotations

import zipfile
from collections.abc import Sequence
from pathlib import Path

from fa_cache.source import package_index
from fa_cache.source.base import Download
from fa_cache.target.archs import Arch, spell
from fa_cache.target.driver import describe_driver
from fa_cache.target.host import Host, this_host
from fa_cache.target.toolkit import VENDORS, Toolkit, choose_toolkit, named_compiler, probe_toolkit
from fa_cache.util import console, files
from fa_cache.util.errors import DamagedError, FaCacheError

_CUDA = (13, 0)
_MACHINES = ("x86_64", "aarch64")
# Each wheel's version, and its SHA-256 for each of those machines.
_WHEELS = {
    "nvidia-cuda-nvcc": (
        "13.0.88",
        "56fe502eb77625a12f25172caa3cdddb4e4c8ba2c8c17dba44b164761b380f03",
        "c7ff28f86a24effdc6c034fa15230c549a273e4771b10a7fec14996f8cf3307f",
    ),
    "nvidia-nvvm": (
        "13.0.88",
        "c5f41ffeb6466944a026dfa5317d7d85355c119bbec279205d22f1869d1054e0",
        "c4376a291d72d22a315d9d2f69bdae8f8cd83a627f75bad395cee49a0fe65dc1",
    ),
    "nvidia-cuda-crt": (
        "13.0.88",
        "2c8043c7c9e02492716426e9919fc78d2c5b3b2a7a768a88e952676b08aa55a4",
        "ee2ea2a97073e02ee62bb27841f437332be2c248e3eac013df07997ada39c003",
    ),
    "nvidia-cuda-runtime": (
        "13.0.96",
        "7f82250d7782aa23b6cfe765ecc7db554bd3c2870c43f3d1821f1d18aebf0548",
        "ef9bcbe90493a2b9d810e43d249adb3d02e98dd30200d86607d8d02687c43f55",
    ),
    "nvidia-cuda-cccl": (
        "13.0.85",
        "e0da7ad981f3a8aff08241b5bfc1af868742a63e2762f53a5171c492ef242649",
        "6f0203e29fed809ee2b7fe9b1344df66ecab990c37d6a2e0e189b26d6c97ed7c",
    ),
}


def _fetch(machine: str, folder: Path) -> None:
    console.say(
        "no nvcc was found, so NVIDIA's CUDA 13.0 compiler wheels (105 MB, under NVIDIA's licence) "
        "go into the local cache; download-toolkit=false forbids that"
    )
    with files.temporary(folder.parent) as work:
        work.mkdir()
        for project, (version, *hashes) in _WHEELS.items():
            wheel = work / f"{project}.whl"
            package_index.download(package_index.find_wheel(project, version, machine), wheel)
            if files.checksum(wheel) != hashes[_MACHINES.index(machine)]:
                raise DamagedError(
                    f"{project} {version} has the wrong SHA-256", "check pip's index"
                )
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(work)
        (work / "nvidia" / f"cu{_CUDA[0]}").rename(folder)
    for program in (*folder.glob("bin/*"), *folder.glob("nvvm/bin/*")):
        program.chmod(0o755)
    # The wheels have no links, and nvcc and CMake look for these names.
    (folder / "lib64").symlink_to("lib")
    (folder / "lib" / "libcudart.so").symlink_to(f"libcudart.so.{_CUDA[0]}")


def download_toolkit(sources: Path) -> Toolkit | None:
    machine = this_host().machine
    name = f"toolkit-cuda-{_CUDA[0]}.{_CUDA[1]}-{machine}"
    wheels = Download("nvcc", name, sources / name, lambda folder: _fetch(machine, folder))
    return probe_toolkit("cuda", str(wheels.tree / "bin" / "nvcc"))


def _why_no_download(vendor: str, host: Host, named: str, sources: Path | None) -> str:
    driver, here = host.versions.get("cuda"), this_host()
    if named:
        return f"{named} does not work"
    if vendor != "cuda" or here.os != "linux" or here.machine not in _MACHINES:
        return "none was found"
    if sources is None:
        return "none was found, and download-toolkit is false"
    if driver and driver < _CUDA:
        return f"none was found, and the one in NVIDIA's wheels needs {describe_driver(_CUDA)}"
    return ""


def require_toolkit(
    vendor: str, archs: Sequence[Arch], host: Host, chosen: str, sources: Path | None
) -> Toolkit:
    """Says before a long build whether there is one that will do. `sources` allows a download."""
    about, named = VENDORS[vendor], named_compiler(vendor, chosen)
    toolkit = choose_toolkit(vendor, archs, chosen, host.versions.get(vendor))
    if toolkit is None:
        why = _why_no_download(vendor, host, named, sources)
        toolkit = download_toolkit(sources) if sources and not why else None
        if toolkit is None:
            raise FaCacheError(
                f"compiling needs {about.compiler}, and {why or 'the downloaded one does not run'}",
                f"install {about.title} and set {about.homes[0]}, or name a store that has them",
            )
    if lacking := toolkit.lacks(archs):
        raise FaCacheError(
            f"{toolkit} cannot compile for {spell(lacking)}",
            f"point {about.homes[0]} at a toolkit that can, or leave that arch out",
        )
    return toolkit
