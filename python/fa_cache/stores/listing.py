"""The manifests that were found in a store."""

from __future__ import annotations

from dataclasses import dataclass, field

from fa_cache.model.manifest import LaterManifest, Manifest
from fa_cache.model.manifest_reader import UPGRADE
from fa_cache.util import wording
from fa_cache.util.errors import DamagedError


@dataclass
class Listing:
    manifests: dict[str, Manifest] = field(default_factory=dict)  # by id
    later: dict[str, LaterManifest] = field(default_factory=dict)  # by id: to keep, never to serve
    filed: set[tuple[str, str]] = field(default_factory=set)  # (index, id), of both
    modified: dict[str, float] = field(default_factory=dict)  # by id, where the store says
    faults: dict[str, DamagedError] = field(default_factory=dict)  # by object name

    def add(self, manifest: Manifest | LaterManifest, index: str, claimed_id: str) -> None:
        """Adds what was found under that index and id. Raises DamagedError if it is misplaced."""
        if manifest.id != claimed_id:
            raise DamagedError("a manifest does not match its own SHA-256")
        if isinstance(manifest, LaterManifest):
            self.later[claimed_id] = manifest
        elif index in manifest.indexes:
            self.manifests[claimed_id] = manifest
        else:
            raise DamagedError("a manifest is filed under a source that is not its own")
        self.filed.add((index, claimed_id))

    def update(self, other: Listing) -> None:
        self.manifests |= other.manifests
        self.later |= other.later
        self.filed |= other.filed
        self.faults |= other.faults

    @property
    def documents(self) -> dict[str, object]:
        """Every manifest's JSON, a later release's too, by id."""
        return {key: each.document for key, each in {**self.manifests, **self.later}.items()}

    def describe_later(self) -> str:
        """What to tell a user about the manifests that are skipped."""
        return f"skipping {wording.plural(len(self.later), 'piece')} of a later release ({UPGRADE})"
