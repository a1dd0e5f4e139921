"""What a build inherits from its parent project and its environment, and what of that is keyed."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from fa_cache.source.content import content_digest
from fa_cache.target.environment import CMAKE_FLAGS, NVCC_FLAGS
from fa_cache.util import files

# These choose how a compiler is found and run. A consumer may have none, so they are in no key.
UNKEYED = re.compile(
    r"CMAKE_(C|CXX|CUDA|HIP|CUDA_HOST)_COMPILER(_LAUNCHER|_ROCM_ROOT)?|CUDAToolkit_ROOT"
)
TOOLCHAIN_FILE = "toolchain file"  # a stored name: see model/keys.py
# nvcc options that do not change what it writes.
_HARMLESS = re.compile(
    r"(?:^|\s)(?:(?:-ccbin|--compiler-bindir|--threads|-t)[=\s]+\S+|--?allow-unsupported-compiler)"
)


def _flags_in_environment() -> dict[str, str]:
    return {name: os.environ[name] for name in NVCC_FLAGS + CMAKE_FLAGS if os.environ.get(name)}


@dataclass(frozen=True)
class Toolchain:
    variables: Mapping[str, str] = field(default_factory=dict)  # the parent's, from CMake
    flags: Mapping[str, str] = field(default_factory=_flags_in_environment)

    def compiler(self, vendor: str) -> str:
        """The nvcc or hipcc that the parent chose. CMake's own HIP compiler is never hipcc."""
        if vendor == "cuda":
            return self.variables.get("CMAKE_CUDA_COMPILER", "")
        cxx = self.variables.get("CMAKE_CXX_COMPILER", "")
        return cxx if Path(cxx).stem == "hipcc" else ""

    @property
    def file(self) -> Path | None:
        path = self.variables.get("CMAKE_TOOLCHAIN_FILE")
        return Path(path) if path else None

    def without_cmake_flags(self) -> Toolchain:
        """The same, less CXXFLAGS and its like. nvcc's own variables stay."""
        flags = {name: value for name, value in self.flags.items() if name in NVCC_FLAGS}
        return Toolchain(self.variables, flags)

    def key(self) -> dict[str, str]:
        """The fields that this adds to a piece's key."""
        key = {}
        for name, value in self.flags.items():
            if words := _HARMLESS.sub(" ", value).split():
                key[name] = files.digest(words, 12)
        if self.file:
            key[TOOLCHAIN_FILE] = content_digest(self.file, ["."])[:12]
        return key

    def arguments(self) -> list[str]:
        """The CMake arguments that pass on the parent's compilers and toolchain file."""
        return [
            f"-D{name}={value}"
            for name, value in sorted(self.variables.items())
            if UNKEYED.fullmatch(name) or name == "CMAKE_TOOLCHAIN_FILE"
        ]
