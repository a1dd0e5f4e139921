"""A request for flash-attention: kernels and the loader, and for a wheel the binding as well."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from pathlib import Path

from fa_cache.model import keys
from fa_cache.model.manifest import Content, piece_label
from fa_cache.model.piece import Piece
from fa_cache.model.request import Facts, Project
from fa_cache.recipes.base import BindingFit
from fa_cache.recipes.flash_attention import composable_kernel, csrc, kernel_sets
from fa_cache.recipes.flash_attention.archs import archs_served
from fa_cache.recipes.flash_attention.inventory import Inventory
from fa_cache.recipes.flash_attention.kinds import (
    CUBIN_FILES,
    KERNEL_LIST,
    PEAK_MEMORY,
    SECONDS_FOR_ONE_KERNEL,
    Cubins,
    Extra,
    Kernel,
    Launcher,
    OneKernel,
)
from fa_cache.recipes.flash_attention.layout import Layout, package_version
from fa_cache.recipes.flash_attention.scope import scope_of
from fa_cache.recipes.flash_attention.setup_py import ROCM_SCRIPT, SCRIPT, answer_for_rocm
from fa_cache.recipes.flash_attention.variables import rocm
from fa_cache.recipes.flash_attention.variables.kernels import FEATURES
from fa_cache.recipes.flash_attention.wheel import PORTABLE_FIT
from fa_cache.recipes.shared.buildable import Instructions
from fa_cache.recipes.shared.kinds import (
    OLDEST_FOR_CUBINS,
    Binding,
    Loader,
    NativeBinding,
    PortableBinding,
    PythonPackage,
)
from fa_cache.recipes.shared.request import UpstreamRequest, not_on_demand
from fa_cache.recipes.shared.setup_py.script import Answer, Script, or_own_build
from fa_cache.recipes.shared.sources import is_a_known_release
from fa_cache.source.checkout import Checkout, Scope
from fa_cache.target.arch import Arch
from fa_cache.target.budget import MEMORY_PER_COMPILE
from fa_cache.target.environment import NVCC_FLAGS
from fa_cache.target.host import this_host, this_platform
from fa_cache.target.toolkit import Toolkit
from fa_cache.target.version import Version
from fa_cache.util import files, wording
from fa_cache.util.errors import FaCacheError, UsageError

_OLDEST_TOOLKITS = {"cuda": Version(11, 7), "rocm": Version(6, 0)}
_LAUNCHER_SECONDS = (25, 25)
_PORTABLE_SECONDS = (5,)
_EXTRA_SECONDS = (120,)  # nothing is known of its files
# The ways in which a toolchain file gives nvcc a flag.
_SETS_FLAGS = re.compile(rb"(?i)CUDA_?FLAGS|\badd_(compile_options|(compile_)?definitions)\s*\(")


@dataclass(frozen=True, kw_only=True)
class FlashRequest(UpstreamRequest):
    @property
    def script(self) -> Script:
        return ROCM_SCRIPT if self.vendor == "rocm" else SCRIPT

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.source.tree, self.circumstances)

    @cached_property
    def setup(self) -> Answer:
        if self.vendor == "rocm":
            return answer_for_rocm(self.source.tree, self.circumstances)
        return self.layout.setup

    @cached_property
    def scope(self) -> Scope:
        return scope_of(self.source.tree, self.vendor)

    @property
    def reached(self) -> Collection[str]:
        return () if self.vendor == "rocm" else self.layout.reached

    def keyed_files(self, piece: Piece) -> set[str]:
        if self.vendor == "rocm":
            return set(composable_kernel.files_of(self.source.tree))
        return self.layout.keyed_files(piece.kind)

    def facts(self) -> Facts:
        inventory = {} if self.vendor == "rocm" else self.layout.inventory.facts()
        return {**inventory, keys.VERSION: package_version(self.source.tree), **self.setup_facts}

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
        return ""

    def _kernel_piece(self, kernel: Kernel, arch: Arch, facts: Facts) -> Piece:
        path = f"lib/fa_kernels/{piece_label(kernel.name, (str(arch),))}"
        inventory = Inventory.from_facts(self.vendor, facts)
        flags = self.flags_key(facts, has_host_code=False)
        library = Piece(
            kernel,
            self.key_for(csrc.KERNELS[self.vendor]) | flags,
            frozenset([arch]),
            kernel.features,
            files=(f"{path}{'.dll' if self.host.os == 'windows' else '.so'}",),
            seconds=kernel.seconds(self.vendor) * (2 if kernel.family in inventory.longer else 1),
            memory=PEAK_MEMORY[kernel.family] if self.vendor == "cuda" else MEMORY_PER_COMPILE,
        )
        if self.why_no_launcher:
            return library
        return replace(
            library,
            kind=Cubins(*astuple(kernel)),
            key={keys.GPU: self.vendor, keys.RECIPE: csrc.CUBINS.key, **flags},
            files=tuple(f"{path}/{name}" for name in CUBIN_FILES),
            links_runtime=True,
            fallback=library,
        )

    def _one_kernel_piece(self, kind: OneKernel, arch: Arch, facts: Facts) -> Piece:
        """The part of a piece that has one kernel and its helpers."""
        whole = self._kernel_piece(Kernel(*kind.shape), arch, facts)
        return replace(
            whole,
            kind=kind,
            key={**whole.key, keys.PART: files.digest(kind.names[0])},
            seconds=(SECONDS_FOR_ONE_KERNEL[kind.family],),
            fallback=None,
        )

    def _kernel_pieces(self, inventory: Inventory, facts: Facts) -> list[Piece]:
        selected = kernel_sets.select(self.kernels, inventory.head_dims, self.vendor)
        present = [kernel for kernel in selected if kernel.name not in inventory.absent]
        if selected and not present and not inventory.has_extra:
            raise UsageError(
                f"this source has no files for {selected[0].name}", "name other kernels"
            )
        if self.used and self.why_no_launcher:
            cause = f"kernels cannot be used, because {self.why_no_launcher}"
            raise UsageError(cause, "name those that you need, as in 128:bf16")
        pieces = []
        for arch in self.archs:
            uses = [use for use in self.used if use.arch == str(arch)]
            wholes, parts = kernel_sets.with_used(present, uses)
            pieces += [self._kernel_piece(kernel, arch, facts) for kernel in wholes]
            alone = (self._one_kernel_piece(kind, arch, facts) for kind in parts)
            pieces += [replace(piece, tag=piece.key[keys.PART][:8]) for piece in alone]
        return pieces

    def other_files(self, pieces: Sequence[Piece]) -> dict[str, str]:
        """The list of features for each folder of single kernels. A call needs only its own."""
        return {piece.files[-1]: " ".join(sorted(FEATURES)) + "\n" for piece in pieces if piece.tag}

    def _plain_loader(self, flags: Mapping[str, str]) -> Piece:
        """The loader with no launcher, which runs only kernels that are libraries."""
        name = "fa_kernels.dll" if self.host.os == "windows" else "libfa_kernels.so"
        key = {**self.key_for(csrc.LOADER[self.vendor]), **flags}
        return Piece(Loader(), key, files=(f"lib/{name}",), links_runtime=True)

    def loader(self, facts: Facts) -> Piece:
        plain = self._plain_loader(flags := self.flags_key(facts))
        if self.why_no_launcher:
            return plain
        key, names = self.key_for(csrc.LAUNCHER) | flags, (*plain.files, KERNEL_LIST)
        if self.host.os == "windows":  # where 0.1's needs MinGW's libraries beside it
            key[keys.RECIPE] += "-static"
        return Piece(Launcher(), key, files=names, seconds=_LAUNCHER_SECONDS)

    def fallback(self, pieces: Sequence[Piece], lacking: Collection[str]) -> list[Piece]:
        """Without the launcher, every kernel piece is a library, behind the plain loader."""
        if Loader.name not in lacking or self.is_on_demand or self.used:
            return []
        if not any(isinstance(piece.kind, Cubins | Launcher) for piece in pieces):
            return []

        def without_launcher(piece: Piece) -> Piece:
            if not isinstance(piece.kind, Launcher):
                return piece.fallback or piece
            names = piece.key.keys() & {keys.SETUP_NVCC, keys.SETUP_CXX}
            return self._plain_loader({name: piece.key[name] for name in names})

        return list(map(without_launcher, pieces))

    def _extra_pieces(self, inventory: Inventory, facts: Facts) -> list[Piece]:
        """`extra`, if it is wanted. The binding is linked to it, so a wheel always has it."""
        is_wanted = self.environment or kernel_sets.wants_extra(self.kernels)
        if inventory.has_extra and self.environment and self.host.os == "windows":
            cause = "this source has kernel families of its own, which are not built for Windows"
            raise UsageError(cause, "use Linux or WSL")
        if not (inventory.has_extra and is_wanted) or self.host.os == "windows":
            return []
        key, names = self.key_for(csrc.EXTRA) | self.flags_key(facts), ("lib/libfa_extra.so",)
        return [Piece(Extra(), key, frozenset(self.archs), files=names, seconds=_EXTRA_SECONDS)]

    def binding_fit(self, facts: Facts) -> BindingFit:
        if self.interpreter:
            return BindingFit.exactly(self.interpreter)
        return PORTABLE_FIT._replace(suffix=".pyd") if self.host.os == "windows" else PORTABLE_FIT

    def _binding(self, facts: Facts) -> Piece:
        fit, inventory = self.binding_fit(facts), Inventory.from_facts(self.vendor, facts)
        module = (f"python/{self.wheel.extension}{fit.suffix}",)
        if not self.interpreter:
            key = self.key_for(csrc.PORTABLE) | fit.key | self.flags_key(facts)
            return Piece(PortableBinding(), key, files=module, seconds=_PORTABLE_SECONDS)
        return Piece(
            NativeBinding(),
            self.key_for(csrc.BINDING) | self.interpreter.key | self.flags_key(facts),
            frozenset(self.archs if inventory.has_kernels_in_binding else ()),
            files=module,
            keyed_libraries=("libtorch", "libc10", "libcudart", "libfa_extra"),
            seconds=(self.wheel.binding_seconds,),
        )

    def binding_to_try(self) -> FlashRequest | None:
        def binding_alone(pieces: list[Piece]) -> list[Piece]:
            return [piece for piece in pieces if isinstance(piece.kind, Binding)]

        if not self.is_portable or is_a_known_release(self.source) or self.lacks_a_compiler():
            return None
        return replace(self, share=binding_alone, importers=())

    def _wheel_pieces(self, facts: Facts) -> list[Piece]:
        package = (f"python/{self.wheel.name}/__init__.py",)
        python = Piece(PythonPackage(), {keys.RECIPE: csrc.PYTHON.key}, files=package)
        return [self._binding(facts), python]

    def all_pieces(self, facts: Facts) -> list[Piece]:
        inventory = Inventory.from_facts(self.vendor, facts)
        if not inventory.head_dims:
            return []
        pieces = self._kernel_pieces(inventory, facts) + self._extra_pieces(inventory, facts)
        pieces += self._wheel_pieces(facts) if self.environment else []
        return sorted([*pieces, self.loader(facts)], key=lambda piece: -sum(piece.seconds))

    @cached_property
    def _rocm_content(self) -> Content:
        return composable_kernel.content_of(self.source.tree)

    @cached_property
    def _checked_layout(self) -> Layout:
        """The layout, once it is checked. A hit by commit needs neither."""
        if isinstance(self.source, Checkout):
            self.layout.check_does_not_ask_for(self.source.absent_submodules)
        self.layout.check_needs_no_arch_features()
        return self.layout

    def content(self, piece: Piece) -> Content | None:
        if self.vendor == "rocm":
            return self._rocm_content
        if why := self.layout.why_no_launcher:
            if self.is_on_demand:
                raise not_on_demand(why)
            if isinstance(piece.kind, Cubins | Launcher):
                return None  # so that no other source's cubins are taken for this one's
        return self._checked_layout.content(piece.kind)

    def _is_left_to_msvc(self, piece: Piece) -> bool:
        """Whether Windows must compile the fallback of cubins, or of the launcher.

        There nvcc gives kernels other names than on Linux, so its cubins would serve no launcher.
        """
        from fa_cache.recipes.shared import host_compiler

        if isinstance(piece.kind, Cubins):
            return True
        try:
            host_compiler.choose(self, [piece])
        except FaCacheError:
            return not self.lacks_a_compiler()
        return False

    def can_build(self, piece: Piece) -> bool:
        if not isinstance(piece.kind, Cubins | Launcher):
            return True
        if this_platform().os == "windows" and self._is_left_to_msvc(piece):
            return False
        limits = [self.host.versions.get("cuda") or self.host.toolkit]
        if isinstance(piece.kind, Cubins):
            limits += [this_host(tuple(self.archs), self.toolchain.compiler(self.vendor)).toolkit]
        is_too_old = any(version and version < OLDEST_FOR_CUBINS for version in limits)
        return not is_too_old and not self.layout.why_no_launcher

    def check_can_compile(self, pieces: Sequence[Piece]) -> None:
        if self.vendor == "rocm":
            families = {piece.kind.family for piece in pieces if isinstance(piece.kind, Kernel)}
            composable_kernel.check_can_generate(self.source.tree, families)
        elif any(isinstance(piece.kind, Binding | Extra) for piece in pieces) and (
            name := self.layout.units.shared_state()
        ):
            raise UsageError(
                f"{name} has variables, and both the launch templates and other files call it, "
                "which would each get their own copy",
                or_own_build("pass those values in the params struct", self.source.tree),
            )
        try:
            super().check_can_compile(pieces)
        except FaCacheError as error:
            why = self.vendor == "cuda" and (self.why_no_launcher or self.layout.why_no_launcher)
            if not why or self.host.platform == this_platform() or isinstance(error, UsageError):
                raise
            cause = f"{error.cause}; the kernels are libraries, for one platform, because {why}"
            raise FaCacheError(cause, f"mend that; or {error.fix}") from None

    def needed_for_import(self, missing: Sequence[Piece]) -> list[Piece]:
        """The pieces to get before importing kernels, which are checked against the launcher."""
        # The others are not needed, but they too can compile during the download.
        others = [piece for piece in missing if not isinstance(piece.kind, Kernel)]
        return list(dict.fromkeys([self.loader(self.facts()), *others]))

    def kernel_list(self, folders: Mapping[Piece, Path]) -> Path:
        """The launcher's list of kernels, given the folder of each of those pieces."""
        return folders[self.loader(self.facts())] / KERNEL_LIST

    def kernel_contents(self) -> dict[str, Content]:
        return self.layout.kernel_contents()

    def other_contents(self) -> list[Content]:
        return list(map(self.layout.content, (Loader(), Extra(), Binding(), PythonPackage())))

    def narrower_sets(self, missing: Sequence[Piece]) -> list[str]:
        return kernel_sets.narrower_sets([p.kind for p in missing if isinstance(p.kind, Kernel)])

    def why_not_on_demand(self) -> str:
        return "that needs Linux" if self.host.os == "windows" else self.why_no_launcher

    def first_call_cost(self) -> str:
        if self.layout.why_no_launcher:
            return ""
        each = wording.duration(max(SECONDS_FOR_ONE_KERNEL.values()))
        return f"{each} at each kernel's first call (a model uses about ten)"

    def project(self, pieces: Sequence[Piece], scratch: Path, *, is_cached: bool = True) -> Project:
        # The launcher goes first: if it cannot be compiled, cubins are of no use.
        ordered = sorted(pieces, key=lambda piece: not isinstance(piece.kind, Launcher))
        return super().project(ordered, scratch, is_cached=is_cached)

    def instructions(self, piece: Piece, source: Path) -> Instructions:
        from fa_cache.recipes.flash_attention.instructions import for_rocm, instructions

        return (
            for_rocm(piece)
            if self.vendor == "rocm"
            else instructions(self, piece, self.layout, source)
        )

    def oldest_toolkit(self, pieces: Sequence[Piece]) -> Version:
        has_cubins = any(isinstance(piece.kind, Cubins) for piece in pieces)
        return OLDEST_FOR_CUBINS if has_cubins else _OLDEST_TOOLKITS[self.vendor]

    def toolkit_arguments(self, toolkit: Toolkit, archs: Sequence[Arch]) -> list[str]:
        if self.vendor == "rocm":
            return rocm.arguments(toolkit)
        return super().toolkit_arguments(toolkit, archs)

    def archs_served(self) -> list[Arch]:
        return archs_served(self.archs)
