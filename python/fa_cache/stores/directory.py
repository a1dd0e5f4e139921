"""A store in a folder: a local disk, or a share."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from fa_cache.stores.base import AbsentError, Entry, StoreError
from fa_cache.util import files
from fa_cache.util.errors import describe_os_error


@dataclass(frozen=True)
class DirectoryStore:
    root: Path

    @property
    def url(self) -> str:
        return str(self.root)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(f"{self.url}: {describe_os_error(error)}") from None

    def read(self, name: str, offset: int = 0) -> Iterator[bytes]:
        with self._reporting():
            try:
                yield from files.chunks(self.root / name, offset)
            except FileNotFoundError:
                raise AbsentError(name) from None

    def write(self, name: str, content: bytes | Path) -> None:
        with self._reporting(), files.atomic_write(self.root / name) as file:
            if isinstance(content, bytes):
                file.write(content)
            else:
                with content.open("rb") as source:
                    shutil.copyfileobj(source, file, files.CHUNK)

    def list(self, prefix: str) -> Iterator[Entry]:
        with self._reporting():
            top = self.root / prefix
            folder = prefix.rstrip("/")
            for name in [prefix] if top.is_file() else [f"{folder}/{n}" for n in files.walk(top)]:
                with suppress(FileNotFoundError):  # deleted or renamed meanwhile
                    stat = (self.root / name).stat()
                    yield Entry(name, stat.st_size, stat.st_mtime)

    def delete(self, name: str) -> None:
        with self._reporting():
            (self.root / name).unlink(missing_ok=True)

    def public_url(self, name: str) -> str:
        return (self.root / name).as_uri()
