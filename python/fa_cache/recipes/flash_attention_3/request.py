"""A request for FlashAttention-3: kernels and the loader, and for a wheel the binding as well."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fa_cache.model import keys
from fa_cache.model.manifest import Content, piece_label
from fa_cache.model.piece import Piece
from fa_cache.model.request import Facts
from fa_cache.pytorch.interpreter import Interpreter, is_at_least
from fa_cache.recipes.base import BindingFit
from fa_cache.recipes.flash_attention_3 import csrc, kernel_sets
from fa_cache.recipes.flash_attention_3.archs import HOPPER
from fa_cache.recipes.flash_attention_3.inventory import HopperInventory
from fa_cache.recipes.flash_attention_3.kinds import ATTENTION_COSTS, Api, Attention, Kernels
from fa_cache.recipes.flash_attention_3.layout import HopperLayout, package_version
from fa_cache.recipes.flash_attention_3.setup_py import SCRIPT
from fa_cache.recipes.flash_attention_3.sources import SCOPE, repository_in
from fa_cache.recipes.shared.buildable import Instructions
from fa_cache.recipes.shared.kinds import Loader, PythonPackage
from fa_cache.recipes.shared.request import UpstreamRequest
from fa_cache.recipes.shared.setup_py.script import Answer
from fa_cache.target.arch import Arch, spell
from fa_cache.target.version import Version
from fa_cache.util import files, log, wording

OLDEST_TOOLKIT = Version(12, 3)  # as upstream's setup.py demands
_LOADER_CONTENT = Content(*[files.digest("no file of the source")] * 2)


def _has_stable_abi(interpreter: Interpreter, oldest: str) -> bool:
    return bool(oldest) and is_at_least(interpreter.torch, oldest)


@dataclass(frozen=True, kw_only=True)
class HopperRequest(UpstreamRequest):
    script = SCRIPT
    scope = SCOPE

    @cached_property
    def layout(self) -> HopperLayout:
        return HopperLayout(self.source.tree, self.circumstances)

    @cached_property
    def repository(self) -> Path:
        return repository_in(self.source.tree)

    @property
    def setup(self) -> Answer:
        return self.layout.setup

    @property
    def reached(self) -> set[str]:
        return self.layout.reached

    def keyed_files(self, piece: Piece) -> set[str]:
        return self.layout.keyed_files(piece)

    @cached_property
    def _facts(self) -> Facts:
        version = package_version(self.repository)
        return {**self.layout.inventory.facts(), keys.VERSION: version, **self.setup_facts}

    def facts(self) -> Facts:
        return self._facts

    def kernel_piece(self, kind: Kernels, arch: Arch, facts: Facts) -> Piece:
        return Piece(
            kind,
            self.key_for(csrc.KERNELS) | self.flags_key(facts, has_host_code=False),
            frozenset([arch]),
            files=(f"lib/fa_kernels/{piece_label(kind.name, (str(arch),))}.so",),
            seconds=(kind.cost(arch).seconds,),
            memory=kind.cost(arch).memory,
        )

    def binding_fit(self, facts: Facts) -> BindingFit:
        interpreter = self.interpreter
        assert interpreter
        exact, inventory = BindingFit.exactly(interpreter), HopperInventory.from_facts(facts)
        oldest = inventory.oldest_stable_torch
        if inventory.own_files or not _has_stable_abi(interpreter, oldest):
            return exact
        if interpreter.abi_flags:  # a free-threaded Python has no stable ABI
            return exact._replace(oldest_torch=oldest)
        return BindingFit(".abi3.so", "cp39-abi3", oldest)

    def _wheel_pieces(self, interpreter: Interpreter, facts: Facts) -> list[Piece]:
        fit, inventory = self.binding_fit(facts), HopperInventory.from_facts(facts)
        of_torch = fit.key if fit.oldest_torch else interpreter.key
        binding = Piece(
            Api(is_stable=_has_stable_abi(interpreter, inventory.oldest_stable_torch)),
            self.key_for(csrc.BINDING) | self.flags_key(facts) | of_torch,
            frozenset(self.archs if inventory.own_files == "gpu" else ()),
            files=(f"python/{self.wheel.extension_path}{fit.suffix}",),
            keyed_libraries=("libtorch", "libc10", "libcudart"),
            links_runtime=bool(fit.oldest_torch),
            seconds=(self.wheel.binding_seconds,),
        )
        package = (f"python/{self.wheel.interface}.py",)
        return [binding, Piece(PythonPackage(), {keys.RECIPE: csrc.PYTHON.key}, files=package)]

    def all_pieces(self, facts: Facts) -> list[Piece]:
        if not (present := HopperInventory.from_facts(facts).kernels):
            return []
        selected = kernel_sets.select(self.kernels, present, self.archs, self.used)
        pieces = [self.kernel_piece(kind, arch, facts) for kind, arch in selected]
        pieces += self._wheel_pieces(self.interpreter, facts) if self.interpreter else []
        pieces.append(Piece(Loader(), self.key_for(csrc.LOADER), files=("lib/libfa_hopper.so",)))
        return sorted(pieces, key=lambda piece: -sum(piece.seconds))

    def pieces(self, facts: Facts) -> list[Piece]:
        served = {
            arch
            for piece in self.all_pieces(facts)
            if isinstance(piece.kind, Attention)
            for arch in piece.archs
        }
        if served and not self.is_on_demand and (others := set(self.archs) - served):
            log.warn(
                f"kernels={self.kernels} has no attention kernel for {spell(others)}: upstream has "
                "fp8 and two head dims only on sm_90a. Add a set, as in +128:bf16, or drop the arch"
            )
        return super().pieces(facts)

    def content(self, piece: Piece) -> Content | None:
        match piece.kind:
            case Kernels():
                return self.layout.kernels_content(piece.kind, *piece.archs)
            case Api():
                return self.layout.binding_content(is_stable=piece.kind.is_stable)
            case PythonPackage():
                return self.layout.python_content()
        return _LOADER_CONTENT

    def instructions(self, piece: Piece, source: Path) -> Instructions:
        from fa_cache.recipes.flash_attention_3.instructions import instructions

        return instructions(self, piece, self.layout)

    def oldest_toolkit(self, pieces: Sequence[Piece]) -> Version:
        return OLDEST_TOOLKIT

    def kernel_contents(self) -> dict[str, Content]:
        return self.layout.kernel_contents()

    def other_contents(self) -> list[Content]:
        return self.layout.other_contents()

    def narrower_sets(self, missing: Sequence[Piece]) -> list[str]:
        return kernel_sets.narrower_sets([p.kind for p in missing if isinstance(p.kind, Attention)])

    def why_not_on_demand(self) -> str:
        return next((f"{flag} would change the code" for flag in sorted(self.toolchain.key())), "")

    def first_call_cost(self) -> str:
        each = wording.duration(ATTENTION_COSTS[HOPPER].seconds)
        return f"{each} at each piece's first call (a model uses a few)"
