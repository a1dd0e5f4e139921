"""The `prebuilt` setting: importers that take the kernels out of someone else's package."""

from __future__ import annotations

from fa_cache.config.values import CONDA_FORGE, PINNED, UPSTREAM
from fa_cache.model.request import Importer
from fa_cache.recipes.flash_attention.prebuilt.channel_index import ChannelIndex
from fa_cache.recipes.flash_attention.prebuilt.conda_forge import Pinned
from fa_cache.recipes.flash_attention.prebuilt.named import Named
from fa_cache.recipes.flash_attention.prebuilt.upstream import Upstream, UpstreamHint
from fa_cache.session import Session


def importers(session: Session) -> list[Importer]:
    """An importer for each item of the setting."""
    places = session.settings.prebuilt
    by_word: dict[str, Importer] = {
        PINNED: Pinned(session),
        CONDA_FORGE: ChannelIndex(session),
        UPSTREAM: Upstream(session),
    }
    hint = [UpstreamHint(session)] if places and UPSTREAM not in places else []
    return [*(by_word.get(place) or Named(session, place) for place in places), *hint]
