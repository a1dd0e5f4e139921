"""The request of a first call, which gets a whole kernel piece."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from fa_cache.model.piece import Piece
from fa_cache.model.request import Facts
from fa_cache.recipes.base import MachineCode
from fa_cache.recipes.flash_attention_3.inventory import HopperInventory
from fa_cache.recipes.flash_attention_3.kinds import kernels_named
from fa_cache.recipes.flash_attention_3.request import HopperRequest
from fa_cache.recipes.shared.first_call import FirstCallRequest
from fa_cache.util.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class PieceRequest(FirstCallRequest, HopperRequest):
    def all_pieces(self, facts: Facts) -> list[Piece]:
        kind, (arch,) = kernels_named(self.call.piece.rpartition("-")[0]), self.archs
        if not kind or (kind, arch) not in HopperInventory.from_facts(facts).with_helpers:
            label = self.source.label
            raise UsageError(f"the source that was installed, {label}, has no such kernels")
        return [self.kernel_piece(kind, arch, facts)]

    def machine_code(self, file: Path) -> MachineCode:
        return MachineCode("library", [file.read_bytes()])
