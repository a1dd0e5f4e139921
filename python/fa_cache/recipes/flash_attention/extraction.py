"""Sorts the cubins of someone else's library into pieces, and checks them against the launcher."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fa_cache.artifact import binary, cubin
from fa_cache.model.piece import Piece
from fa_cache.recipes.flash_attention.kernel_names import KernelList, Switches, shape_of
from fa_cache.recipes.flash_attention.kinds import Kernel, Shape
from fa_cache.recipes.flash_attention.variables.cubins import cubin_names
from fa_cache.recipes.flash_attention.variables.kernels import FEATURES
from fa_cache.target.version import Version
from fa_cache.util.errors import DamagedError

# By how much PyTorch's dropout state, and so upstream's struct, was shorter before about 2.10.
_SHORT_PHILOX = 8
_MOST_CUBINS, _MOST_KERNELS = 32, 2000  # of one piece


@dataclass
class Found:
    """What a library has of one piece, as written into `folder`."""

    piece: Piece
    folder: Path
    kernels: dict[str, cubin.KernelInfo] = field(default_factory=dict)

    @property
    def shape(self) -> Shape:
        kind = self.piece.kind
        assert isinstance(kind, Kernel)
        return kind.shape

    def path(self, name: str) -> Path:
        """Where the piece's file of that name goes."""
        return (self.folder / self.piece.files[0]).with_name(name)

    def add(self, code: bytes, kernels: dict[str, cubin.KernelInfo], *, is_causal: bool) -> None:
        """Writes a cubin, under the name that a compile would give it where there are two."""
        names = cubin_names(_MOST_CUBINS)
        names[:2] = names[1::-1] if is_causal else names[:2]
        path = next((path for path in map(self.path, names) if not path.exists()), None)
        if not path or len(self.kernels | kernels) > _MOST_KERNELS:
            raise DamagedError(f"it has too many cubins or kernels for {self.piece.label}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(code)
        self.kernels |= kernels

    def check_and_finish(self, expected: KernelList, switches: Switches) -> tuple[Piece, Version]:
        """Writes its list of features. Returns the piece with those, and the CUDA that built it.

        Raises DamagedError, which finishes "not imported, because", unless it serves the piece.
        """
        if not self.kernels:
            raise DamagedError("it has no such kernels")
        wanted = expected.of(self.shape)
        if self.kernels.keys() - wanted:
            raise DamagedError("it has kernels that this source does not")
        features = FEATURES & frozenset().union(*map(switches.of, self.kernels))
        features |= self.piece.features - switches.features  # which no build of the source has
        needed = switches.features_needed(wanted)
        if any(needed[name] <= features for name in wanted - self.kernels.keys()):
            raise DamagedError("it lacks kernels that the launcher would ask for")
        if lacking := sorted(self.piece.features - features):
            raise DamagedError(f"it was built without {', '.join(lacking)}")
        size, sizes = (
            expected.sizes[self.shape.family],
            {k.first_parameter for k in self.kernels.values()},
        )
        if sizes not in ({size}, {size - _SHORT_PHILOX}):
            raise DamagedError(f"its parameters are not the {size} bytes that this source's are")
        versions = [each.cuda for each in self.kernels.values() if each.cuda]
        if not versions:
            raise DamagedError("it does not say which CUDA compiled it")
        words = sorted(features) + ([] if sizes == {size} else ["short-philox"])
        self.path("features.txt").write_text(" ".join(words) + "\n", newline="")
        return replace(self.piece, features=features), max(versions)


def archs_serving(arch: str) -> list[str]:
    """The machine code that runs on every GPU that `arch` does.

    Code for `100f` runs on its whole family. Code for `90a` runs only on 9.0, which is all of its.
    """
    return [arch, f"{arch}f", *(["sm_90a"] if arch == "sm_90" else [])]


def sort_cubins(
    library: Path, pieces: Sequence[Piece], switches: Switches, scratch: Path
) -> list[Found]:
    """Writes each of `pieces` into a folder of its own in `scratch`, as far as `library` has it."""
    every = [Found(piece, scratch / piece.label) for piece in pieces]
    by_shape = {(each.piece.arch_names[0], each.shape): each for each in every}
    served = {name: arch for arch, _ in by_shape for name in archs_serving(arch)}
    for arch, code in binary.cubins_in(library, served):
        kernels = cubin.kernels_in(code)
        shape = next(map(shape_of, kernels), None)
        found = by_shape.get((served[arch], shape)) if shape else None
        if found and kernels.keys() - found.kernels.keys():
            found.add(code, kernels, is_causal=switches.are_causal(kernels))
    return every
