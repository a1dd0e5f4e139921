"""A plan as the jobs of .github/workflows/fill.yml."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

from fa_cache.config.settings import Settings
from fa_cache.farm.matrix import Cell, Matrix
from fa_cache.farm.plan import FarmPlan
from fa_cache.target.arch import spell
from fa_cache.target.budget import job_budget
from fa_cache.util import log, wording
from fa_cache.util.errors import UsageError
from fa_cache.util.redaction import redact

MAX_JOBS = 256  # that GitHub makes of one job's matrix
CELL_SEPARATOR = "\n"  # between the cells of one job


def _too_many(what: str) -> UsageError:
    return UsageError(
        f"this matrix has more {what} than GitHub's {MAX_JOBS} jobs", "split it into two files"
    )


def _shard_jobs(
    plan: FarmPlan, matrix: Matrix, settings: Settings, core_seconds: float
) -> list[object]:
    """A job for each shard. They take `core_seconds` each, or more if there would be too many."""
    if len(plan.kernels) > MAX_JOBS:
        raise _too_many("kernel builds")
    while sum(len(each.shards(core_seconds)) for each in plan.kernels) > MAX_JOBS:
        core_seconds *= 1.25
    return [
        {
            "package": matrix.package_under(settings),
            "source": redact(each.cell.source),
            "vendor": each.cell.vendor,
            "toolkit": each.cell.toolkit,
            "archs": spell(matrix.archs[each.cell.vendor]),
            "kernels": matrix.kernels or settings.kernels,
            "shard": shard,
        }
        for each in plan.kernels
        for shard in each.shards(core_seconds)
    ]


def _wheel_jobs(cells: Sequence[Cell]) -> list[object]:
    """A job for each wheel, or if there would be too many, for a few that share a toolkit."""
    by_toolkit: dict[tuple[str, str], dict[str, list[str]]] = {}
    for cell in cells:
        wheel = cell.source + cell.platform if cell.shared_toolkit else cell.name
        by_toolkit.setdefault((cell.vendor, cell.builder), {}).setdefault(wheel, []).append(
            cell.name
        )
    for size in range(1, len(cells) + 2):
        jobs: list[object] = [
            {
                "cell": CELL_SEPARATOR.join(chain(*list(wheels.values())[at : at + size])),
                "vendor": vendor,
                "toolkit": toolkit,
            }
            for (vendor, toolkit), wheels in by_toolkit.items()
            for at in range(0, len(wheels), size)
        ]
        if len(jobs) <= MAX_JOBS:
            return jobs
    raise _too_many("toolkits")


def warn_of_a_small_runner(plan: FarmPlan) -> None:
    """Warns if a missing piece needs more memory than this machine, which is like the shards'."""
    needed = max((piece.memory for each in plan.kernels for piece in each.missing), default=0)
    if needed > (free := job_budget().memory):
        log.warn(
            f"a compile needs up to {wording.size(needed)}, and this runner has "
            f"{wording.size(free)} free, so shards may be killed: give the workflow a larger "
            "`runner` (GitHub's standard ones have 8 GB in a private repository)"
        )


def jobs_for(
    plan: FarmPlan, matrix: Matrix, settings: Settings, core_seconds: float
) -> dict[str, object]:
    """The lists of jobs, by the name of the workflow's output."""
    return {
        "shards": _shard_jobs(plan, matrix, settings, core_seconds),
        "wheels": _wheel_jobs(plan.wheels),
    }
