"""Upstream's source tree: which kernels it has, and which files each piece compiles from."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from fa_cache.model.manifest import Content
from fa_cache.model.piece import Kind
from fa_cache.recipes.flash_attention.kinds import (
    DTYPES,
    FAMILIES,
    Binding,
    Kernel,
    Launcher,
    Loader,
    PythonPackage,
)
from fa_cache.recipes.flash_attention.variables.kernels import kernel_files
from fa_cache.recipes.flash_attention.variables.python import TEXTS, package_files
from fa_cache.source.content import Includes, content_digest, source_files
from fa_cache.util import files
from fa_cache.util.errors import UsageError

if TYPE_CHECKING:
    from fa_cache.recipes.flash_attention.host_code import HostCode

API, SRC, CUTLASS = "csrc/flash_attn", "csrc/flash_attn/src", "csrc/cutlass/include"
_CK = "csrc/composable_kernel"
_FMHA = f"{_CK}/example/ck_tile/01_fmha"
# Nothing outside these can change a piece.
SCOPES = {
    "cuda": (API, "csrc/cutlass", "flash_attn", *TEXTS),
    "rocm": (API, _CK, "flash_attn", *TEXTS),
}

_SUPPORTED = "fa-cache knows the layout of releases 2.7.4 to 2.8.3: set source to one like those"


def check_is_flash_attention(root: Path) -> None:
    if not (root / SRC / "flash.h").is_file():
        raise UsageError(
            f"{root} is not a flash-attention source tree: it has no {SRC}/flash.h",
            "check the path; for a submodule, run `git submodule update --init --recursive`",
        )


def package_version(root: Path) -> str:
    """The version of the package `flash_attn` in `root`."""
    path = root / "flash_attn" / "__init__.py"
    text = path.read_text(errors="replace") if path.is_file() else ""
    match = re.search(r"""^__version__\s*=\s*["']([\w.+]+)["']""", text, re.MULTILINE)
    return match[1] if match else "0"


class Layout:
    def __init__(self, root: Path) -> None:
        check_is_flash_attention(root)
        self.root = root
        self._includes = Includes(root, (API, SRC, CUTLASS))
        self._files = source_files(root, [API])
        self._shared_digests: dict[str, str] = {}
        units = {name for name in self._files if name.endswith(".cu")}
        found = (re.search(r"_hdim(\d+)_", name) for name in units)
        self.head_dims = sorted({int(match[1]) for match in found if match})
        # What each group of pieces hands to the compiler.
        self._entries = {
            family: [n for d in self.head_dims for t in DTYPES for n in kernel_files(family, d, t)]
            for family in FAMILIES
        }
        expected = {name for names in self._entries.values() for name in names}
        if odd := sorted(units ^ expected) or ([] if units else [f"{SRC}/*.cu"]):
            state = "does not know" if odd[0] in units else "misses"
            raise UsageError(f"unknown source layout: fa-cache {state} {odd[0]}", _SUPPORTED)
        if not (root / SRC / "namespace_config.h").is_file():
            raise UsageError("unknown source layout: it has no namespace_config.h", _SUPPORTED)
        self._entries |= {
            Loader().group: [f"{SRC}/flash.h"],
            Binding().group: [f"{API}/flash_api.cpp"],
        }

    @cached_property
    def version(self) -> str:
        return package_version(self.root)

    @cached_property
    def _cutlass(self) -> str:
        """The digest of CUTLASS's headers."""
        if not (self.root / CUTLASS / "cutlass" / "cutlass.h").is_file():
            raise UsageError(
                f"{self.root} has no CUTLASS in csrc/cutlass",
                "run `git submodule update --init csrc/cutlass` there",
            )
        # The sdist leaves out the .inl files, so they count only where something includes them.
        names = [name for name in source_files(self.root, [CUTLASS]) if not name.endswith(".inl")]
        return content_digest(self.root, names)

    @cached_property
    def _host_code(self) -> HostCode:
        from fa_cache.recipes.flash_attention.host_code import HostCode

        units = [name for family in FAMILIES for name in self._entries[family]]
        return HostCode(self.root, SRC, units, self._includes)

    @cached_property
    def why_no_launcher(self) -> str:
        """Why this source's kernels cannot run as cubins, or "" if they can."""
        if self._reached(FAMILIES) is None:
            return "a macro names one of this source's headers"
        obstacle = self._host_code.obstacle()
        return obstacle and f"this source needs nvcc for its host code: {obstacle}"

    def _launcher_digest(self) -> str:
        """The digest of every file but the kernels' bodies and what only the binding includes."""
        of_binding = (self._reached([Binding().group]) or set()) - self._host_code.files
        names = {name for name in self._files if not name.endswith((".py", ".md"))}
        names = names - self._host_code.left_out - of_binding | {"LICENSE"}
        of_cutlass = {name for name in self._reached(FAMILIES) or () if name.endswith(".inl")}
        return files.digest([content_digest(self.root, names | of_cutlass), self._cutlass])

    def _reached(self, groups: Iterable[str]) -> set[str] | None:
        """The files that these groups of pieces may include; None if that cannot be told."""
        entries = [name for group in groups for name in self._entries[group]]
        return self._includes.reached_from([name for name in entries if name in self._files])

    def _shared(self, kind: Kind) -> str:
        """The digest of what a piece compiles from, less a kernel piece's own two files.

        It errs towards a miss: a file is left out only if other groups of pieces include it and
        this group cannot. So a new header, which might shadow a system one, counts for every group.
        """
        group = kind.group
        if group not in self._shared_digests:
            ours, anyones = self._reached([group]), self._reached(self._entries)
            names = {name for name in self._files if not name.endswith((".py", ".md"))}
            if ours is None or anyones is None:
                names |= set(source_files(self.root, [CUTLASS]))
            else:
                names = (names - anyones) | ours
                if isinstance(kind, Kernel):
                    names -= set(self._entries[group]) - self._includes.included(ours)
            cutlass = None if isinstance(kind, Loader) else self._cutlass
            self._shared_digests[group] = files.digest([content_digest(self.root, names), cutlass])
        return self._shared_digests[group]

    def content(self, kind: Kind) -> Content:
        """The files that a CUDA piece of this kind is made from."""
        if isinstance(kind, Kernel):
            shared, own = self._shared(kind), kernel_files(kind.family, kind.head_dim, kind.dtype)
            return Content(files.digest([shared, content_digest(self.root, own)]), shared)
        if isinstance(kind, Launcher):
            digest = self._launcher_digest()
        elif isinstance(kind, PythonPackage):
            digest = content_digest(self.root, package_files(self.root))
        else:
            licence = content_digest(self.root, ["LICENSE"]) if isinstance(kind, Loader) else None
            digest = files.digest([self._shared(kind), self.head_dims, licence])
        return Content(digest, digest)

    @cached_property
    def rocm_content(self) -> Content:
        """The files that every ROCm piece is made from: Composable Kernel and its generator."""
        if not (self.root / _FMHA / "generate.py").is_file():
            raise UsageError(
                f"{self.root} has no Composable Kernel in {_CK}",
                f"run `git submodule update --init {_CK}` there",
            )
        # Not the kinds of file that the sdist leaves out, none of which these kernels include.
        left_out = (".inc", ".md", ".txt", ".sh", ".png", ".in")
        names = source_files(self.root, [f"{_CK}/include", _FMHA, "LICENSE"])
        digest = content_digest(self.root, [name for name in names if not name.endswith(left_out)])
        return Content(digest, digest)
