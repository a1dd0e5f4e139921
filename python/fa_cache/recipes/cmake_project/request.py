"""A request for any CMake project: one piece, its whole install tree."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from fa_cache.engine.call import split_arguments
from fa_cache.model import keys
from fa_cache.model.manifest import NAME, Content
from fa_cache.model.piece import InstallTree, Piece
from fa_cache.model.request import Facts, Project, Request
from fa_cache.recipes.cmake_project.variables import configure_arguments
from fa_cache.recipes.digests import ENVIRONMENT, RecipeFiles
from fa_cache.source.content import content_digest, source_files
from fa_cache.source.download import Download
from fa_cache.target.toolchain import UNKEYED
from fa_cache.target.toolkit import Toolkit
from fa_cache.util import files, log
from fa_cache.util.errors import FaCacheError, UsageError

RECIPE_FILES = RecipeFiles("cmake project", ("recipes/cmake_project/variables.py", ENVIRONMENT))
_KEYED_ELSEWHERE = ("CMAKE_BUILD_TYPE", "CMAKE_TOOLCHAIN_FILE", "CMAKE_INSTALL_PREFIX")


@dataclass(frozen=True, kw_only=True)
class ProjectRequest(Request):
    libraries: Sequence[str]
    subdir: str = ""
    arguments: Sequence[str] = ()
    extra_key: Sequence[str] = ()
    inputs: Sequence[str] = ()  # if given, only these paths identify the source's content
    arch_variable: str = ""  # a fork's own way to take the archs
    arch_separator: str = ";"
    headers_arguments: Sequence[str] = ()  # with these, it only installs its headers
    folders: Mapping[str, str] = field(default_factory=dict)  # paths, by what a key calls them

    def __post_init__(self) -> None:
        if not re.fullmatch(NAME, self.package):
            raise UsageError(
                f"a project cannot be named {self.package!r}",
                "use at most 128 letters, digits and _.+-",
            )
        for name in (*self.libraries, *self.inputs, self.subdir):
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise UsageError(
                    f"the path {name} leaves its folder",
                    "LIBRARIES are relative to the install prefix, and other paths to the source",
                )

    def _portable(self, text: str) -> str:
        """`text` without the paths that differ from one checkout and build folder to the next."""
        for name, path in sorted(self.folders.items(), key=lambda item: -len(item[1])):
            text = re.sub(re.escape(path) + r"(?![\w.-])", f"<{name}>", text)
        return text

    @cached_property
    def _named_files(self) -> list[Path]:
        """The CMake scripts and the project's files that the arguments name."""
        definitions, others = split_arguments(self.arguments)
        values = [value for name, value in definitions.items() if not UNKEYED.fullmatch(name)]
        values += [word.removeprefix("-C") for word in others]
        paths = [Path(part) for value in values for part in value.split(";")]
        paths = [path for path in paths if path != self.toolchain.file]  # which is keyed already
        ours, built = self.folders.get("project", ""), self.folders.get("build", "")
        return [
            path
            for path in paths
            if path.is_absolute()
            and (
                path.suffix == ".cmake"
                or (path.is_relative_to(ours) and not path.is_relative_to(built))
            )
            and os.path.isfile(path)  # noqa: PTH113  (it may be too long to be a path)
        ]

    def _argument_key(self) -> dict[str, str]:
        """The key's fields for the call's arguments: digests, as an argument can be a secret."""
        definitions, others = split_arguments(self.arguments)
        key = {
            keys.DEFINITION_PREFIX + name: files.digest(self._portable(value), 16)
            for name, value in definitions.items()
            if not UNKEYED.fullmatch(name) and name not in _KEYED_ELSEWHERE
        }
        rest = {
            keys.OTHER_ARGUMENTS: [self._portable(word) for word in others],
            keys.NAMED_FILES: sorted(content_digest(p, ["."]) for p in self._named_files),
            keys.EXTRA_KEY: list(self.extra_key),
            keys.INPUTS: sorted(self.inputs),
            keys.SOURCE_SUBDIR: Path(self.subdir).parts,
            keys.ARCHS_VARIABLE: [self.arch_variable, self.arch_separator]
            if self.arch_variable
            else [],
        }
        return key | {name: files.digest(value, 16) for name, value in rest.items() if value}

    @property
    def _build_type(self) -> str:
        return self.toolchain.variables.get("CMAKE_BUILD_TYPE") or "Release"

    def all_pieces(self, facts: Facts) -> list[Piece]:
        key = {
            **keys.platform_key(self.host),
            **self.toolchain.key(),
            **self._argument_key(),
            keys.GPU: self.archs[0].vendor,
            keys.RECIPE: RECIPE_FILES.key,
            keys.BUILD_TYPE: self._build_type.lower(),
        }
        # The parent links this code with its own, so its compilers' families must be the same.
        variables = self.toolchain.variables
        cuda = variables.get("CMAKE_CUDA_COMPILER_VERSION", "").partition(".")[0]
        if names := [
            *filter(None, [variables.get("CMAKE_CXX_COMPILER_ID"), cuda and f"CUDA {cuda}"])
        ]:
            key[keys.COMPILER] = " with ".join(names)
        kind = InstallTree(self.package, tuple(self.headers_arguments))
        return [Piece(kind, key, frozenset(self.archs), files=tuple(self.libraries))]

    def facts(self) -> Facts:
        return {keys.ARCHS_AS_GIVEN: "-".join(dict.fromkeys(arch.bare for arch in self.archs))}

    def watched(self) -> list[Path]:
        return [*super().watched(), *self._named_files]

    @cached_property
    def _content(self) -> Content | None:
        if self.source.revision and not self.inputs:
            return None  # the project might read anything, its commit included
        root = self.source.tree
        if absent := [name for name in self.inputs if not (root / name).exists()]:
            raise UsageError(f"INPUTS names {absent[0]}, which {root} lacks", "check the path")
        paths = [*self.inputs, str(Path(self.subdir, "CMakeLists.txt"))] if self.inputs else ["."]
        digest = content_digest(root, source_files(root, paths))
        return Content(digest, digest)

    def content(self, piece: Piece) -> Content | None:
        return self._content

    def _toolkit(self) -> Toolkit | None:
        """The toolkit to offer. If there is none, the project may find one itself, or need none."""
        from fa_cache.compile.toolkits import require_toolkit

        vendor = self.archs[0].vendor
        chosen = self.toolchain.compiler(vendor)
        try:
            return require_toolkit(vendor, self.archs, self.host, chosen, self.toolkits)
        except FaCacheError as error:
            log.warn(f"{error.cause}; trying all the same")
            return None

    def _source_for_build(self, scratch: Path) -> Path:
        """The folder to build from: for a download a copy, as a project may write into it."""
        if not isinstance(self.source, Download):
            return self.source.tree
        if not (copy := scratch / "source").is_dir():
            with files.temporary(scratch) as draft:
                shutil.copytree(self.source.tree, draft, symlinks=True).rename(copy)
        return copy

    def project(self, pieces: Sequence[Piece], scratch: Path) -> Project:
        folder = self._source_for_build(scratch) / self.subdir
        if not (folder / "CMakeLists.txt").is_file():
            raise UsageError(
                f"{folder} has no CMakeLists.txt",
                "check SOURCE_SUBDIR; for a submodule, run `git submodule update --init`",
            )
        toolkit = self._toolkit()
        offers_nvcc = toolkit and toolkit.vendor == "cuda" and not self.toolchain.file
        arguments = configure_arguments(
            self.archs,
            self.arch_variable,
            self.arch_separator,
            toolkit.compiler if toolkit and offers_nvcc else None,
            self.arguments,
            self._build_type,
        )
        return Project(folder, arguments, self.toolchain, toolkit.needs if toolkit else {})
