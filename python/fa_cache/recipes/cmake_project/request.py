"""A request for any CMake project: one piece, its whole install tree."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fa_cache.model import keys
from fa_cache.model.manifest import NAME
from fa_cache.model.observations import ARCHS, Observed
from fa_cache.model.piece import Piece
from fa_cache.model.request import Facts
from fa_cache.recipes.digests import ENVIRONMENT, RecipeFiles
from fa_cache.recipes.watched import questions, source_files
from fa_cache.recipes.watched.arguments import OTHERS
from fa_cache.recipes.watched.request import TORCH_LIBRARIES, ProjectTree, WatchedRequest
from fa_cache.util import files
from fa_cache.util.errors import UsageError

RECIPE_FILES = RecipeFiles(
    "cmake project",
    ("recipes/cmake_project/variables.py", "recipes/watched/variables.py", ENVIRONMENT),
)


@dataclass(frozen=True, kw_only=True)
class ProjectRequest(WatchedRequest):
    libraries: Sequence[str]
    extra_key: Sequence[str] = ()
    arch_variable: str = ""  # a fork's own way to take the archs
    arch_separator: str = ";"
    headers_arguments: Sequence[str] = ()  # with these, it only installs its headers
    components: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not re.fullmatch(NAME, self.package):
            raise UsageError(
                f"a project cannot be named {self.package!r}",
                "use at most 128 letters, digits and _.+-",
            )
        for name in (*self.libraries, *self.inputs, *(self.submodules.only or ()), self.subdir):
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise UsageError(
                    f"the path {name} leaves its folder",
                    "LIBRARIES are relative to the install prefix, and other paths to the source",
                )

    @property
    def build_type(self) -> str:
        return self.toolchain.variables.get("CMAKE_BUILD_TYPE") or "Release"

    def _call_fields(self) -> dict[str, str]:
        """The key's fields for the keywords and the platform. Users' text may be secret."""
        arch_variable = [self.arch_variable, self.arch_separator] if self.arch_variable else []
        chosen, by_default = self.submodules.only, self.inputs or None
        lists = {
            keys.EXTRA_KEY: list(self.extra_key),
            keys.INPUTS: sorted(self.inputs),
            keys.SOURCE_SUBDIR: Path(self.subdir).parts,
            keys.ARCHS_VARIABLE: arch_variable,
            keys.PATCHES: [hashlib.sha256(text).hexdigest() for text in self.patches.values()],
            keys.COMPONENTS: sorted(set(self.components)),
            keys.GIT_SUBMODULES: [] if chosen == by_default else [sorted(chosen or ())],
        }
        key = {name: files.digest(value, 16) for name, value in lists.items() if value}
        key |= {**keys.platform_key(self.host), keys.GPU: self.archs[0].vendor}
        # The parent links this code with its own, so its compilers' families must be the same.
        variables = self.toolchain.variables
        cuda = variables.get("CMAKE_CUDA_COMPILER_VERSION", "").partition(".")[0]
        names = [*filter(None, [variables.get("CMAKE_CXX_COMPILER_ID"), cuda and f"CUDA {cuda}"])]
        return key | ({keys.COMPILER: " with ".join(names)} if names else {})

    def _argument_fields(self) -> dict[str, str]:
        def field_of(name: str) -> str:
            return keys.OTHER_ARGUMENTS if name == OTHERS else keys.DEFINITION_PREFIX + name[2:]

        return {
            field_of(name): files.digest(self.arguments.keyed_text(name), 16)
            for name in self.arguments.counting
        }

    def all_pieces(self, facts: Facts) -> list[Piece]:
        key = {
            **self._call_fields(),
            **self._argument_fields(),
            **self.toolchain.key(self.arguments.keyed_flag),
            **self.python.key,
            keys.RECIPE: RECIPE_FILES.key,
            keys.BUILD_TYPE: self.build_type,
        }
        return [
            Piece(
                ProjectTree(self.package, tuple(self.headers_arguments)),
                key,
                frozenset(self.archs),
                files=tuple(self.libraries),
                keyed_libraries=TORCH_LIBRARIES if self.python.watched else (),
            )
        ]

    def facts(self) -> Facts:
        return {keys.ARCHS_AS_GIVEN: "-".join(dict.fromkeys(arch.bare for arch in self.archs))}

    @property
    def top_file(self) -> str:
        return Path(self.subdir, "CMakeLists.txt").as_posix()

    def content_digest(self) -> str:
        """Its INPUTS, or else the one file that any build reads."""
        source = self.answers.source_files
        for name in self.inputs:
            if not (self.source.tree / name).exists() and not source.lacks(Path(name).as_posix()):
                raise UsageError(
                    f"INPUTS names {name}, which {self.source.tree} lacks", "check the path"
                )
        if self.inputs:
            return source.digest([*self.inputs, self.top_file])
        return files.digest(source.answer(source_files.FILE, self.top_file))

    def observe(self, piece: Piece) -> Observed:
        archs = {ARCHS: ", ".join(piece.arch_names)} if self.arch_variable else {}
        return {**archs, **super().observe(piece)}

    def lock_conditions(self, observed: Observed, facts: Facts) -> dict[str, object]:
        from fa_cache.recipes.cmake_project.locking import lock_conditions

        return lock_conditions(self.answers, observed, self.build_type)

    def files_read(self, observed: Observed) -> list[Path]:
        found = self.answers.paths(observed)
        if questions.OFF_THEIR_PINS in observed:
            found += self.answers.source_files.indexes(only_of_absent=False)
        return found

    def watched(self, observed: Observed, facts: Facts) -> list[Path]:
        found = [*self.source.watched(), *self.patches, *self.python.watched]
        found += self.answers.source_files.indexes(only_of_absent=True)
        if self.waits_for_targets:  # its files may be the parent's outputs, and each build checks
            return found
        return [*found, *self.files_read(observed)]
