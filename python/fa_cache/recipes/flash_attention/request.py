"""A request for flash-attention: kernels and the loader, and for a wheel the binding as well."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from pathlib import Path

from fa_cache.model import keys
from fa_cache.model.manifest import Content, piece_label
from fa_cache.model.match import Mismatch
from fa_cache.model.observations import Observed, Question
from fa_cache.model.piece import Piece
from fa_cache.model.request import Facts, Project
from fa_cache.recipes.base import PackageRequest
from fa_cache.recipes.compiler_question import (
    COMPILER,
    compiler_difference,
)
from fa_cache.recipes.digests import FIRST_CUBIN_RECIPES, RecipeFiles
from fa_cache.recipes.flash_attention import csrc, kernel_sets
from fa_cache.recipes.flash_attention.archs import archs_served
from fa_cache.recipes.flash_attention.kinds import (
    CUBIN_FILES,
    KERNEL_LIST,
    Binding,
    Cubins,
    Kernel,
    Launcher,
    Loader,
    PythonPackage,
)
from fa_cache.recipes.flash_attention.layout import Layout
from fa_cache.recipes.interpreter import Interpreter
from fa_cache.target.archs import Arch
from fa_cache.target.environment import NVCC_FLAGS

_LAUNCHER_SECONDS = (25, 25)
# The ways in which a toolchain file gives nvcc a flag.
_SETS_FLAGS = re.compile(rb"(?i)CUDA_?FLAGS|\badd_(compile_options|(compile_)?definitions)\s*\(")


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

    @cached_property
    def why_no_launcher(self) -> str:
        """Why the kernels must be libraries whatever the source, or "" if they can be cubins."""
        if self.vendor != "cuda":
            return "only NVIDIA's kernels run as machine code alone"
        if flags := sorted(self.toolchain.key().keys() & NVCC_FLAGS):
            return f"{flags[0]} would change the code"
        if (
            (file := self.toolchain.file)
            and file.is_file()
            and _SETS_FLAGS.search(file.read_bytes())
        ):
            return "the toolchain file sets flags that would change the code"
        compiler = Path(self.toolchain.variables.get("CMAKE_CXX_COMPILER", "")).stem
        if self.host.os == "windows" and not re.search(r"\b[gc]\+\+", compiler):
            return "on Windows, the launcher needs MinGW"
        return ""

    def _kernel_piece(self, kernel: Kernel, arch: Arch) -> Piece:
        path = f"lib/fa_kernels/{piece_label(kernel.name, (str(arch),))}"
        library = Piece(
            kernel,
            self._key(csrc.KERNELS[self.vendor]),
            frozenset([arch]),
            kernel.features,
            files=(f"{path}{'.dll' if self.host.os == 'windows' else '.so'}",),
            seconds=kernel.seconds(self.vendor),
        )
        if self.why_no_launcher:
            return library
        return replace(
            library,
            kind=Cubins(*astuple(kernel)),
            key={keys.GPU: self.vendor, keys.RECIPE: csrc.CUBINS.key},
            files=tuple(f"{path}/{name}" for name in CUBIN_FILES),
            links_runtime=True,
            fallback=library,
        )

    def _kernel_pieces(self, facts: Facts) -> list[Piece]:
        selected = kernel_sets.select(self.filters, kernel_sets.head_dims_of(self.vendor, facts))
        return [self._kernel_piece(kernel, arch) for kernel in selected for arch in self.archs]

    def loader_piece(self, facts: Facts) -> Piece:
        name = "fa_kernels.dll" if self.host.os == "windows" else "libfa_kernels.so"
        key = self._key(csrc.LOADER[self.vendor])
        plain = Piece(Loader(), key, files=(f"lib/{name}",), links_runtime=True)
        if self.why_no_launcher:
            return plain
        return Piece(
            Launcher(),
            self._key(csrc.LAUNCHER),
            files=(*plain.files, KERNEL_LIST),
            seconds=_LAUNCHER_SECONDS,
            fallback=plain,
            fallback_flaw="it has no launcher, which kernels that come as cubins need",
            fallback_needs=frozenset(piece.label for piece in self._kernel_pieces(facts)),
        )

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
        if not kernel_sets.head_dims_of(self.vendor, facts):
            return []
        pieces = self._kernel_pieces(facts)
        pieces += self._wheel_pieces(self.interpreter) if self.interpreter else []
        return sorted([*pieces, self.loader_piece(facts)], key=lambda piece: -sum(piece.seconds))

    def content(self, piece: Piece) -> Content | None:
        if self.vendor == "rocm":
            return self.layout.rocm_content
        if piece.fallback and self.layout.why_no_launcher:
            return None  # so that no other source's cubins are taken for this one's
        return self.layout.content(piece.kind)

    def can_build(self, piece: Piece) -> bool:
        toolkit = self.host.toolkit
        # Such cubins would claim to run on drivers that cannot load them as the launcher does.
        is_too_old = isinstance(piece.kind, Cubins) and toolkit and toolkit.major < 12
        return not is_too_old and not self.layout.why_no_launcher

    def project(self, pieces: Sequence[Piece], scratch: Path, *, is_cached: bool = True) -> Project:
        from fa_cache.recipes.flash_attention.project import write_project

        head_dims = kernel_sets.head_dims_of(self.vendor, self.facts())
        return write_project(self, pieces, head_dims, scratch, is_cached=is_cached)

    def differences(self, observed: Observed) -> Iterator[Mismatch]:
        for text, built in observed.items():
            if (question := Question.parse(text)).kind == COMPILER:
                yield from compiler_difference(question, built, self.toolchain, self.host)
            else:
                yield Mismatch(text, f"it depends on {text}, which only a newer fa-cache can check")

    def archs_served(self) -> list[Arch]:
        return archs_served(self.archs)

    def wheel_identity(self) -> list[object]:
        filters = [[f.families, f.head_dims, f.dtypes, sorted(f.features)] for f in self.filters]
        recipes = csrc.KERNELS["cuda"], csrc.LOADER["cuda"], csrc.BINDING, csrc.PYTHON
        newer = [r.key for r in (csrc.CUBINS, csrc.LAUNCHER) if r.key not in FIRST_CUBIN_RECIPES]
        return [
            str(self.source.revision or self.layout.content(PythonPackage()).digest),
            keys.platform_key(self.host),
            list(map(str, self.archs)),
            sorted(filters),
            [recipe.key for recipe in recipes] + newer,
        ]
