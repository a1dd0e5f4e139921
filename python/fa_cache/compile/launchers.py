"""Lets ccache or sccache reuse objects that were compiled in another machine's local cache."""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from fa_cache.target.compilers import launcher_of
from fa_cache.target.environment import COMPILERS
from fa_cache.target.toolchain import Toolchain
from fa_cache.util import files
from fa_cache.util.programs import everything_printed

_SAME_EVERYWHERE = Path("/var/tmp/fa-cache-sccache")
_LEAST_FREE = 10 * 10**9  # bytes


def launcher_variables(folder: Path, headers: str, given: Mapping[str, str]) -> dict[str, str]:
    """The variables for a build in `folder`, whose source has `headers` as its headers' digest.

    ccache's preprocessor mode overlooks an edit to code that only one of nvcc's passes sees, so it
    goes by the compiler's list of includes. That overlooks a new header that hides another, as does
    sccache's direct mode, so ccache also hashes the headers' names.
    """
    files.write_if_changed(names := folder / "headers.txt", headers)
    extra = filter(None, [given.get("CCACHE_EXTRAFILES"), str(names)])
    return {
        "CCACHE_BASEDIR": str(folder),
        "CCACHE_NOHASHDIR": "1",
        "CCACHE_DEPEND": "1",
        "CCACHE_EXTRAFILES": os.pathsep.join(extra),
        "SCCACHE_DIRECT": "false",
    }


def _sccache(toolchain: Toolchain) -> str:
    launchers = (word for each in COMPILERS for word in launcher_of(each, toolchain)[:1])
    return next((word for word in launchers if Path(word).stem == "sccache"), "")


def start_sccache(toolchain: Toolchain) -> None:
    """Has its server start now, if it is not running. One that a build starts stays traced."""
    if sccache := _sccache(toolchain):
        everything_printed([sccache, sccache, "--version"], toolchain.environment)


def folder_for_sccache(toolchain: Toolchain) -> Path | None:
    """A private folder with the same path on any machine, if the compiles go through sccache.

    It hashes each source's real path, which nvcc passes on, and has no setting to leave that out.
    """
    if os.name == "posix" and _sccache(toolchain):
        with suppress(OSError):
            _SAME_EVERYWHERE.mkdir(0o700, exist_ok=True)
            found = _SAME_EVERYWHERE.lstat()
            is_ours = (found.st_uid, found.st_mode) == (files.user_id(), stat.S_IFDIR | 0o700)
            can_run_programs = not os.statvfs(_SAME_EVERYWHERE).f_flag & os.ST_NOEXEC
            if (
                is_ours
                and can_run_programs
                and shutil.disk_usage(_SAME_EVERYWHERE).free > _LEAST_FREE
            ):
                return _SAME_EVERYWHERE
    return None
