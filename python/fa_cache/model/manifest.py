"""The manifest: what a piece was built from, what it needs to run, and its tarball's hashes."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

from fa_cache.util.errors import DamagedError
from fa_cache.util.files import canonical_json
from fa_cache.util.tarball import MAX_UNPACKED

FORMAT = 1
MAX_MANIFEST = 1 << 20

# These become parts of paths and URLs, so they allow nothing that means something there.
NAME = r"[A-Za-z0-9_][A-Za-z0-9_.+-]{0,127}"
REVISION = r"(git|sdist)-[0-9a-f]{40,64}(-[0-9a-f]{8})?"
_DIGEST = r"[0-9a-f]{32}"
_VERSION = r"[0-9]{1,9}(\.[0-9]{1,9}){0,5}"
_TEXT = r"[^\x00-\x1f\ud800-\udfff]{0,4096}"


class NewerFormatError(DamagedError):
    def __init__(self, what: str, found: int) -> None:
        super().__init__(
            f"{what} has format {found}, and this fa-cache reads format {FORMAT}",
            "upgrade fa-cache to use it",
        )


@dataclass(frozen=True)
class Blob:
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
    revision: str | None
    content: Content | None
    # What a request must know about the source to go on without fetching it.
    facts: Mapping[str, str] = field(default_factory=dict)

    def is_named(self, name: str) -> bool:
        """Whether `name` is its release, or the start of its commit."""
        commit = (self.revision or "").partition("-")[2]
        return self.facts.get("version") == name.removeprefix("v") or bool(
            commit and commit.startswith(name.lower())
        )


@dataclass(frozen=True)
class Manifest:
    package: str
    name: str
    source: Origin
    key: Mapping[str, str]  # must be equal
    archs: tuple[str, ...]  # from here on: must be compatible
    features: tuple[str, ...]
    needs: Mapping[str, str]  # the lowest version of each thing that it runs on
    libraries: tuple[str, ...]  # shared libraries that it loads and does not hold
    blob: Blob
    signatures: Mapping[str, str] = field(default_factory=dict)  # by the key's name

    @cached_property
    def document(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}

    @cached_property
    def encoded(self) -> bytes:
        return canonical_json(self.document)

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(self.encoded).hexdigest()

    @property
    def unsigned(self) -> Manifest:
        return replace(self, signatures={})

    @property
    def label(self) -> str:
        return piece_label(self.name, self.archs)

    @property
    def indexes(self) -> list[str]:
        """The indexes that list it."""
        content, revision = self.source.content, self.source.revision
        return ([content.index] if content else []) + ([revision] if revision else [])

    def same_piece(self, other: Manifest) -> bool:
        """Whether the two serve the same requests. Compilers do not repeat their bytes."""
        return replace(self.unsigned, blob=other.blob) == other.unsigned

    def repeats(self, other: Manifest) -> bool:
        """Whether a lookup by content gains nothing by this one: it only names another commit."""
        return (
            (self.blob, self.source.content) == (other.blob, other.source.content)
            and self.source.revision not in (None, other.source.revision)
            and self.signatures.keys() <= other.signatures.keys()
            and replace(self.unsigned, source=other.source) == other.unsigned
        )


def piece_label(name: str, archs: tuple[str, ...]) -> str:
    return f"{name}-{archs[0].replace('_', '').replace(':', '-')}" if len(archs) == 1 else name


def _record(value: object, what: str, *names: str) -> dict[str, Any]:
    # An unknown field could be a condition for using the piece, so it is not skipped.
    if not isinstance(value, dict) or set(value) != set(names):
        raise DamagedError(f"a manifest's {what} has the wrong fields")
    return value


def _text(value: object, what: str, pattern: str = _TEXT) -> str:
    if not isinstance(value, str) or not re.fullmatch(pattern, value):
        raise DamagedError(f"a manifest's {what} is malformed")
    return value


def _texts(value: object, what: str, pattern: str) -> tuple[str, ...]:
    if not isinstance(value, list | tuple):
        raise DamagedError(f"a manifest's {what} is not a list")
    return tuple(_text(item, what, pattern) for item in value)


def _table(value: object, what: str, pattern: str = _TEXT) -> dict[str, str]:
    if not isinstance(value, dict):
        raise DamagedError(f"a manifest's {what} is not a table")
    return {_text(name, what): _text(item, what, pattern) for name, item in value.items()}


def _size(value: object, what: str) -> int:
    if type(value) is not int or not 0 <= value <= MAX_UNPACKED:
        raise DamagedError(f"a manifest's {what} is not a size of at most {MAX_UNPACKED} bytes")
    return value


def _origin(value: object) -> Origin:
    source = _record(value, "source", "revision", "content", "facts")
    revision, content = source["revision"], source["content"]
    if content is not None:
        digests = _record(content, "content", "digest", "group")
        content = Content(**_table(digests, "content", _DIGEST))
    elif revision is None:
        raise DamagedError("a manifest names no source")
    if revision is not None:
        _text(revision, "revision", REVISION)
    return Origin(revision, content, _table(source["facts"], "facts"))


def check_format(document: object, what: str) -> dict[str, Any]:
    found = document.get("format") if isinstance(document, dict) else None
    if type(found) is int and found > FORMAT:
        raise NewerFormatError(what, found)
    if not isinstance(document, dict) or type(found) is not int or found != FORMAT:
        raise DamagedError(f"{what} is not in fa-cache's format")
    return document


def from_document(document: object) -> Manifest:
    fields = ("format", *Manifest.__dataclass_fields__)
    top = _record(check_format(document, "a manifest"), "top level", *fields)
    blob = _record(top["blob"], "blob", *Blob.__dataclass_fields__)
    return Manifest(
        package=_text(top["package"], "package", NAME),
        name=_text(top["name"], "name", NAME),
        source=_origin(top["source"]),
        key=_table(top["key"], "key"),
        archs=_texts(top["archs"], "archs", r"[a-z][a-z0-9_:+-]{1,63}"),
        features=_texts(top["features"], "features", NAME),
        needs=_table(top["needs"], "needs", _VERSION),
        libraries=_texts(top["libraries"], "libraries", _TEXT),
        blob=Blob(
            sha256=_text(blob["sha256"], "SHA-256", r"[0-9a-f]{64}"),
            md5=_text(blob["md5"], "MD5", _DIGEST),
            size=_size(blob["size"], "size"),
            unpacked_size=_size(blob["unpacked_size"], "unpacked size"),
        ),
        signatures=_table(top["signatures"], "signatures"),
    )


def parse_json(data: bytes, what: str) -> object:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        raise DamagedError(f"{what} is not JSON") from None


def read_manifest(data: bytes) -> Manifest:
    if len(data) > MAX_MANIFEST:
        raise DamagedError(f"a manifest is larger than {MAX_MANIFEST} bytes")
    return from_document(parse_json(data, "a manifest"))
