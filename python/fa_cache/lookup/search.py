"""Finds each piece of a request: by revision first, which needs no source, then by content."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from fa_cache.lookup import offers
from fa_cache.lookup.plan import INSTALLED, LOCAL, TARBALL, Candidate, Plan
from fa_cache.model import keys, match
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


class InstallFolder(Protocol):
    """A folder that was filled before."""

    def manifests(self) -> list[Manifest]:
        """The manifests of the pieces that were put there."""

    def held(self, piece: Piece) -> Manifest | None:
        """The manifest of what is there for `piece`, if no file of it has been touched."""


class Search:
    """Fills a plan's hits. It reads manifests, and the source if it must, but never a piece.

    If a hit then turns out to be damaged, `reject` it and `run` again for the next best.
    """

    def __init__(
        self, plan: Plan, session: Session, installed: InstallFolder | None = None
    ) -> None:
        self.plan = plan
        self._request, self._session, self._installed = plan.request, session, installed
        self._listed: dict[tuple[str, str], list[Manifest]] = {}  # by store and index: asked once
        self._damaged: set[tuple[str, Blob]] = set()  # by store
        self._seen: list[tuple[Catalog, list[Manifest]]] = []  # this run's listings, best first
        self._judged = 0  # how many of those, since none can be before the pieces are known
        self._source_failed = False
        self._preferred: list[Piece] = []  # the plan's pieces, if it has switched to a fallback

    def run(self) -> dict[Piece, Candidate]:
        """Looks for every piece that has no hit yet, and returns the new hits."""
        if self._preferred and self.plan.missing:  # one of the fallback's hits was rejected
            self.plan.switch_to(Plan(self._request, self._preferred))
            self._preferred = []
        before = {hit.form: hit for hit in self.plan.hits.values()}
        self._seen, self._judged = [], 0
        try:
            self._look_everywhere()
        except FaCacheError as error:
            self._go_on_without_source(error)
        return {p: hit for p, hit in self.plan.hits.items() if before.get(hit.form) != hit}

    def reject(self, piece: Piece, reason: str) -> None:
        """Takes back a hit whose tarball could not be used."""
        hit = self.plan.hits.pop(piece)
        fault = match.Mismatch(TARBALL, f"it was rejected: {reason}")
        self._damaged.add((hit.store, hit.manifest.blob))
        self.plan.rejected.setdefault(piece, []).append(replace(hit, mismatches=(fault,)))

    def _look_everywhere(self) -> None:
        source, local = self._request.source, self._session.local.catalog
        by_revision = [str(source.revision)] if source.revision else []
        # All that is on this machine comes first, so that a warm cache makes no request.
        self._learn_pieces(self._installed.manifests() if self._installed else ())
        self._choose_installed(self.plan)
        self._choose_from_seen()
        self._look_in(local, by_revision)
        if source.at_hand():
            self._look_by_content_in(local)
        for catalog in self._session.after_local:
            self._look_in(catalog, by_revision)
        for catalog in (local, *self._session.after_local):
            self._look_by_content_in(catalog)
        if not self._source_failed and (fallback := self.plan.forced_fallback()):
            self.plan.switch_to(self._filled(fallback))
        for catalog in self._session.remotes:
            self._note_why_empty(catalog)

    @property
    def _is_done(self) -> bool:
        return bool(self.plan.pieces) and not self.plan.missing

    def _choose_installed(self, plan: Plan) -> None:
        for piece in plan.missing:
            if self._installed and (held := self._installed.held(piece)):
                candidate = plan.judge(piece.forms, held, INSTALLED, self._session)
                if not candidate.mismatches:
                    plan.hits[piece] = candidate

    def _choose_from_seen(self) -> None:
        """Takes hits from the new listings. Switches to the plan's fallback if all of that hits."""
        while self.plan.pieces and self._judged < len(self._seen):
            self._choose(self.plan, *self._seen[self._judged])
            self._judged += 1
        # A shard cannot tell whether the other shards' pieces would fit its fallback.
        fallback = None if self._request.is_partial else self._fallback()
        if fallback and not self._filled(fallback).missing:
            self._preferred = self.plan.pieces
            self.plan.switch_to(fallback)

    def _fallback(self) -> Plan | None:
        return self.plan.fallback([piece.label for piece in self.plan.missing])

    def _filled(self, plan: Plan) -> Plan:
        """`plan`, given its hits among all that this run has seen."""
        self._choose_installed(plan)
        for catalog, ranked in self._seen:
            self._choose(plan, catalog, ranked)
        return plan

    def _learn_pieces(self, manifests: Sequence[Manifest]) -> None:
        """Lists the pieces without the source, if a manifest of this revision has its facts."""
        for manifest in manifests:
            is_news = not self.plan.pieces and not self._session.why_untrusted(manifest)
            if is_news and self._request.is_of_this_revision(manifest, {}):
                self.plan.learn_pieces(manifest.source.facts)

    def _missing_forms(self) -> list[Piece]:
        fallback = self._fallback()
        missing = self.plan.missing + (fallback.missing if fallback else [])
        return [form for piece in missing for form in piece.forms]

    def _start_again(self) -> None:
        """Lists the pieces by the source's own facts, which overrule those of any manifest."""
        plan = self.plan
        plan.learn_pieces(self._request.facts())
        plan.hits = {piece: hit for piece, hit in plan.hits.items() if piece in plan.pieces}
        self._judged = 0

    def _read_source(self) -> None:
        """Learns the pieces, and the content of each missing one. This may fetch the source."""
        plan, request = self.plan, self._request
        if not plan.pieces or plan.source_facts != keys.of_the_source(request.facts()):
            self._start_again()
        if unknown := [form for form in self._missing_forms() if form not in plan.contents]:
            plan.contents |= {form: request.content(form) for form in unknown}
            self._choose_installed(plan)
        self._choose_from_seen()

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
        self._seen.append((catalog, ranked))
        self._choose_from_seen()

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

    def _choose(self, plan: Plan, catalog: Catalog, ranked: Sequence[Manifest]) -> None:
        """Gives each missing piece the first of `ranked` that can serve it."""
        if not self._session.is_up(catalog):
            return
        store = self._name(catalog)
        for piece in plan.missing:
            for manifest in filter(piece.is_candidate, ranked):
                judged = plan.judge(piece.forms, manifest, store, self._session)
                candidate = replace(judged, catalog=catalog)
                if candidate.mismatches:
                    plan.rejected.setdefault(piece, []).append(candidate)
                elif (store, manifest.blob) not in self._damaged:
                    plan.hits[piece] = candidate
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
    for importer, offer in offers.ask_each(plan, session):
        offers.record(offer, importer, plan)
    return plan
