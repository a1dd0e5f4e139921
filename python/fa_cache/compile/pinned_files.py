"""Gets a wheel or a conda package whose SHA-256 is pinned, from a bundle or else a registry."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from fa_cache.config.bundle import FILES
from fa_cache.config.pins import PinnedCondaFile, PinnedFile, PinnedWheel
from fa_cache.config.values import CONDA_FORGE
from fa_cache.stores.transfer import stream
from fa_cache.target.toolkit import Downloads
from fa_cache.util import files, log, tarball
from fa_cache.util.errors import DamagedError, FaCacheError


def in_bundles(pin: PinnedFile, bundles: Iterable[Path]) -> list[Path]:
    """The files in `bundles` that are named as that file is."""
    return [path for bundle in bundles for path in sorted((bundle / FILES).glob(pin.pattern))]


def bundled(pin: PinnedFile, bundles: Iterable[Path]) -> Path | None:
    """That file, if one of `bundles` has it undamaged."""
    for path in in_bundles(pin, bundles):
        if files.checksum(path) == pin.sha256:
            return path
        log.warn(f"{path} has the wrong SHA-256, so it is not used")
    return None


def _from_the_index(pin: PinnedWheel, path: Path) -> tuple[str, str]:
    """Saves a wheel. Returns its name, and what to check if it is not the pinned one."""
    from fa_cache.pypi import package_index

    link = package_index.find_wheel(pin.project, pin.version, pin.machine)
    package_index.download(link, path)
    return Path(link.name).name, "check pip's or uv's index"


def _from_conda_forge(pin: PinnedCondaFile, path: Path, timeout: float) -> tuple[str, str]:
    """The same for a conda package."""
    from fa_cache.conda.channel import open_channel
    from fa_cache.conda.settings import MIRROR_FIX

    store = open_channel(CONDA_FORGE, timeout).store
    try:
        with path.open("wb") as file:
            file.writelines(stream(store, pin.path, tarball.MAX_UNPACKED))
    except FaCacheError as error:
        why = error.cause.removeprefix(f"{store.url}: ")
        cause = f"cannot download {pin.pattern} from {store.url}: {why}"
        fix = "with no way to it, use a store or a bundle, or point CUDA_HOME at a CUDA 12"
        raise FaCacheError(cause, f"{error.fix or MIRROR_FIX}; {fix}") from None
    return pin.pattern, MIRROR_FIX


def download(pin: PinnedFile, folder: Path, timeout: float) -> Path:
    """Saves that file in `folder`."""
    with files.temporary(folder) as draft:
        if isinstance(pin, PinnedWheel):
            name, fix = _from_the_index(pin, draft)
        else:
            name, fix = _from_conda_forge(pin, draft, timeout)
        if files.checksum(draft) != pin.sha256:
            raise DamagedError(f"the download of {name} has the wrong SHA-256", fix)
        return draft.replace(folder / name)


def obtain(pin: PinnedFile, downloads: Downloads, folder: Path) -> Path:
    """That file: a bundle's, or else downloaded into `folder`."""
    return bundled(pin, downloads.bundles) or download(pin, folder, downloads.timeout)
