"""Settings that are written down for a later run, with no secret in them."""

from __future__ import annotations

from collections.abc import Sequence

from fa_cache.config.settings import Settings, variable
from fa_cache.util import log
from fa_cache.util.redaction import printable


def kept_settings(settings: Settings, names: Sequence[str], where: str) -> dict[str, str]:
    """Those of `names` that the user chose, as text. `where` is where to set a secret instead."""

    def public(name: str, places: Sequence[str]) -> list[str]:
        found = [place for place in places if printable(place) == place]
        if len(found) < len(places):
            log.warn(f"a secret in {name} is not kept: set {variable(name)} {where}")
        return found

    kept = {name: settings.spell(name) for name in names if name in settings.origins}
    if settings.mode in ("auto", "rebuild"):  # so that a settings file can still forbid compiles
        kept.pop("mode", None)
    for name, places in (("stores", settings.stores), ("prebuilt", settings.prebuilt)):
        if name in kept:
            kept[name] = ",".join(public(name, places)) or "none"
    return {name: text for name, text in kept.items() if public(name, [text])}
