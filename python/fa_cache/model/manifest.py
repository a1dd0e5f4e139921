"""The manifest: what a piece was built from, what it needs to run, and its tarball's hashes."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

from fa_cache.config import pins
from fa_cache.model import keys
from fa_cache.model.observations import Observed
from fa_cache.source.revision import Revision
from fa_cache.target.version import Version
from fa_cache.util.files import canonical_json, digest

FORMAT = 1
# Names become parts of paths and URLs, so this allows nothing that means something there.
NAME = r"[A-Za-z0-9_][A-Za-z0-9_.+-]{0,127}"


@dataclass(frozen=True)
class Blob:
    """A piece's tarball."""

    sha256: str
    md5: str
    size: int
    unpacked_size: int


@dataclass(frozen=True)
class Content:
    """The files that a piece compiles from."""

    digest: str
    # The digest of those that its sibling pieces share. One index lists a whole group, so finding
    # 144 pieces by content takes a handful of requests.
    group: str

    @property
    def index(self) -> str:
        return f"content-{self.group}"


@dataclass(frozen=True)
class Origin:
    """The source of a piece. It has a revision, a content, or both."""

    revision: Revision | None
    content: Content | None
    # What a request must know about the source to go on without fetching it.
    facts: Mapping[str, str] = field(default_factory=dict)

    @property
    def document(self) -> dict[str, Any]:
        return {
            "revision": self.revision and str(self.revision),
            "content": self.content and asdict(self.content),
            "facts": dict(self.facts),
        }

    @property
    def vouched_package(self) -> tuple[str, str] | None:
        """The name and SHA-256 of the package that it was imported from, on a user's word alone."""
        name, _, sha256 = self.facts.get(keys.PREBUILT, "").rpartition(" sha256:")
        is_public = name.startswith(keys.FROM_PUBLIC_SITES) or sha256 in pins.prebuilt_hashes()
        return (name, sha256) if name and not is_public else None

    def is_named(self, name: str) -> bool:
        """Whether `name` is its release, or the start of its commit."""
        return self.facts.get(keys.VERSION) == name.removeprefix("v") or bool(
            self.revision and self.revision.hash.startswith(name.lower())
        )


class _Stored:
    """A JSON document that is named by its own SHA-256, and may be signed."""

    document: Mapping[str, Any]

    @cached_property
    def encoded(self) -> bytes:
        return canonical_json(self.document)

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(self.encoded).hexdigest()

    @property
    def signed_part(self) -> bytes:
        """What a signature covers: all but the signatures."""
        return canonical_json({**self.document, "signatures": {}})


@dataclass(frozen=True)
class Manifest(_Stored):
    package: str
    name: str
    source: Origin
    key: Mapping[str, str]  # must be equal
    archs: tuple[str, ...]  # from here on: must be compatible
    features: tuple[str, ...]
    needs: Mapping[str, Version]  # the lowest version of each thing that it runs on
    libraries: tuple[str, ...]  # shared libraries that it loads and does not hold
    blob: Blob
    signatures: Mapping[str, str] = field(default_factory=dict)  # by the key's name
    observed: Observed = field(default_factory=dict)  # must be the same here

    @cached_property
    def document(self) -> dict[str, Any]:  # type: ignore[override]
        return {
            "format": FORMAT,
            "package": self.package,
            "name": self.name,
            "source": self.source.document,
            "key": {
                **self.key,
                **{keys.OBSERVED_PREFIX + asked: found for asked, found in self.observed.items()},
            },
            "archs": self.archs,
            "features": self.features,
            "needs": {name: str(version) for name, version in self.needs.items()},
            "libraries": self.libraries,
            "blob": asdict(self.blob),
            "signatures": dict(self.signatures),
        }

    @property
    def unsigned(self) -> Manifest:
        return replace(self, signatures={})

    @property
    def label(self) -> str:
        part = self.key.get(keys.PART)
        return piece_label(self.name, self.archs) + (f".{part[:8]}" if part else "")

    @property
    def platform(self) -> str:
        """Such as `linux-x86_64`, or `any` for a piece with no binaries."""
        system = self.key.get(keys.OS)
        return "any" if system is None else f"{system}-{self.key.get(keys.MACHINE)}"

    @property
    def indexes(self) -> list[str]:
        """The indexes that may list it, as `<package>/<content group or revision>`."""
        content, revision = self.source.content, self.source.revision
        names = filter(None, (content and content.index, revision))
        return [f"{self.package}/{name}" for name in names]

    @property
    def home_index(self) -> str:
        """The index that always lists it: its revision's, or if it has none, its content's."""
        return self.indexes[-1]

    @cached_property
    def piece_id(self) -> str:
        """An id shared by all manifests that serve the same requests, whoever compiled them."""
        vouched = self.source.vouched_package
        facts = {**self.source.facts, keys.PREBUILT: vouched or "", keys.COMPILE_SECONDS: ""}
        source = {**self.source.document, "facts": facts}
        return digest({**self.document, "source": source, "blob": None, "signatures": None})


@dataclass(frozen=True)
class LaterManifest(_Stored):
    """A manifest with a field or a format that only a later release knows.

    It is never served, because what we cannot read may be a condition for using the piece. It is
    never changed or deleted either.
    """

    document: Mapping[str, Any]
    known_part: Manifest | None  # without the unknown fields; None if the rest is unreadable too

    @property
    def signatures(self) -> Mapping[str, str]:
        return self.known_part.signatures if self.known_part else {}

    @property
    def mentioned_hashes(self) -> set[str]:
        """The SHA-256 of every blob that it may need, whichever field names it."""
        return set(re.findall(r"[0-9a-f]{64}", self.encoded.decode()))


def piece_label(name: str, archs: tuple[str, ...]) -> str:
    """A piece's name, with its arch if it has just one: `fwd-hdim64-fp16-sm80`."""
    return f"{name}-{archs[0].replace('_', '').replace(':', '-')}" if len(archs) == 1 else name
