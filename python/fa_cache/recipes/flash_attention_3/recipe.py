"""The recipe of the package flash-attn-3."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fa_cache.config.settings import Settings
from fa_cache.config.values import FLASH_ATTN_3
from fa_cache.engine.call import Call
from fa_cache.model.manifest import Content
from fa_cache.recipes.base import WheelFormat
from fa_cache.recipes.flash_attention_3 import csrc
from fa_cache.recipes.flash_attention_3.archs import ARCHS, HOPPER, kernel_archs
from fa_cache.recipes.flash_attention_3.kernel_sets import SYNTAX
from fa_cache.recipes.flash_attention_3.kinds import ATTENTION_COSTS
from fa_cache.recipes.flash_attention_3.layout import HopperLayout, package_version
from fa_cache.recipes.flash_attention_3.request import OLDEST_TOOLKIT, HopperRequest
from fa_cache.recipes.flash_attention_3.sources import open_source, repository_in
from fa_cache.recipes.shared.recipe import UpstreamRecipe
from fa_cache.recipes.shared.setup_py.conditions import Circumstances
from fa_cache.source.base import Source
from fa_cache.target.arch import Arch
from fa_cache.target.host import Host
from fa_cache.util.errors import UsageError

if TYPE_CHECKING:
    from fa_cache.recipes.shared.first_call import FirstCallRequest

_METADATA = """\
Summary: FlashAttention-3
Home-page: https://github.com/Dao-AILab/flash-attention
Classifier: Programming Language :: Python :: 3
Classifier: Operating System :: Unix
Requires-Python: >=3.9
Description-Content-Type: text/markdown
"""


class FlashAttention3(UpstreamRecipe):
    package = FLASH_ATTN_3
    files = csrc.ALL
    syntax = SYNTAX
    request_type = HopperRequest
    gpu_archs = ARCHS
    oldest_cuda = OLDEST_TOOLKIT
    memory_per_compile = ATTENTION_COSTS[HOPPER].memory
    wheel = WheelFormat(
        name="flash_attn_3",
        extension="flash_attn_3._C",
        interface="flash_attn_interface",
        requirements=("einops",),
        metadata=_METADATA,
        texts="share/flash-attention",
        binding_seconds=30,
    )

    def check_supported(
        self, settings: Settings, call: Call | None, host: Host, vendor: str, *, is_wheel: bool
    ) -> None:
        if host.os == "windows":
            raise UsageError("fa-cache builds FlashAttention-3 only for Linux")

    def open_location(self, text: str, sources: Path, vendor: str = "cuda") -> Source:
        return open_source(text, sources)

    def kernel_contents(self, tree: Path, circumstances: Circumstances) -> dict[str, Content]:
        return HopperLayout(tree, circumstances).kernel_contents()

    def version_of(self, source: Source) -> str:
        return package_version(repository_in(source.tree))

    def kernel_archs(self, gpus: Sequence[Arch]) -> Sequence[Arch]:
        return kernel_archs(gpus)

    def first_call_type(self) -> type[FirstCallRequest]:
        from fa_cache.recipes.flash_attention_3.first_call import PieceRequest

        return PieceRequest

    def try_out(self, libraries: Path, python: str) -> str:
        from fa_cache.recipes.flash_attention_3.smoke import run_a_kernel

        return run_a_kernel(libraries, python)
