"""Makes a CUDA toolkit in the local cache: 13 from NVIDIA's wheels, or 12 from conda-forge.

NVIDIA's wheels for CUDA 12 have no nvcc.
"""

from __future__ import annotations

import re
import shutil
import zipfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from fa_cache.compile.glibc_headers import glibc_of_headers
from fa_cache.compile.pinned_files import in_bundles, obtain
from fa_cache.config import pins
from fa_cache.source.download import fetch_once
from fa_cache.target.host import this_host
from fa_cache.target.toolchain import Toolchain
from fa_cache.target.toolkit import Downloads, Toolkit, probe_toolkit
from fa_cache.target.version import Version
from fa_cache.util import files, log

_NEW_IN_GLIBC = re.compile(r"(?m)^(extern |__func__).* (rsqrt|sinpi|cospi)f?\(\w+ \w\)")
_WITH_HEADERS = ("nvidia-cuda-runtime", "nvidia-cuda-crt", "nvidia-cuda-cccl")


def pins_for(glibc: Version, machine: str) -> list[pins.PinnedNvcc]:
    """The pinned compilers that work on such a Linux machine, the first choice first."""
    return [
        pin
        for pin in pins.nvccs(machine)
        if not (pin.newest_glibc and glibc > Version.parse(pin.newest_glibc))
    ]


def _is_bundled(pin: pins.PinnedNvcc, bundles: Sequence[Path]) -> bool:
    return all(in_bundles(each, bundles) for each in pin.files)


def pins_here(toolchain: Toolchain, downloads: Downloads | None = None) -> list[pins.PinnedNvcc]:
    """The pinned compilers that work here with the toolchain's glibc, a bundle's first."""
    here, bundles = this_host(), downloads.bundles if downloads else ()
    if here.os != "linux":
        return []
    fitting = pins_for(glibc_of_headers(toolchain) or here.versions["glibc"], here.machine)
    return sorted(fitting, key=lambda pin: not _is_bundled(pin, bundles))


def _unzip(wheels: Sequence[Path], work: Path) -> Path:
    """Unpacks NVIDIA's wheels in `work`, and returns the folder that they share."""
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(work)
    (root,) = work.glob("nvidia/cu[0-9]*")
    return root


def _from_wheels(wheels: Sequence[Path], work: Path, folder: Path) -> None:
    _unzip(wheels, work).rename(folder)
    for program in (*folder.glob("bin/*"), *folder.glob("nvvm/bin/*")):
        program.chmod(0o755)
    (runtime,) = folder.glob("lib/libcudart.so.*")
    (folder / "lib" / "libcudart.so").symlink_to(runtime.name)


def _from_conda_packages(packages: Sequence[Path], work: Path, folder: Path) -> None:
    """Merges them into the wheels' layout, with no `targets/<machine>/`."""
    from fa_cache.artifact.package_reader import unpack_conda_package

    for package in packages:
        unpack_conda_package(package, root := work / package.stem)
        root = next(root.glob("targets/*"), root)
        if (root / "bin" / "nvcc").is_symlink():  # to the real one, whose place it would take
            (root / "bin" / "nvcc").unlink()
        shutil.copytree(root, folder, symlinks=True, copy_function=shutil.move, dirs_exist_ok=True)
    # From 2.41, glibc declares these too, as noexcept, and CUDA 12 would then compile nothing.
    header = folder / "include" / "crt" / "math_functions.h"
    header.write_text(_NEW_IN_GLIBC.sub(r"\g<0> noexcept(true)", header.read_text()))


def _fetch(pin: pins.PinnedNvcc, downloads: Downloads, folder: Path) -> None:
    log.say(
        f"no usable nvcc was found, so NVIDIA's CUDA {pin.cuda} compiler ({pin.megabytes} MB, "
        "under NVIDIA's licence) goes into the local cache; download-toolkit=false forbids that"
    )
    with files.temporary(folder.parent) as work:
        work.mkdir()
        paths = [obtain(each, downloads, work) for each in pin.files]
        (_from_wheels if paths[0].suffix == ".whl" else _from_conda_packages)(paths, work, folder)
    (folder / "lib64").symlink_to("lib")  # where nvcc and CMake look


def _fetch_headers(pin: pins.PinnedNvcc, downloads: Downloads, folder: Path) -> None:
    log.say(
        f"CUDA {pin.cuda}'s headers (6 MB, under NVIDIA's licence) go into the local cache; "
        "download-toolkit=false forbids that"
    )
    wheels = [each for each in pin.files if isinstance(each, pins.PinnedWheel)]
    with files.temporary(folder.parent) as work:
        work.mkdir()
        paths = [obtain(each, downloads, work) for each in wheels if each.project in _WITH_HEADERS]
        files.replace(_unzip(paths, work) / "include", folder)


def download_headers(downloads: Downloads) -> Path:
    """The folder of a pinned CUDA's headers. They are the same for every platform."""
    pin = pins.nvccs("x86_64")[0]
    folder = downloads.folder / f"toolkit-cuda-{pin.cuda}-headers"
    return fetch_once(folder, "CUDA's headers", partial(_fetch_headers, pin, downloads))


def _folder_of(pin: pins.PinnedNvcc, downloads: Downloads) -> Path:
    return downloads.folder / f"toolkit-cuda-{pin.cuda}-{this_host().machine}"


def is_at_hand(pin: pins.PinnedNvcc, downloads: Downloads) -> bool:
    """Whether the local cache or a bundle has that compiler."""
    return _is_bundled(pin, downloads.bundles) or _folder_of(pin, downloads).is_dir()


def download_toolkit(pin: pins.PinnedNvcc, downloads: Downloads) -> Toolkit | None:
    """The files of `pin`, unpacked. None if their nvcc does not run here."""
    root = fetch_once(_folder_of(pin, downloads), "nvcc", partial(_fetch, pin, downloads))
    return probe_toolkit("cuda", str(root / "bin" / "nvcc"))
