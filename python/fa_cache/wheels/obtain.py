"""The main job for a wheel: from cached pieces, or else upstream's own, or else from new pieces."""

from __future__ import annotations

from pathlib import Path

from fa_cache.engine import provide
from fa_cache.engine.tree import open_tree
from fa_cache.lookup.plan import Plan
from fa_cache.recipes.base import PackageRequest
from fa_cache.session import Session
from fa_cache.util import files
from fa_cache.wheels import upstream
from fa_cache.wheels.assemble import assemble

_ADVICE = "--upstream-wheels would first try the wheel that upstream may have for this environment"


def obtain_wheel(
    request: PackageRequest, session: Session, out: Path, *, stays_here: bool = False
) -> tuple[Path, Plan]:
    """Puts the wheel for the request's interpreter in the folder `out`, and returns its path.

    One that `stays_here` is about to be installed, so it may name this machine's folders.
    """
    interpreter, settings = request.interpreter, session.settings
    assert interpreter
    with files.temporary(session.local.scratch) as root:
        with open_tree(root) as tree:
            plan = provide.gather(request, session, tree)
            ask = plan.missing and settings.upstream_wheels and settings.mode in ("auto", "require")
            if ask and (theirs := upstream.try_wheel(request, interpreter, session, out)):
                plan.notes["wheel"] = "upstream's wheel"
                return theirs, plan
            provide.import_missing(plan, session, tree)
            provide.announce(plan, session, "" if settings.upstream_wheels else _ADVICE)
            provide.compile_missing(plan, session, tree)
            provide.install(plan, session, tree, stays_here=stays_here)
        path = assemble(
            root, request.wheel, interpreter, request.host, out, compress=not stays_here
        )
        return path, plan
