"""What the text of a package's scripts shows its build to ask, which no file call does."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from fa_cache.pytorch.interpreter import PYTHON, TORCH
from fa_cache.watching.events import CPU, GPU

# What setuptools and PyTorch take from the environment, besides the flags that are in the key.
_ALWAYS_READ = """
AR ARFLAGS CPP CPPFLAGS CUDA_INC_PATH DIST_EXTRA_CONFIG LDCXXSHARED LDSHARED PYTORCH_NVCC RANLIB
SETUPTOOLS_EXT_SUFFIX _PYTHON_HOST_PLATFORM _PYTHON_SYSCONFIGDATA_NAME
"""
# What other backends and plugins take, by a pattern for their names.
_READ_BY = {
    "flit": "FLIT_*",
    "hatch": "HATCH_BUILD_* HATCH_METADATA_* SETUPTOOLS_SCM_*",
    "maturin|setuptools.rust": "MATURIN_* CARGO_BUILD_* CARGO_PROFILE_* PYO3_* RUSTFLAGS",
    "meson": "MESON_* _MESONPY_*",
    "pbr": "PBR_*",
    "pdm": "PDM_BUILD_*",
    "scikit.build|skbuild": "SKBUILD_* CMAKE_ARGS",
    "setuptools.scm|scm.version": "SETUPTOOLS_SCM_*",
}
# The later part of a name that is put together, as in f"{package}_DEBUG".
_PART_OF_A_NAME = re.compile(r"""(?:\}|%s|\+\s*["'])([A-Z0-9_]*[A-Z][A-Z0-9_]{2,})""")
_ABOUT_HARDWARE = {
    GPU: r"cuda\.is_available|import .*\bis_available|device_count|get_device_(capab|propert|name)"
    r"|nvidia-smi|nvml|/dev/nvidia|/proc/driver/nvidia|cuInit",
    CPU: r"cpuinfo|lscpu|cpu_capability|cpu_features|archspec",
}
_ABOUT_VERSIONS = {
    TORCH: r"""torch\.(__version__|version\b)|from torch(\.version)? import .*version"""
    r"""|\(["']torch["']""",
    PYTHON: r"sys\.(hex)?version|python_version",
}
# PyTorch asks its tools for their versions, only to warn. Each counts if a script has its pattern.
_ABOUT_TOOLS = {
    "ninja": r"ninja\W+--version",
    "nvcc": "nvcc",
    r"(.*-)?([cg]\+\+|g?cc|clang).*": r"""\b(gcc|clang|[cg]\+\+(?!\d)|CXX\b)|["']CC["']""",
}


def _found(patterns: dict[str, str], text: str) -> set[str]:
    return {name for name, pattern in patterns.items() if re.search(pattern, text)}


def variables(text: str) -> Iterator[str]:
    """The variables that its backend reads, and patterns for those whose names it puts together."""
    yield from _ALWAYS_READ.split()
    for backend, names in _READ_BY.items():
        yield from names.split() if re.search(rf"\b({backend})", text) else ()
    if re.search("environ|getenv", text):
        yield from (f"*{part}*" for part in _PART_OF_A_NAME.findall(text))


def hardware(text: str) -> set[str]:
    """Which of CPU and GPU it asks about."""
    return _found(_ABOUT_HARDWARE, text)


def versions(text: str) -> set[str]:
    """Which of TORCH and PYTHON it asks for the version of."""
    return _found(_ABOUT_VERSIONS, text)


def tools_that_count(asked: Iterable[str], text: str) -> set[str]:
    """The tools whose versions were `asked`, less those that only PyTorch can have asked."""
    unnamed = _ABOUT_TOOLS.keys() - _found(_ABOUT_TOOLS, text)
    return {tool for tool in asked if not any(re.fullmatch(each, tool) for each in unnamed)}


def runs_what_it_finds(text: str) -> bool:
    """Whether it may run files that it does not name."""
    return all(
        re.search(each, text) for each in (r"\bexec\(|run_path", "glob|listdir|walk|iterdir")
    )


def asks_for_sizes(text: str) -> bool:
    return bool(re.search("getsize|st_size", text))
