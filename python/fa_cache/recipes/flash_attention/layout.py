"""Upstream's source tree: which kernels it has, and which files each piece compiles from."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Iterable
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from fa_cache.model.manifest import Content
from fa_cache.model.piece import Kind
from fa_cache.recipes.flash_attention.inventory import Inventory
from fa_cache.recipes.flash_attention.kinds import (
    DTYPES,
    Extra,
    Kernel,
    Launcher,
    Shape,
)
from fa_cache.recipes.flash_attention.scope import UNUSED_SUBMODULES
from fa_cache.recipes.flash_attention.setup_py import SCRIPT, answer_of
from fa_cache.recipes.flash_attention.units import API, API_FILE, SRC, Units, family_of
from fa_cache.recipes.flash_attention.variables.python import package_files
from fa_cache.recipes.shared import cxx
from fa_cache.recipes.shared.kernel_sets import FAMILIES
from fa_cache.recipes.shared.kinds import Binding, Loader, PythonPackage
from fa_cache.recipes.shared.setup_py.conditions import Circumstances
from fa_cache.recipes.shared.setup_py.script import Answer, or_own_build
from fa_cache.recipes.shared.sources import (
    CUTLASS,
    cutlass_files,
    headers_in,
    is_outside,
    version_in,
)
from fa_cache.source.content import UNIT_SUFFIXES, Includes, content_digest, source_files
from fa_cache.util import files
from fa_cache.util.errors import UsageError

if TYPE_CHECKING:
    from fa_cache.recipes.flash_attention.host_code import HostCode


_ARCH_FEATURE = re.compile(r"__CUDA_ARCH_(FEAT_|(FAMILY_)?SPECIFIC__)|_SM\d+[AF]_ENABLED")


def check_is_flash_attention(root: Path) -> None:
    if root.name == "hopper" and (root / "flash.h").is_file():
        raise UsageError(
            f"{root} is FlashAttention-3, and the package is flash-attn",
            "set package to flash-attn-3, or for FlashAttention-2, name the folder above it",
        )
    if not (root / SRC / "flash.h").is_file():
        has_hopper = any(any(root.glob(f"{above}hopper/flash.h")) for above in ("", "*/*/"))
        raise UsageError(
            f"{root} is not a flash-attention source tree: it has no {SRC}/flash.h",
            "for the FlashAttention-3 in it, set package to flash-attn-3"
            if has_hopper
            else "check the path; for a submodule, run `git submodule update --init`; for another "
            "package, give `fa-cache install` its path with no --source",
        )


def package_version(root: Path) -> str:
    """The version of the package `flash_attn` in `root`."""
    path = root / "flash_attn" / "__init__.py"
    return version_in([path])


def _files_to_compile(root: Path, setup: Answer) -> list[str]:
    """The files that setup.py names, less the kernel files that a fork does without."""
    absent = [name for name in setup.files if not (root / name).is_file()]
    if lost := next((name for name in absent if not family_of(name)), ""):
        raise SCRIPT.refusal(root, f"it compiles {lost}, which is not there", "generate that first")
    if far := next(filter(is_outside, setup.files), ""):
        raise SCRIPT.refusal(root, f"it compiles {far}", "move that into the repository")
    unused = ["bwd"] if setup.flags.defines("FLASHATTENTION_DISABLE_BACKWARD") else []
    return [name for name in setup.files if name not in absent and family_of(name) not in unused]


class Layout:
    def __init__(self, root: Path, circumstances: Circumstances = Circumstances()) -> None:  # noqa: B008
        check_is_flash_attention(root)
        self.root, self.setup = root, answer_of(root, circumstances)
        flags, compiled = self.setup.flags, _files_to_compile(root, self.setup)
        self._includes = includes = Includes(root, flags.folders)
        present = source_files(root, [API])
        self.units = units = Units(root, compiled, present, includes)
        # What any piece may depend on: all but the units that are neither compiled nor included.
        unused = {name for name in present if name.endswith(UNIT_SUFFIXES)} - units.dead
        self._files = {name for name in present if not name.endswith((".py", ".md"))} - unused
        self._files |= {*compiled, *headers_in(root, set(flags.folders) - {*SCRIPT.flags.folders})}
        forced = (includes.places_for(header, "") for header in flags.forced_headers)
        self._forced = [name for places in forced for name in places if (root / name).is_file()]
        self._shared_files: dict[str, set[str]] = {}
        self._shared_digests: dict[str, str] = {}
        self.head_dims = units.head_dims
        if not self.head_dims:
            raise UsageError(
                f"{root} has no kernel file such as {SRC}/flash_fwd_hdim64_fp16_sm80.cu",
                or_own_build(
                    "if the source generates them, do that first; for one with a CMake project of "
                    "its own, use fa_cache_external_project",
                    root,
                ),
            )
        # What each group of pieces hands to the compiler.
        self._entries = {family: list(units.helpers) for family in FAMILIES}
        for shape, names in units.kernels.items():
            self._entries[shape.family] += names
        self._binding_kernels = [name for name in units.of_binding if name.endswith(".cu")]
        self._entries |= {
            Loader().group: [f"{SRC}/flash.h"],
            Binding().group: [API_FILE, *self._binding_kernels],
            Extra().group: units.extra,
        }

    @cached_property
    def inventory(self) -> Inventory:
        kernels = self.units.kernels
        shapes = map(Shape._make, product(FAMILIES, self.head_dims, DTYPES))
        return Inventory(
            head_dims=tuple(self.head_dims),
            absent=frozenset(shape.name for shape in shapes if shape not in kernels),
            longer=frozenset(shape.family for shape, names in kernels.items() if len(names) > 2),
            has_extra=bool(self.units.extra),
            has_kernels_in_binding=bool(self._binding_kernels),
        )

    def files_of(self, kernel: Kernel) -> list[str]:
        """The files that a kernel piece hands to the compiler."""
        return [*self.units.kernels.get(kernel.shape, ()), *self.units.helpers]

    def kernel_contents(self) -> dict[str, Content]:
        """The content of each kernel piece, by its name."""
        return {shape.name: self.content(Kernel(*shape)) for shape in self.units.kernels}

    @cached_property
    def version(self) -> str:
        return package_version(self.root)

    @cached_property
    def _cutlass_files(self) -> list[str]:
        # The sdist leaves out the .inl files, so they count only where something includes them.
        return cutlass_files(self.root, but=(".inl",))

    @cached_property
    def _cutlass(self) -> str:
        return content_digest(self.root, self._cutlass_files)

    @cached_property
    def _host_code(self) -> HostCode:
        from fa_cache.recipes.flash_attention.host_code import HostCode

        units = [name for family in FAMILIES for name in self._entries[family]]
        return HostCode(self.root, SRC, [*units, *self._forced], self._includes)

    @cached_property
    def why_no_launcher(self) -> str:
        """Why this source's kernels cannot run as cubins, or "" if they can."""
        if flag := self.setup.flags.against_cubins:
            return f"this source's setup.py gives nvcc {flag}"
        if self.units.helpers:
            return f"this source's launch templates call {self.units.helpers[0]}"
        if not self.units.kernels:
            return "this source's kernels are called in a way of its own"
        obstacle = self._host_code.obstacle()
        return obstacle and f"this source needs nvcc for its host code: {obstacle}"

    def _reached(self, groups: Iterable[str]) -> set[str]:
        """The files that these groups of pieces may include."""
        entries = [name for group in groups for name in self._entries[group]]
        return self._includes.reached_from([*entries, *self._forced])

    @cached_property
    def reached(self) -> set[str]:
        """The files that any piece may compile or include."""
        return self._includes.reached_from([*self._reached(self._entries), *self.units.of_binding])

    @cached_property
    def _launcher_files(self) -> set[str]:
        """Every file but the kernels' bodies and what only other pieces include."""
        of_others = self._reached([Binding().group, Extra().group]) - self._host_code.files
        of_cutlass = {name for name in self._reached(FAMILIES) if name.endswith(".inl")}
        names = (self._files | self._host_code.files) - self._host_code.left_out - of_others
        return names | of_cutlass | {"LICENSE"}

    def check_needs_no_arch_features(self) -> None:
        """Refuses code that uses what only an arch such as 90a has, if setup.py gives it that."""
        for name in sorted(self.reached) if self.setup.arch_features else ():
            if not name.startswith(CUTLASS) and _ARCH_FEATURE.search(cxx.code_of(self.root / name)):
                archs = ", ".join(self.setup.arch_features)
                reason = f"it compiles for {archs}, and {name} uses such an arch's own features"
                raise SCRIPT.refusal(self.root, reason, "do without those features")

    def check_does_not_ask_for(self, absent_submodules: Iterable[Path]) -> None:
        """Refuses a checkout that would compile to other code than its commit does.

        A plain `#include` of an absent header is harmless, as it is either skipped or an error.
        """
        folders = {each.relative_to(self.root).as_posix() for each in absent_submodules}
        if not (folders := folders.difference(UNUSED_SUBMODULES["cuda"], ["csrc/cutlass"])):
            return
        names = sorted(self.reached)
        directives = {name: "\n".join(cxx.directives_of(self.root / name)) for name in names}
        for folder, name in product(sorted(folders), names):
            question = rf"__has_include\b.*\b{re.escape(posixpath.basename(folder))}/"
            if re.search(question, directives[name]):
                raise UsageError(
                    f"{name} looks for a header in {folder}, which is not initialised",
                    f"run `git submodule update --init {shlex.quote(folder)}` in {self.root}",
                )

    def _shared(self, kind: Kind) -> set[str]:
        """The files that a piece compiles from, less a kernel piece's own.

        It errs towards a miss: a file is left out only if other groups of pieces include it and
        this group cannot. So a new header, which might shadow a system one, counts for every group.
        """
        group = kind.group
        if group not in self._shared_files:
            ours = self._reached([group])
            if isinstance(kind, Binding):
                ours = self._includes.reached_from([*ours, *self.units.of_binding])
            names = (self._files - self._reached(self._entries)) | ours
            if isinstance(kind, Kernel):
                names -= set(self._entries[group]) - self._includes.included(ours)
            self._shared_files[group] = names
        return self._shared_files[group]

    def _shared_digest(self, kind: Kind) -> str:
        if kind.group not in self._shared_digests:
            cutlass = None if isinstance(kind, Loader) else self._cutlass
            digest = content_digest(self.root, self._shared(kind))
            self._shared_digests[kind.group] = files.digest([digest, cutlass])
        return self._shared_digests[kind.group]

    def keyed_files(self, kind: Kind) -> set[str]:
        """The files that the `content` of a compiled piece is a digest of."""
        if isinstance(kind, Launcher):
            return {*self._launcher_files, *self._cutlass_files}
        own = self.files_of(kind) if isinstance(kind, Kernel) else ()
        return {
            *self._shared(kind),
            *own,
            *(() if isinstance(kind, Loader) else self._cutlass_files),
        }

    def content(self, kind: Kind) -> Content:
        """The files that a CUDA piece of this kind is made from."""
        if isinstance(kind, Kernel):
            shared, own = self._shared_digest(kind), self.files_of(kind)
            return Content(files.digest([shared, content_digest(self.root, own)]), shared)
        if isinstance(kind, Launcher):
            own_digest = content_digest(self.root, self._launcher_files)
            digest = files.digest([own_digest, self._cutlass, self.head_dims])
        elif isinstance(kind, PythonPackage):
            digest = content_digest(self.root, package_files(self.root))
        else:
            licence = content_digest(self.root, ["LICENSE"]) if isinstance(kind, Loader) else None
            links = ["extra"] if isinstance(kind, Binding) and self.units.extra else []
            digest = files.digest([self._shared_digest(kind), self.head_dims, licence, *links])
        return Content(digest, digest)
