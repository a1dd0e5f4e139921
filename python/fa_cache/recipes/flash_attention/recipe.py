"""The recipe behind `fa_cache_flash_attention`, pip and the commands."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from fa_cache.config.settings import Settings
from fa_cache.config.values import FLASH_ATTN, stored_name
from fa_cache.engine.call import Call
from fa_cache.model.manifest import Content
from fa_cache.model.request import Importer
from fa_cache.recipes.flash_attention import csrc, kernel_sets
from fa_cache.recipes.flash_attention.archs import ARCHS, kernel_archs
from fa_cache.recipes.flash_attention.kinds import PEAK_MEMORY
from fa_cache.recipes.flash_attention.layout import Layout, package_version
from fa_cache.recipes.flash_attention.releases import open_source
from fa_cache.recipes.flash_attention.request import FlashRequest
from fa_cache.recipes.flash_attention.wheel import PORTABLE_FIT, WHEEL
from fa_cache.recipes.shared.recipe import UpstreamRecipe
from fa_cache.recipes.shared.setup_py.conditions import Circumstances
from fa_cache.session import Session
from fa_cache.source.base import Source
from fa_cache.target.arch import Arch
from fa_cache.target.host import WINDOWS, Host
from fa_cache.util.errors import UsageError

if TYPE_CHECKING:
    from fa_cache.recipes.shared.first_call import FirstCallRequest


@dataclass(frozen=True)
class _Importers:
    """The importers that `prebuilt` names. A hit never asks for them, so never loads their code."""

    session: Session

    def __iter__(self) -> Iterator[Importer]:
        from fa_cache.recipes.flash_attention.prebuilt import importers

        return iter(importers(self.session))


class FlashAttention(UpstreamRecipe):
    package = stored_name(FLASH_ATTN)
    files = csrc.ALL
    wheel = WHEEL
    syntax = kernel_sets.SYNTAX
    request_type = FlashRequest
    has_c_api = True
    portable_fit = PORTABLE_FIT
    gpu_archs = ARCHS
    memory_per_compile = max(PEAK_MEMORY.values())

    def check_supported(
        self, settings: Settings, call: Call | None, host: Host, vendor: str, *, is_wheel: bool
    ) -> None:
        if call and settings.package != FLASH_ATTN and settings.is_package_from_source:
            raise UsageError(
                f"{settings.origins['source']} names FlashAttention-3, which has no C API",
                "`fa-cache install` gets it for PyTorch; here, name the top of the repository",
            )
        if is_wheel and vendor == "rocm":
            raise UsageError(
                "fa-cache makes the flash_attn wheel only for CUDA",
                "`fa-cache build` gets the kernels, with their C API",
            )
        if is_wheel and not host.os.startswith("linux") and host.platform != WINDOWS:
            raise UsageError(
                f"there is no flash_attn wheel for {host.platform}",
                "set target to os=linux, or to os=windows, which is for x86_64",
            )

    def importers(self, session: Session) -> Iterable[Importer]:
        return _Importers(session)

    def open_location(self, text: str, sources: Path, vendor: str = "cuda") -> Source:
        return open_source(text, sources, vendor)

    def kernel_contents(self, tree: Path, circumstances: Circumstances) -> dict[str, Content]:
        return Layout(tree, circumstances).kernel_contents()

    def version_of(self, source: Source) -> str:
        return package_version(source.tree)

    def kernel_archs(self, gpus: Sequence[Arch]) -> Sequence[Arch]:
        return kernel_archs(gpus)

    def first_call_type(self) -> type[FirstCallRequest]:
        from fa_cache.recipes.flash_attention.first_call import KernelRequest

        return KernelRequest

    def try_out(self, libraries: Path, python: str) -> str:
        from fa_cache.recipes.flash_attention.smoke import run_a_kernel

        return run_a_kernel(libraries)
