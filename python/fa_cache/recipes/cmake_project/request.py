"""A request for any CMake project: one piece, its whole install tree."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from fa_cache.model.manifest import NAME, Content
from fa_cache.model.request import Facts, Piece, Project
from fa_cache.source.base import Download, Source
from fa_cache.source.content import content_digest, source_files
from fa_cache.target.archs import Arch
from fa_cache.target.host import Host
from fa_cache.target.toolchain import UNKEYED, Toolchain
from fa_cache.target.toolkit import Toolkit
from fa_cache.util import console, files
from fa_cache.util.errors import FaCacheError, UsageError

# Raise this when `ProjectRequest.project` changes what a build produces.
_RECIPE = "1"
ARCHS_AS_GIVEN = "archs as given"  # Paddle's format names its folders so
_KEYED_ELSEWHERE = ("CMAKE_BUILD_TYPE", "CMAKE_TOOLCHAIN_FILE", "CMAKE_INSTALL_PREFIX")
_DEFINITION = re.compile(r"-D([^:=]+)(?::[^=]*)?=(.*)", re.DOTALL)


def split_arguments(arguments: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """The variables that CMake arguments define, and the other arguments."""
    definitions, others, words = {}, [], iter(arguments)
    for word in words:
        joined = word + next(words, "") if word == "-D" else word
        if match := _DEFINITION.fullmatch(joined):
            definitions[match[1]] = match[2]
        else:
            others.append(joined)
    return definitions, others


@dataclass(frozen=True)
class ProjectRequest:
    package: str
    source: Source
    archs: Sequence[Arch]
    host: Host
    toolchain: Toolchain
    libraries: Sequence[str]
    toolkits: Path | None = None  # where a compiler may be downloaded to
    subdir: str = ""
    arguments: Sequence[str] = ()
    extra_key: Sequence[str] = ()
    inputs: Sequence[str] = ()  # if given, only these paths identify the source's content
    arch_variable: str = ""  # a fork's own way to take the archs
    arch_separator: str = ";"
    headers_arguments: Sequence[str] = ()  # with these, it only installs its headers
    folders: Mapping[str, str] = field(default_factory=dict)  # paths, by what a key calls them

    def __post_init__(self) -> None:
        if not re.fullmatch(NAME, self.package) or self.package == "flash-attention":
            raise UsageError(
                f"a project cannot be named {self.package!r}",
                "use letters, digits and _.+-; flash-attention is fa_cache_flash_attention's",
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
    def named_files(self) -> list[Path]:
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
        """Values are keyed by digest, because an argument can be a secret."""
        definitions, others = split_arguments(self.arguments)
        key = {
            f"CMake argument {name}": files.digest(self._portable(value), 16)
            for name, value in definitions.items()
            if not UNKEYED.fullmatch(name) and name not in _KEYED_ELSEWHERE
        }
        rest = {
            "list of other CMake arguments": [self._portable(word) for word in others],
            "file named in a CMake argument": sorted(
                content_digest(p, ["."]) for p in self.named_files
            ),
            "KEY": list(self.extra_key),
            "INPUTS": sorted(self.inputs),
            "SOURCE_SUBDIR": Path(self.subdir).parts,
            "ARCHS_VARIABLE": [self.arch_variable, self.arch_separator]
            if self.arch_variable
            else [],
        }
        return key | {name: files.digest(value, 16) for name, value in rest.items() if value}

    @property
    def _build_type(self) -> str:
        return self.toolchain.variables.get("CMAKE_BUILD_TYPE") or "Release"

    @cached_property
    def piece(self) -> Piece:
        key = {
            **self.host.key,
            **self.toolchain.key(),
            **self._argument_key(),
            "gpu": self.archs[0].vendor,
            "recipe": _RECIPE,
            "build type": self._build_type.lower(),
        }
        # The parent links this code with its own, so its compilers' families must be the same.
        variables = self.toolchain.variables
        cuda = variables.get("CMAKE_CUDA_COMPILER_VERSION", "").partition(".")[0]
        if names := [
            *filter(None, [variables.get("CMAKE_CXX_COMPILER_ID"), cuda and f"CUDA {cuda}"])
        ]:
            key["compiler"] = " with ".join(names)
        return Piece(self.package, key, frozenset(self.archs), files=tuple(self.libraries))

    def facts(self) -> Facts:
        return {ARCHS_AS_GIVEN: "-".join(dict.fromkeys(arch.bare for arch in self.archs))}

    def pieces(self, facts: Facts) -> list[Piece]:
        return [self.piece]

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
        """The project may find a compiler by itself, or need none, so it always gets to try."""
        from fa_cache.compile.toolkits import require_toolkit

        vendor = self.archs[0].vendor
        chosen = self.toolchain.compiler(vendor)
        try:
            return require_toolkit(vendor, self.archs, self.host, chosen, self.toolkits)
        except FaCacheError as error:
            console.warn(f"{error.cause}; trying all the same")
            return None

    def _source_for_build(self, scratch: Path) -> Path:
        """A download is copied: what a project generates in its source must not reach the next."""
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
        archs = sorted(self.archs)
        language = "CUDA" if archs[0].vendor == "cuda" else "HIP"
        arguments = [
            f"-DCMAKE_{language}_ARCHITECTURES={';'.join(arch.in_cmake for arch in archs)}",
            # The same layout on every distribution, and libraries that find each other anywhere.
            "-DCMAKE_INSTALL_LIBDIR=lib",
            "-DCMAKE_INSTALL_RPATH=$ORIGIN",
        ]
        if self.arch_variable:
            bare = dict.fromkeys(arch.bare for arch in archs)
            arguments.append(f"-D{self.arch_variable}={self.arch_separator.join(bare)}")
        toolkit = self._toolkit()
        if toolkit and language == "CUDA" and not self.toolchain.file:
            arguments.append(f"-DCMAKE_CUDA_COMPILER={toolkit.compiler.as_posix()}")
        version = toolkit.needs if toolkit else {}
        # Last, so that it is what the key says even if the arguments set an empty one.
        arguments += [*self.arguments, f"-DCMAKE_BUILD_TYPE={self._build_type}"]
        return Project(folder, arguments, self.toolchain, version)
