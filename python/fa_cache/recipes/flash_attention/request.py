"""A request for flash-attention: kernels and the loader, and for a wheel the binding as well."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fa_cache.model import keys
from fa_cache.model.manifest import Content, piece_label
from fa_cache.model.piece import Piece
from fa_cache.model.request import Facts, Project
from fa_cache.recipes.base import PackageRequest
from fa_cache.recipes.digests import RecipeFiles
from fa_cache.recipes.flash_attention import csrc, kernel_sets
from fa_cache.recipes.flash_attention.archs import archs_served
from fa_cache.recipes.flash_attention.kinds import Binding, Kernel, Loader, PythonPackage
from fa_cache.recipes.flash_attention.layout import Layout
from fa_cache.recipes.interpreter import Interpreter
from fa_cache.target.archs import Arch


@dataclass(frozen=True, kw_only=True)
class FlashRequest(PackageRequest):
    filters: Sequence[kernel_sets.Filter]

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.source.tree)

    @property
    def vendor(self) -> str:
        return self.archs[0].vendor

    def facts(self) -> Facts:
        head_dims = ",".join(map(str, self.layout.head_dims))
        return {kernel_sets.HEAD_DIMS: head_dims, keys.VERSION: self.layout.version}

    def _key(self, recipe: RecipeFiles) -> dict[str, str]:
        key = {**keys.platform_key(self.host), keys.GPU: self.vendor, keys.RECIPE: recipe.key}
        return key | self.toolchain.key()

    def _kernel_piece(self, kernel: Kernel, arch: Arch) -> Piece:
        label = piece_label(kernel.name, (str(arch),))
        return Piece(
            kernel,
            self._key(csrc.KERNELS[self.vendor]),
            frozenset([arch]),
            kernel.features,
            files=(f"lib/fa_kernels/{label}{'.dll' if self.host.os == 'windows' else '.so'}",),
            seconds=kernel.seconds(self.vendor),
        )

    def _loader_piece(self) -> Piece:
        name = "fa_kernels.dll" if self.host.os == "windows" else "libfa_kernels.so"
        key = self._key(csrc.LOADER[self.vendor])
        return Piece(Loader(), key, files=(f"lib/{name}",), links_runtime=True)

    def _wheel_pieces(self, interpreter: Interpreter) -> list[Piece]:
        binding = Piece(
            Binding(),
            self._key(csrc.BINDING) | interpreter.key,
            files=(f"python/{self.wheel.extension}{interpreter.suffix}",),
            keyed_libraries=("libtorch", "libc10", "libcudart"),
            seconds=(self.wheel.binding_seconds,),
        )
        package = (f"python/{self.wheel.name}/__init__.py",)
        return [binding, Piece(PythonPackage(), {keys.RECIPE: csrc.PYTHON.key}, files=package)]

    def all_pieces(self, facts: Facts) -> list[Piece]:
        if not (head_dims := kernel_sets.head_dims_of(self.vendor, facts)):
            return []
        selected = kernel_sets.select(self.filters, head_dims)
        pieces = [self._kernel_piece(kernel, arch) for kernel in selected for arch in self.archs]
        pieces += self._wheel_pieces(self.interpreter) if self.interpreter else []
        return sorted([*pieces, self._loader_piece()], key=lambda piece: -sum(piece.seconds))

    def content(self, piece: Piece) -> Content:
        if self.vendor == "rocm":
            return self.layout.rocm_content
        return self.layout.content(piece.kind)

    def project(self, pieces: Sequence[Piece], scratch: Path) -> Project:
        from fa_cache.recipes.flash_attention.project import write_project

        head_dims = kernel_sets.head_dims_of(self.vendor, self.facts())
        return write_project(self, pieces, head_dims, scratch)

    def archs_served(self) -> list[Arch]:
        return archs_served(self.archs)

    def wheel_identity(self) -> list[object]:
        filters = [[f.families, f.head_dims, f.dtypes, sorted(f.features)] for f in self.filters]
        recipes = csrc.KERNELS["cuda"], csrc.LOADER["cuda"], csrc.BINDING, csrc.PYTHON
        return [
            str(self.source.revision or self.layout.content(PythonPackage()).digest),
            keys.platform_key(self.host),
            list(map(str, self.archs)),
            sorted(filters),
            [recipe.key for recipe in recipes],
        ]
