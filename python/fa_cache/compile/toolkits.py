"""Gets a toolkit for a miss: an installed one, or else NVIDIA's compiler from its wheels."""

from __future__ import annotations

import zipfile
from collections.abc import Sequence
from pathlib import Path

from fa_cache.config import pins
from fa_cache.source import package_index
from fa_cache.source.download import fetch_once
from fa_cache.target.archs import Arch, spell
from fa_cache.target.driver import describe_driver
from fa_cache.target.host import Host, this_host
from fa_cache.target.toolkit import VENDORS, Toolkit, choose_toolkit, named_compiler, probe_toolkit
from fa_cache.target.version import Version
from fa_cache.util import files, log
from fa_cache.util.errors import DamagedError, FaCacheError


def _pinned_cuda() -> Version:
    return Version.parse(pins.nvcc_version())


def _fetch(machine: str, folder: Path) -> None:
    cuda = _pinned_cuda()
    log.say(
        f"no nvcc was found, so NVIDIA's CUDA {cuda} compiler wheels (105 MB, under NVIDIA's "
        "licence) go into the local cache; download-toolkit=false forbids that"
    )
    with files.temporary(folder.parent) as work:
        work.mkdir()
        for project, pin in pins.nvcc_wheels().items():
            wheel = work / f"{project}.whl"
            package_index.download(package_index.find_wheel(project, pin.version, machine), wheel)
            if files.checksum(wheel) != pin.sha256[machine]:
                raise DamagedError(
                    f"{project} {pin.version} has the wrong SHA-256", "check pip's index"
                )
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(work)
        (work / "nvidia" / f"cu{cuda.major}").rename(folder)
    for program in (*folder.glob("bin/*"), *folder.glob("nvvm/bin/*")):
        program.chmod(0o755)
    # The wheels have no links, and nvcc and CMake look for these names.
    (folder / "lib64").symlink_to("lib")
    (folder / "lib" / "libcudart.so").symlink_to(f"libcudart.so.{cuda.major}")


def download_toolkit(sources: Path) -> Toolkit | None:
    """NVIDIA's compiler wheels, unpacked in `sources`. None if their nvcc does not run here."""
    machine = this_host().machine
    name = f"toolkit-cuda-{_pinned_cuda()}-{machine}"
    root = fetch_once(sources / name, "nvcc", lambda folder: _fetch(machine, folder))
    return probe_toolkit("cuda", str(root / "bin" / "nvcc"))


def _why_no_download(vendor: str, driver: Version | None, named: str, sources: Path | None) -> str:
    here = this_host()
    if named:
        return f"{named} does not work"
    has_wheels = all(here.machine in pin.sha256 for pin in pins.nvcc_wheels().values())
    if vendor != "cuda" or here.os != "linux" or not has_wheels:
        return "none was found"
    if sources is None:
        return "none was found, and download-toolkit is false"
    if driver and driver < (cuda := _pinned_cuda()):
        return f"none was found, and the one in NVIDIA's wheels needs {describe_driver(cuda)}"
    return ""


def require_toolkit(
    vendor: str,
    archs: Sequence[Arch],
    host: Host,
    chosen: str,
    sources: Path | None,
    *,
    headers_only: bool = False,
) -> Toolkit:
    """A toolkit that can compile `archs`, or else an error, before any long build starts.

    `chosen` is the parent project's compiler. One may be downloaded into `sources`, if given. With
    `headers_only`, nothing of it ends up in a piece, so it may be newer than the driver.
    """
    about, named = VENDORS[vendor], named_compiler(vendor, chosen)
    toolkit = choose_toolkit(vendor, archs, chosen, host.versions.get(vendor))
    if toolkit is None:
        driver = None if headers_only else host.versions.get("cuda")
        why = _why_no_download(vendor, driver, named, sources)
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
