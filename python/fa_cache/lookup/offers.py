"""Asks a request's importers what they have, which downloads none of it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from fa_cache.lookup.plan import Plan
from fa_cache.model.request import Importer, Offer
from fa_cache.session import Session
from fa_cache.stores.base import AbsentError, StoreError
from fa_cache.util import log
from fa_cache.util.errors import FaCacheError, describe_error, with_fix


@contextmanager
def surviving_faults(importer: Importer, plan: Plan, session: Session) -> Iterator[None]:
    """Turns an importer's error into a note on the plan, and a fault into a warning too."""
    name, request = importer.name, plan.request
    try:
        yield
    except AbsentError as error:
        plan.notes[name] = f"{name}: {error.cause}"
    except StoreError as error:
        if isinstance(error.__cause__, OSError):  # the local cache is a store too
            session.raise_if_cache_fault(error)
        plan.notes[name] = error.summary
        log.warn(with_fix(plan.notes[name], error))
    except Exception as error:  # other people's formats and libraries can raise anything
        fault = error if isinstance(error, FaCacheError | OSError) else FaCacheError(repr(error))
        session.raise_if_cache_fault(fault)
        what = f"{request.package} {request.source.label}"
        plan.notes[name] = f"rejected {what} from {name}: {describe_error(fault)}"
        log.warn(with_fix(plan.notes[name], fault))


def _ask(importer: Importer, plan: Plan, session: Session) -> Offer:
    """What `importer` offers of the missing pieces. The plan notes why it offers no more."""
    name, offer = importer.name, Offer()
    if plan.missing and "source" not in plan.notes:
        with surviving_faults(importer, plan, session):
            offer = importer.offer(plan.missing, plan.request)
    if offer.pieces and session.keys:
        plan.notes[name] = f"{name} was not asked: it has no signatures, and trusted-keys is set"
        return Offer()
    if offer.why_not_the_rest:
        plan.notes[name] = f"{name}: {offer.why_not_the_rest}"
    return offer


def ask_each(plan: Plan, session: Session) -> Iterator[tuple[Importer, Offer]]:
    """Yields each importer with its offer, for what is missing by the time that it is asked."""
    waiting = list(plan.request.importers) if plan.missing else []
    while waiting:
        offer = _ask(importer := waiting.pop(0), plan, session)
        waiting[:0] = offer.then
        yield importer, offer


def record(offer: Offer, importer: Importer, plan: Plan) -> None:
    """Adds an offer to the plan: as hits if it is certain, and else as a note."""
    if offer.is_certain:
        plan.offered |= dict.fromkeys(offer.pieces, importer.name)
    elif offer.pieces:
        plan.may_be_imported.update(offer.pieces)
        plan.notes[f"{importer.name} may serve"] = (
            f"a build would try {importer.name} before compiling"
        )
