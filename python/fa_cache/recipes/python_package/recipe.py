"""The recipe of any package that has none of its own."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

from fa_cache.config.requirement import is_a_requirement
from fa_cache.config.values import PACKAGES, RELEASE
from fa_cache.engine.call import Call
from fa_cache.model.piece import Piece
from fa_cache.model.request import Project
from fa_cache.pytorch.interpreter import Environment, Interpreter
from fa_cache.recipes.base import WheelRecipe
from fa_cache.recipes.python_package import variables
from fa_cache.recipes.python_package.request import RECIPE_FILES, BackendRequest
from fa_cache.recipes.python_package.sources import open_source
from fa_cache.recipes.watched.python import ProjectPython, with_pytorch
from fa_cache.recipes.watched.variables import arch_environment
from fa_cache.session import Session
from fa_cache.target.archs import require_archs
from fa_cache.target.host import target_host, this_platform
from fa_cache.target.toolchain import Toolchain
from fa_cache.target.version import Version
from fa_cache.util.errors import UsageError


class _BuildablePackage(BackendRequest):
    def check_can_compile(self, pieces: Sequence[Piece]) -> None:
        from fa_cache.recipes.python_package.project import check_can_compile

        check_can_compile(self)

    def project(self, pieces: Sequence[Piece], scratch: Path, *, is_cached: bool = True) -> Project:
        from fa_cache.recipes.python_package.project import prepare_project  # a hit needs none

        return prepare_project(self, scratch, is_cached=is_cached)


class AnyPackage(WheelRecipe):
    files = (RECIPE_FILES,)

    def request(
        self, session: Session, call: Call | None = None, environment: Environment | None = None
    ) -> BackendRequest:
        settings, package = session.settings, session.settings.package
        archs = require_archs(settings.archs)
        toolchain = (call.toolchain() if call else Toolchain()).for_vendor("cuda")
        refine = environment.as_host if environment else None
        host = target_host(settings.target, archs, toolchain.compiler("cuda"), refine)
        if archs[0].vendor != "cuda" or sys.platform != "linux" or host.platform != this_platform():
            raise UsageError(
                f"fa-cache runs the build of {package} only on Linux, for CUDA and this platform",
                "install it with pip, or run fa-cache on such a machine",
            )
        python = f"3.{environment.python[1:]}" if environment else ""
        source, subdir = open_source(package, settings.source, session.local.sources, python)
        is_a_release = RELEASE.fullmatch(settings.source) or is_a_requirement(settings.source)
        told = variables.FORCE_BUILD | arch_environment(archs) | variables.own_arch_variables(archs)
        return _BuildablePackage(
            package=f"{package}+own-build" if package in PACKAGES else package,
            distribution=package,
            release=source.label if is_a_release else "",
            source=source,
            source_text=settings.source,
            subdir=subdir,
            archs=archs,
            host=host,
            toolchain=toolchain.with_variables(told),
            toolkits=session.toolkits,
            environment=environment,
            cuda_major=Version.parse(environment.cuda).major if environment else 0,
            python=with_pytorch(environment)
            if isinstance(environment, Interpreter)
            else ProjectPython(),
        )
