"""Puts Zig in the local cache. It is Clang with the headers and libraries of every platform."""

from __future__ import annotations

import re
import shutil
import zipfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from fa_cache.compile.pinned_files import obtain
from fa_cache.config import pins
from fa_cache.source.download import fetch_once
from fa_cache.target.environment import PINNED
from fa_cache.target.host import Platform, this_platform
from fa_cache.target.toolchain import Toolchain
from fa_cache.target.toolkit import Downloads
from fa_cache.util import files, log
from fa_cache.util.programs import output

_FOR_OTHER_SYSTEMS = re.compile(r"ziglang/lib/libc/(include/)?[^/]*(bsd|darwin|wasi)")
# What Zig would take from the user's environment, besides what any compiler does.
_VARIABLES = ("ZIG_LIB_DIR", "ZIG_LIBC", "CMAKE_CXX_COMPILER_LAUNCHER", "RC")
_FIX = "install g++, or name a store that has the pieces"


def pin_here() -> pins.PinnedWheel | None:
    """The wheel of the Zig that runs on this machine, if there is one."""
    here = this_platform()
    return pins.zig(here.in_wheel_tags) if here.os.startswith(("linux", "windows")) else None


def _unpack(pin: pins.PinnedWheel, downloads: Downloads, folder: Path) -> None:
    log.say(
        f"Zig {pin.version} (100 MB) goes into the local cache; download-toolkit=false forbids that"
    )
    with files.temporary(folder.parent) as work:
        work.mkdir()
        with zipfile.ZipFile(obtain(pin, downloads, work)) as archive:
            names = [name for name in archive.namelist() if not _FOR_OTHER_SYSTEMS.match(name)]
            archive.extractall(work, names)
        files.replace(work / "ziglang", folder)
    _program(folder).chmod(0o755)


def _program(folder: Path) -> Path:
    return folder / ("zig.exe" if this_platform().os == "windows" else "zig")


def _toolchain(zig: Path, cache: Path) -> Toolchain:
    """Zig with its cache in the folder `cache`, and with nothing of this machine's compilers."""
    variables = {"CMAKE_CXX_COMPILER": zig.as_posix(), "CMAKE_CXX_COMPILER_ARG1": "c++"}
    caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(cache))
    return Toolchain(variables, dict.fromkeys((*PINNED, *_VARIABLES), "") | caches)


def _build_libraries(zig: Path, platform: Platform, flags: Sequence[str], cache: Path) -> None:
    """Has Zig fill `cache` with its C and C++ libraries, as it does at its first link."""
    log.say(f"building Zig's C++ library for {platform}, once, which takes a minute or two")
    (work := cache / "tmp").mkdir(parents=True)
    (work / "empty.cpp").touch()
    command = [str(zig), "c++", *flags, "-shared", "empty.cpp", "-o", "empty"]
    # From a folder above its own, Zig would file them under relative paths, and never find them.
    output(command, _toolchain(zig, cache).environment, _FIX, cwd=work)
    for name in ("tmp", "z"):  # the latter is Zig's own library, parsed
        files.remove(cache / name)


def zig_toolchain(
    downloads: Downloads, platform: Platform, flags: Sequence[str], cache: Path
) -> Toolchain:
    """Zig, ready to link for `platform` with `flags`.

    It writes to its cache, so it gets a copy of that in the folder `cache`.
    """
    pin = pin_here()
    assert pin
    name = f"toolkit-zig-{pin.version}-{pin.machine}"
    zig = _program(fetch_once(downloads.folder / name, "Zig", partial(_unpack, pin, downloads)))
    libraries = fetch_once(
        # From another path, Zig would build them again.
        downloads.folder / f"{name}-libraries-{files.digest([str(zig), *flags], 8)}",
        "Zig's libraries",
        partial(_build_libraries, zig, platform, flags),
    )
    files.remove(cache)
    shutil.copytree(libraries, cache)
    return _toolchain(zig, cache)
