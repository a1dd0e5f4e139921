"""A request for flash-attention: kernels and the loader, and for a wheel the binding as well."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from fa_cache.model.manifest import Content, piece_label
from fa_cache.model.request import Facts, Piece, Project
from fa_cache.recipes.flash_attention import kernels
from fa_cache.recipes.flash_attention.csrc import copy_recipes, recipe_digest, toolkit_arguments
from fa_cache.recipes.flash_attention.kernels import Filter, Kernel
from fa_cache.recipes.flash_attention.layout import Layout, kernel_files
from fa_cache.recipes.flash_attention.releases import open_source
from fa_cache.session import Session
from fa_cache.source.base import Source
from fa_cache.target.archs import Arch, require_archs
from fa_cache.target.host import Host, target_host
from fa_cache.target.toolchain import Toolchain
from fa_cache.util import files
from fa_cache.util.errors import UsageError
from fa_cache.util.programs import cmake_set
from fa_cache.wheels.interpreter import Interpreter

PACKAGE = "flash-attention"
BINDING_SECONDS = 45


@dataclass(frozen=True)
class FlashRequest:
    source: Source
    archs: Sequence[Arch]
    filters: Sequence[Filter]
    host: Host
    toolchain: Toolchain
    toolkits: Path | None  # where a compiler may be downloaded to
    interpreter: Interpreter | None = None  # to add upstream's Python package for it
    package: str = field(default=PACKAGE, init=False)

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.source.tree)

    def facts(self) -> Facts:
        head_dims = ",".join(map(str, self.layout.head_dims))
        return {"head dims": head_dims, "version": self.layout.version}

    @property
    def vendor(self) -> str:
        return self.archs[0].vendor

    def _key(self, recipe: str) -> dict[str, str]:
        key = {**self.host.key, "gpu": self.vendor, "recipe": recipe_digest(recipe)}
        return key | self.toolchain.key()

    def _kernel_piece(self, kernel: Kernel, arch: Arch) -> Piece:
        label = piece_label(kernel.name, (str(arch),))
        return Piece(
            kernel.name,
            self._key(f"kernels/{self.vendor}"),
            frozenset([arch]),
            kernel.features,
            files=(f"lib/fa_kernels/{label}{'.dll' if self.host.os == 'windows' else '.so'}",),
            seconds=kernel.seconds(self.vendor),
        )

    def _loader_piece(self) -> Piece:
        name = "fa_kernels.dll" if self.host.os == "windows" else "libfa_kernels.so"
        key = self._key(f"loader/{self.vendor}")
        return Piece("loader", key, files=(f"lib/{name}",), links_runtime=True)

    def _python_pieces(self, interpreter: Interpreter) -> list[Piece]:
        binding = Piece(
            "binding",
            self._key("binding") | interpreter.key,
            files=(f"python/flash_attn_2_cuda{interpreter.suffix}",),
            keyed_libraries=("libtorch", "libc10", "libcudart"),
            seconds=(BINDING_SECONDS,),
        )
        package = ("python/flash_attn/__init__.py",)
        return [binding, Piece("python", {"recipe": recipe_digest("python")}, files=package)]

    def pieces(self, facts: Facts) -> list[Piece] | None:
        if not (head_dims := kernels.head_dims_of(self.vendor, facts)):
            return None
        selected = kernels.select(self.filters, head_dims)
        pieces = [self._kernel_piece(kernel, arch) for kernel in selected for arch in self.archs]
        pieces += self._python_pieces(self.interpreter) if self.interpreter else []
        return sorted([*pieces, self._loader_piece()], key=lambda piece: -sum(piece.seconds))

    def content(self, piece: Piece) -> Content:
        if self.vendor == "rocm":
            return self.layout.rocm_content
        kernel = _kernel_of(piece)
        return self.layout.kernel_content(kernel) if kernel else self.layout.content(piece.name)

    def _recipe(self, piece: Piece) -> tuple[str, dict[str, object]]:
        """The folder of the piece's CMakeLists.txt, and the variables that it reads."""
        if kernel := _kernel_of(piece):
            return f"kernels/{self.vendor}", {
                "FA_FAMILY": kernel.family,
                "FA_HEAD_DIM": kernel.head_dim,
                "FA_DTYPE": kernel.dtype,
                "FA_ARCH": min(piece.archs).bare,
                "FA_FILES": kernel_files(kernel),
                "FA_DISABLED": sorted(kernels.features_of(kernel.family) - kernel.features),
            }
        if piece.name == "binding" and self.interpreter:
            return "binding", self.interpreter.cmake_variables()
        if piece.name == "python":
            return "python", {"FA_FILES": self.layout.python_files}
        return f"loader/{self.vendor}", {
            "FA_HEAD_DIMS": kernels.head_dims_of(self.vendor, self.facts())
        }

    def _pieces_file(self, pieces: Sequence[Piece]) -> str:
        lines = [
            cmake_set("FA_SOURCE_DIR", self.source.tree),
            cmake_set("FA_PYTHON", Path(sys.executable)),
        ]
        for piece in pieces:
            recipe, variables = self._recipe(piece)
            lines += [cmake_set(name, value) for name, value in variables.items()]
            # Short, for Windows' sake.
            folder = files.digest([piece.label, sorted(piece.features)], 8)
            lines.append(f"fa_add_piece({piece.label} {recipe} {folder})\n")
        return "".join(lines)

    def project(self, pieces: Sequence[Piece], scratch: Path) -> Project:
        from fa_cache.compile.toolkits import require_toolkit

        recipes, listing = copy_recipes(scratch / "csrc"), scratch / "pieces.cmake"
        files.write_if_changed(listing, self._pieces_file(pieces))
        arguments = [f"-DFA_PIECES_FILE={listing.as_posix()}", "-DCMAKE_BUILD_TYPE="]
        if all(piece.name == "python" for piece in pieces):
            return Project(recipes, [*arguments, "-DFA_LANGUAGES=NONE"], self.toolchain)
        archs = sorted({arch for piece in pieces for arch in piece.archs})
        chosen = self.toolchain.compiler(self.vendor)
        toolkit = require_toolkit(self.vendor, archs, self.host, chosen, self.toolkits)
        arguments += toolkit_arguments(toolkit, kernels=bool(archs))
        if archs and self.vendor == "cuda":  # for CMake's test of the compiler
            arguments.append(f"-DCMAKE_CUDA_ARCHITECTURES={archs[0].in_cmake}")
        return Project(recipes, arguments, self.toolchain, toolkit.needs)


def _kernel_of(piece: Piece) -> Kernel | None:
    match = re.fullmatch(r"(\w+)-hdim(\d+)-(\w+)", piece.name)
    return Kernel(match[1], int(match[2]), match[3], piece.features) if match else None


def flash_request(
    session: Session, toolchain: Toolchain | None = None, interpreter: Interpreter | None = None
) -> FlashRequest:
    """The request that the settings describe."""
    settings = session.settings
    # The recipe's flags are upstream's, whatever CXXFLAGS and the like say.
    toolchain = (toolchain or Toolchain()).without_cmake_flags()
    filters = kernels.parse_kernels(settings.kernels)
    if not filters:
        raise UsageError(
            "kernels is none, which leaves nothing to build", "name a set, such as all"
        )
    archs = kernels.kernel_archs(require_archs(settings.archs, toolchain.variables))
    vendor = archs[0].vendor
    if vendor == "rocm":
        filters = kernels.rocm_filters(filters)
    refine = interpreter.as_host if interpreter else None
    host = target_host(settings.target, archs, toolchain.compiler(vendor), refine)
    if interpreter and (vendor == "rocm" or host.os == "windows"):
        raise UsageError(
            "fa-cache makes the flash_attn wheel only for CUDA on Linux",
            "`fa-cache build` gets the kernels, with their C API",
        )
    source = open_source(settings.source, session.local.sources, vendor)
    return FlashRequest(source, archs, filters, host, toolchain, session.toolkits, interpreter)
