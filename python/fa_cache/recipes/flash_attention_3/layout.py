"""Upstream's hopper/: which kernels it has, and which files each piece compiles from."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from fa_cache.model.manifest import Content, piece_label
from fa_cache.model.piece import Piece
from fa_cache.recipes.flash_attention_3.archs import AMPERE, HOPPER
from fa_cache.recipes.flash_attention_3.inventory import HopperInventory
from fa_cache.recipes.flash_attention_3.kinds import (
    HELPERS,
    SCHEDULER,
    Api,
    Attention,
    Helper,
    Kernels,
)
from fa_cache.recipes.flash_attention_3.setup_py import API_FILES, SCRIPT
from fa_cache.recipes.flash_attention_3.sources import repository_in
from fa_cache.recipes.flash_attention_3.variables import python
from fa_cache.recipes.shared import cxx
from fa_cache.recipes.shared.setup_py.conditions import Circumstances
from fa_cache.recipes.shared.setup_py.script import or_own_build
from fa_cache.recipes.shared.sources import CUTLASS, cutlass_files, headers_in, version_in
from fa_cache.source.checkout import HARMLESS
from fa_cache.source.content import (
    HEADER_SUFFIXES,
    Includes,
    content_digest,
    source_files,
)
from fa_cache.target.arch import Arch
from fa_cache.util import files
from fa_cache.util.errors import UsageError

_KERNEL_FILE = re.compile(r"instantiations/flash_(\w+)_sm(80|90)\.cu")
_DECLARATION = re.compile(r"(template\s*<[^;{}]*>\s*)?\bvoid\s+(\w+)\s*(\([^()]*\))\s*;")
_DEFAULT_VALUE = re.compile(r"\s*=[^,>)]+")


class Function(NamedTuple):
    """A function that flash.h declares, or an instance of such a template."""

    piece: str  # the name of the one that defines it
    name: str  # with its template arguments
    parameters: str


def _tidy(code: str) -> str:
    return " ".join(_DEFAULT_VALUE.sub("", code).split())


def _kernels_of(file: str) -> tuple[Attention, Arch] | None:
    """The kernels and the arch that a file of instantiations/ is named for; else None."""
    if not (match := _KERNEL_FILE.fullmatch(file)):
        return None
    name = re.sub(r"(hdim\d+)_(?=\d)", r"\1x", match[1]).replace("e4m3", "fp8").replace("_", "-")
    kind = Attention.from_name(name)
    return (kind, HOPPER if match[2] == "90" else AMPERE) if kind else None


def _from_hopper(name: str) -> str:
    """A path that starts at the repository, as one that starts at hopper/."""
    return name if posixpath.isabs(name) else posixpath.relpath(name, "hopper")


def _from_the_top(names: Iterable[str]) -> set[str]:
    return {posixpath.normpath(posixpath.join("hopper", name)) for name in names}


def _group(kind: Kernels) -> str:
    return kind.direction if isinstance(kind, Attention) else kind.name


def package_version(root: Path) -> str:
    """The version that setup.py gives the package, as a wheel spells it."""
    paths = (root / "hopper" / folder / "__init__.py" for folder in (".", "flash_attn_3"))
    return re.sub(r"\.(?=(a|b|rc)\d)", "", version_in(paths))


class HopperLayout:
    """The files of hopper/, named by their paths from there."""

    def __init__(self, tree: Path, circumstances: Circumstances = Circumstances()) -> None:  # noqa: B008
        from fa_cache.recipes.shared.setup_py.asking import ask

        self.root = repository_in(tree)
        self._hopper = self.root / "hopper"
        self._files = source_files(self._hopper)
        self._check_is_supported()
        self.setup = ask(self.root, SCRIPT, circumstances)
        flags = self.setup.flags
        self._folders = [_from_hopper(each) for each in flags.folders if each != CUTLASS]
        self._includes = includes = Includes(self._hopper, self._folders)
        forced = (includes.places_for(name, "..") for name in flags.forced_headers)
        self._forced = [name for places in forced for name in places]
        self._shared_digests: dict[str, str] = {}
        self._defined: dict[str, list[tuple[str, str]]] = {}
        self._listed = list(map(_from_hopper, self.setup.files))
        # Some files of instantiations/ only include others, to compile several at once.
        groups = [name for name in self._listed if name.startswith("instantiations/")]
        self._kernel_files = {
            kernels: name
            for name in sorted(includes.included(groups).union(groups).intersection(self._files))
            if (kernels := _kernels_of(name)) and self._defined_in(name)
        }
        if not self._kernel_files:
            raise UsageError(
                f"{self._hopper} has no file such as instantiations/flash_fwd_hdim64_fp16_sm90.cu",
                or_own_build("if the source generates them, do that first", self._hopper),
            )

    def _check_is_supported(self) -> None:
        needed = ["cuda_check.h", "flash_attn_interface.py", *(h.file for h in HELPERS.values())]
        if absent := next((name for name in needed if name not in self._files), ""):
            fix = "name a commit from release 2.8.0 on, or a fork of one"
            raise SCRIPT.refusal(self.root, f"it has no {absent}", fix)

    def _text(self, name: str) -> str:
        path = self._hopper / name
        return path.read_text(errors="replace") if path.is_file() else ""

    @cached_property
    def _declarations(self) -> list[tuple[str, str, str]]:
        """The template parameters, the name and the parameters of each function in flash.h."""
        return _DECLARATION.findall(cxx.code_of(self._hopper / "flash.h"))

    @property
    def templates(self) -> list[str]:
        """The declarations of the function templates, with no default values."""
        found = self._declarations
        return list(
            dict.fromkeys(_tidy(f"{head} void {f}{rest}") for head, f, rest in found if head)
        )

    def _defined_in(self, file: str) -> list[tuple[str, str]]:
        """The name and the parameters of each of flash.h's functions that a file defines."""
        if file not in self._defined:
            names = "|".join(name for _, name, _ in self._declarations)
            pattern = rf"\bvoid\s+((?:{names})\s*(?:<[^();]*>)?)\s*\(([^()]*)\)"
            found = re.findall(pattern, cxx.code_of(self._hopper / file))
            self._defined[file] = list(dict.fromkeys((_tidy(f), _tidy(rest)) for f, rest in found))
        return self._defined[file]

    def file_of(self, kind: Kernels, arch: Arch) -> str:
        if isinstance(kind, Helper):
            return kind.file
        assert isinstance(kind, Attention)
        return self._kernel_files[kind, arch]

    def functions_of(self, kind: Kernels, arch: Arch) -> list[Function]:
        """The functions that a piece defines."""
        return [Function(kind.name, *each) for each in self._defined_in(self.file_of(kind, arch))]

    def called_by(self, kind: Kernels) -> list[Function]:
        """The functions of other pieces that a kernel piece may call."""
        return [] if isinstance(kind, Helper) else self.functions_of(SCHEDULER, HOPPER)

    @cached_property
    def all_functions(self) -> list[Function]:
        pieces: list[tuple[Kernels, Arch]] = [(helper, HOPPER) for helper in HELPERS.values()]
        pieces += self._kernel_files
        return [function for piece in pieces for function in self.functions_of(*piece)]

    @cached_property
    def own_files(self) -> list[str]:
        """The files that a fork's setup.py compiles besides upstream's. They join the binding."""
        known = {*API_FILES.values(), *(helper.file for helper in HELPERS.values())}
        others = (name for name in self._listed if not _KERNEL_FILE.fullmatch(name))
        return sorted(set(others) - known)

    def api_file(self, *, is_stable: bool) -> str:
        if (name := API_FILES[is_stable]) not in self._files:
            raise UsageError(f"{self._hopper} has no {name}", "use a newer PyTorch")
        return name

    @cached_property
    def _oldest_stable_torch(self) -> str:
        """The first PyTorch that the stable API file serves; "" if that file is not in use."""
        usual, stable = (
            set(re.findall(r'\.def\("(\w+)', self._text(n))) for n in API_FILES.values()
        )
        if API_FILES[True] not in self._listed or not stable or usual - stable:
            return ""  # a fork may have added its operators to the other file alone
        return self.setup.stable_torch or "2.9"

    @cached_property
    def inventory(self) -> HopperInventory:
        has_gpu_code = any(name.endswith(".cu") for name in self.own_files)
        own_files = "gpu" if has_gpu_code else "host" if self.own_files else ""
        return HopperInventory(frozenset(self._kernel_files), self._oldest_stable_torch, own_files)

    def _reached_from(self, units: Iterable[str]) -> set[str]:
        """These files, and all that a scan shows them to include but for CUTLASS's."""
        present = [name for name in (*units, *self._forced) if (self._hopper / name).is_file()]
        return self._includes.reached_from(present)

    @cached_property
    def _reached(self) -> set[str]:
        units = [*self._kernel_files.values(), *API_FILES.values(), *self.own_files]
        return self._reached_from([*units, *(helper.file for helper in HELPERS.values())])

    @property
    def reached(self) -> set[str]:
        """The files that any piece may compile or include, by their paths from the repository."""
        return _from_the_top(self._reached)

    @cached_property
    def _shadowing(self) -> set[str]:
        """The headers that may take the place of another.

        That is one in a subfolder, as CUTLASS's own are, and one that nothing includes by name.
        """
        own = (
            name
            for name in self._files
            if PurePosixPath(name).suffix in ("", *HEADER_SUFFIXES)
            and ("/" in name or name not in self._reached)
            and not HARMLESS.search(name)
        )
        return self._reached_from([*own, *headers_in(self._hopper, set(self._folders) - {"."})])

    @cached_property
    def _in_every_piece(self) -> str:
        cutlass = content_digest(self.root, cutlass_files(self.root))
        return files.digest([cutlass, content_digest(self._hopper, self._shadowing)])

    def _digest(self, names: Iterable[str], *others: object) -> str:
        return files.digest([self._in_every_piece, content_digest(self._hopper, names), *others])

    def _shared(self, kind: Kernels, own: str) -> set[str]:
        """What any file of a piece's direction includes."""
        units = [name for (k, _), name in self._kernel_files.items() if k.direction == _group(kind)]
        reached = self._reached_from([*(units or [own]), "flash.h", "cuda_check.h"])
        return reached - set(units or [own]) | self._includes.included(reached)

    def _of_binding(self, *, is_stable: bool) -> set[str]:
        units = [self.api_file(is_stable=is_stable), "flash.h", "cuda_check.h", *self.own_files]
        return self._reached_from(units)

    def keyed_files(self, piece: Piece) -> set[str]:
        """The files that a compiled piece's content is a digest of, from the repository."""
        names = set(self._shadowing)
        if isinstance(piece.kind, Kernels):
            own = self.file_of(piece.kind, *piece.archs)
            names |= {own, *self._shared(piece.kind, own)}
        elif isinstance(piece.kind, Api):
            names |= self._of_binding(is_stable=piece.kind.is_stable)
        return {*_from_the_top(names), *cutlass_files(self.root)}

    def kernels_content(self, kind: Kernels, arch: Arch) -> Content:
        own, group = self.file_of(kind, arch), _group(kind)
        if group not in self._shared_digests:
            self._shared_digests[group] = self._digest(
                self._shared(kind, own), self.called_by(kind)
            )
        shared = self._shared_digests[group]
        return Content(files.digest([shared, content_digest(self._hopper, [own])]), shared)

    def binding_content(self, *, is_stable: bool) -> Content:
        names = self._of_binding(is_stable=is_stable)
        digest = self._digest(names, self.all_functions, self.own_files)
        return Content(digest, digest)

    @cached_property
    def python_variables(self) -> dict[str, object]:
        config = self.setup.written.get(f"hopper/{python.CONFIG}.py", "")
        return python.variables(self.root, self.setup.modules, config)

    def python_content(self) -> Content:
        modules = python.modules(self.root, self.setup.modules)
        names = [*python.TEXTS, *(f"hopper/{name}" for name in modules)]
        digest = files.digest([content_digest(self.root, names), self.python_variables])
        return Content(digest, digest)

    def kernel_contents(self) -> dict[str, Content]:
        """The content of each kernel piece, by its label."""
        return {
            piece_label(kind.name, (str(arch),)): self.kernels_content(kind, arch)
            for kind, arch in self.inventory.with_helpers
        }

    def other_contents(self) -> list[Content]:
        """The content of the Python package, and of each binding that the source can give."""
        present = (is_stable for is_stable, name in API_FILES.items() if name in self._files)
        return [self.python_content(), *(self.binding_content(is_stable=each) for each in present)]
