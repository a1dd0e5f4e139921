"""Tells a toolchain's files from a project's dependencies.

The toolchain is the compiler, its C and C++ libraries and the GPU toolkit. A machine that hits may
have other versions of these, or none. So their files are recognised by name and folder, and no
compiler is asked.
"""

from __future__ import annotations

import os
import re
from functools import cache
from pathlib import Path

# What the C library, the kernel and the C++ library put directly in a shared include folder.
_C_HEADERS = """
a.out aio aliases alloca ar argp argz assert byteswap complex cpio ctype dirent dlfcn elf endian
envz err errno error execinfo fcntl features features-time64 fenv fmtmsg fnmatch fpu_control fstab
fts ftw getopt glob grp iconv ieee754 ifaddrs inttypes langinfo libgen libintl limits link locale
malloc math mcheck memory mntent monetary mqueue netdb nl_types obstack paths poll printf pthread
pty pwd regex resolv sched search semaphore setjmp shadow signal spawn stdbit stdc-predef stdint
stdio stdio_ext stdlib string strings syscall sysexits syslog tar termios tgmath threads time uchar
ucontext ulimit unistd utime utmp utmpx values wait wchar wctype wordexp
"""
_C_FOLDERS = "arpa asm asm-generic bits c++ finclude gnu linux net netinet netpacket sys"
# And a GPU toolkit, where a distribution has packaged it.
_GPU_FOLDERS = "cooperative_groups crt cub cuda hip hsa nv thrust"
_GPU_HEADER = re.compile(
    r"(cuda\w*|(builtin|device|driver|host|library|math|sm|surface|texture|vector)_\w+"
    r"|channel_descriptor|common_functions|cooperative_groups|fatbinary_section|mma)\.h(pp)?"
)
_C_LIBRARY = re.compile(
    r"\w*crt\w*\.o|ld(64|-.*)\.so.*|lib(c|c_nonshared|m|m-[\d.]+|mvec|dl|rt|pthread|util|gcc\w*"
    r"|(std|sup)?c\+\+\w*|g?omp|atomic|clang_rt.*)\.(a|so.*)"
)
_GPU_RUNTIME = re.compile(r"lib(cuda(rt\w*|devrt)?|culibos|amdhip64)\.(a|so.*)")
# Folders that hold nothing else: GCC's, Clang's, a sysroot, a toolkit's, and MSVC's.
_OWN_FOLDER = re.compile(
    r"/lib(64|exec)?/(gcc(-cross)?|clang|llvm[^/]*)/|/include/c\+\+/|-conda[^/]*/sysroot/"
    r"|^/(usr/local|opt)/(cuda|rocm)[^/]*(/|$)|/Microsoft Visual Studio/|/Windows Kits/"
    r"|/(nvvm|nvidia-cuda-toolkit|amdgcn|ldscripts|bfd-plugins)/|/nvcc\.profile$|/bin/crt/"
)
# A folder that has one of these is a toolkit's or CMake's own, unless it is a shared prefix.
_MARKERS = ("include/cuda_runtime.h", "include/hip/hip_runtime.h", "Modules/CMakeSystem.cmake.in")
_SHARED_PREFIX_MARKERS = ("conda-meta", "pyvenv.cfg", "sbin")
_SYSTEM = re.compile(r"/(usr/(?!local(/|$))|(usr|lib\w*|s?bin|etc|dev|proc|sys|var/lib)(/|$))")
_TRIPLE = r"[^/]+-linux-[^/]+"
_DEFAULT_FOLDER = re.compile(
    rf"/|/usr|(/usr)?/(s?bin|share|include|lib\d*)(/{_TRIPLE})?(/cmake|/pkgconfig)?"
)


def header_name(path: str) -> str:
    """The first part of a header's name in an `#include`: `sys` for /usr/include/sys/stat.h."""
    inside = re.fullmatch(rf".*/include/({_TRIPLE}/|c\+\+/[^/]+/|cccl/)*([^/]+).*", path)
    return inside[2] if inside else path.rpartition("/")[2]


@cache
def holds_the_c_library(folder: str) -> bool:
    """Whether `folder` has the C library's or the kernel's headers, or startup files (crt1.o)."""
    markers = ("bits/types.h", "bits/alltypes.h", "sys/types.h", "linux/version.h", "crt1.o")
    return any(Path(folder, marker).exists() for marker in markers)


@cache
def _is_in_a_toolkit(folder: Path) -> bool:
    def has(names: tuple[str, ...]) -> bool:
        return any(os.path.exists(folder / name) for name in names)  # noqa: PTH110

    if folder == folder.parent:
        return False
    return (has(_MARKERS) and not has(_SHARED_PREFIX_MARKERS)) or _is_in_a_toolkit(folder.parent)


def _is_standard_header(path: str) -> bool:
    inside = re.fullmatch(rf"(.*/include(?:/{_TRIPLE})?)/([^/]+).*", path)
    if not inside or not holds_the_c_library(inside[1]):
        return False
    name = inside[2]
    if name.endswith(".h") and name.removesuffix(".h") in _C_HEADERS.split():
        return True
    return name in f"{_C_FOLDERS} {_GPU_FOLDERS}".split() or bool(_GPU_HEADER.fullmatch(name))


def is_shared_library(path: Path) -> bool:
    return bool(re.search(r".\.so(\.\d+)*$", path.name))


def is_gpu_runtime(name: str) -> bool:
    """Whether the file `name` is a library of CUDA's or HIP's runtime or driver."""
    return bool(_GPU_RUNTIME.fullmatch(name))


def _is_standard_library(path: Path) -> bool:
    """Whether `path` is one of the C or C++ runtime's libraries.

    Anyone may name a library libutil.a, so it must be in a system folder or beside the runtime.
    """
    if not _C_LIBRARY.fullmatch(path.name):
        return False
    signs = ("crt1.o", "libc.so.6", "libgcc_s.so.1", "libstdc++.so.6", "libc++.so.1")
    return is_system(path) or any((path.parent / name).exists() for name in signs)


def is_toolchain(path: Path) -> bool:
    text = path.as_posix()
    return bool(
        _OWN_FOLDER.search(text)
        or is_gpu_runtime(path.name)
        or _is_standard_library(path)
        or _is_standard_header(text)
        or _is_in_a_toolkit(path.parent)
    )


def is_system(path: Path) -> bool:
    """Whether `path` is the distribution's, or the kernel's."""
    return path == path.parent or bool(_SYSTEM.match(path.as_posix()))


def is_a_default_folder(path: Path) -> bool:
    """Whether compilers and CMake look in `path` without being told to."""
    return bool(_DEFAULT_FOLDER.fullmatch(path.as_posix()))
