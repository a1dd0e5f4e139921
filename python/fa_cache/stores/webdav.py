"""A store on a WebDAV server. It is read as any web server is, and else through fsspec."""

from __future__ import annotations

import io
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from fa_cache.stores.file_system import FileSystemStore, when_free
from fa_cache.stores.http import HttpStore, login_in, token_for
from fa_cache.util import files, web

_PREFIX = "webdav+"


class WebDavStore(FileSystemStore):
    """`webdav+https://host/folder`"""

    def __init__(
        self, url: str, timeout: float, among: Sequence[str] | None, requirements: Sequence[str]
    ) -> None:
        super().__init__(url, timeout, requirements)
        self._web_url = url[len(_PREFIX) :]
        self._token = token_for(self._web_url, among or ())
        self._reader = HttpStore(self._web_url, timeout, among, _PREFIX)
        self._folders_made: set[str] = set()

    def _arguments(self, kind: Any) -> tuple[dict[str, object], str]:
        from requests.utils import get_netrc_auth

        url = self.url.removeprefix(_PREFIX)
        login = login_in(self._web_url) or (None if self._token else get_netrc_auth(url))
        bearer = {"Authorization": f"Bearer {self._token}"} if self._token and not login else {}
        options = {"auth": login, "headers": bearer, "timeout": self._timeout}
        return {"base_url": url, **options, "verify": web.tls_context()}, ""

    def _make_file_system(self, kind: Any) -> tuple[Any, str]:
        system, root = super()._make_file_system(kind)
        weakref.finalize(self, system.client.http.close)
        return system, root

    def read(self, name: str, offset: int = 0) -> Iterator[bytes]:
        return self._reader.read(name, offset)

    def public_url(self, name: str) -> str:
        return self._reader.public_url(name)

    def _make_folders(self, client: Any, parts: Sequence[str]) -> None:
        """Makes the store's own folder, and those below it down to `parts`."""
        from webdav4.client import ForbiddenOperation, ResourceAlreadyExists, ResourceConflict

        for folder in ("/".join(parts[:depth]) for depth in range(len(parts) + 1)):
            if folder not in self._folders_made:
                try:  # Apache forbids one that another publisher has just made
                    with suppress(ResourceAlreadyExists, ForbiddenOperation):
                        client.mkdir(folder)
                except ResourceConflict:
                    raise FileNotFoundError(folder) from None
                self._folders_made.add(folder)

    def _upload(self, system: Any, path: str, content: bytes | Path) -> None:
        """Uploads under another name first: on some servers, a reader would see half a file."""
        *parts, _ = path.split("/")
        draft = "/".join([*parts, files.temporary_name()])

        def put() -> None:
            with self._lock:
                self._make_folders(system.client, parts)
            with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
                system.client.upload_fileobj(file, draft, overwrite=True)

        when_free(put)
        when_free(lambda: system.client.move(draft, path, overwrite=True))
