"""Turns what an importer has into pieces of the local cache."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from fa_cache.compile.pack import pack_imported
from fa_cache.lookup import offers
from fa_cache.lookup.plan import Plan
from fa_cache.model.piece import Piece
from fa_cache.model.request import Importer
from fa_cache.session import Session
from fa_cache.util import files


def cache_imports(
    importer: Importer,
    pieces: Sequence[Piece],
    first: Mapping[Piece, Path],
    plan: Plan,
    session: Session,
) -> None:
    """Caches those of `pieces` that `importer` has.

    They are not hits yet: whether they run on this host is for the next search to say.
    """
    with (
        offers.surviving_faults(importer, plan, session),
        files.temporary(session.local.scratch) as scratch,
    ):
        scratch.mkdir()
        for imported in importer.unpack(pieces, plan.request, scratch, first):
            pack_imported(plan.request, imported, session.local)
            plan.cache_grew = True
