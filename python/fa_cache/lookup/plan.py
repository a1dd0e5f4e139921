"""What is known about a request so far: which pieces hit, which were built, and why not others."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, NamedTuple

from fa_cache.model import keys, match
from fa_cache.model.manifest import Content, Manifest
from fa_cache.model.observations import Observed
from fa_cache.model.piece import Piece
from fa_cache.model.request import Facts, Request
from fa_cache.session import Session
from fa_cache.stores.catalog import Catalog
from fa_cache.target.budget import Budget, job_budget
from fa_cache.util import files

PieceOrigin = Literal["local", "store", "import", "compiler"]

# What messages call the two places that are not stores.
LOCAL = "the local cache"
INSTALLED = "the build folder"
# The field of a mismatch that is a fault of the piece's file, not of its manifest.
TARBALL = "tarball"
_OBJECTIONS_SHOWN = 2  # another version of a dependency may differ in thousands of files


@dataclass(frozen=True)
class Candidate:
    """A manifest, where it was found, and what rules it out. A hit is one that nothing does."""

    manifest: Manifest
    form: Piece  # the piece or its fallback, whichever the manifest comes nearer to
    store: str  # as messages name it
    catalog: Catalog | None = None  # where its blob is, unless it is installed already
    mismatches: tuple[match.Mismatch, ...] = ()
    is_imported: bool = False  # in this run; then `store` is the importer's name

    @property
    def fails_only_on_observations(self) -> bool:
        return all(mismatch.field == match.OBSERVED for mismatch in self.mismatches)


def _distance(candidate: Candidate) -> tuple[bool, int]:
    fields = [mismatch.field for mismatch in candidate.mismatches]
    return match.FORM in fields, len(fields)


class Installed(NamedTuple):
    """What an install folder holds."""

    files: Sequence[str]  # relative to the folder
    observed: Observed  # what the builds of its pieces depended on


@dataclass
class Plan:
    request: Request
    pieces: list[Piece] = field(default_factory=list)  # empty until a manifest or the source tells
    hits: dict[Piece, Candidate] = field(default_factory=dict)
    built: dict[Piece, Manifest | None] = field(default_factory=dict)  # None: it is not cached
    offered: dict[Piece, str] = field(default_factory=dict)  # by the named importer, not yet taken
    may_be_imported: set[Piece] = field(default_factory=set)  # only a download would tell
    rejected: dict[Piece, list[Candidate]] = field(default_factory=dict)
    contents: dict[Piece, Content | None] = field(default_factory=dict)  # of each form
    notes: dict[str, str] = field(default_factory=dict)  # why a store, or the source, was no help
    # How long each piece took to be ready, from the start of its fetch, import or compile.
    seconds: dict[Piece, float] = field(default_factory=dict)
    cache_grew: bool = False  # by a download, an import or an unpacked copy
    can_fall_back: bool = True  # false if it has only some of the request's pieces
    source_facts: Facts = field(default_factory=dict)  # that `pieces` were made from
    # Set once the main job is done.
    installed: Installed = field(default_factory=lambda: Installed((), {}))

    @classmethod
    def from_source(cls, request: Request) -> Plan:
        """A plan in which every piece is missing. This may fetch the source."""
        plan = cls(request)
        plan.learn_pieces(request.facts())
        return plan.forced_fallback() or plan

    def learn_pieces(self, facts: Facts) -> None:
        """Lists the pieces, unless `facts`, which may be a manifest's, say too little."""
        self.pieces = self.request.pieces(facts)
        if self.pieces:
            self.source_facts = keys.of_the_source(facts)

    @property
    def manifests(self) -> list[Manifest]:
        """The manifests of the hits, and of what was built and cached."""
        return [*(hit.manifest for hit in self.hits.values()), *filter(None, self.built.values())]

    @property
    def missing(self) -> list[Piece]:
        have = self.hits.keys() | self.built.keys() | self.offered.keys()
        return [piece for piece in self.pieces if piece not in have]

    @property
    def origins(self) -> dict[Piece, str]:
        """Where each piece that needs no compile comes from, as messages name it."""
        return {piece: hit.store for piece, hit in self.hits.items()} | self.offered

    def origin(self, piece: Piece) -> PieceOrigin | None:
        """The kind of place that `piece` comes from; None while it is missing."""
        hit = self.hits.get(piece)
        if piece in self.offered or (hit and hit.is_imported):
            return "import"
        if hit:
            return "local" if hit.store in (LOCAL, INSTALLED) else "store"
        return "compiler" if piece in self.built else None

    def manifest(self, piece: Piece) -> Manifest | None:
        return self.hits[piece].manifest if piece in self.hits else self.built.get(piece)

    def facts(self) -> Facts:
        """The source's facts: from a manifest if one has them, so that a hit needs no source."""
        return self.source_facts or self.request.facts()

    def size(self, piece: Piece) -> int | None:
        """The bytes of the tarball of `piece`, if it has one."""
        manifest = self.manifest(piece)
        return manifest.blob.size if manifest else None

    def form(self, piece: Piece) -> Piece:
        """`piece` or its fallback: whichever was found, or else would be compiled."""
        if piece in self.hits:
            return self.hits[piece].form
        if not piece.fallback or piece in self.offered or self.request.can_build(piece):
            return piece
        return piece.fallback

    def fallback(self, lacking: Collection[str]) -> Plan | None:
        """The plan for the request's other set of pieces, which does without those of these labels.

        None if it has no such set. Hits and builds that serve both sets are carried over.
        """
        if not self.can_fall_back or not (pieces := self.request.fallback(self.pieces, lacking)):
            return None
        hits = {hit.form: hit for hit in self.hits.values() if hit.form in pieces}
        built = {self.form(p): made for p, made in self.built.items() if self.form(p) in pieces}
        contents, facts = self.contents, self.source_facts
        return Plan(self.request, pieces, hits, built, contents=contents, source_facts=facts)

    def forced_fallback(self) -> Plan | None:
        """The fallback, if a missing piece cannot be built. This may fetch the source."""
        return self.fallback([p.label for p in self.missing if not self.request.can_build(p)])

    def switch_to(self, other: Plan) -> None:
        """Goes on with the pieces of `other`, and what is known of them."""
        self.pieces, self.hits, self.built = other.pieces, other.hits, other.built
        self.offered, self.rejected = other.offered, other.rejected

    @property
    def may_hit_once_targets_are_built(self) -> bool:
        """Whether a miss may be due only to files that the call's DEPENDS have yet to make."""
        candidates = (each for piece in self.missing for each in self.rejected.get(piece, ()))
        return self.request.waits_for_targets and any(
            each.fails_only_on_observations for each in candidates
        )

    def budget(self) -> Budget:
        """How many of the missing pieces' files this machine can compile at once."""
        counts = (len({arch.number for arch in piece.archs}) or 1 for piece in self.missing)
        return job_budget(max(counts), max(piece.memory for piece in self.missing))

    def build_identity(self, piece: Piece, mode: str) -> str:
        """A digest of all that building `piece` depends on.

        A build folder keeps it, so as not to compile again what was not, or could not be, cached.
        """
        piece = self.form(piece)
        revision, content = self.request.source.revision, self.request.content(piece)
        source = str(revision) if revision else content and content.digest
        return files.digest(
            [source, dict(piece.key), piece.arch_names, sorted(piece.features), mode]
        )

    def _mismatches(
        self, form: Piece, manifest: Manifest, session: Session
    ) -> tuple[match.Mismatch, ...]:
        found: list[match.Mismatch] = []
        if not self.request.is_of_this_revision(manifest, self.source_facts):
            revision, content = self.request.source.revision, self.contents.get(form)
            found += match.content_mismatch(manifest, revision, content)
        found += match.mismatches(manifest, form, self.request.host)
        if not found and (why := session.why_untrusted(manifest)):
            found.append(match.Mismatch("signature", why))
        return tuple(found or islice(self.request.objections(manifest), _OBJECTIONS_SHOWN))

    def judge(
        self, forms: Sequence[Piece], manifest: Manifest, store: str, session: Session
    ) -> Candidate:
        """`manifest` as a candidate for the nearest of `forms`, with every reason against it."""
        candidates = [
            Candidate(manifest, form, store, None, self._mismatches(form, manifest, session))
            for form in [each for each in forms if each.is_same_part(manifest)] or forms
        ]
        return min(candidates, key=_distance)
