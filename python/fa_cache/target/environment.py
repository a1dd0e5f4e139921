"""The environment variables that CMake, GCC, Clang, ld, nvcc, hipcc and MSVC read.

This file is in the key of every compiled piece. After editing it, see recipes/digests.py.
"""

from __future__ import annotations

import os
from collections.abc import Mapping

# Flags, which are in the key.
NVCC_FLAGS = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
HIPCC_FLAGS = ("HIPCC_COMPILE_FLAGS_APPEND", "HIPCC_LINK_FLAGS_APPEND")
CMAKE_FLAGS = ("CFLAGS", "CXXFLAGS", "CUDAFLAGS", "HIPFLAGS", "LDFLAGS")
FLAGS = (*NVCC_FLAGS, *HIPCC_FLAGS, *CMAKE_FLAGS)
# Rarer options, which a hit must have as its build had them.
OPTIONS = (
    *("CMAKE_POLICY_VERSION_MINIMUM", "CMAKE_DISABLE_PRECOMPILE_HEADERS"),
    *("CMAKE_CROSSCOMPILING_EMULATOR", "CMAKE_OSX_ARCHITECTURES", "MACOSX_DEPLOYMENT_TARGET"),
    *("GCC_EXEC_PREFIX", "COMPILER_PATH", "CCC_OVERRIDE_OPTIONS", "PKG_CONFIG_SYSROOT_DIR"),
    *("INCLUDES", "SYSTEM_INCLUDES", "LIBRARIES", "CUDAFE_FLAGS", "PTXAS_FLAGS"),  # nvcc.profile's
    *("HIP_COMPILE_CXX_AS_HIP", "HIP_CLANG_HCC_COMPAT_MODE", "HCC_AMDGPU_TARGET"),
    *("CL", "_CL_", "LINK", "_LINK_"),
)
# Lists of folders. Their paths do not count, but what a build finds in them does.
SEARCH_PATHS = (
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "OBJC_INCLUDE_PATH", "LIBRARY_PATH"),
    *("CMAKE_PREFIX_PATH", "CMAKE_INCLUDE_PATH", "CMAKE_LIBRARY_PATH"),
    *("CMAKE_FRAMEWORK_PATH", "CMAKE_APPBUNDLE_PATH", "PKG_CONFIG_PATH", "PKG_CONFIG_LIBDIR"),
)
# These name compilers, by language. A hit compares the compilers themselves.
COMPILERS = {
    "C": ("CC",),
    "CXX": ("CXX",),
    "CUDA": ("CUDACXX",),
    "CUDA_HOST": ("CUDAHOSTCXX", "NVCC_CCBIN"),
    "HIP": ("HIPCXX",),
}
# A build has these as they were when its call was configured.
PINNED = (*FLAGS, *OPTIONS, *SEARCH_PATHS, *(name for each in COMPILERS.values() for name in each))
# No build gets these. They would overrule the call, or hide from Ninja what a compile reads.
CLEARED = (
    *("DESTDIR", "CMAKE_INSTALL_MODE", "CMAKE_INSTALL_PREFIX", "CMAKE_TOOLCHAIN_FILE"),
    *("CMAKE_BUILD_TYPE", "CMAKE_CONFIG_TYPE", "CMAKE_CONFIGURATION_TYPES", "CUDAARCHS"),
    *("CMAKE_GENERATOR", "CMAKE_GENERATOR_PLATFORM", "CMAKE_GENERATOR_TOOLSET", "MAKEFLAGS"),
    *(f"CMAKE_{language}_LINKER_LAUNCHER" for language in ("C", "CXX", "CUDA", "HIP")),
    *("DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES", "GCC_COMPARE_DEBUG"),
    *("LD_RUN_PATH", "LDEMULATION", "GNUTARGET", "HIP_COMPILER", "HIP_RUNTIME"),
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX"),
)
# Without this, hipcc hands the compile to nvcc wherever there is one.
HIP_ENVIRONMENT = {"HIP_PLATFORM": "amd"}


def compile_environment(pinned: Mapping[str, str], nvcc_threads: int = 1) -> dict[str, str]:
    """This process's environment, with the `pinned` variables, whatever has been set since.

    One that is pinned to "" is unset.
    """
    dropped = {*FLAGS, *CLEARED, *pinned}
    env = {name: value for name, value in os.environ.items() if name not in dropped}
    env |= {name: value for name, value in pinned.items() if value} | HIP_ENVIRONMENT
    if nvcc_threads > 1:  # not on the command line, where a change would rebuild everything
        threads = f"--threads {nvcc_threads}"
        env["NVCC_APPEND_FLAGS"] = f"{env.get('NVCC_APPEND_FLAGS', '')} {threads}".strip()
    return env
