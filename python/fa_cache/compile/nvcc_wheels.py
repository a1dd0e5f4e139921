"""Makes a CUDA toolkit in the local cache out of NVIDIA's compiler wheels."""

from __future__ import annotations

import zipfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from fa_cache.compile.glibc_headers import glibc_of_headers
from fa_cache.compile.pinned_wheels import bundled, download, in_bundles
from fa_cache.config import pins
from fa_cache.source.download import fetch_once
from fa_cache.target.host import this_host
from fa_cache.target.toolchain import Toolchain
from fa_cache.target.toolkit import Downloads, Toolkit, probe_toolkit
from fa_cache.target.version import Version
from fa_cache.util import files, log


def pins_for(glibc: Version, machine: str) -> list[pins.PinnedNvcc]:
    """The pinned compilers that work on such a Linux machine, oldest first."""
    return [
        pin
        for pin in pins.nvccs()
        if not (pin.newest_glibc and glibc > Version.parse(pin.newest_glibc))
        and all(machine in each.sha256 for each in pin.wheels.values())
    ]


def _is_bundled(pin: pins.PinnedNvcc, bundles: Sequence[Path]) -> bool:
    return all(in_bundles(*each, this_host().machine, bundles) for each in pin.wheels.items())


def pinned_nvcc(toolchain: Toolchain, downloads: Downloads | None = None) -> pins.PinnedNvcc | None:
    """The pinned nvcc that fits here with the toolchain's glibc: a bundle's, or the oldest."""
    here = this_host()
    if here.os != "linux":
        return None
    fitting = pins_for(glibc_of_headers(toolchain) or here.versions["glibc"], here.machine)
    bundles = downloads.bundles if downloads else ()
    return min(fitting, key=lambda pin: not _is_bundled(pin, bundles), default=None)


def _fetch(pin: pins.PinnedNvcc, machine: str, bundles: Sequence[Path], folder: Path) -> None:
    major = Version.parse(pin.cuda).major
    log.say(
        f"no usable nvcc was found, so NVIDIA's CUDA {pin.cuda} compiler wheels ({pin.megabytes} "
        "MB, under NVIDIA's licence) go into the local cache; download-toolkit=false forbids that"
    )
    with files.temporary(folder.parent) as work:
        work.mkdir()
        for each in pin.wheels.items():
            wheel = bundled(*each, machine, bundles) or download(*each, machine, work)
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(work)
        (work / "nvidia" / f"cu{major}").rename(folder)
    for program in (*folder.glob("bin/*"), *folder.glob("nvvm/bin/*")):
        program.chmod(0o755)
    # The wheels have no links, and nvcc and CMake look for these names.
    (folder / "lib64").symlink_to("lib")
    (folder / "lib" / "libcudart.so").symlink_to(f"libcudart.so.{major}")


def download_toolkit(pin: pins.PinnedNvcc, downloads: Downloads) -> Toolkit | None:
    """The wheels of `pin`, unpacked. None if their nvcc does not run here."""
    machine = this_host().machine
    name = f"toolkit-cuda-{pin.cuda}-{machine}"
    root = fetch_once(
        downloads.folder / name, "nvcc", partial(_fetch, pin, machine, downloads.bundles)
    )
    return probe_toolkit("cuda", str(root / "bin" / "nvcc"))
