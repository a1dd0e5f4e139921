"""Runs a matrix's cells on this machine."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from fa_cache.compile import forecast
from fa_cache.engine.call import Call
from fa_cache.engine.provide import provide
from fa_cache.farm.matrix import Cell, Matrix
from fa_cache.farm.plan import cell_settings
from fa_cache.lookup.plan import Plan
from fa_cache.pytorch.environment import find_environment
from fa_cache.pytorch.interpreter import Environment
from fa_cache.recipes import wheel_recipe
from fa_cache.recipes.base import PackageRecipe, PackageRequest
from fa_cache.session import Session
from fa_cache.target.host import this_host
from fa_cache.target.toolkit import Toolkit, installed_toolkits
from fa_cache.target.version import Version
from fa_cache.upkeep.publisher import Publisher
from fa_cache.util import files, log
from fa_cache.util.errors import FaCacheError, describe_error, with_fix
from fa_cache.wheels import pytorch
from fa_cache.wheels.assemble import Packing
from fa_cache.wheels.install import install_wheel
from fa_cache.wheels.obtain import write_wheel
from fa_cache.wheels.publish import send_wheel
from fa_cache.wheels.site_packages import site_packages
from fa_cache.wheels.wheel import Wheel


@dataclass(frozen=True)
class Result:
    cell: Cell
    state: Literal["done", "failed", "skipped"]
    detail: str = ""


def _toolkit_for(cell: Cell) -> Toolkit | None:
    """An installed toolkit of the cell's major, whose code runs with the cell's toolkit."""
    wanted = Version.parse(cell.builder)
    host = replace(this_host(), versions={cell.vendor: wanted})
    fitting = [
        each
        for each in installed_toolkits()
        if (each.vendor, each.version.major) == (cell.vendor, wanted.major)
        and not forecast.refusal(host, each.needs)
    ]
    return fitting[0] if fitting else None


def _environment(cell: Cell, torch_index: str, folder: Path) -> Environment:
    index = pytorch.index_url(torch_index, cell.torch, cell.label)
    environment = pytorch.make_environment(folder, cell.python, cell.torch, index)
    if environment.cuda != cell.toolkit:
        raise FaCacheError(
            f"{index} has this torch for CUDA {environment.cuda}, not {cell.toolkit}"
        )
    return environment


@dataclass(frozen=True)
class Runner:
    matrix: Matrix
    session: Session
    publisher: Publisher
    out: Path  # for the wheels
    portable: dict[str, tuple[Path, Plan]] = field(default_factory=dict)  # each source's wheel

    def _wheel(
        self, cell: Cell, environment: Environment, session: Session, call: Call
    ) -> tuple[Path, Plan]:
        if cell.shared_toolkit and cell.source in self.portable:
            return self.portable[cell.source]
        path, plan = write_wheel(environment, session, self.out, Packing(), call)
        if isinstance(plan.request, PackageRequest) and plan.request.is_portable:
            self.portable[cell.source] = path, plan
        return path, plan

    def _run(self, cell: Cell, toolkit: Toolkit, session: Session) -> str:
        variable = "CMAKE_CUDA_COMPILER" if cell.vendor == "cuda" else "CMAKE_CXX_COMPILER"
        call, recipe = (
            Call({variable: str(toolkit.compiler)}),
            wheel_recipe(session.settings),
        )
        with files.temporary(session.local.scratch) as work:
            if not cell.has_a_wheel:
                self.publisher.send(provide(recipe.request(session, call), session, work).manifests)
                return "kernels"
            if cell.platform:
                environment = replace(find_environment(sys.executable), torch="", cuda="")
                path, plan = write_wheel(environment, session, self.out, Packing(), call)
            else:
                environment = _environment(cell, session.settings.torch_index, work / "env")
                path, plan = self._wheel(cell, environment, session, call)
                wheel, python = Wheel.unpack(path, work / "wheel"), environment.executable
                imports_it = isinstance(recipe, PackageRecipe)  # any other's are only loaded
                install_wheel(
                    wheel, recipe, python, site_packages(python), with_requirements=imports_it
                )
            self.publisher.send(plan.manifests)
            send_wheel(self.publisher.target.store, path, plan, environment, session.settings)
            return path.name

    def run(self, cell: Cell) -> Result:
        """Builds, imports and publishes one cell. A failure is a result, so that the others run."""
        toolkit = _toolkit_for(cell)
        if toolkit is None:
            why = f"this host has no toolkit for {cell.vendor} {cell.builder}"
            return Result(cell, "skipped", why)
        log.say(f"cell {cell.name}")
        settings = cell_settings(cell, self.matrix, self.session.settings)
        # Kernels are published as they finish, and a binding only once it has been imported.
        settings = replace(settings, publish=not cell.python)
        try:
            return Result(
                cell, "done", self._run(cell, toolkit, replace(self.session, settings=settings))
            )
        except (FaCacheError, OSError) as error:
            self.session.raise_if_cache_fault(error)
            message = with_fix(describe_error(error), error)
            log.warn(f"{cell.name} failed: {message}")
            return Result(cell, "failed", " ".join(message.split())[:200])
