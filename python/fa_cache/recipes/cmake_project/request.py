"""A request for any CMake project: one piece, its whole install tree."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from fa_cache.model import keys
from fa_cache.model.manifest import NAME, Content, Manifest
from fa_cache.model.match import Mismatch
from fa_cache.model.observations import ARCHS, Observed
from fa_cache.model.piece import InstallTree, Piece
from fa_cache.model.request import Facts, Request
from fa_cache.pytorch.interpreter import WORDINGS
from fa_cache.recipes.cmake_project import questions, source_files, stable_abi
from fa_cache.recipes.cmake_project.arguments import OTHERS, Arguments
from fa_cache.recipes.cmake_project.places import Places
from fa_cache.recipes.cmake_project.python import ProjectPython
from fa_cache.recipes.digests import ENVIRONMENT, RecipeFiles
from fa_cache.source.checkout import Checkout
from fa_cache.source.git import ALL_SUBMODULES, SubmoduleChoice
from fa_cache.source.revision import short
from fa_cache.util import files
from fa_cache.util.errors import UsageError

RECIPE_FILES = RecipeFiles("cmake project", ("recipes/cmake_project/variables.py", ENVIRONMENT))
_TORCH_LIBRARIES = ("libtorch", "libc10", "libcudart", "libpython")


@dataclass(frozen=True)
class ProjectTree(InstallTree):
    why_other_recipe = (
        "it is from another version of fa-cache, with no usable record of what its build read"
    )

    def waived_fields(self, manifest: Manifest, key: Mapping[str, str]) -> set[str]:
        return stable_abi.waived_fields(manifest, key)

    def wording(self, field: str) -> keys.Wording:
        return WORDINGS.get(field) or super().wording(field)


@dataclass(frozen=True, kw_only=True)
class ProjectRequest(Request):
    libraries: Sequence[str]
    arguments: Arguments
    subdir: str = ""
    extra_key: Sequence[str] = ()
    inputs: Sequence[str] = ()  # if given, only these paths identify the source's content
    submodules: SubmoduleChoice = ALL_SUBMODULES
    arch_variable: str = ""  # a fork's own way to take the archs
    arch_separator: str = ";"
    headers_arguments: Sequence[str] = ()  # with these, it only installs its headers
    patches: Mapping[Path, bytes] = field(default_factory=dict)
    components: Sequence[str] = ()
    python: ProjectPython = field(default_factory=ProjectPython)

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
                keyed_libraries=_TORCH_LIBRARIES if self.python.watched else (),
            )
        ]

    def facts(self) -> Facts:
        return {keys.ARCHS_AS_GIVEN: "-".join(dict.fromkeys(arch.bare for arch in self.archs))}

    @property
    def has_files(self) -> bool:
        """False for a source that is itself a submodule which is not initialised."""
        source = self.source
        return not (isinstance(source, Checkout) and source.revision and not source.stamps)

    @property
    def _top_lists(self) -> str:
        return Path(self.subdir, "CMakeLists.txt").as_posix()

    @cached_property
    def _content(self) -> Content | None:
        """Its INPUTS, or else the one file that any build reads. A manifest names the others."""
        if not self.has_files:
            return None
        source = self.answers.source_files
        for name in self.inputs:
            if not (self.source.tree / name).exists() and not source.lacks(Path(name).as_posix()):
                raise UsageError(
                    f"INPUTS names {name}, which {self.source.tree} lacks", "check the path"
                )
        if self.inputs:
            digest = source.digest([*self.inputs, self._top_lists])
        else:
            digest = files.digest(source.answer(source_files.FILE, self._top_lists))
        (piece,) = self.all_pieces({})
        key = {name: value for name, value in piece.key.items() if name not in self.python.key}
        return Content(digest, files.digest([digest, key]))

    def content(self, piece: Piece) -> Content | None:
        return self._content

    @cached_property
    def salt(self) -> str:
        """For the digests of variables. It is the same for two builds that are the same piece."""
        return files.digest([self.package, str(self._content or self.source.revision)], 16)

    @cached_property
    def answers(self) -> questions.Answers:
        places = Places(self.source, self.arguments, self.toolchain, self.python.executable)
        return questions.Answers(
            places, self.host, self._top_lists, self.python.keyed_folders, self.submodules
        )

    def observe(self, piece: Piece) -> Observed:
        observed = {ARCHS: ", ".join(piece.arch_names)} if self.arch_variable else {}
        if not self.source.revision and not self.inputs:  # in case the build cannot tell more
            observed[questions.TREE] = self.answers.source_files.digest()
        return observed | {questions.WATCHED: "yes"}

    def differences(self, observed: Observed) -> Iterator[Mismatch]:
        return (mismatch for _, mismatch in self.answers.changes(observed))

    def objections(self, manifest: Manifest) -> Iterator[Mismatch]:
        observed, revision = manifest.observed, self.source.revision
        of_others = (questions.TREE, source_files.TABLE)
        if questions.WATCHED not in observed and keys.IMPORTED not in manifest.source.facts:
            yield Mismatch(keys.RECIPE, ProjectTree.why_other_recipe)
        elif revision and manifest.source.revision == revision:
            yield from self.differences(
                {q: a for q, a in observed.items() if not q.startswith(of_others)}
            )
        elif self.inputs or any(asked.startswith(of_others) for asked in observed):
            yield from self.differences(observed)
        else:
            yield Mismatch("source", f"it is known to fit only {short(manifest.source.revision)}")

    def locate(self, place: str, hint: str) -> Path | None:
        return self.answers.places.locate(place, hint)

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
