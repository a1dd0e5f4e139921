"""The recipe behind `fa_cache_external_project`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from fa_cache import imports
from fa_cache.engine.call import Call
from fa_cache.model.piece import Piece
from fa_cache.model.request import Project
from fa_cache.recipes.base import Recipe
from fa_cache.recipes.cmake_project.request import RECIPE_FILES, ProjectRequest
from fa_cache.recipes.watched.arguments import Arguments
from fa_cache.recipes.watched.python import ProjectPython, project_python
from fa_cache.recipes.watched.variables import arch_environment
from fa_cache.session import Session
from fa_cache.source.base import Source
from fa_cache.source.checkout import checkout_source
from fa_cache.source.git import SubmoduleChoice, beside_remote, git_source
from fa_cache.target.archs import require_archs
from fa_cache.target.host import target_host
from fa_cache.util.errors import UsageError, describe_error

# The variables that hold a call's folders, by what a key calls each.
_FOLDERS = {"build": "CMAKE_BINARY_DIR", "project": "CMAKE_SOURCE_DIR", "source": "arg_SOURCE_DIR"}


def _submodules(call: Call) -> SubmoduleChoice:
    is_named = "arg_GIT_SUBMODULES" in call.variables  # perhaps as "", for none
    return SubmoduleChoice(
        only=call.items("GIT_SUBMODULES") if is_named else call.items("INPUTS") or None
    )


def _source(call: Call, session: Session) -> Source:
    if call.argument("SOURCE_DIR"):
        return checkout_source(Path(call.argument("SOURCE_DIR")))
    url, here = call.argument("GIT_REPOSITORY"), Path(call.variables["CMAKE_CURRENT_SOURCE_DIR"])
    if "://" not in url and (here / url).exists():
        url = str((here / url).resolve())
    elif url.startswith(("./", "../")):  # as ExternalProject takes it, under CMP0150
        url = beside_remote(here, url)
    ref = call.pinned_commit or call.argument("GIT_TAG")
    return git_source(url, ref, session.local.sources, _submodules(call))


def _patches(call: Call) -> dict[Path, bytes]:
    paths = [
        Path(call.variables["CMAKE_CURRENT_SOURCE_DIR"], name) for name in call.items("PATCHES")
    ]
    try:
        return {path: path.read_bytes() for path in paths}
    except OSError as error:
        raise UsageError(f"PATCHES names {describe_error(error)}", "check the path") from None


def _python(call: Call, arguments: Arguments) -> ProjectPython:
    named = call.argument("PYTHON") or arguments.python
    return (
        project_python(named, is_keyword=bool(call.argument("PYTHON")))
        if named
        else ProjectPython()
    )


class _BuildableProject(ProjectRequest):
    def project(self, pieces: Sequence[Piece], scratch: Path, *, is_cached: bool = True) -> Project:
        from fa_cache.recipes.cmake_project.project import prepare_project  # a hit needs none of it

        return prepare_project(self, scratch, is_cached=is_cached)


class CMakeProject(Recipe):
    files = (RECIPE_FILES,)

    def request(self, session: Session, call: Call) -> ProjectRequest:
        variables = call.variables
        archs = require_archs(session.settings.archs, variables)
        vendor = archs[0].vendor
        toolchain = call.toolchain().for_vendor(vendor).with_variables(arch_environment(archs))
        folders = {name: variables[each] for name, each in _FOLDERS.items() if each in variables}
        arguments = Arguments(call.items("CMAKE_ARGS"), call.items("UNKEYED_ARGS"), folders)
        repository = f"git+{call.argument('GIT_REPOSITORY')}@{call.argument('GIT_TAG')}"
        return _BuildableProject(
            package=call.package,
            source=_source(call, session),
            source_text=call.argument("SOURCE_DIR") or repository,
            archs=archs,
            host=target_host(session.settings.target, archs, toolchain.compiler(vendor)),
            toolchain=toolchain,
            toolkits=session.toolkits,
            importers=[imports.open_foreign(*each) for each in session.foreign],
            waits_for_targets=bool(call.items("DEPENDS")),
            libraries=call.items("LIBRARIES"),
            arguments=arguments,
            subdir=call.argument("SOURCE_SUBDIR"),
            extra_key=call.items("KEY"),
            inputs=call.items("INPUTS"),
            submodules=_submodules(call),
            arch_variable=call.argument("ARCHS_VARIABLE"),
            arch_separator=call.argument("ARCHS_SEPARATOR") or ";",
            headers_arguments=call.items("HEADERS_ARGS"),
            patches=_patches(call),
            components=call.items("COMPONENTS"),
            python=_python(call, arguments),
        )
