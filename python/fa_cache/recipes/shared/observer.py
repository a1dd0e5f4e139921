"""Notes what a compile depended on besides its key: a wrapper's flags, and unforeseen headers."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fa_cache.model import keys
from fa_cache.model.observations import Findings, Question
from fa_cache.model.piece import Piece
from fa_cache.model.request import Observer, Start, Step
from fa_cache.recipes.compiler_question import COMPILER, adds_flags, compiler_answer
from fa_cache.recipes.shared import reads
from fa_cache.recipes.shared.buildable import BuildableRequest
from fa_cache.recipes.shared.kinds import PythonPackage
from fa_cache.target.toolchain import Toolchain


def _languages(piece: Piece) -> list[str]:
    if keys.OS not in piece.key:  # machine code alone
        return ["CUDA"]
    has_cuda_code = any(arch.vendor == "cuda" for arch in piece.archs)
    return ["CUDA", "CUDA_HOST", "CXX"] if has_cuda_code else ["CXX"]


@dataclass(frozen=True)
class CompileObserver(Observer):
    request: BuildableRequest
    pieces: Mapping[str, Piece]  # by the subfolder of the build folder that each is compiled in
    source: Path  # the repository or its copy, as the compiler is given it
    toolchain: Toolchain
    start: float = field(default_factory=time.time)

    def run(self, step: Step, command: Sequence[str], start: Start) -> Iterator[str]:
        return start([*command, "-d", "keepdepfile"] if step == "compiling" else command)

    def _added_flags(self, piece: Piece) -> dict[str, str]:
        """The compilers that add flags. A piece from plain ones serves anyone."""
        toolchain, host = self.toolchain, self.request.host
        answers = {each: compiler_answer(each, toolchain, host) for each in _languages(piece)}
        return {str(Question(COMPILER, k)): v for k, v in answers.items() if v and adds_flags(v)}

    def finish(self, stage: Path) -> Findings:
        ((name, piece),) = (item for item in self.pieces.items() if item[1].label == stage.name)
        if isinstance(piece.kind, PythonPackage):
            return Findings({})
        request, build, root = self.request, stage.parents[1], self.request.repository
        records = [os.fsdecode(path.read_bytes()) for path in (build / name).rglob("*.d")]
        read = reads.named_in("\n".join(records), [build, build / name])
        unkeyed = request.unkeyed(piece, read, self.source)
        observed = self._added_flags(piece) | reads.observe(root, unkeyed)
        # Only the files that are keyed were copied, so an edit to these would reach the compiler.
        edited = any((root / each).stat().st_ctime >= self.start for each in unkeyed)
        if edited or (self.source == root and request.source.edited()):
            return Findings(observed, flaw="its source changed during the build")
        if not records and request.host.os != "windows":  # MSVC tells only Ninja
            return Findings(observed, obstacle="its compiler left no record of what it read")
        return Findings(observed)
