"""What a store lacks of a matrix, and what it costs to build."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

from fa_cache.config.settings import Settings
from fa_cache.farm import shards
from fa_cache.farm.matrix import Cell, Matrix, published
from fa_cache.local.cache import LocalCache
from fa_cache.lookup.search import resolve
from fa_cache.model.request import Piece
from fa_cache.recipes.flash_attention.request import BINDING_SECONDS, FlashRequest, flash_request
from fa_cache.session import Session
from fa_cache.stores.catalog import Catalog
from fa_cache.target.archs import spell
from fa_cache.target.host import target_host
from fa_cache.util import files
from fa_cache.util.errors import FaCacheError
from fa_cache.wheels import index as wheel_store


@dataclass(frozen=True)
class KernelBuild:
    cell: Cell
    pieces: list[Piece]
    missing: list[Piece]

    @property
    def seconds(self) -> int:
        return sum(map(shards.cost, self.missing))

    def shards(self, core_seconds: float) -> list[str]:
        """Those that have work to do, of as many as keep each within `core_seconds`."""
        count = min(len(self.pieces), math.ceil(sum(map(shards.cost, self.pieces)) / core_seconds))
        parts = enumerate(shards.split(self.pieces, count), start=1)
        return [f"{number}/{count}" for number, part in parts if set(part) & set(self.missing)]


@dataclass
class FarmPlan:
    kernels: list[KernelBuild] = field(default_factory=list)
    wheels: list[Cell] = field(default_factory=list)
    present: list[Cell] = field(default_factory=list)
    dropped: list[Cell] = field(default_factory=list)  # PyTorch has no such build

    @property
    def seconds(self) -> int:
        return sum(each.seconds for each in self.kernels) + BINDING_SECONDS * len(self.wheels)


def cell_settings(cell: Cell, matrix: Matrix, settings: Settings) -> Settings:
    """The target is a machine that runs this toolkit's code, and no newer one's."""
    return replace(
        settings,
        source=cell.source,
        archs=spell(matrix.archs[cell.vendor]),
        kernels=matrix.kernels or settings.kernels,
        target=(
            *(t for t in settings.target if not t.startswith("driver")),
            f"{cell.vendor}={cell.toolkit}",
        ),
    )


def _kernel_build(
    cell: Cell, request: FlashRequest, session: Session, store: Catalog
) -> KernelBuild:
    with files.temporary(session.local.scratch) as blank:
        in_store = replace(session, local=LocalCache(blank), remotes=(store,), paddles=())
        found = resolve(request, in_store, may_compile=True)
    if outage := session.outages.get(store.url):
        raise FaCacheError(outage, "a plan needs to know what the store has")
    return KernelBuild(cell, found.pieces, found.missing)


def make_plan(matrix: Matrix, session: Session, store: Catalog) -> FarmPlan:
    plan, settings = FarmPlan(), session.settings
    host, stored = (
        target_host(settings.target),
        {each.identity for each in wheel_store.stored(store.store)},
    )
    # One build of the kernels serves every toolkit of a CUDA major; the oldest makes it.
    requests: dict[tuple[str, ...], FlashRequest] = {}
    for wanted in sorted(matrix.cells(host), key=lambda c: tuple(map(int, c.toolkit.split(".")))):
        cell = published(wanted, settings.torch_index, host) if wanted.python else wanted
        if cell is None:
            plan.dropped.append(wanted)
            continue
        build = (cell.source, cell.vendor, cell.toolkit.partition(".")[0])
        if build not in requests:
            requests[build] = flash_request(
                replace(session, settings=cell_settings(cell, matrix, settings))
            )
            kernels = _kernel_build(
                replace(cell, python="", torch=""), requests[build], session, store
            )
            plan.kernels += [kernels] if kernels.missing else []
        if cell.python and cell not in plan.present + plan.wheels:
            identity = wheel_store.identity(requests[build], cell.abi, cell.torch, cell.toolkit)
            (plan.present if identity in stored else plan.wheels).append(cell)
    return plan
