"""Reads a manifest from a store, which may hold anything."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from dataclasses import fields
from typing import Any

from fa_cache.model import keys
from fa_cache.model.manifest import FORMAT, NAME, Blob, Content, LaterManifest, Manifest, Origin
from fa_cache.source.revision import Revision
from fa_cache.target.version import Version
from fa_cache.util.errors import DamagedError
from fa_cache.util.tarball import MAX_UNPACKED

MAX_MANIFEST = 1 << 20
_MAX_NESTING = 32
_MAX_VALUES = 5_000_000  # in any JSON: each takes up to 70 bytes of memory for its 3 of text
UPGRADE = "upgrade fa-cache to use it"

_DIGEST = r"[0-9a-f]{32}"
_NUMBER = r"(0|[1-9][0-9]{0,8})"
_VERSION = rf"{_NUMBER}(\.{_NUMBER}){{0,5}}"
_TEXT = r"[^\x00-\x1f\ud800-\udfff]{0,4096}"


class NewerFormatError(DamagedError):
    """Something was written by a later release, and this one cannot use it."""

    def __init__(self, what: str, found: int) -> None:
        super().__init__(
            f"{what} has format {found}, and this fa-cache reads format {FORMAT}", UPGRADE
        )


def parse_json(data: bytes, what: str) -> object:
    if sum(map(data.count, (b",", b"[", b"{"))) > _MAX_VALUES:
        raise DamagedError(f"{what} has more than {_MAX_VALUES} values")
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        raise DamagedError(f"{what} is not JSON") from None


def check_format(document: object, what: str) -> dict[str, Any]:
    """Returns `document` if it says that it has our format."""
    found = document.get("format") if isinstance(document, dict) else None
    if type(found) is int and found > FORMAT:
        raise NewerFormatError(what, found)
    if not isinstance(document, dict) or type(found) is not int or found != FORMAT:
        raise DamagedError(f"{what} is not in fa-cache's format")
    return document


def _stored_fields(kind: type[Any]) -> set[str]:
    return {each.name for each in fields(kind)} - {"observed"}  # which is stored inside the key


def _record(value: object, what: str, kind: type[Any]) -> dict[str, Any]:
    """Returns `value` if it has each field of the dataclass `kind`."""
    if not isinstance(value, dict) or not value.keys() >= _stored_fields(kind):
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
    source, revision, content = _record(value, "source", Origin), None, None
    if source["content"] is not None:
        digests = _record(source["content"], "content", Content)
        content = Content(*(_text(digests[n], "content", _DIGEST) for n in ("digest", "group")))
    if source["revision"] is not None:
        revision = Revision.parse(_text(source["revision"], "revision"))
        if not revision:
            raise DamagedError("a manifest's revision is malformed")
    if not revision and not content:
        raise DamagedError("a manifest names no source")
    return Origin(revision, content, _table(source["facts"], "facts"))


def _known_part(document: object) -> Manifest:
    """The fields that this release knows. Any others are passed over."""
    top = _record(check_format(document, "a manifest"), "top level", Manifest)
    blob, needs = _record(top["blob"], "blob", Blob), _table(top["needs"], "needs", _VERSION)
    key, prefix = _table(top["key"], "key"), keys.OBSERVED_PREFIX
    observed = {name.removeprefix(prefix): key[name] for name in key if name.startswith(prefix)}
    return Manifest(
        package=_text(top["package"], "package", NAME),
        name=_text(top["name"], "name", NAME),
        source=_origin(top["source"]),
        key={name: value for name, value in key.items() if not name.startswith(prefix)},
        archs=_texts(top["archs"], "archs", r"[a-z][a-z0-9_:+-]{1,63}"),
        features=_texts(top["features"], "features", NAME),
        needs={name: Version.parse(version) for name, version in needs.items()},
        libraries=_texts(top["libraries"], "libraries", _TEXT),
        blob=Blob(
            sha256=_text(blob["sha256"], "SHA-256", r"[0-9a-f]{64}"),
            md5=_text(blob["md5"], "MD5", _DIGEST),
            size=_size(blob["size"], "size"),
            unpacked_size=_size(blob["unpacked_size"], "unpacked size"),
        ),
        signatures=_table(top["signatures"], "signatures"),
        observed=observed,
    )


def _has_unknown_field(record: object, kind: type[Any], *others: str) -> bool:
    known = _stored_fields(kind).union(others)
    return isinstance(record, dict) and not known.issuperset(record)


def _is_later(document: dict[str, Any]) -> bool:
    """Whether `document` has a later format, or in ours, a field that we do not know."""
    found, source = document.get("format"), document.get("source")
    if type(found) is not int or found != FORMAT:
        return type(found) is int and found > FORMAT
    return (
        _has_unknown_field(document, Manifest, "format")
        or _has_unknown_field(document.get("blob"), Blob)
        or _has_unknown_field(source, Origin)
        or (isinstance(source, dict) and _has_unknown_field(source.get("content"), Content))
    )


def _is_shallow(value: object, levels: int = _MAX_NESTING) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return levels > 0 and all(_is_shallow(item, levels - 1) for item in items)


def from_document(document: object) -> Manifest | LaterManifest:
    """Raises DamagedError if no release could have written `document`."""
    if not isinstance(document, dict) or not _is_later(document):
        return _known_part(document)
    if not _is_shallow(document):
        raise DamagedError(f"a manifest is nested more than {_MAX_NESTING} levels deep")
    with suppress(DamagedError):
        return LaterManifest(document, _known_part(document))
    return LaterManifest(document, None)


def read_manifest(data: bytes) -> Manifest | LaterManifest:
    if len(data) > MAX_MANIFEST:
        raise DamagedError(f"a manifest is larger than {MAX_MANIFEST} bytes")
    return from_document(parse_json(data, "a manifest"))
