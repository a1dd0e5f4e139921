"""The names under which manifests store a key's fields and a source's facts.

Stores hold these names, so none may ever change. What messages call a field is apart, in
`WORDINGS`, and may change freely. A recipe adds its own fields in the same two parts.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from fa_cache.target.host import Host
from fa_cache.target.toolchain import TOOLCHAIN_FILE

# Fields of any piece with binaries. Each flag variable is a field too, under its own name.
OS = "os"
MACHINE = "machine"
GPU = "gpu"
RECIPE = "recipe"
CXX11_ABI = "C++11 ABI"
PART = "part"  # only in a piece that is a part of the one of its name: a digest that says which
# Digests of the flags that a source's setup.py gives, if they are not upstream's.
SETUP_NVCC = "setup.py's nvcc flags"
SETUP_CXX = "setup.py's C++ flags"

# Fields of a CMake project's install tree.
BUILD_TYPE = "build type"
COMPILER = "compiler"
DEFINITION_PREFIX = "CMake argument "  # and the name of the variable that it defines
OTHER_ARGUMENTS = "list of other CMake arguments"
EXTRA_KEY = "KEY"
INPUTS = "INPUTS"
SOURCE_SUBDIR = "SOURCE_SUBDIR"
ARCHS_VARIABLE = "ARCHS_VARIABLE"
PATCHES = "PATCHES"
COMPONENTS = "COMPONENTS"
GIT_SUBMODULES = "GIT_SUBMODULES"

# A manifest's observations are stored in its key too, each under this and its question. To a
# release that does not know them, that is simply a miss.
OBSERVED_PREFIX = "observed "

# Facts of a source.
VERSION = "version"
LAYOUT = "layout"  # how its files differ from the usual ones, if they do
SETUP = "setup.py"  # what its answer depended on: see recipes/shared/setup_py/conditions.py

# Facts of one build.
ARCHS_AS_GIVEN = "archs as given"  # in the user's order, which some formats name folders by
IMPORTED = "imported"  # the format of the foreign store that the binaries came from
PREBUILT = "prebuilt"  # the package that the machine code was taken from, and its SHA-256
# These start that fact, for a package that rests on no user's word.
FROM_UPSTREAM, FROM_CONDA_FORGE = FROM_PUBLIC_SITES = ("upstream's ", "conda-forge's ")
COMPILE_SECONDS = "compile seconds"  # of one core, on its builder
OF_A_BUILD = (ARCHS_AS_GIVEN, IMPORTED, PREBUILT, COMPILE_SECONDS)


class Wording(NamedTuple):
    """How messages speak of a field."""

    words: str
    shows_value: bool = True  # not if the value is a digest


# A field that is not here is named by the user's own word for it, such as CXXFLAGS or KEY.
WORDINGS = {
    OS: Wording("os"),
    MACHINE: Wording("machine"),
    GPU: Wording("gpu"),
    CXX11_ABI: Wording("C++11 ABI"),
    BUILD_TYPE: Wording("build type"),
    COMPILER: Wording("compiler"),
    SETUP_NVCC: Wording("setup.py's own choice of nvcc flags", shows_value=False),
    SETUP_CXX: Wording("setup.py's own choice of C++ flags", shows_value=False),
    TOOLCHAIN_FILE: Wording("toolchain file", shows_value=False),
    OTHER_ARGUMENTS: Wording("list of other CMake arguments", shows_value=False),
}


def wording(name: str) -> Wording:
    """How messages speak of the stored field `name`."""
    if name.startswith(DEFINITION_PREFIX):
        return Wording(f"CMake argument {name.removeprefix(DEFINITION_PREFIX)}", shows_value=False)
    return WORDINGS.get(name, Wording(name, shows_value=False))


def of_the_source(facts: Mapping[str, str]) -> dict[str, str]:
    """`facts` less those of one build."""
    return {name: text for name, text in facts.items() if name not in OF_A_BUILD}


def platform_key(host: Host) -> dict[str, str]:
    return {OS: host.os, MACHINE: host.machine}
