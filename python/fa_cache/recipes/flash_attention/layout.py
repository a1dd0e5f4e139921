"""Upstream's source tree: which kernels it has, and which files each piece compiles from."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from fa_cache.model.manifest import Content
from fa_cache.recipes.flash_attention.kernels import DTYPES, FAMILIES, Kernel
from fa_cache.source.content import Includes, content_digest, source_files
from fa_cache.util import files
from fa_cache.util.errors import UsageError

API, SRC, CUTLASS = "csrc/flash_attn", "csrc/flash_attn/src", "csrc/cutlass/include"
_CK = "csrc/composable_kernel"
_FMHA = f"{_CK}/example/ck_tile/01_fmha"
_TEXTS = ("LICENSE", "AUTHORS", "README.md")
# Nothing outside these can change a piece.
SCOPES = {
    "cuda": (API, "csrc/cutlass", "flash_attn", *_TEXTS),
    "rocm": (API, _CK, "flash_attn", *_TEXTS),
}

_STEMS = {"fwd": "flash_fwd", "split": "flash_fwd_split", "bwd": "flash_bwd"}
_SUPPORTED = "fa-cache knows the layout of releases 2.7.4 to 2.8.3: set source to one like those"


def check_is_flash_attention(root: Path) -> None:
    if not (root / SRC / "flash.h").is_file():
        raise UsageError(
            f"{root} is not a flash-attention source tree: it has no {SRC}/flash.h",
            "check the path; for a submodule, run `git submodule update --init --recursive`",
        )


def package_version(root: Path) -> str:
    """Of the package `flash_attn` in `root`."""
    path = root / "flash_attn" / "__init__.py"
    text = path.read_text(errors="replace") if path.is_file() else ""
    match = re.search(r"""^__version__\s*=\s*["']([\w.+]+)["']""", text, re.MULTILINE)
    return match[1] if match else "0"


def _kernel_files(family: str, head_dim: int, dtype: str) -> list[str]:
    stem = f"{SRC}/{_STEMS[family]}_hdim{head_dim}_{dtype}"
    return [f"{stem}_sm80.cu", f"{stem}_causal_sm80.cu"]


def kernel_files(kernel: Kernel) -> list[str]:
    return _kernel_files(kernel.family, kernel.head_dim, kernel.dtype)


class Layout:
    def __init__(self, root: Path) -> None:
        check_is_flash_attention(root)
        self.root = root
        self._includes = Includes(root, (API, SRC, CUTLASS))
        self._files = source_files(root, [API])
        self._groups: dict[str, str] = {}
        units = {name for name in self._files if name.endswith(".cu")}
        found = (re.search(r"_hdim(\d+)_", name) for name in units)
        self.head_dims = sorted({int(match[1]) for match in found if match})
        # What each kind of piece hands to the compiler.
        self._entries = {
            family: [n for d in self.head_dims for t in DTYPES for n in _kernel_files(family, d, t)]
            for family in FAMILIES
        }
        expected = {name for names in self._entries.values() for name in names}
        if odd := sorted(units ^ expected) or ([] if units else [f"{SRC}/*.cu"]):
            state = "does not know" if odd[0] in units else "misses"
            raise UsageError(f"unknown source layout: fa-cache {state} {odd[0]}", _SUPPORTED)
        if not (root / SRC / "namespace_config.h").is_file():
            raise UsageError("unknown source layout: it has no namespace_config.h", _SUPPORTED)
        self._entries |= {"loader": [f"{SRC}/flash.h"], "binding": [f"{API}/flash_api.cpp"]}

    @cached_property
    def version(self) -> str:
        return package_version(self.root)

    @cached_property
    def python_files(self) -> list[str]:
        """As setuptools finds them: the modules of `flash_attn` and of the packages in it."""
        modules = [name for name in source_files(self.root, ["flash_attn"]) if name.endswith(".py")]
        packages = {Path(name).parent for name in modules if name.endswith("/__init__.py")}
        found = [name for name in modules if packages.issuperset(Path(name).parents[:-1])]
        return found + [name for name in _TEXTS if (self.root / name).is_file()]

    @cached_property
    def _cutlass(self) -> str:
        if not (self.root / CUTLASS / "cutlass" / "cutlass.h").is_file():
            raise UsageError(
                f"{self.root} has no CUTLASS in csrc/cutlass",
                "run `git submodule update --init csrc/cutlass` there",
            )
        # The sdist leaves out the .inl files, so they count only where something includes them.
        names = [name for name in source_files(self.root, [CUTLASS]) if not name.endswith(".inl")]
        return content_digest(self.root, names)

    def _reached(self, kinds: Iterable[str]) -> set[str] | None:
        entries = [name for kind in kinds for name in self._entries[kind]]
        return self._includes.reached_from([name for name in entries if name in self._files])

    def _shared(self, kind: str) -> str:
        """The digest of all but a piece's own two files.

        It errs towards a miss: a file is left out only if other kinds of piece include it and this
        kind cannot. So a new header, which might shadow a system one, counts for every kind.
        """
        if kind not in self._groups:
            ours, anyones = self._reached([kind]), self._reached(self._entries)
            names = {name for name in self._files if not name.endswith((".py", ".md"))}
            if ours is None or anyones is None:
                names |= set(source_files(self.root, [CUTLASS]))
            else:
                names = (names - anyones) | ours
                if kind in FAMILIES:
                    names -= set(self._entries[kind]) - self._includes.included(ours)
            cutlass = None if kind == "loader" else self._cutlass
            self._groups[kind] = files.digest([content_digest(self.root, names), cutlass])
        return self._groups[kind]

    def kernel_content(self, kernel: Kernel) -> Content:
        group = self._shared(kernel.family)
        return Content(
            files.digest([group, content_digest(self.root, kernel_files(kernel))]), group
        )

    @cached_property
    def rocm_content(self) -> Content:
        """Of every ROCm piece: Composable Kernel's headers and its generator."""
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

    def content(self, name: str) -> Content:
        """Of `loader`, `binding` or `python`."""
        if name == "python":
            digest = content_digest(self.root, self.python_files)
        else:
            licence = content_digest(self.root, ["LICENSE"]) if name == "loader" else None
            digest = files.digest([self._shared(name), self.head_dims, licence])
        return Content(digest, digest)
