"""Finds each piece of a request: by revision first, which needs no source, then by content."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from fa_cache.engine.tree import Tree
from fa_cache.model import match
from fa_cache.model.manifest import Content, Manifest, NewerFormatError, Origin
from fa_cache.model.request import Piece, Request
from fa_cache.session import Session
from fa_cache.stores.base import AbsentError, StoreError
from fa_cache.stores.catalog import Catalog, Listing
from fa_cache.util import console
from fa_cache.util.errors import (
    DamagedError,
    FaCacheError,
    MissError,
    UsageError,
    describe_os_error,
)
from fa_cache.util.parallel import in_parallel

LOCAL = "the local cache"
INSTALLED = "the build folder"
Advance = Callable[[int], None]  # is told of each chunk of a download


@dataclass(frozen=True)
class Candidate:
    manifest: Manifest
    store: str
    mismatches: tuple[match.Mismatch, ...] = ()


@dataclass
class Plan:
    """What was found for a request."""

    request: Request
    pieces: list[Piece] = field(default_factory=list)
    hits: dict[Piece, Candidate] = field(default_factory=dict)
    built: dict[Piece, Manifest | None] = field(default_factory=dict)  # None: it is not cached
    rejected: dict[Piece, list[Candidate]] = field(default_factory=dict)
    contents: dict[Piece, Content | None] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)  # why a store, or the source, was no help
    cache_grew: bool = False  # by a download or a spare

    @property
    def manifests(self) -> list[Manifest]:
        return [*(hit.manifest for hit in self.hits.values()), *filter(None, self.built.values())]

    @property
    def missing(self) -> list[Piece]:
        return [
            piece for piece in self.pieces if piece not in self.hits and piece not in self.built
        ]


class _Resolver:
    def __init__(self, request: Request, session: Session, tree: Tree | None) -> None:
        self.request, self.session, self.tree = request, session, tree
        self.plan = Plan(request)
        self.lock = threading.Lock()
        self.undecided: list[tuple[Catalog, list[Manifest]]] = []  # found before the pieces were

    def name(self, catalog: Catalog) -> str:
        return LOCAL if catalog == self.session.local.catalog else catalog.url

    def pending(self) -> bool:
        return not self.plan.pieces or bool(self.plan.missing)

    def learn_pieces(self, manifests: Sequence[Manifest]) -> None:
        """A manifest of this very revision knows what the source would have told us."""
        for manifest in manifests:
            ours = (
                manifest.source.revision
                and manifest.source.revision == self.request.source.revision
            )
            if not self.plan.pieces and ours and not self.session.distrust(manifest):
                self.plan.pieces = self.request.pieces(manifest.source.facts) or []

    @contextmanager
    def guard(self, catalog: Catalog) -> Iterator[None]:
        """Turns a store's failure into one warning, after which the store is left alone."""
        try:
            yield
        except (StoreError, NewerFormatError) as error:
            with self.lock:
                if catalog.url not in self.session.outages:
                    what = "outage of " if isinstance(error, StoreError) else ""
                    self.session.outages[catalog.url] = f"{what}{error.cause}"
                    console.warn(f"{what}{error.cause}; going on without it" + _hint(error))

    def find(self, catalog: Catalog, index: str) -> Listing:
        if catalog.url not in self.session.outages:
            with self.guard(catalog):
                try:
                    return catalog.find(f"{self.request.package}/{index}")
                except AbsentError as error:
                    if error.forbidden:
                        self.plan.notes[catalog.url] = (
                            f"{catalog.url} answered 403: it has no such pieces, "
                            "or you lack the permissions to read them"
                        )
        return Listing()

    def search(self, catalog: Catalog, indexes: Sequence[str]) -> None:
        found: dict[str, Manifest] = {}
        for listing in in_parallel(lambda index: self.find(catalog, index), indexes):
            found |= listing.manifests
            for name, error in listing.faults.items():
                self.plan.notes[name] = f"{self.name(catalog)}: {error.cause}"
                console.warn(f"{self.name(catalog)}: {error.cause}; skipping it" + _hint(error))
                if self.name(catalog) == LOCAL and not isinstance(error, NewerFormatError):
                    with suppress(StoreError):
                        catalog.store.delete(name)
        ranked = sorted(found.values(), key=lambda each: match.preference(each, self.request.host))
        self.learn_pieces(ranked)
        if self.plan.pieces:
            self.choose(catalog, ranked)
        else:
            self.undecided.append((catalog, ranked))

    def choose(self, catalog: Catalog, ranked: Sequence[Manifest]) -> None:
        offers = [
            (piece, self.usable(piece, ranked, self.name(catalog))) for piece in self.plan.missing
        ]
        self.take_all(catalog, [(piece, usable) for piece, usable in offers if usable])

    def usable(self, piece: Piece, manifests: Sequence[Manifest], store: str) -> list[Manifest]:
        usable = []
        for manifest in (each for each in manifests if each.name == piece.name):
            found = judge(self.plan, self.session, piece, manifest)
            if found:
                self.reject(piece, Candidate(manifest, store, found))
            elif not self.failed_before(piece, manifest, store):
                usable.append(manifest)
        return usable

    def reject(self, piece: Piece, candidate: Candidate) -> None:
        self.plan.rejected.setdefault(piece, []).append(candidate)

    def failed_before(self, piece: Piece, manifest: Manifest, store: str) -> bool:
        return any(
            (old.store, old.manifest.blob, old.mismatches[0].field)
            == (store, manifest.blob, "tarball")
            for old in self.plan.rejected.get(piece, ())
        )

    def take_all(self, catalog: Catalog, offers: Sequence[tuple[Piece, list[Manifest]]]) -> None:
        total, done = sum(usable[0].blob.size for _, usable in offers), 0

        def take_first(
            offer: tuple[Piece, list[Manifest]], show: Callable[[int, int], None]
        ) -> None:
            def advance(count: int) -> None:
                nonlocal done
                done += count
                show(done, total)

            for manifest in offer[1]:
                if offer[0] not in self.plan.hits and catalog.url not in self.session.outages:
                    with self.guard(catalog):
                        self.take(catalog, offer[0], manifest, advance)

        if self.tree and offers and self.name(catalog) != LOCAL:
            what = f"{console.plural(len(offers), 'piece')}, {console.size(total)}"
            console.say(f"downloading {what}, from {catalog.url}")
            with console.progress("downloading", in_bytes=True) as show:
                in_parallel(lambda offer: take_first(offer, show), offers)
        else:
            in_parallel(lambda offer: take_first(offer, lambda _done, _total: None), offers)

    def take(self, catalog: Catalog, piece: Piece, manifest: Manifest, advance: Advance) -> None:
        local, store = self.session.local, self.name(catalog)
        try:
            if self.tree:
                self.tree.stage(piece, manifest, partial(self.bring, catalog, manifest, advance))
            elif store == LOCAL and not local.blob_path(manifest.blob).is_file():
                return
        except (DamagedError, AbsentError, OSError) as error:
            reason = describe_os_error(error) if isinstance(error, OSError) else error.cause
            hint = "" if isinstance(error, OSError) else _hint(error)
            console.warn(f"rejected {piece.label} from {store}: {reason}{hint}")
            fault = match.Mismatch("tarball", f"it was rejected: {reason}")
            self.reject(piece, Candidate(manifest, store, (fault,)))
            if store == LOCAL and not local.blob_path(manifest.blob).exists():
                self.remember(lambda: local.forget(manifest))
            return
        self.plan.hits[piece] = Candidate(manifest, store)
        revision = self.request.source.revision
        if self.tree and revision and manifest.source.revision != revision:
            self.remember(lambda: self.record_revision(manifest))

    def bring(
        self, catalog: Catalog, manifest: Manifest, advance: Advance, folder: Path | None
    ) -> None:
        """Has the local cache hold the piece, and unpacks it into `folder`."""
        local, blob = self.session.local, manifest.blob
        if self.name(catalog) != LOCAL:
            local.download(catalog.store, blob, folder, advance)
            self.remember(lambda: local.add(manifest))
            self.plan.cache_grew = True
        elif folder and not local.take_spare(blob, folder):
            local.verified(blob, folder)
            if local.spares.wanted(blob):
                self.plan.cache_grew = True
        else:
            local.touch(blob)

    def record_revision(self, manifest: Manifest) -> None:
        """A hit by content is filed under this revision too, so the next one needs no source."""
        local, source = self.session.local, self.request.source
        if not source.edited():
            facts = {**manifest.source.facts, **self.request.facts()}
            origin = Origin(source.revision, manifest.source.content, facts)
            built = local.ownership(manifest) == "built"
            local.add(replace(manifest.unsigned, source=origin), "built" if built else "derived")

    def remember(self, write: Callable[[], None]) -> None:
        try:
            write()
        except (StoreError, OSError) as error:
            console.warn(f"cannot update the local cache: {error}")

    def content_indexes(self) -> list[str]:
        """This is the step that needs the source."""
        plan, request = self.plan, self.request
        plan.pieces = plan.pieces or request.pieces(request.facts()) or []
        while self.undecided:
            self.choose(*self.undecided.pop(0))
        for piece in plan.missing:
            if piece not in plan.contents:
                plan.contents[piece] = request.content(piece)
        return sorted(
            {content.index for piece in plan.missing if (content := plan.contents[piece])}
        )

    def keep_installed(self, tree: Tree) -> None:
        self.learn_pieces(tree.manifests())
        for piece in self.plan.missing:
            held = tree.held(piece)
            if held and not judge(self.plan, self.session, piece, held):
                self.plan.hits[piece] = Candidate(held, INSTALLED)

    def run(self, trust_tree: bool) -> Plan:
        source, local = self.request.source, self.session.local.catalog
        revision = [source.revision] if source.revision else []
        if self.tree and trust_tree:
            self.keep_installed(self.tree)
        # All that is on this machine comes first, so that a warm cache makes no request.
        if self.pending():
            self.search(local, revision)
        searched_local_content = self.pending() and source.at_hand()
        if searched_local_content:
            indexes = self.content_indexes()
            if self.tree and trust_tree:
                self.keep_installed(self.tree)
            self.search(local, indexes)
        for catalog in self.session.remotes:
            if self.pending():
                self.search(catalog, revision)
        for catalog in (*(() if searched_local_content else (local,)), *self.session.remotes):
            if self.pending():
                self.search(catalog, self.content_indexes())
        for catalog in self.session.remotes:
            if self.pending() and catalog.is_missing_folder:
                self.plan.notes[catalog.url] = f"the store {catalog.url} does not exist"
            elif self.pending() and catalog.url not in self.session.outages:
                with self.guard(catalog):
                    catalog.check_format()
        return self.plan


def _hint(error: FaCacheError) -> str:
    return f" ({error.fix})" if error.fix else ""


def judge(
    plan: Plan, session: Session, piece: Piece, manifest: Manifest
) -> tuple[match.Mismatch, ...]:
    """Every reason not to serve `piece` with `manifest`."""
    request = plan.request
    found = list(match.source_mismatch(manifest, request.source.revision, plan.contents.get(piece)))
    found += match.mismatches(manifest, piece, request.host)
    if not found and (why := session.distrust(manifest)):
        found.append(match.Mismatch("signature", why))
    return tuple(found)


def resolve(
    request: Request,
    session: Session,
    tree: Tree | None = None,
    *,
    may_compile: bool = False,
    trust_tree: bool = False,
    only: Sequence[Piece] = (),
) -> Plan:
    """Looks for every piece. With a `tree`, a hit is downloaded, verified and staged there.

    With `trust_tree`, what the tree already holds is a hit even if the cache has lost it.
    """
    resolver = _Resolver(request, session, tree)
    resolver.plan.pieces = list(only)
    try:
        return resolver.run(trust_tree)
    except FaCacheError as error:  # the source cannot be had
        if may_compile or isinstance(error, UsageError):
            raise
        if not resolver.plan.pieces:
            nothing = f"nothing is cached for {request.package} {request.source.label}"
            raise MissError(f"{nothing}, and {error.cause}", error.fix) from None
        resolver.plan.notes["source"] = f"no match by content was tried: {error.cause}"
        return resolver.plan


def plan_without_cache(request: Request) -> Plan:
    return Plan(request, request.pieces(request.facts()) or [])
