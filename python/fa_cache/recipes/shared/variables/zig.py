"""What the launcher and the portable binding are configured with, if Zig compiles them."""

from __future__ import annotations

from pathlib import Path

from fa_cache.target.host import Platform

OLDEST_GLIBC = "2.17"


def flags(platform: Platform) -> list[str]:
    """Zig builds its C++ library anew for each set of these, so every command has the same.

    Without the last three it would add debug information, and checks for undefined behaviour.
    """
    abi = f"gnu.{OLDEST_GLIBC}" if platform.os == "linux" else "gnu"
    return [f"--target={platform.machine}-{platform.os}-{abi}", "-O2", "-s", "-fno-sanitize=all"]


def arguments(zig: Path, platform: Platform) -> list[str]:
    return [
        f"-DCMAKE_CXX_FLAGS={' '.join(flags(platform))}",
        f"-DCMAKE_RC_COMPILER={zig.as_posix()}",  # never run, but CMake wants one for Windows
        "-DCMAKE_LINK_DEPENDS_USE_LINKER=OFF",  # which would ask this machine's linker
        "-DFA_IS_ZIG=ON",
    ]
