"""Runs a matrix's cells on this machine."""

from __future__ import annotations

import os
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from fa_cache.engine.provide import provide
from fa_cache.farm.matrix import Cell, Matrix
from fa_cache.farm.plan import cell_settings
from fa_cache.recipes.flash_attention.request import flash_request
from fa_cache.session import Session
from fa_cache.target.driver import parse_version
from fa_cache.target.toolchain import Toolchain
from fa_cache.target.toolkit import Toolkit, installed_toolkits
from fa_cache.upkeep.publish import Publisher
from fa_cache.util import console, files
from fa_cache.util.errors import FaCacheError, describe_os_error
from fa_cache.util.programs import output
from fa_cache.wheels import index as wheel_store
from fa_cache.wheels.assemble import obtain_wheel
from fa_cache.wheels.install import install_wheel
from fa_cache.wheels.interpreter import Interpreter, probe


@dataclass(frozen=True)
class Result:
    cell: Cell
    state: Literal["done", "failed", "skipped"]
    detail: str = ""


def _toolkit_for(cell: Cell) -> Toolkit | None:
    """Any CUDA of the same major will do. ROCm's code needs a runtime as new as its compiler."""
    wanted = parse_version(cell.toolkit)
    fitting = [
        each
        for each in installed_toolkits()
        if (each.vendor, each.version[0]) == (cell.vendor, wanted[0])
        and (cell.vendor == "cuda" or each.version[:2] <= wanted)
    ]
    return fitting[0] if fitting else None


def _environment(cell: Cell, index: str, folder: Path) -> Interpreter:
    uv = shutil.which(
        "uv", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    )
    if uv is None:
        raise FaCacheError("running a matrix needs uv", "install fa-cache with its extra: [matrix]")
    output([uv, "venv", "--quiet", "--no-project", "--python", cell.python, folder])
    install = [uv, "pip", "install", "--quiet", "--python", str(folder)]
    output(
        [*install, "--prerelease=if-necessary-or-explicit", f"torch=={cell.torch}"],
        {**os.environ, "UV_DEFAULT_INDEX": index},
    )
    interpreter = probe(str(folder))
    if interpreter.cuda != cell.toolkit:
        raise FaCacheError(
            f"{index} has this torch for CUDA {interpreter.cuda}, not {cell.toolkit}"
        )
    return interpreter


def _run(
    cell: Cell, toolkit: Toolkit, session: Session, publisher: Publisher, out: Path | None
) -> str:
    variable = "CMAKE_CUDA_COMPILER" if cell.vendor == "cuda" else "CMAKE_CXX_COMPILER"
    toolchain = Toolchain({variable: str(toolkit.compiler)})
    with files.temporary(session.local.scratch) as work:
        if not cell.python:
            request = flash_request(session, toolchain)
            publisher.finish(provide(request, session, work, on_packed=publisher.offer).manifests)
            return "kernels"
        interpreter = _environment(
            cell, cell.torch_index(session.settings.torch_index), work / "env"
        )
        request = flash_request(session, toolchain, interpreter)
        wheel, plan = obtain_wheel(request, session, out or work)
        install_wheel(wheel, interpreter)
        publisher.finish(plan.manifests)
        wheel_store.publish(publisher.target.store, wheel, request)
        return wheel.name


def run_cell(
    cell: Cell, matrix: Matrix, session: Session, publisher: Publisher, out: Path | None
) -> Result:
    """A failure is a result, so that the other cells still run. Nothing untested is published."""
    toolkit = _toolkit_for(cell)
    if toolkit is None:
        return Result(cell, "skipped", f"this host has no toolkit for {cell.vendor} {cell.toolkit}")
    console.say(f"cell {cell.name}")
    settings = replace(cell_settings(cell, matrix, session.settings), upstream_wheels=False)
    try:
        return Result(
            cell, "done", _run(cell, toolkit, replace(session, settings=settings), publisher, out)
        )
    except (FaCacheError, OSError) as error:
        message = describe_os_error(error) if isinstance(error, OSError) else str(error)
        console.warn(f"{cell.name} failed: {message}")
        return Result(cell, "failed", " ".join(message.split())[:200])
