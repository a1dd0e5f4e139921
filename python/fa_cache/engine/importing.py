"""Turns what an importer has into pieces of the local cache."""

from __future__ import annotations

from fa_cache.lookup.plan import Plan
from fa_cache.model.request import Importer
from fa_cache.session import Session
from fa_cache.stores.base import AbsentError, StoreError
from fa_cache.util import files, log
from fa_cache.util.errors import FaCacheError, describe_error


def import_missing(importer: Importer, plan: Plan, session: Session) -> bool:
    """Caches those of the missing pieces that `importer` has, and says whether it had any.

    They are not hits yet: whether they run on this host is for the next search to say.
    """
    from fa_cache.compile.pack import pack_imported

    name, request, imported = importer.name, plan.request, False
    if not importer.can_serve(request):
        return False
    if session.keys:
        plan.notes[name] = f"{name} was not asked: it has no signatures, and trusted-keys is set"
        return False
    try:
        with files.temporary(session.local.scratch) as scratch:
            scratch.mkdir()
            for each in importer.unpack(request, plan.missing, scratch):
                pack_imported(request, each, importer.kind, session.local)
                imported = plan.cache_grew = True
    except AbsentError as error:
        plan.notes[name] = f"{name}: {error.cause}"
    except StoreError as error:
        plan.notes[name] = f"outage of {error.cause}"
        log.warn(plan.notes[name])
    except (FaCacheError, OSError) as error:
        what = f"{request.package} {request.source.label}"
        plan.notes[name] = f"rejected {what} from {name}: {describe_error(error)}"
        log.warn(plan.notes[name])
    return imported
