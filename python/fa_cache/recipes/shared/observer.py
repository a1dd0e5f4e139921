"""Notes the compilers that add flags to upstream's. A piece from plain ones serves anyone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fa_cache.model import keys
from fa_cache.model.observations import Findings, Question
from fa_cache.model.piece import Piece
from fa_cache.model.request import Observer, Request
from fa_cache.recipes.compiler_question import COMPILER, adds_flags, compiler_answer
from fa_cache.recipes.shared.kinds import PythonPackage


def _languages(piece: Piece) -> list[str]:
    if isinstance(piece.kind, PythonPackage):
        return []
    if keys.OS not in piece.key:  # machine code alone
        return ["CUDA"]
    has_cuda_code = any(arch.vendor == "cuda" for arch in piece.archs)
    return ["CUDA", "CUDA_HOST", "CXX"] if has_cuda_code else ["CXX"]


@dataclass(frozen=True)
class CompilerObserver(Observer):
    request: Request
    pieces: Sequence[Piece]

    def finish(self, stage: Path) -> Findings:
        (piece,) = (each for each in self.pieces if each.label == stage.name)
        answers = {
            str(Question(COMPILER, each)): compiler_answer(
                each, self.request.toolchain, self.request.host
            )
            for each in _languages(piece)
        }
        return Findings(
            {asked: found for asked, found in answers.items() if found and adds_flags(found)}
        )
