"""Gets machine code for a program whose on-demand install lacks a kernel that it has called."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fa_cache.engine.provide import provide
from fa_cache.engine.report import FirstCallReporter
from fa_cache.lookup.plan import Plan
from fa_cache.model.manifest import Content, Manifest
from fa_cache.model.piece import Piece
from fa_cache.model.request import Facts
from fa_cache.recipes.base import FirstCall, MachineCode
from fa_cache.recipes.shared.record import InstalledSource
from fa_cache.recipes.shared.request import UpstreamRequest
from fa_cache.recipes.shared.used import Use
from fa_cache.session import Session
from fa_cache.util import files
from fa_cache.util.errors import FaCacheError, MissError


@dataclass(frozen=True, kw_only=True)
class FirstCallRequest(UpstreamRequest):
    """A request for the one piece that a call needs, from the source that was installed."""

    source: InstalledSource
    call: FirstCall

    @property
    def wanted(self) -> str:
        """How messages name what the call waits for."""
        return self.call.piece

    @property
    def variant(self) -> str:
        """The same in full, to tell it from the other kernels of its piece."""
        return self.wanted

    @property
    def part(self) -> str:
        """Names the compile. Processes that give it the same name wait for one of them to do it."""
        return self.call.piece

    @abstractmethod
    def machine_code(self, file: Path) -> MachineCode:
        """The answer for the program, given the first of the piece's files."""

    def facts(self) -> Facts:
        return self.source.record.facts

    def is_of_this_revision(self, manifest: Manifest, known: Facts) -> bool:
        return super().is_of_this_revision(manifest, self.facts())

    def pieces(self, facts: Facts) -> list[Piece]:
        return super().pieces(self.facts())

    def check_can_compile(self, pieces: Sequence[Piece]) -> None:
        if self.flags_key(self.setup_facts) != self.flags_key(self.facts()):
            cause = f"{self.script.path} gives other flags than the install was built with"
            raise FaCacheError(cause, "install again")
        super().check_can_compile(pieces)

    def kernels_of(self, piece: Piece) -> Sequence[str]:
        """The mangled names of the kernels that `piece` has, if it is no whole piece."""
        return ()

    def content(self, piece: Piece) -> Content | None:
        recorded = self.source.record.contents
        found = recorded.get(piece.label) or recorded.get(piece.name)
        return found or super().content(piece)  # type: ignore[safe-super]  # the package's own

    def answer(self, session: Session) -> MachineCode:
        """Gets the piece from the first place that has it."""
        with files.temporary(session.local.scratch) as out:
            try:
                plan = provide(
                    self, session, out, self.part, reporter=FirstCallReporter(self.wanted)
                )
            except MissError as error:
                raise MissError(f"it wants {self.variant}: {error.cause}", error.fix) from None
            if None in plan.built.values() and self.source.edited():
                fix = "undo that, or install again"
                raise FaCacheError("the source was edited while it compiled", fix)
            self._note_use(plan, session)
            return self.machine_code(out / plan.pieces[0].files[0])

    def _note_use(self, plan: Plan, session: Session) -> None:
        (piece,) = plan.pieces
        form, manifest = plan.form(piece), plan.manifest(piece)
        kernels = self.kernels_of(form)
        features = manifest.features if manifest and not kernels else sorted(piece.features)
        names, arch = self.source.record.names, piece.arch_names[0]
        Use(self.package, names, piece.name, arch, features, kernels).write(session.local.used)
