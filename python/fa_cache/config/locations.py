"""Where the package's own files are, in a wheel and in a checkout."""

from __future__ import annotations

from pathlib import Path

from fa_cache.util.errors import FaCacheError

PACKAGE = Path(__file__).resolve().parents[1]
# The file in the local cache that names the folder of the latest `fa-cache build` or `fetch`.
LATEST_INSTALL = "latest-install"


def _shipped(name: str) -> Path:
    in_wheel = PACKAGE / name
    return in_wheel if in_wheel.is_dir() else PACKAGE.parent.parent / name


def cmake_dir() -> Path:
    """The folder that holds `FaCacheConfig.cmake`."""
    return _shipped("cmake")


def csrc_dir() -> Path:
    """The CMake project that a miss for flash-attention builds."""
    return _shipped("csrc")


def _prefix() -> Path:
    if (PACKAGE / "lib").is_dir():
        return PACKAGE
    from fa_cache.config.settings import load_settings

    pointer = load_settings().dir / LATEST_INSTALL
    if pointer.is_file():
        prefix = Path(pointer.read_text(encoding="utf-8"))
        if (prefix / "lib").is_dir():
            return prefix
    raise FaCacheError(
        "fa-cache was installed without kernels",
        "run `fa-cache build --archs 90` with your GPU's arch, or install with -C fa.archs=90",
    )


def library_dir() -> Path:
    """The folder of `libfa_kernels`: the one pip installed, else the latest built or fetched."""
    return _prefix() / "lib"


def include_dir() -> Path:
    """The folder of the `fa_kernels.h` that goes with `library_dir()`."""
    return _prefix() / "include"
