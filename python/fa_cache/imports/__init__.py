"""Binaries that someone else built, in formats that are not ours.

The engine asks through `Importer`, the interface in model/request.py. A recipe gives its request
the importers that can serve it: a foreign store from here, or its own, made of the parts here.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

from fa_cache.model.manifest import Manifest
from fa_cache.model.request import Importer
from fa_cache.session import Session
from fa_cache.stores.base import Store

if TYPE_CHECKING:
    from fa_cache.upkeep.publish import Outcome


class ForeignStore(Importer, Protocol):
    """A store in another project's format: an importer that can be published to as well.

    What comes from it is used only while such a store is named.
    """

    def publish(
        self, manifests: Sequence[Manifest], session: Session, *, dry_run: bool, force: bool
    ) -> list[Outcome]:
        """Sends those of the local cache's `manifests` that the format has a place for."""


def _paddle(store: Store) -> ForeignStore:
    from fa_cache.imports.paddle import PaddleStore

    return PaddleStore(store)


# By the prefix that names each in the `stores` setting, which is one of its FOREIGN_FORMATS.
FORMATS: dict[str, Callable[[Store], ForeignStore]] = {"paddle": _paddle}


def open_foreign(format_name: str, store: Store) -> ForeignStore:
    return FORMATS[format_name](store)
