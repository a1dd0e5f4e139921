"""A store in a folder: a local disk, or a share."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from fa_cache.stores.base import AbsentError, Can, Entry, StoreError
from fa_cache.util import files, web
from fa_cache.util.errors import describe_error


@dataclass(frozen=True)
class DirectoryStore:
    folder: Path
    can = Can.READ | Can.LIST | Can.WRITE

    @classmethod
    def at_path(cls, path: str) -> DirectoryStore:
        return cls(Path(path))

    @classmethod
    def at_url(cls, url: str) -> DirectoryStore:
        return cls(web.file_path(url))

    @property
    def url(self) -> str:
        return str(self.folder)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(f"{self.url}: {describe_error(error)}") from None

    def read(self, name: str, offset: int = 0) -> Iterator[bytes]:
        with self._reporting():
            try:
                yield from files.chunks(self.folder / name, offset)
            except FileNotFoundError:
                raise AbsentError(name) from None

    def write(self, name: str, content: bytes | Path) -> None:
        with self._reporting(), files.atomic_write(self.folder / name) as file:
            if isinstance(content, bytes):
                file.write(content)
            else:
                with content.open("rb") as source:
                    shutil.copyfileobj(source, file, files.CHUNK)

    def list(self, prefix: str) -> Iterator[Entry]:
        with self._reporting():
            top = self.folder / prefix
            parent = prefix.rstrip("/")
            for name in [prefix] if top.is_file() else [f"{parent}/{n}" for n in files.walk(top)]:
                with suppress(FileNotFoundError):  # deleted or renamed meanwhile
                    stat = (self.folder / name).stat()
                    yield Entry(name, stat.st_size, stat.st_mtime)

    def delete(self, name: str) -> None:
        with self._reporting():
            (self.folder / name).unlink(missing_ok=True)

    def public_url(self, name: str) -> str:
        return (self.folder / name).as_uri()
