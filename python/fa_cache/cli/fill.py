"""`fa-cache matrix`, and the flags with which `fa-cache build` is one of many machines."""

from __future__ import annotations

import _thread
import argparse
import json
import os
import signal
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from fa_cache.cli.command import (
    STORE_SETTINGS,
    WHEEL_SETTINGS,
    Arguments,
    Commands,
    add_command,
    duration_flag,
    settings_of,
    show,
    table,
)
from fa_cache.engine import provide
from fa_cache.farm import shards
from fa_cache.lookup.plan import Plan
from fa_cache.model.request import Request
from fa_cache.recipes.base import PackageRequest
from fa_cache.session import Session, work_with
from fa_cache.upkeep.publisher import Publisher
from fa_cache.util import files, wording
from fa_cache.util.errors import FaCacheError, UsageError

if TYPE_CHECKING:
    from fa_cache.farm.cells import Result
    from fa_cache.farm.plan import FarmPlan


def _interrupt() -> None:
    """Stops the main thread as Ctrl-C would, which every step is safe against."""
    _thread.interrupt_main() if os.name == "nt" else os.kill(os.getpid(), signal.SIGTERM)


@contextmanager
def _time_limit(text: str | None) -> Iterator[None]:
    if not text:
        yield
        return
    timer = threading.Timer(duration_flag("--time-limit", text), _interrupt)
    timer.daemon = True
    timer.start()
    try:
        yield
    except KeyboardInterrupt:
        timer.join(0.1)
        if timer.is_alive():  # then it really was the user
            raise
        raise FaCacheError(
            f"stopped at the time limit of {text}",
            "finished pieces are kept: run it again to go on",
        ) from None
    finally:
        timer.cancel()


def _divisible(request: Request) -> PackageRequest:
    if not isinstance(request, PackageRequest):
        raise UsageError(
            "an external project is one piece", "leave out --shard, --piece and --cluster"
        )
    return request


def build_as_one_of_many(
    arguments: Arguments, request: Request, session: Session, out: Path, part: str
) -> Plan:
    """Runs `provide` under the flags --shard, --piece, --publish, --time-limit and --cluster."""
    cluster = arguments.cluster if session.settings.mode != "require" else None
    if (arguments.publish or cluster) and session.settings.mode == "off":
        raise UsageError("mode=off caches nothing, so there is nothing to publish", "use mode=auto")
    request = replace(request, uncompilable=arguments.uncompilable)
    if arguments.shard:
        request = shards.shard_of(_divisible(request), *shards.parse_shard(arguments.shard))
    elif arguments.piece:
        request = shards.piece_of(_divisible(request), arguments.piece)
    publisher = Publisher(session) if arguments.publish else None
    with _time_limit(arguments.time_limit):
        if cluster:
            from fa_cache.farm.cluster import provide_from_cluster

            plan = provide_from_cluster(cluster, _divisible(request), session, out)
        else:
            plan = provide.provide(request, session, out, part)
    if publisher:
        publisher.send(plan.manifests)
    return plan


def _describe(plan: FarmPlan, torch_index: str, *, verbose: bool) -> list[str]:
    """The verdict and a row for each kernel build. The wheels are counted, or else listed."""
    total = f"about {wording.duration(plan.seconds)} of one core" if plan.seconds else "nothing"
    rows = [
        [
            "kernels",
            each.cell.name,
            f"{len(each.missing)} of {len(each.pieces)} pieces, {wording.duration(each.seconds)}",
        ]
        for each in plan.kernels
    ]
    for state, cells, remark in (
        ("wheel", plan.wheels, ""),
        ("present", plan.present, ""),
        ("dropped", plan.dropped, f"no such PyTorch at {torch_index}"),
    ):
        names = [cell.name for cell in cells]
        if len(names) > 1 and not verbose:
            names = [f"{len(names)} cells (--verbose lists them)"]
        rows += [[state, name, remark] for name in names]
    return [f"to build: {total}", *table(rows)]


def _describe_results(results: Sequence[Result], *, verbose: bool) -> list[str]:
    counts = Counter(each.state for each in results)
    verdict = ", ".join(f"{wording.plural(n, 'cell')} {state}" for state, n in counts.items())
    shown = [each for each in results if verbose or each.state != "done"]
    return [verdict or "nothing to build", *table([r.state, r.cell.name, r.detail] for r in shown)]


def _plan_or_build(arguments: Arguments, session: Session) -> int:
    from fa_cache.farm import cells, github
    from fa_cache.farm.matrix import read_matrix
    from fa_cache.farm.plan import make_plan

    matrix, publisher = read_matrix(arguments.file, arguments.platforms), Publisher(session)
    plan = make_plan(matrix, session, publisher.target)
    if arguments.github:
        seconds = duration_flag("--shard-time", arguments.shard_time) or 1
        github.warn_of_a_small_runner(plan)
        jobs = github.jobs_for(plan, matrix, session.settings, seconds)
        show(arguments, jobs, [f"{name}={json.dumps(each)}" for name, each in jobs.items()])
        return 0
    document = {
        "kernels": [
            {"cell": k.cell.name, "missing": [p.label for p in k.missing]} for k in plan.kernels
        ],
        **{
            name: [cell.name for cell in getattr(plan, name)]
            for name in ("wheels", "present", "dropped")
        },
        "core_seconds": plan.seconds,
    }
    if not arguments.execute:
        lines = _describe(plan, session.settings.torch_index, verbose=arguments.verbose)
        show(arguments, document, lines)
        return 0
    todo = [*(each.cell for each in plan.kernels), *plan.wheels]
    if arguments.cell:
        names = set(arguments.cell.split(github.CELL_SEPARATOR))
        todo = [cell for cell in todo if cell.name in names]
        if unknown := names - {cell.name for cell in (*todo, *plan.present)}:
            raise UsageError(
                f"the plan has no cell {min(unknown)!r}", "--verbose with no --run lists them"
            )
    with files.temporary(session.local.scratch) as scratch:
        runner = cells.Runner(matrix, session, publisher, (arguments.out or scratch).absolute())
        results = list(map(runner.run, todo))
    lines = _describe_results(results, verbose=arguments.verbose)
    listed = [{**asdict(each), "cell": each.cell.name} for each in results]
    show(arguments, {**document, "results": listed}, lines)
    bad = ("failed", "skipped") if arguments.cell else ("failed",)
    return int(any(each.state in bad for each in results))


def matrix_command(arguments: Arguments) -> int:
    """Plan what a store lacks of a matrix of wheels, or build it."""
    if (arguments.cell or arguments.out) and not arguments.execute:
        raise UsageError("--cell and --out are for building", "add --run")
    settings = settings_of(arguments)
    settings = replace(settings, mode="auto") if settings.mode == "off" else settings
    return work_with(settings, partial(_plan_or_build, arguments))


def add_build_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("as one of many machines")
    group.add_argument("--shard", metavar="I/N", help="only this share of the pieces, I from 1")
    group.add_argument("--piece", metavar="NAME", help="only this piece, as `status -v` names it")
    # How a cluster's worker is told that the launcher failed on another.
    group.add_argument("--uncompilable", action="append", default=[], help=argparse.SUPPRESS)
    group.add_argument("--time-limit", metavar="TIME", help="stop cleanly after this, such as 5.5h")
    group.add_argument("--cluster", metavar="ADDRESS", help="a Dask scheduler, or its .json file")


def add_commands(commands: Commands) -> None:
    settings = (*STORE_SETTINGS, "target", *WHEEL_SETTINGS, "signing-key", "torch-index")
    parser = add_command(commands, "matrix", matrix_command, settings)
    parser.add_argument("file", type=Path, metavar="FILE", help="the matrix, in TOML")
    parser.add_argument(
        "--platforms", default="", metavar="LIST", help="in place of the file's, as windows-x86_64"
    )
    doing = parser.add_mutually_exclusive_group()
    doing.add_argument("--run", dest="execute", action="store_true", help="build, test and publish")
    doing.add_argument("--github", action="store_true", help="print the jobs for $GITHUB_OUTPUT")
    parser.add_argument("--cell", metavar="NAME", help="with --run: only this cell, or these lines")
    parser.add_argument("--out", type=Path, metavar="DIR", help="with --run: keep the wheels here")
    parser.add_argument(
        "--shard-time", default="1h", metavar="TIME", help="with --github: a shard's core time (1h)"
    )
