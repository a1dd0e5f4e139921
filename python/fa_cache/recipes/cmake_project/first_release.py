"""Pieces that the first release stored. They have another key, and no observations."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from fa_cache.engine.call import split_arguments
from fa_cache.model import keys
from fa_cache.model.match import Mismatch
from fa_cache.recipes.cmake_project.arguments import KEYED_ELSEWHERE, Arguments
from fa_cache.recipes.cmake_project.offers import (
    HEADER,
    PACKAGE,
    offered,
    offers_anything,
    package_name,
)
from fa_cache.recipes.cmake_project.questions import Answers
from fa_cache.recipes.compiler_question import adds_flags, compiler_answer
from fa_cache.source.content import CODE_SUFFIXES, content_digest, source_files
from fa_cache.target.compilers import named_command
from fa_cache.target.environment import COMPILERS, OPTIONS, SEARCH_PATHS
from fa_cache.target.toolchain import TOOL_VARIABLES, Toolchain
from fa_cache.util import files

RECIPE = "1"
_SCRIPTS = ("CMakeLists.txt", ".cmake")
_INCLUDED = re.compile(r'(?:#\s*include|__has_include\s*\()\s*[<"]([^/>"\n]+)')
_LOOKED_FOR = re.compile(r"(?i)\b(?:find_(?!program)\w+|pkg_\w+|\w*link_libraries)\s*\(([^)]*)")


def named_files(arguments: Arguments, toolchain: Toolchain) -> list[Path]:
    """The CMake scripts and the parent's files that the arguments name."""
    definitions, others = split_arguments(arguments.keyed)
    values = [value for name, value in definitions.items() if not TOOL_VARIABLES.fullmatch(name)]
    values += [word.removeprefix("-C") for word in others]
    paths = [Path(part) for value in values for part in value.split(";")]
    ours, built = arguments.folders.get("project", ""), arguments.folders.get("build", "")
    return [
        path
        for path in paths
        if path != toolchain.file
        and path.is_absolute()
        and (
            path.suffix == ".cmake"
            or (path.is_relative_to(ours) and not path.is_relative_to(built))
        )
        and os.path.isfile(path)  # noqa: PTH113  (it may be too long to be a path)
    ]


def differing_fields(arguments: Arguments, toolchain: Toolchain, build_type: str) -> dict[str, str]:
    """The fields that its key had for the arguments, the flags and the build type."""
    definitions, others = split_arguments(arguments.keyed)
    key = {
        keys.DEFINITION_PREFIX + name: files.digest(arguments.with_folder_names(value), 16)
        for name, value in definitions.items()
        if not TOOL_VARIABLES.fullmatch(name) and name not in KEYED_ELSEWHERE
    }
    lists = {
        keys.OTHER_ARGUMENTS: [arguments.with_folder_names(word) for word in others],
        keys.NAMED_FILES: sorted(
            content_digest(p, ["."]) for p in named_files(arguments, toolchain)
        ),
    }
    key |= {name: files.digest(value, 16) for name, value in lists.items() if value}
    return key | toolchain.key() | {keys.RECIPE: RECIPE, keys.BUILD_TYPE: build_type.lower()}


def _names_in_source(root: Path) -> tuple[set[str], set[str]]:
    """What the source's code includes, and what its CMake files look for, in any branch."""
    included: set[str] = set()
    looked_for: set[str] = set()
    for path in filter(Path.is_file, map(root.joinpath, source_files(root))):
        if path.name.endswith(CODE_SUFFIXES):
            included.update(_INCLUDED.findall(path.read_text(errors="replace")))
        elif path.name.endswith(_SCRIPTS):
            calls = _LOOKED_FOR.findall(path.read_text(errors="replace"))
            looked_for.update(re.findall(r"[\w.+-]+", " ".join(calls)))
    return included, looked_for


def _search_paths_in_use(answers: Answers) -> Iterator[str]:
    folders = {name: answers.places.folders(f"${name}") for name in SEARCH_PATHS}
    if not any(offers_anything(folder) for each in folders.values() for folder in each):
        return
    included, looked_for = _names_in_source(answers.places.source.tree)
    for variable, its_folders in folders.items():
        headers = looked_for if variable.startswith(("CMAKE_", "PKG_")) else included
        wanted: Sequence[tuple[str, str]] = [
            *((HEADER, name) for name in headers),
            *((PACKAGE, package_name(name)) for name in looked_for),
        ]
        if any(offered(folder, *each) for folder in its_folders for each in wanted):
            yield variable


def objections(answers: Answers) -> Iterator[Mismatch]:
    """What would change a build here, and may or may not have changed that piece's."""
    toolchain = answers.places.toolchain
    unknown = [name for name in OPTIONS if toolchain.environment.get(name)]
    unknown += [
        command[0]
        for language in COMPILERS
        if (command := named_command(language, toolchain))
        and adds_flags(compiler_answer(language, toolchain, answers.host))
    ]
    for name in unknown or _search_paths_in_use(answers):
        yield Mismatch(name, f"it is from an earlier fa-cache, which did not record {name}")
