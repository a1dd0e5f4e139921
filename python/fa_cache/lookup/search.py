"""Finds each piece of a request: by revision first, which needs no source, then by content."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from fa_cache.lookup import offers
from fa_cache.lookup.plan import INSTALLED, LOCAL, TARBALL, Candidate, Plan
from fa_cache.model import match
from fa_cache.model.manifest import Blob, Manifest
from fa_cache.model.piece import Piece
from fa_cache.model.request import Request
from fa_cache.session import Session
from fa_cache.stores.base import AbsentError, StoreError
from fa_cache.stores.catalog import Catalog
from fa_cache.stores.listing import Listing
from fa_cache.util import log
from fa_cache.util.errors import FaCacheError, MissError, UsageError, with_fix
from fa_cache.util.parallel import in_parallel


class Installed(Protocol):
    """A folder that was filled before."""

    def manifests(self) -> list[Manifest]:
        """Those of the pieces that were put there."""

    def held(self, piece: Piece) -> Manifest | None:
        """The manifest of what is there for `piece`, if no file of it has been touched."""


class Search:
    """Fills a plan's hits. It reads manifests, and the source if it must, but never a piece.

    If a hit then turns out to be damaged, `reject` it and `run` again for the next best.
    """

    def __init__(self, plan: Plan, session: Session, installed: Installed | None = None) -> None:
        self.plan = plan
        self._request, self._session, self._installed = plan.request, session, installed
        self._listed: dict[tuple[str, str], list[Manifest]] = {}  # by store and index: asked once
        self._damaged: set[tuple[str, Blob]] = set()  # by store
        # What stores listed before the pieces were known.
        self._listed_too_early: list[tuple[Catalog, list[Manifest]]] = []
        self._source_failed = False
        # The one form in which some pieces will do.
        self._required_forms = {piece: plan.form(piece) for piece in plan.fallen_back}

    def run(self) -> dict[Piece, Candidate]:
        """Looks for every piece that has no hit yet, and returns the new hits."""
        before = dict(self.plan.hits)
        self._look()
        for piece, hit in list(self.plan.hits.items()):
            if piece.fallback_needs and hit.form is piece.fallback:
                self._settle_fallback(piece, hit)
        return {piece: hit for piece, hit in self.plan.hits.items() if before.get(piece) != hit}

    def reject(self, piece: Piece, reason: str) -> None:
        """Takes back a hit whose tarball could not be used."""
        hit = self.plan.hits.pop(piece)
        fault = match.Mismatch(TARBALL, f"it was rejected: {reason}")
        self._damaged.add((hit.store, hit.manifest.blob))
        self.plan.rejected.setdefault(piece, []).append(replace(hit, mismatches=(fault,)))

    def _look(self) -> None:
        try:
            self._look_everywhere()
        except FaCacheError as error:
            self._go_on_without_source(error)

    def _settle_fallback(self, piece: Piece, hit: Candidate) -> None:
        """Makes sure that `hit`, a fallback that works only beside others, does not stay alone.

        It is replaced by `piece` itself, or else joined by those others, or else taken back.
        """
        plan = self.plan
        if self._source_failed and plan.missing:
            return
        if plan.fallback_works(piece, are_the_rest_fallbacks=self._are_others_cached(piece, hit)):
            return
        self._required_forms[piece] = piece
        del plan.hits[piece]
        self._look()
        if piece in plan.hits:
            return
        needed = {
            p: p.fallback for p in plan.pieces if p.fallback and p.label in piece.fallback_needs
        }
        as_it_was, required = dict(plan.hits), self._required_forms
        self._required_forms = required | needed
        self._set_hits(
            {p: found for p, found in as_it_was.items() if p not in needed} | {piece: hit}
        )
        self._look()
        if not needed.keys() <= plan.hits.keys() or not plan.fallback_works(piece):
            self._required_forms = required
            self._set_hits(as_it_was)
            alone = match.Mismatch(match.FORM, piece.fallback_flaw)
            plan.rejected.setdefault(piece, []).append(replace(hit, mismatches=(alone,)))

    def _are_others_cached(self, piece: Piece, hit: Candidate) -> bool:
        """Whether the fallbacks that `hit` needs, of pieces that are not this shard's, exist."""
        if not (labels := piece.fallback_needs - {each.label for each in self.plan.pieces}):
            return True
        every = self._request.all_pieces(hit.manifest.source.facts)
        others = Plan(
            self._request, [p.fallback for p in every if p.fallback and p.label in labels]
        )
        Search(others, self._session).run()
        return not others.missing

    def _set_hits(self, hits: dict[Piece, Candidate]) -> None:
        self.plan.hits.clear()
        self.plan.hits.update(hits)

    def _judge(self, piece: Piece, manifest: Manifest, store: str) -> Candidate:
        forms = [self._required_forms[piece]] if piece in self._required_forms else piece.forms
        return self.plan.judge(forms, manifest, store, self._session)

    def _look_everywhere(self) -> None:
        source, local = self._request.source, self._session.local.catalog
        by_revision = [str(source.revision)] if source.revision else []
        # All that is on this machine comes first, so that a warm cache makes no request.
        self._keep_installed()
        self._look_in(local, by_revision)
        if source.at_hand():
            self._look_by_content_in(local)
        for catalog in self._session.after_local:
            self._look_in(catalog, by_revision)
        for catalog in (local, *self._session.after_local):
            self._look_by_content_in(catalog)
        for catalog in self._session.remotes:
            self._note_why_empty(catalog)

    @property
    def _is_done(self) -> bool:
        return bool(self.plan.pieces) and not self.plan.missing

    def _keep_installed(self) -> None:
        if self._installed:
            self._learn_pieces(self._installed.manifests())
            for piece in self.plan.missing:
                held = self._installed.held(piece)
                if held and not (candidate := self._judge(piece, held, INSTALLED)).mismatches:
                    self.plan.hits[piece] = candidate

    def _learn_pieces(self, manifests: Sequence[Manifest]) -> None:
        """Lists the pieces without the source, if a manifest of this revision has its facts."""
        revision = self._request.source.revision
        for manifest in manifests:
            ours = revision and manifest.source.revision == revision
            if not self.plan.pieces and ours and not self._session.why_untrusted(manifest):
                self.plan.pieces = self._request.pieces(manifest.source.facts)

    def _missing_forms(self) -> list[Piece]:
        return [form for piece in self.plan.missing for form in piece.forms]

    def _read_source(self) -> None:
        """Learns the pieces, and the content of each missing one. This may fetch the source."""
        plan, request = self.plan, self._request
        plan.pieces = plan.pieces or request.pieces(request.facts())
        while self._listed_too_early:
            self._choose(*self._listed_too_early.pop(0))
        if unknown := [form for form in self._missing_forms() if form not in plan.contents]:
            plan.contents |= {form: request.content(form) for form in unknown}
            self._keep_installed()

    def _go_on_without_source(self, error: FaCacheError) -> None:
        """Raises `error` if a compile would need the source anyway, and else makes it a miss."""
        if self._session.settings.mode != "require" or isinstance(error, UsageError):
            raise error
        self._session.raise_if_cache_fault(error)
        if not self.plan.pieces:
            nothing = f"nothing is cached for {self._request.package} {self._request.source.label}"
            raise MissError(f"{nothing}, and {error.cause}", error.fix) from None
        self.plan.notes["source"] = f"no match by content was tried: {error.cause}"
        self._source_failed = True

    def _look_by_content_in(self, catalog: Catalog) -> None:
        if not self._is_done and not self._source_failed:
            self._read_source()
            contents = filter(None, map(self.plan.contents.get, self._missing_forms()))
            self._look_in(catalog, sorted({content.index for content in contents}))

    def _look_in(self, catalog: Catalog, indexes: Sequence[str]) -> None:
        if self._is_done or not self._session.is_up(catalog):
            return
        new = [index for index in indexes if (catalog.url, index) not in self._listed]
        listings = in_parallel(lambda index: self._read_index(catalog, index), new)
        for index, listing in zip(new, listings, strict=True):
            self._report_unreadable(catalog, listing)
            self._listed[catalog.url, index] = list(listing.manifests.values())
        listed = {each.id: each for index in indexes for each in self._listed[catalog.url, index]}
        ranked = sorted(listed.values(), key=lambda m: match.preference(m, self._request.host))
        self._learn_pieces(ranked)
        if self.plan.pieces:
            self._choose(catalog, ranked)
        else:
            self._listed_too_early.append((catalog, ranked))

    def _read_index(self, catalog: Catalog, index: str) -> Listing:
        with self._session.surviving_outage(catalog):
            try:
                return catalog.find(f"{self._request.package}/{index}")
            except AbsentError as error:
                if error.forbidden:
                    self.plan.notes[catalog.url] = (
                        f"{catalog.url} answered 403: it has no such pieces, "
                        "or you lack the permissions to read them"
                    )
        return Listing()

    def _report_unreadable(self, catalog: Catalog, listing: Listing) -> None:
        """Warns of the manifests that cannot be served, and deletes damaged local ones."""
        store = self._name(catalog)
        if listing.later and f"{store} later" not in self.plan.notes:
            self.plan.notes[f"{store} later"] = f"{store}: {listing.describe_later()}"
            log.warn(self.plan.notes[f"{store} later"])
        for name, error in listing.faults.items():
            self.plan.notes[name] = f"{store}: {error.cause}"
            log.warn(with_fix(f"{store}: {error.cause}; skipping it", error))
            if store == LOCAL:
                with suppress(StoreError):
                    catalog.store.delete(name)

    def _choose(self, catalog: Catalog, ranked: Sequence[Manifest]) -> None:
        """Gives each missing piece the first of `ranked` that can serve it."""
        if not self._session.is_up(catalog):
            return
        store = self._name(catalog)
        for piece in self.plan.missing:
            for manifest in filter(piece.is_candidate, ranked):
                candidate = replace(self._judge(piece, manifest, store), catalog=catalog)
                if candidate.mismatches:
                    if (
                        piece not in self._required_forms
                    ):  # or else its form may be all that is wrong
                        self.plan.rejected.setdefault(piece, []).append(candidate)
                elif (store, manifest.blob) not in self._damaged:
                    self.plan.hits[piece] = candidate
                    break

    def _note_why_empty(self, catalog: Catalog) -> None:
        """After a miss, checks that a store exists and is not in a newer format."""
        if self._is_done or not self._session.is_up(catalog):
            return
        if catalog.is_missing_folder:
            self.plan.notes[catalog.url] = f"the store {catalog.url} does not exist"
        else:
            with self._session.surviving_outage(catalog):
                catalog.check_format()

    def _name(self, catalog: Catalog) -> str:
        return LOCAL if catalog == self._session.local.catalog else catalog.url


def find(request: Request, session: Session) -> Plan:
    """Says where each piece of `request` is or can be imported from, or why it is nowhere."""
    plan, local = Plan(request), session.local
    search = Search(plan, session)
    while lost := [
        piece
        for piece, hit in search.run().items()
        if hit.store == LOCAL and not local.blob_path(hit.manifest.blob).is_file()
    ]:
        for piece in lost:
            search.reject(piece, "its tarball is missing")
    for importer in request.importers if plan.missing else ():
        offers.record(offers.ask(importer, plan, session), importer, plan)
    if plan.offered:
        search.run()  # what is imported may need other forms of the rest
    return plan
