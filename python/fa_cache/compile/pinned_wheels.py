"""Gets a wheel whose SHA-256 is pinned, from a bundle or else from the package index."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from fa_cache.config.bundle import FILES
from fa_cache.config.pins import PinnedWheel
from fa_cache.util import files, log
from fa_cache.util.errors import DamagedError


def in_bundles(project: str, pin: PinnedWheel, machine: str, bundles: Iterable[Path]) -> list[Path]:
    """The files in `bundles` that are named as that wheel is."""
    pattern = f"{project.replace('-', '_')}-{pin.version}-*{machine}*.whl"
    return [path for bundle in bundles for path in sorted((bundle / FILES).glob(pattern))]


def bundled(project: str, pin: PinnedWheel, machine: str, bundles: Iterable[Path]) -> Path | None:
    """That wheel, if one of `bundles` has it undamaged."""
    for path in in_bundles(project, pin, machine, bundles):
        if files.checksum(path) == pin.sha256[machine]:
            return path
        log.warn(f"{path} has the wrong SHA-256, so it is not used")
    return None


def download(project: str, pin: PinnedWheel, machine: str, folder: Path) -> Path:
    """Saves that wheel from the package index in `folder`."""
    from fa_cache.pypi import package_index

    link = package_index.find_wheel(project, pin.version, machine)
    with files.temporary(folder) as draft:
        package_index.download(link, draft)
        if files.checksum(draft) != pin.sha256[machine]:
            cause = f"{project} {pin.version} has the wrong SHA-256"
            raise DamagedError(cause, "check pip's or uv's index")
        return draft.replace(folder / Path(link.name).name)
