"""How long a compile would take on this machine, and what would be quicker."""

from __future__ import annotations

import heapq
from collections.abc import Iterable

from fa_cache.lookup.plan import Plan
from fa_cache.model.piece import Piece
from fa_cache.model.request import Alternative
from fa_cache.util import wording

_LONG = 600  # seconds, above which a miss offers alternatives


def seconds_for(pieces: Iterable[Piece], jobs: int) -> float:
    """Until the last file is done, if each job takes the next one as soon as it is free."""
    free_at = [0.0] * jobs
    for seconds in (each for piece in pieces for each in piece.seconds):
        heapq.heapreplace(free_at, free_at[0] + seconds)
    return max(free_at)


def duration(pieces: Iterable[Piece], jobs: int) -> str:
    """How long compiling `pieces` would take."""
    return f"about {wording.duration(seconds_for(pieces, jobs))}"


def workload(plan: Plan) -> str:
    """What compiling the missing pieces would take. It does not need the source."""
    budget = plan.budget()
    jobs = wording.plural(budget.jobs, "job")
    if budget.threads > 1:
        jobs += f" of {budget.threads} nvcc threads"
    if not (count := sum(len(piece.seconds) for piece in plan.missing)):
        return f"compiling with {jobs}"
    about = duration(plan.missing, budget.jobs)
    return f"compiling {wording.plural(count, 'file')} with {jobs}, {about}"


def quicker_ways(plan: Plan) -> list[str]:
    """Before a long compile, a line for each other request that would save much of it."""
    jobs = plan.budget().jobs
    if (whole := seconds_for(plan.missing, jobs)) <= _LONG:
        return []
    ready = {piece.label for piece in plan.pieces if piece not in plan.missing}

    def seconds(alternative: Alternative) -> float:
        return seconds_for(
            (piece for piece in alternative.pieces if piece.label not in ready), jobs
        )

    lines = []
    for choices in plan.request.alternatives(plan.missing):
        if way := next((each for each in choices if seconds(each) < whole / 2), None):
            about = wording.duration(seconds(way))
            lines.append(f"{way.setting} would take about {about} {way.remark}".strip())
    return lines
