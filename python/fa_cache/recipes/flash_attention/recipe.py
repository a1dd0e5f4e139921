"""The recipe behind `fa_cache_flash_attention`, pip and the commands."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fa_cache.config.settings import Settings
from fa_cache.engine.call import Call
from fa_cache.model import keys
from fa_cache.model.manifest import Manifest, piece_label
from fa_cache.model.request import Importer
from fa_cache.recipes.base import FirstCall, MachineCode, PackageRecipe
from fa_cache.recipes.flash_attention import csrc, kernel_sets
from fa_cache.recipes.flash_attention.archs import kernel_archs
from fa_cache.recipes.flash_attention.releases import open_source
from fa_cache.recipes.flash_attention.request import FlashRequest
from fa_cache.recipes.flash_attention.wheel import WHEEL
from fa_cache.recipes.interpreter import PYTHON, TORCH, WORDINGS, Interpreter
from fa_cache.session import Session
from fa_cache.source.base import Source
from fa_cache.target.archs import Arch, require_archs
from fa_cache.target.host import target_host
from fa_cache.target.toolchain import Toolchain
from fa_cache.util import log
from fa_cache.util.errors import UsageError


def _toolchain(call: Call | None) -> Toolchain:
    """The caller's compilers. The flags are upstream's, whatever CXXFLAGS and its like say."""
    return (call.toolchain() if call else Toolchain()).compilers_alone()


def _request_type(kernels: str) -> type[FlashRequest]:
    if kernel_sets.ON_DEMAND not in kernel_sets.parts_of(kernels):
        return FlashRequest
    from fa_cache.recipes.flash_attention.on_demand.install import OnDemandRequest

    return OnDemandRequest


@dataclass(frozen=True)
class _Importers:
    """Those that the `prebuilt` setting names. A hit never asks, so it never loads their code."""

    session: Session

    def __iter__(self) -> Iterator[Importer]:
        from fa_cache.recipes.flash_attention.prebuilt import importer_for

        return (importer_for(place, self.session) for place in self.session.settings.prebuilt)


class FlashAttention(PackageRecipe):
    files = csrc.ALL
    wheel = WHEEL

    def request(
        self, session: Session, call: Call | None = None, interpreter: Interpreter | None = None
    ) -> FlashRequest:
        settings, toolchain = session.settings, _toolchain(call)
        if not self.wants_pieces(settings):
            raise UsageError(
                "kernels is none, which leaves nothing to build", "name a set, such as all"
            )
        archs = kernel_archs(require_archs(settings.archs, toolchain.variables))
        vendor = archs[0].vendor
        refine = interpreter.as_host if interpreter else None
        host = target_host(settings.target, archs, toolchain.compiler(vendor), refine)
        if interpreter and (vendor == "rocm" or host.os == "windows"):
            raise UsageError(
                "fa-cache makes the flash_attn wheel only for CUDA on Linux",
                "`fa-cache build` gets the kernels, with their C API",
            )
        return _request_type(settings.kernels)(
            package="flash-attention",
            source=open_source(settings.source, session.local.sources, vendor),
            source_text=settings.source,
            archs=archs,
            host=host,
            toolchain=toolchain.for_vendor(vendor),
            toolkits=session.toolkits,
            kernels=settings.kernels,
            importers=_Importers(session) if vendor == "cuda" else (),
            wheel=WHEEL,
            interpreter=interpreter,
        )

    def open_source(self, session: Session) -> Source:
        return open_source(session.settings.source, session.local.sources)

    def wants_pieces(self, settings: Settings) -> bool:
        return bool(
            kernel_sets.parse_kernels(settings.kernels) or kernel_sets.parts_of(settings.kernels)
        )

    def machine_key(self) -> dict[str, str]:
        return _toolchain(None).key() | {f"recipe for {each.name}": each.key for each in self.files}

    def requirements(self, manifest: Manifest) -> list[str]:
        key = manifest.key
        keyed = [f"{WORDINGS[name].words} {key[name]}" for name in (TORCH, PYTHON) if name in key]
        return ["one kernel only"] * (keys.PART in key) + keyed + super().requirements(manifest)

    def commands_for(
        self, manifests: Sequence[Manifest], others: Sequence[Manifest], url: str
    ) -> list[str]:
        from fa_cache.recipes.flash_attention.commands import commands_for

        return commands_for(manifests, others, url)

    def first_call(self, call: FirstCall, session: Session) -> MachineCode:
        from fa_cache.recipes.flash_attention.on_demand.first_call import get_kernel

        return get_kernel(call, session, _Importers(session))

    def try_out(self, libraries: Path) -> str:
        from fa_cache.recipes.flash_attention.smoke import run_a_kernel

        return run_a_kernel(libraries)

    def archs_lacking(self, libraries: Path, gpus: Sequence[Arch]) -> list[Arch]:
        from fa_cache.recipes.flash_attention.on_demand.record import FOLDER

        with log.quiet():
            needed = kernel_archs(gpus)
        if (libraries / FOLDER.removeprefix("lib/")).is_dir():  # it gets them for any GPU
            return []
        return [
            arch
            for arch in needed
            if not any(libraries.glob(f"fa_kernels/{piece_label('*', (str(arch),))}*"))
        ]
