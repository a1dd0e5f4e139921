"""What a store lacks of a matrix, and what it costs to build."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

from fa_cache.config.settings import Settings
from fa_cache.config.values import NATIVE, ON_DEMAND, parts_of
from fa_cache.farm import shards
from fa_cache.farm.matrix import Cell, Matrix
from fa_cache.local.cache import LocalCache
from fa_cache.lookup.search import find
from fa_cache.model.piece import Piece
from fa_cache.recipes import wheel_recipe
from fa_cache.recipes.base import PackageRecipe, WheelRequest
from fa_cache.session import Session
from fa_cache.stores.catalog import Catalog
from fa_cache.target.arch import spell
from fa_cache.target.host import WINDOWS, target_platform, this_platform
from fa_cache.target.version import Version
from fa_cache.util import files
from fa_cache.util.errors import FaCacheError, UsageError
from fa_cache.wheels import publish, pytorch
from fa_cache.wheels.requests import is_portable

_IMPORT_SECONDS = 10
_PLATFORM_SECONDS = 150  # for a launcher, a binding and the C++ library of their compiler


@dataclass(frozen=True)
class KernelBuild:
    cell: Cell
    pieces: list[Piece]
    missing: list[Piece]

    @property
    def seconds(self) -> int:
        return sum(map(shards.cost, self.missing))

    def shards(self, core_seconds: float) -> list[str]:
        """The shards, as `I/N`, that have a missing piece. Each takes about `core_seconds`."""
        count = min(len(self.pieces), math.ceil(sum(map(shards.cost, self.pieces)) / core_seconds))
        parts = enumerate(shards.split(self.pieces, count), start=1)
        return [f"{number}/{count}" for number, part in parts if set(part) & set(self.missing)]


@dataclass
class FarmPlan:
    kernels: list[KernelBuild] = field(default_factory=list)
    wheels: list[Cell] = field(default_factory=list)
    present: list[Cell] = field(default_factory=list)
    dropped: list[Cell] = field(default_factory=list)  # PyTorch has no such build
    seconds: int = 0  # of one core, to build all that is missing


def cell_settings(cell: Cell, matrix: Matrix, settings: Settings) -> Settings:
    """The settings for one cell. Its target runs that toolkit's code, and no newer one's."""
    system, _, machine = cell.platform.partition("-")
    platform = (f"os={system}", f"machine={machine}") if cell.platform else ()
    return replace(
        settings,
        package=matrix.package_under(settings),
        source=cell.source,
        archs=spell(matrix.archs[cell.vendor]),
        kernels=matrix.kernels or settings.kernels,
        target=(
            *(t for t in settings.target if not t.startswith("driver")),
            f"{cell.vendor}={cell.builder}",
            *platform,
        ),
    )


def _kernel_build(
    cell: Cell, request: WheelRequest, session: Session, store: Catalog
) -> KernelBuild:
    with files.temporary(session.local.scratch) as blank:
        settings = replace(session.settings, mode="auto")
        in_store = replace(
            session, settings=settings, local=LocalCache(blank), read_only=None, remotes=(store,)
        )
        found = find(replace(request, importers=()), in_store)
    if outage := session.outages.get(store.url):
        raise FaCacheError(outage, "a plan needs to know what the store has")
    return KernelBuild(cell, found.pieces, found.missing)


def _as_published(cell: Cell, torch_index: str) -> Cell | None:
    """`cell` with the exact version of PyTorch that it means, or None if there is none."""
    if not cell.python:
        return cell
    torch = pytorch.newest(
        torch_index, cell.torch, cell.label, cell.abi, this_platform().in_wheel_tags
    )
    return replace(cell, torch=torch) if torch else None


def _for_its_platform(cell: Cell, matrix: Matrix, settings: Settings) -> Cell:
    """`cell`, or if this machine's platform can have no portable wheel, its kernels alone."""
    settings = cell_settings(cell, matrix, settings)
    if cell.platform == str(WINDOWS) and ON_DEMAND in parts_of(settings.kernels):
        raise UsageError(f"kernels cannot be on-demand for {WINDOWS}", "name them, as in 128:bf16")
    if wheel_recipe(settings).portable_fit and settings.binding != NATIVE:
        return cell
    if cell.platform == str(this_platform()):
        return replace(cell, platform="")
    raise UsageError(
        f"a wheel for {cell.platform} would have the native binding, for one PyTorch",
        "run the matrix on that platform, and name python and torch",
    )


def _is_stored(cell: Cell, request: WheelRequest, settings: Settings, stored: set[str]) -> bool:
    wanted = ("", "", "") if cell.platform else (cell.abi, cell.torch, cell.toolkit)
    return publish.identity(request, settings, *wanted) in stored


def make_plan(matrix: Matrix, session: Session, store: Catalog) -> FarmPlan:
    plan, settings = FarmPlan(), session.settings
    target, package = target_platform(settings.target), matrix.package_under(settings)
    recipe = wheel_recipe(replace(settings, package=package))
    has_kernels = isinstance(recipe, PackageRecipe)  # which serve every PyTorch
    if not has_kernels and not all(cell.python for cell in matrix.cells(target)):
        raise UsageError(
            f"{package} is built against one PyTorch, for CUDA and this platform",
            "name python and torch, and leave out rocm and platform",
        )
    for toolkit in (t for t in matrix.axes["cuda"] if Version.parse(t) < recipe.oldest_cuda):
        raise UsageError(
            f"CUDA {toolkit} cannot compile {package}", f"name {recipe.oldest_cuda} or newer"
        )

    def request_for(cell: Cell) -> WheelRequest:
        return recipe.request(replace(session, settings=cell_settings(cell, matrix, settings)))

    stored = publish.identities(store.store)
    # The oldest CUDA builds a source's one portable wheel, and the kernels for its whole major.
    oldest: dict[str, str] = {}
    requests: dict[tuple[str, str, int], WheelRequest] = {}
    for wanted in sorted(matrix.cells(target), key=lambda each: Version.parse(each.toolkit)):
        cell = _as_published(wanted, settings.torch_index)
        if cell is None:
            plan.dropped.append(wanted)
            continue
        cell = _for_its_platform(cell, matrix, settings) if cell.platform else cell
        if cell.platform:
            toolkit = oldest.setdefault(cell.source, cell.toolkit)
            cell = replace(cell, toolkit=toolkit, shared_toolkit=toolkit)
        elif cell.python and is_portable(replace(settings, package=package), cell.abi, cell.torch):
            cell = replace(cell, shared_toolkit=oldest.setdefault(cell.source, cell.toolkit))
        build = (cell.source, cell.vendor, Version.parse(cell.builder).major)
        if build not in requests:
            requests[build] = request_for(alone := Cell(cell.source, cell.vendor, cell.builder))
            if has_kernels:
                kernels = _kernel_build(alone, requests[build], session, store)
                plan.kernels += [kernels] if kernels.missing else []
                plan.seconds += kernels.seconds
        if not cell.has_a_wheel or cell in plan.present + plan.wheels:
            continue
        if _is_stored(
            cell, request_for(cell) if cell.platform else requests[build], settings, stored
        ):
            plan.present.append(cell)
        else:
            plan.wheels.append(cell)
            seconds = _IMPORT_SECONDS if cell.shared_toolkit else recipe.wheel_seconds
            plan.seconds += _PLATFORM_SECONDS if cell.platform else seconds
    return plan
