"""The store format: where blobs, manifests and indexes lie. docs/store-format.md specifies it."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from fa_cache.model import manifest as manifests
from fa_cache.model.manifest import FORMAT, NAME, Manifest, NewerFormatError
from fa_cache.stores.base import AbsentError, Entry, Store, StoreError
from fa_cache.stores.directory import DirectoryStore
from fa_cache.stores.http import HttpStore
from fa_cache.stores.transfer import read_whole
from fa_cache.util import files
from fa_cache.util.errors import DamagedError
from fa_cache.util.parallel import in_parallel

MARKER = "fa-cache-store.json"
PREFIX = f"v{FORMAT}"
BLOBS, MANIFESTS, INDEXES = (f"{PREFIX}/{folder}/" for folder in ("blobs", "manifests", "index"))
CONTENTS = f"{PREFIX}/contents.json"
MAX_INDEX = 64 << 20
_MAX_ROUNDS = 100
_MANIFEST_NAME = re.compile(rf"{MANIFESTS}({NAME}/{NAME})/([0-9a-f]{{64}})\.json")


def blob_name(sha256: str) -> str:
    return f"{BLOBS}{sha256}.tar.zst"


def indexes_of(manifest: Manifest) -> list[str]:
    """An index is named `<package>/<revision or content group>`."""
    return [f"{manifest.package}/{name}" for name in manifest.indexes]


def manifest_name(index: str, manifest: Manifest) -> str:
    return f"{MANIFESTS}{index}/{manifest.id}.json"


@dataclass
class Listing:
    """The manifests found somewhere, and what was wrong with the rest."""

    manifests: dict[str, Manifest] = field(default_factory=dict)  # by id
    modified: dict[str, float] = field(default_factory=dict)  # by id, where the store says
    filed: set[tuple[str, str]] = field(default_factory=set)  # (index, id), of a scan
    faults: dict[str, DamagedError] = field(default_factory=dict)  # by object name


def _checked(manifest: Manifest, claimed_id: str, index: str) -> Manifest:
    if manifest.id != claimed_id:
        raise DamagedError("a manifest does not match its own SHA-256")
    if index not in indexes_of(manifest):
        raise DamagedError("a manifest is filed under a source that is not its own")
    return manifest


@dataclass(frozen=True)
class Catalog:
    store: Store

    @property
    def url(self) -> str:
        return self.store.url

    def _read(self, name: str) -> bytes | None:
        try:
            return read_whole(self.store, name, MAX_INDEX)
        except (AbsentError, DamagedError):
            return None

    def _document(self, name: str) -> dict[str, object]:
        document = manifests.parse_json(read_whole(self.store, name, MAX_INDEX), name)
        return manifests.check_format(document, name)

    def read_index(self, index: str) -> Listing:
        """One request. Raises AbsentError if there is no such index."""
        name, listing = f"{INDEXES}{index}.json", Listing()
        try:
            entries = self._document(name).get("manifests")
            if not isinstance(entries, dict):
                raise DamagedError(f"{name} lists no manifests")
        except DamagedError as error:
            return Listing(faults={name: error})
        for claimed_id, document in entries.items():
            try:
                manifest = _checked(manifests.from_document(document), claimed_id, index)
                listing.manifests[claimed_id] = manifest
            except DamagedError as error:
                listing.faults[name] = error
        return listing

    def scan(self, under: str = "", known: Mapping[str, Manifest] | None = None) -> Listing:
        """The truth that indexes are derived from: the manifests of an index, a package or all."""
        listing = Listing()

        def read(entry: Entry) -> None:
            match = _MANIFEST_NAME.fullmatch(entry.name)
            if not match:  # such as a file that is still being written
                return
            index, claimed_id = match.groups()
            try:
                manifest = (known or {}).get(claimed_id)
                if not manifest or entry.md5 != _md5(manifest.encoded):
                    data = read_whole(self.store, entry.name, manifests.MAX_MANIFEST)
                    manifest = manifests.read_manifest(data)
                listing.manifests[claimed_id] = _checked(manifest, claimed_id, index)
                listing.filed.add((index, claimed_id))
                if index == indexes_of(manifest)[-1] or claimed_id not in listing.modified:
                    listing.modified[claimed_id] = entry.modified
            except AbsentError as error:  # pruned meanwhile, unless we may not read it
                if error.forbidden:
                    raise StoreError(f"{self.url}: {error.cause}", "allow reading it") from None
            except DamagedError as error:
                listing.faults[entry.name] = error

        entries = list(self.store.list(MANIFESTS + (f"{under}/" if under else "")))
        if isinstance(self.store, DirectoryStore):  # threads would only slow it down
            for entry in entries:
                read(entry)
        else:
            in_parallel(read, entries)
        return listing

    def scan_index(self, index: str) -> Listing:
        """`scan`, reading only the manifests that the index does not already hold."""
        try:
            return self.scan(index, self.read_index(index).manifests)
        except AbsentError:
            return self.scan(index)

    def find(self, index: str) -> Listing:
        """The cheapest way to learn what is filed under `index`."""
        return (
            self.scan(index) if isinstance(self.store, DirectoryStore) else self.read_index(index)
        )

    def index_names(self) -> list[str]:
        """Every index, without listing the store."""
        try:
            names = self._document(CONTENTS).get("indexes")
        except AbsentError:
            return []
        if not isinstance(names, list) or not all(
            isinstance(name, str) and re.fullmatch(f"{NAME}/{NAME}", name) for name in names
        ):
            raise DamagedError(f"{self.url}/{CONTENTS} is damaged", "run `fa-cache index` on it")
        return names

    def everything(self) -> Listing:
        """All that a reader can find, also on a web server."""
        self.check_format()
        if isinstance(self.store, DirectoryStore):
            return self.scan()

        def read(index: str) -> Listing:
            with suppress(AbsentError):
                return self.read_index(index)
            return Listing()

        whole = Listing()
        for part in in_parallel(read, self.index_names()):
            whole.manifests |= part.manifests
            whole.faults |= part.faults
        return whole

    def _formats(self) -> list[int]:
        with suppress(DamagedError):
            marker = manifests.parse_json(self._read(MARKER) or b"", MARKER)
            if isinstance(marker, dict) and isinstance(marker.get("formats"), list):
                return [number for number in marker["formats"] if type(number) is int]
        return []

    @property
    def is_missing_folder(self) -> bool:
        """A typo or an unmounted share, unless nothing has been published yet."""
        return isinstance(self.store, DirectoryStore) and not os.path.isdir(self.store.root)  # noqa: PTH112

    def exists(self) -> bool:
        """Whether anything was ever published here."""
        if self._read(MARKER) is not None:
            return True
        return not isinstance(self.store, HttpStore) and any(self.store.list(f"{PREFIX}/"))

    def check_format(self) -> None:
        formats = self._formats()
        if formats and min(formats) > FORMAT:
            raise NewerFormatError(f"the store {self.url}", min(formats))

    def add(self, manifest: Manifest, indexes: Iterable[str] | None = None) -> None:
        """Files a manifest whose blob is already there, under all its indexes or the given ones."""
        for index in indexes_of(manifest) if indexes is None else indexes:
            self.store.write(manifest_name(index, manifest), manifest.encoded)

    def remove(self, manifest: Manifest) -> None:
        for index in reversed(indexes_of(manifest)):
            self.store.delete(manifest_name(index, manifest))

    def _settle(self, name: str, derive: Callable[[], object]) -> None:
        """Brings a derived file up to date, with no lock and no conditional write.

        Whoever writes, derives again afterwards. So a writer that overwrote a newer version with
        an older one sees that, and the last write of all is followed by a check that passed.
        """
        for _ in range(_MAX_ROUNDS):
            current, document = self._read(name), derive()
            wanted = files.canonical_json(document) if document else None
            if current == wanted:
                return
            if wanted:
                self.store.write(name, wanted)
            else:
                self.store.delete(name)
        raise StoreError(f"{self.url}: {name} keeps changing", "run `fa-cache index` on it later")

    def _derive_index(self, index: str) -> object:
        found = {
            key: manifest.document for key, manifest in self.scan_index(index).manifests.items()
        }
        return {"format": FORMAT, "manifests": found} if found else None

    def stored_indexes(self) -> list[str]:
        pattern = re.compile(rf"{INDEXES}({NAME}/{NAME})\.json")
        matches = [pattern.fullmatch(entry.name) for entry in self.store.list(INDEXES)]
        return sorted(match[1] for match in matches if match)

    def reindex(self, indexes: Iterable[str]) -> None:
        def settle(index: str) -> None:
            self._settle(f"{INDEXES}{index}.json", lambda: self._derive_index(index))

        in_parallel(settle, sorted(set(indexes)))
        self._settle(CONTENTS, lambda: {"format": FORMAT, "indexes": self.stored_indexes()})
        self._settle(MARKER, lambda: {"formats": sorted({FORMAT, *self._formats()})})


def _md5(data: bytes) -> str:
    return hashlib.md5(data, usedforsecurity=False).hexdigest()
