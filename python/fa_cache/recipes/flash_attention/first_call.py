"""The request of a first call: a whole piece if that needs no compile, or else one kernel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from fa_cache.model.piece import Piece
from fa_cache.model.request import Facts
from fa_cache.recipes.base import MachineCode
from fa_cache.recipes.flash_attention.kernel_names import KernelList, describe
from fa_cache.recipes.flash_attention.kinds import (
    KERNEL_LIST,
    Kernel,
    OneKernel,
)
from fa_cache.recipes.flash_attention.request import FlashRequest
from fa_cache.recipes.flash_attention.variables.kernels import features_of
from fa_cache.recipes.shared.first_call import FirstCallRequest
from fa_cache.util import files
from fa_cache.util.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class KernelRequest(FirstCallRequest, FlashRequest):
    @cached_property
    def _one_kernel(self) -> OneKernel:
        """The kernel that the call needs, with its helpers."""
        call, known = self.call, KernelList(self.kernel_list({}))
        piece = Kernel.from_name(call.piece)
        if not piece or call.needed not in known.names:
            raise UsageError(f"this install has no kernel {call.needed} in {call.piece}")
        names = known.group_for(call.needed, call.others)
        return OneKernel(*piece.shape, features_of(piece.family), names)

    @property
    def wanted(self) -> str:
        variant = f" ({', '.join(sorted(self.call.features))})" if self.call.features else ""
        return f"a kernel of {self.call.piece}{variant}"

    @property
    def variant(self) -> str:
        return describe(self._one_kernel.names[0])

    @property
    def part(self) -> str:
        return files.digest([str(self.archs[0]), self._one_kernel.names[0]])

    def all_pieces(self, facts: Facts) -> list[Piece]:
        kind = self._one_kernel
        used = Kernel(*kind.shape, self.call.features & kind.features)
        whole = self._kernel_piece(used, self.archs[0], facts)
        return [replace(whole, fallback=self._one_kernel_piece(kind, self.archs[0], facts))]

    def kernels_of(self, piece: Piece) -> Sequence[str]:
        return piece.kind.names if isinstance(piece.kind, OneKernel) else ()

    def can_build(self, piece: Piece) -> bool:
        """The whole piece is compiled only if a kernel alone might come out differently."""
        return not self.layout.units.includes_for_one_kernel(self._one_kernel.shape)

    def needed_for_import(self, missing: Sequence[Piece]) -> list[Piece]:
        return []

    def kernel_list(self, folders: Mapping[Piece, Path]) -> Path:
        return self.call.folder / Path(KERNEL_LIST).name

    def machine_code(self, file: Path) -> MachineCode:
        is_short = "short-philox" in file.with_name("features.txt").read_text().split()
        cubins = [path.read_bytes() for path in sorted(file.parent.glob("*.cubin"))]
        return MachineCode("short-philox" if is_short else "cubins", cubins)
