"""The kinds of piece that both packages have."""

from __future__ import annotations

from dataclasses import dataclass

from fa_cache.model import keys
from fa_cache.model.piece import Kind, Piece
from fa_cache.pytorch import interpreter
from fa_cache.target.version import Version

# Older cubins would claim to run on drivers that cannot load them as the launcher does.
OLDEST_FOR_CUBINS = Version(12, 0)


class Linked(Kind):
    """A library that shares the system's libstdc++ with PyTorch. Any other has its own copy."""


class ForOldGlibc(Kind):
    """A library that is linked to load with glibc 2.17: see csrc/common/old_glibc.cmake.

    It links to no part of CUDA or PyTorch, so a compiler for any platform can build it.
    """


@dataclass(frozen=True)
class Loader(Kind):
    """The library that finds the kernels for the current device."""

    name = "loader"


@dataclass(frozen=True)
class Binding(Kind):
    """The extension module, made from upstream's API file."""

    name = "binding"

    def wording(self, field: str) -> keys.Wording:
        return interpreter.WORDINGS.get(field) or super().wording(field)


@dataclass(frozen=True)
class NativeBinding(Binding, Linked):
    """A binding that is compiled against PyTorch's headers."""

    why_other_recipe = "it is the portable binding, or from another version of fa-cache"


@dataclass(frozen=True)
class PortableBinding(Binding, ForOldGlibc):
    """A binding that reaches PyTorch through Python. It needs no toolkit to compile."""

    why_other_recipe = "it is a native binding, or from another version of fa-cache"


@dataclass(frozen=True)
class PythonPackage(Kind):
    """Upstream's Python files and licences."""

    name = "python"


def needs_only_cxx(piece: Piece) -> bool:
    """Whether it builds with no nvcc or hipcc, and with no library of the host's."""
    return isinstance(piece.kind, ForOldGlibc | PythonPackage)
