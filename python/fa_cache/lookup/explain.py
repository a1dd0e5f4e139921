"""Says why a request missed: for each piece, the nearest candidate and what ruled it out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

from fa_cache.lookup.estimate import quicker_ways, workload
from fa_cache.lookup.plan import LOCAL, TARBALL, Candidate, Plan
from fa_cache.model import keys
from fa_cache.model.piece import Piece
from fa_cache.model.request import Request
from fa_cache.session import Session
from fa_cache.stores.base import StoreError
from fa_cache.target.arch import spell
from fa_cache.util import wording
from fa_cache.util.errors import ExplainedMissError


def title(request: Request) -> str:
    label = request.source.label.removeprefix(f"{request.package} ")  # a folder of its name
    return f"{request.package} {label}, {spell(request.archs)}"


def _less_unsigned_copies(candidates: Sequence[Candidate]) -> list[Candidate]:
    """A hit by content leaves an unsigned copy of its manifest, but the signed one says more."""
    signed = {each.manifest.blob for each in candidates if each.manifest.signatures}
    return [c for c in candidates if c.manifest.signatures or c.manifest.blob not in signed]


def nearest(plan: Plan, session: Session) -> dict[Piece, Candidate | None]:
    """For each missing piece, the candidate that came nearest to serving it.

    Stores are only asked about this source. The local cache can also show a build of another commit
    of the same version, if that is all that rules it out.
    """
    local = []
    if plan.missing:
        with suppress(StoreError):
            local = list(session.local.catalog.scan(plan.request.package).manifests.values())

    def distance(candidate: Candidate) -> tuple[object, ...]:
        fields = [mismatch.field for mismatch in candidate.mismatches]
        far = [TARBALL not in fields, "source" in fields, "archs" in fields]
        return len(fields), *far, candidate.manifest.id

    def is_relevant(candidate: Candidate) -> bool:
        fields = [mismatch.field for mismatch in candidate.mismatches]
        if "source" not in fields:
            return bool(fields)
        if fields != ["source"] or "source" in plan.notes:
            return False
        return candidate.manifest.source.facts.get(keys.VERSION) == plan.facts().get(keys.VERSION)

    result = {}
    for piece in plan.missing:
        named = filter(piece.is_candidate, local)
        judged = (plan.judge(piece.forms, manifest, LOCAL, session) for manifest in named)
        candidates = plan.rejected.get(piece, []) + list(filter(is_relevant, judged))
        result[piece] = min(_less_unsigned_copies(candidates), key=distance, default=None)
    return result


def reason(candidate: Candidate | None, session: Session) -> str:
    """Why a piece missed, given its nearest candidate."""
    if candidate:
        reasons = ", and ".join(mismatch.reason for mismatch in candidate.mismatches)
        return f"{candidate.store} has a build, but {reasons}"
    answered = [each.url for each in session.remotes if session.is_up(each)]
    return f"not in {' or '.join([LOCAL, *answered])}"


def notes(plan: Plan, session: Session) -> list[str]:
    """What else may explain a miss: outages, stores that were no help, and the checkout."""
    found = [*session.outages.values(), *plan.notes.values()]
    source = plan.request.source
    if plan.missing and source.why_no_revision:
        found.append(f"{source.tree} is not taken for its commit: {source.why_no_revision}")
    return list(dict.fromkeys(found))


def _origins(origins: Iterable[str]) -> list[str]:
    counts = Counter(origins).items()
    return [f"{wording.plural(count, 'piece')} from {origin}" for origin, count in counts]


def describe_hit(plan: Plan) -> str:
    """Where the pieces are from, when none is missing."""
    parts = _origins(plan.origins.values())
    if plan.built and parts:
        compiled = f"{wording.plural(len(plan.built), 'piece')} compiled here"
        return f"{title(plan.request)} is ready: {', '.join([*parts, compiled])}"
    if plan.built:
        return f"{title(plan.request)} is already built"
    later = " (a build downloads and imports those)" if plan.offered else ""
    return f"hit for {title(plan.request)}: {', '.join(parts) or 'no piece is wanted'}{later}"


def verdict(plan: Plan, what_to_do: Iterable[str] = ()) -> str:
    """The start of any message about a lookup. That of a miss goes on with `what_to_do`."""
    if not plan.missing:
        return describe_hit(plan)
    ready, total = len(plan.pieces) - len(plan.missing), wording.plural(len(plan.pieces), "piece")
    cached = "cached or prebuilt" if plan.offered else "cached"
    return "\n  ".join(
        [f"miss for {title(plan.request)}: {ready} of {total} {cached}", *what_to_do]
    )


def describe_miss(plan: Plan, session: Session, what_to_do: Iterable[str] = ()) -> str:
    """The verdict, and then why the request missed. Pieces with the same reason share a line."""
    groups: dict[str, list[Piece]] = {}
    for piece, candidate in nearest(plan, session).items():
        groups.setdefault(reason(candidate, session), []).append(piece)
    lines = [verdict(plan, what_to_do)]
    lines += [f"a build imports {part}" for part in _origins(plan.offered.values())]
    lines += [f"{name_together(pieces)}: {why}" for why, pieces in groups.items()]
    return "\n  ".join(lines + notes(plan, session))


def name_together(pieces: Sequence[Piece]) -> str:
    """Several pieces by their groups, as in `fwd, bwd (24 pieces)`."""
    groups = ", ".join(dict.fromkeys(piece.kind.group for piece in pieces))
    return f"{groups} ({wording.plural(len(pieces), 'piece')})"


def refusal(plan: Plan, session: Session) -> ExplainedMissError:
    """The error for a miss under `mode=require`."""
    origin = session.settings.origins.get("mode")
    allow = f"set {origin} to auto" if origin else "run `fa-cache build`"
    fix = f"compiling is not allowed here: name a store that has the missing pieces, or {allow}"
    return ExplainedMissError(describe_miss(plan, session), fix)


def describe_compile_for_import(plan: Plan) -> str:
    """Why there is about to be a compile, though an importer has offered the slow pieces."""
    origins, names = _origins(plan.offered.values()), ", ".join(p.label for p in plan.missing)
    return f"{title(plan.request)}: taking {origins[0]}\n  meanwhile, for {names}: {workload(plan)}"


def describe_compile(plan: Plan, session: Session) -> str:
    """Why there is about to be a compile, how long it will take, and how to avoid the next."""
    mode = session.settings.mode
    if mode != "auto":
        first = f"mode={mode} for {title(plan.request)}: {workload(plan)}"
        return "\n  ".join([first, *quicker_ways(plan)])
    lines = [f"{workload(plan)}; mode=require would stop here instead", *quicker_ways(plan)]
    if not session.settings.stores:
        lines.append("to compile once for many machines: `fa-cache publish`, then set stores")
    return describe_miss(plan, session, lines)
