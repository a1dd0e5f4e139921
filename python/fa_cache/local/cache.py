"""The local cache: a directory store, plus a record of which pieces are this machine's own."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, cast

from fa_cache.artifact import archive
from fa_cache.local import running
from fa_cache.local.unpacked import UnpackedCopies
from fa_cache.model.manifest import Blob, Manifest
from fa_cache.stores.base import Store
from fa_cache.stores.catalog import Catalog
from fa_cache.stores.directory import DirectoryStore, write_file
from fa_cache.stores.names import blob_name
from fa_cache.stores.transfer import stream
from fa_cache.util import files
from fa_cache.util.errors import DamagedError
from fa_cache.util.locks import locked

# `built`: compiled here. `imported`: taken here from a prebuilt package. `derived`: someone else's
# blob, found here to fit another revision too.
Ownership = Literal["built", "imported", "derived"]
USED = "used"


@dataclass(frozen=True)
class LocalCache:
    root: Path
    # Where downloads, builds and locks go if `root` cannot have them, and why it cannot.
    elsewhere: Path | None = None
    why_elsewhere: str = ""

    @property
    def folders(self) -> list[Path]:
        return [self.root, *filter(None, [self.elsewhere])]

    @cached_property
    def work(self) -> Path:
        """The folder for downloads, builds and locks. Asking for it marks it as in use."""
        running.announce(folder := self.elsewhere or self.root, self)
        return folder

    @property
    def catalog(self) -> Catalog:
        return Catalog(DirectoryStore(self.root))

    @property
    def sources(self) -> Path:
        return self.work / "sources"

    @property
    def builds(self) -> Path:
        return self.work / "builds"

    @property
    def scratch(self) -> Path:
        return self.work / "tmp"

    @property
    def used(self) -> Path:
        """The folder of the records that say what first calls have got."""
        return self.root / USED

    @property
    def copies(self) -> UnpackedCopies:
        return UnpackedCopies(self.root / "spares")

    def lock(self, name: str) -> Path:
        return self.work / "locks" / name

    def blob_path(self, blob: Blob) -> Path:
        return self.root / blob_name(blob.sha256)

    def _own_marker(self, manifest: Manifest) -> Path:
        return self.root / "own" / manifest.id

    def ownership(self, manifest: Manifest) -> Ownership | None:
        """How this machine came by `manifest`; None if it was downloaded."""
        with suppress(FileNotFoundError, ValueError):
            return cast("Ownership", self._own_marker(manifest).read_text())
        return None

    def add(self, manifest: Manifest, own: Ownership | None = None) -> None:
        """Files a manifest whose blob is here."""
        if own:
            files.write_if_changed(self._own_marker(manifest), own)
        self.catalog.add(manifest)

    def add_blob(self, draft: Path, blob: Blob) -> None:
        """Moves the tarball `draft` in, from the scratch folder."""
        if self.elsewhere:
            write_file(self.blob_path(blob), draft)
            files.discard(draft)
        else:
            files.share_with_group(draft)
            files.make_folder(self.blob_path(blob).parent)
            files.replace(draft, self.blob_path(blob))

    def forget(self, manifest: Manifest) -> None:
        """Deletes a manifest. Its blob stays, as others may name it."""
        self.catalog.remove(manifest)
        self._own_marker(manifest).unlink(missing_ok=True)

    def forget_twins(self, manifest: Manifest) -> None:
        """Deletes the manifests of earlier builds of a piece, so that a fresh one replaces them."""
        for other in self.catalog.scan(manifest.home_index).manifests.values():
            if other.piece_id == manifest.piece_id and other.unsigned.id != manifest.id:
                self.forget(other)

    def touch(self, blob: Blob) -> None:
        """Marks a blob as used just now, which eviction goes by."""
        with suppress(OSError):
            os.utime(self.blob_path(blob))

    def _verify(self, chunks: Iterator[bytes], blob: Blob, unpack_to: Path | None) -> bool:
        """Checks and perhaps unpacks a blob, and says whether that left an unpacked copy."""
        names = archive.verify(chunks, blob, unpack_to)
        return unpack_to is not None and self.copies.keep(blob, unpack_to, names)

    def _verify_held(self, blob: Blob, unpack_to: Path | None) -> bool:
        """Checks and perhaps unpacks the cache's own file of a blob. A damaged one is deleted."""
        path = self.blob_path(blob)
        if not path.is_file():
            raise DamagedError("its tarball is missing")
        try:
            left_a_copy = self._verify(files.chunks(path), blob, unpack_to)
        except DamagedError:
            with suppress(OSError):
                if files.checksum(path) != blob.sha256:  # or else the manifest is at fault
                    path.unlink()
            raise
        self.touch(blob)
        return left_a_copy

    def verified(self, blob: Blob) -> Path:
        """The blob's file, after checking it once more."""
        self._verify_held(blob, None)
        return self.blob_path(blob)

    def unpack(self, blob: Blob, folder: Path) -> bool:
        """Fills the new `folder` with a blob's files, and says whether the cache grew by that."""
        # An unpacked copy must not hide that the blob is lost, since publishing needs that.
        if self.blob_path(blob).is_file() and self.copies.take(blob, folder):
            self.touch(blob)
            return False
        return self._verify_held(blob, folder)

    def download(
        self,
        store: Store,
        blob: Blob,
        unpack_to: Path | None = None,
        advance: Callable[[int], None] = lambda _count: None,
    ) -> Path:
        """Brings a blob in, verified. A download that was killed goes on where it stopped."""
        part = self.scratch / f"{files.TEMPORARY}{blob.sha256}"

        def arriving() -> Iterator[bytes]:
            with files.naming(part), part.open("ab") as file:
                files.share_with_group(part)
                yield from files.chunks(part)
                if file.tell() < blob.size:
                    for chunk in stream(store, blob_name(blob.sha256), blob.size, file.tell()):
                        file.write(chunk)
                        advance(len(chunk))
                        yield chunk

        def finish() -> Path:
            if unpack_to:
                files.remove(unpack_to)
            try:
                self._verify(arriving(), blob, unpack_to)
            except (DamagedError, OSError):  # a full disk gets its space back
                files.discard(part)
                raise
            self.add_blob(part, blob)
            return self.blob_path(blob)

        with locked(self.lock(f"blob-{blob.sha256[:2]}")):
            with suppress(DamagedError):
                self._verify_held(blob, unpack_to)  # another process may have brought it
                advance(blob.size)
                return self.blob_path(blob)
            files.make_folder(self.scratch)
            if part.exists():
                with suppress(DamagedError):  # then the fault may be in the old part: start anew
                    return finish()
            return finish()
