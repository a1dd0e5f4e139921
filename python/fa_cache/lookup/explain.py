"""Says why a request missed: for each piece, the nearest candidate and what ruled it out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from fa_cache.lookup.search import LOCAL, Candidate, Plan, judge
from fa_cache.model.request import Piece, Request
from fa_cache.session import Session
from fa_cache.stores.base import StoreError
from fa_cache.target.archs import spell
from fa_cache.target.budget import Budget
from fa_cache.util import console


def title(request: Request) -> str:
    label = request.source.label.removeprefix(f"{request.package} ")  # a folder of its name
    return f"{request.package} {label}, {spell(request.archs)}"


def nearest(plan: Plan, session: Session) -> dict[Piece, Candidate | None]:
    """Stores are only asked about this source, but the local cache can show others too."""
    local = []
    if plan.missing:
        with suppress(StoreError):
            local = list(session.local.catalog.scan(plan.request.package).manifests.values())

    def distance(candidate: Candidate) -> tuple[object, ...]:
        fields = [mismatch.field for mismatch in candidate.mismatches]
        return len(fields), "tarball" not in fields, "source" in fields, candidate.manifest.id

    result = {}
    for piece in plan.missing:
        candidates = plan.rejected.get(piece, []) + [
            Candidate(manifest, LOCAL, found)
            for manifest in local
            if manifest.name == piece.name and (found := judge(plan, session, piece, manifest))
        ]
        result[piece] = min(candidates, key=distance, default=None)
    return result


def reason(candidate: Candidate | None, session: Session) -> str:
    if candidate:
        reasons = ", and ".join(mismatch.reason for mismatch in candidate.mismatches)
        return f"{candidate.store} has a build, but {reasons}"
    answered = [each.url for each in session.remotes if each.url not in session.outages]
    return f"not in {' or '.join([LOCAL, *answered])}"


def notes(plan: Plan, session: Session) -> list[str]:
    return list(dict.fromkeys([*session.outages.values(), *plan.notes.values()]))


def estimate(pieces: Sequence[Piece], jobs: int) -> float:
    seconds = [each for piece in pieces for each in piece.seconds]
    return max(sum(seconds) / jobs, *seconds) if seconds else 0


def workload(pieces: Sequence[Piece], budget: Budget) -> str:
    jobs = console.plural(budget.jobs, "job")
    if budget.threads > 1:
        jobs += f" of {budget.threads} nvcc threads"
    count = sum(len(piece.seconds) for piece in pieces)
    if not count:
        return f"compiling with {jobs}"
    about = console.duration(estimate(pieces, budget.jobs))
    return f"compiling {console.plural(count, 'file')} with {jobs}, about {about}"


def describe_hit(plan: Plan) -> str:
    stores = Counter(hit.store for hit in plan.hits.values())
    parts = [f"{console.plural(count, 'piece')} from {store}" for store, count in stores.items()]
    return f"hit for {title(plan.request)}: {', '.join(parts) or 'no piece is wanted'}"


def describe_miss(plan: Plan, session: Session) -> str:
    """The short form: pieces that missed for the same reason share a line."""
    groups: dict[str, list[Piece]] = {}
    for piece, candidate in nearest(plan, session).items():
        groups.setdefault(reason(candidate, session), []).append(piece)
    cached = f"{len(plan.hits)} of {console.plural(len(plan.pieces), 'piece')} cached"
    lines = [f"miss for {title(plan.request)}: {cached}"]
    for why, pieces in groups.items():
        kinds = ", ".join(dict.fromkeys(piece.kind for piece in pieces))
        lines.append(f"{kinds} ({console.plural(len(pieces), 'piece')}): {why}")
    return "\n  ".join(lines + notes(plan, session))
