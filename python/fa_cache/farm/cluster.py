"""Builds a request's missing pieces on a Dask cluster. The store carries the results.

Dask knows neither which workers have a fitting compiler nor what a compiler's child processes use,
so pieces are assigned here, and assigned again when a worker is lost.
"""

from __future__ import annotations

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from fa_cache.config.settings import Settings, variable
from fa_cache.engine.provide import provide
from fa_cache.farm import worker
from fa_cache.lookup.plan import Plan
from fa_cache.lookup.search import find
from fa_cache.model.piece import Piece
from fa_cache.recipes import package_recipe
from fa_cache.recipes.base import PackageRequest
from fa_cache.session import Session
from fa_cache.source.git import pinned_to
from fa_cache.upkeep.publish import publish_locations
from fa_cache.util import files, log, wording
from fa_cache.util.errors import FaCacheError, UsageError
from fa_cache.util.parallel import within

_TRIES = 3
_MOST_JOBS_PER_PIECE = 2  # few pieces have more long compiles than that
_PATIENCE = 1800  # for a first worker: they may be in a batch queue


def _worker_settings(request: PackageRequest, settings: Settings, store: str) -> dict[str, str]:
    """The request as variables, with nothing left to decide. Workers have their own cache."""
    limits = [f"{name}={v}" for name, v in request.host.versions.items() if name != "cxxabi"]
    if request.host.toolkit and "cuda" not in request.host.versions:
        limits.append(f"cuda={request.host.toolkit}")  # as for any host with no driver
    values = {
        "archs": ";".join(map(str, request.archs)),
        "package": request.package,
        "source": pinned_to(request.source_text, request.source.revision),
        "kernels": settings.kernels,
        "stores": store,
        "prebuilt": settings.spell("prebuilt"),
        "upstream-url": settings.upstream_url,
        "mode": "rebuild" if settings.mode == "rebuild" else "auto",
        "target": ",".join(limits),
        "trusted-keys": ",".join(settings.trusted_keys),
        "signing-key": str(settings.signing_key or ""),
    }
    return {variable(name): value for name, value in values.items() if value}


@dataclass
class _Schedule:
    client: Any
    request: PackageRequest
    settings: Mapping[str, str]
    waiting: list[Piece]
    per_compile: int  # the memory that any of their compiles needs at most
    jobs_per_piece: int
    running: dict[Piece, tuple[str, Any]] = field(default_factory=dict)  # its worker and future
    slots: dict[str, int] = field(default_factory=dict)  # compiles at once, for each fit worker
    unfit: dict[str, str] = field(default_factory=dict)
    failed_on: dict[Piece, list[str]] = field(default_factory=dict)  # the workers of its tries
    failures: dict[str, str] = field(default_factory=dict)

    def meet(self, address: str, about: Mapping[str, Any]) -> None:
        """Asks a new worker whether it can build for this request, and how much at once."""
        request = self.request
        question = (
            request.package,
            request.archs,
            request.host,
            package_recipe(request.package).machine_key(),
        )
        try:
            offer = self.client.run(worker.offer, *question, workers=[address])[address]
        except Exception as error:  # whatever the worker raised, or the loss of it
            offer = worker.Offer(f"it cannot run fa-cache ({type(error).__name__}: {error})", 0, 0)
        memory = min(offer.memory, about["memory_limit"] or offer.memory)
        slots = min(about["nthreads"], offer.cores, memory // self.per_compile)
        if offer.unfit or not slots:
            has, wants = wording.size(memory), wording.size(self.per_compile)
            too_small = f"it has {has}, and a compile wants {wants}"
            self.unfit[address] = offer.unfit or too_small
            log.warn(f"not using the worker {address}: {self.unfit[address]}")
        else:
            self.slots[address] = slots

    def collect(self, alive: Mapping[str, object]) -> None:
        """Takes in the pieces that have ended, and queues a failed one again."""
        for piece, (address, future) in list(self.running.items()):
            if future.status == "finished":
                error = future.result()
            elif address not in alive or future.done():
                error = "its worker was lost"
                future.cancel()
            else:
                continue
            del self.running[piece]
            if not error:
                log.say(f"built {piece.label} on {address}")
                continue
            self.failed_on.setdefault(piece, []).append(address)
            if len(self.failed_on[piece]) < _TRIES:
                log.warn(f"{piece.label} on {address}: {error.splitlines()[0]}; trying again")
                self.waiting.insert(0, piece)
            else:
                self.failures[piece.label] = error

    def assign(self, address: str, fit: Sequence[str]) -> None:
        """Fills a worker's free slots. `fit` are all the workers that could be used."""

        def may_try(piece: Piece) -> bool:
            """Whether it is this worker's turn: a broken one must not use up a piece's tries."""
            failed = self.failed_on.get(piece, ())
            return address not in failed or all(each in failed for each in fit)

        jobs = min(self.jobs_per_piece, self.slots[address])
        busy = sum(at == address for at, _ in self.running.values())
        for piece in list(filter(may_try, self.waiting))[: self.slots[address] // jobs - busy]:
            self.waiting.remove(piece)
            task = worker.build_piece, piece.label, self.settings, jobs
            self.running[piece] = address, self.client.submit(*task, workers=[address], pure=False)
            log.say(f"building {piece.label} on {address}")

    def run(self) -> None:
        last_fit = time.monotonic()
        while self.waiting or self.running:
            alive = self.client.scheduler_info(n_workers=-1)["workers"]
            for address in alive.keys() - self.slots.keys() - self.unfit.keys():
                self.meet(address, alive[address])
            self.collect(alive)
            if fit := sorted(alive.keys() & self.slots.keys()):
                last_fit = time.monotonic()
            elif (alive and not self.slots) or time.monotonic() - last_fit > _PATIENCE:
                why = next(iter(self.unfit.values()), "none has connected")
                raise FaCacheError(f"no worker of the cluster can build this: {why}")
            for address in fit:
                self.assign(address, fit)
            time.sleep(0.5)


def _address_in(file: Path, timeout: float) -> str:
    """The address in a scheduler's file, which one that is just starting may have yet to write."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            return str(json.loads(files.read_text(file))["address"])
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            if time.monotonic() > deadline:
                why = error.strerror if isinstance(error, OSError) else "it names no address"
                raise UsageError(
                    f"--cluster {file} is no scheduler's file: {why}",
                    "name the file that `dask scheduler --scheduler-file` writes, or an address",
                ) from None
        time.sleep(0.2)


def _connect(address: str, timeout: float) -> Any:
    """A Dask client of the scheduler at `address`, which may be a file that names it."""
    try:
        from distributed import Client
    except ImportError:
        raise UsageError(
            "--cluster needs Dask", "install fa-cache with its extra: [cluster]"
        ) from None

    class QuietClient(Client):
        def __del__(self) -> None:
            """Does nothing. Dask's own prints a traceback if it never got to know the server."""

    found = _address_in(Path(address), timeout) if address.endswith(".json") else address
    connect = partial(QuietClient, found, timeout=2 * timeout, set_as_default=False)
    try:
        # Dask's own timeout ends when the port accepts, whether or not a scheduler then answers.
        return within(4 * timeout, connect)
    except Exception as error:  # another server's answer can cause any, even a MemoryError
        why = error if isinstance(error, OSError | ValueError) else "another server answers there"
        raise FaCacheError(
            f"cannot reach the scheduler {address}: {why}",
            "name the address that `dask scheduler` prints, and not its dashboard's",
        ) from None


def _build(
    address: str,
    request: PackageRequest,
    pieces: Sequence[Piece],
    settings: Mapping[str, str],
    timeout: float,
) -> None:
    with _connect(address, timeout) as client:
        memory = max(piece.memory for piece in pieces)
        jobs = min(_MOST_JOBS_PER_PIECE, max(len(piece.seconds) or 1 for piece in pieces))
        schedule = _Schedule(client, request, settings, list(pieces), memory, jobs)
        schedule.run()
    if schedule.failures:
        label, why = next(iter(schedule.failures.items()))
        failed = wording.plural(len(schedule.failures), "piece")
        raise FaCacheError(f"{failed} failed on the cluster, such as {label}: {why}")


def provide_from_cluster(
    address: str, request: PackageRequest, session: Session, out: Path
) -> Plan:
    """Has the cluster build and publish what the stores lack, and then fetches all into `out`."""
    settings, store = session.settings, publish_locations(session)[0]
    request = replace(request, importers=())  # the workers import, and publish what they do
    plan = Plan.from_source(request) if settings.mode == "rebuild" else find(request, session)
    if plan.missing:
        log.say(f"{len(plan.missing)} of {len(plan.pieces)} pieces go to the cluster")
        for_workers = _worker_settings(request, settings, store)
        _build(address, request, plan.missing, for_workers, settings.timeout)
    return provide(request, replace(session, settings=replace(settings, mode="require")), out)
