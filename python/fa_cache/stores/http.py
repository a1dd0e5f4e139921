"""A store on any static web server. It is only read, and never listed."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn
from urllib.parse import quote, unquote, urlsplit

from fa_cache.stores.base import (
    AbsentError,
    BadRequestError,
    Can,
    CutOffError,
    Entry,
    LoginError,
    StoreError,
)
from fa_cache.stores.transfer import steadily
from fa_cache.util import files, web
from fa_cache.util.errors import UsageError
from fa_cache.util.redaction import redact

if TYPE_CHECKING:
    import requests

TOKEN = "FA_CACHE_TOKEN"


def _host(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2].lower()


def token_for(url: str, stores: Sequence[str]) -> str:
    """The environment's token for `url`, or "" if there is none.

    `HOST=TOKEN,…` names each token's host. A bare token is for the first web store's host, and if
    that has TLS, is never sent without.
    """
    text = os.environ.get(TOKEN, "").strip()
    if not re.fullmatch(r"[ -~]*", text):
        raise UsageError(f"{TOKEN} has a line break or another odd character", "set it again")
    pairs = [re.fullmatch(r"([\w.:\[\]-]+)=([^=].*)", item.strip()) for item in text.split(",")]
    if all(pairs):
        tokens = {pair[1].lower(): pair[2] for pair in pairs if pair}
        return tokens.get(_host(url), "")
    on_the_web = (re.match(r"(?:webdav\+)?(http.*)", store, re.IGNORECASE) for store in stores)
    first = next((found[1] for found in on_the_web if found), "")
    is_as_safe = urlsplit(url).scheme in ("https", urlsplit(first).scheme)
    return text if _host(first) == _host(url) and is_as_safe else ""


def login_in(url: str) -> tuple[str, str] | None:
    """The user and the password that `url` has, if any."""
    parts = urlsplit(url)
    return (unquote(parts.username), unquote(parts.password or "")) if parts.username else None


def range_headers(offset: int) -> dict[str, str]:
    """The headers that ask for an object's own bytes, from `offset` on."""
    return {"Accept-Encoding": "identity", **({"Range": f"bytes={offset}-"} if offset else {})}


def body_of(
    response: requests.Response, store: str, offset: int = 0, *, decode: bool = False
) -> Iterator[bytes]:
    """An object's bytes from `offset` on, also if the server ignored Range and sends it all."""
    from urllib3.exceptions import HTTPError

    skip = offset
    if response.status_code == 416 and offset:  # it is shorter than that
        return
    if response.status_code == 206:
        sent = re.match(r"bytes (\d+)-", response.headers.get("Content-Range", ""))
        if not sent or (skip := offset - int(sent[1])) < 0:
            raise StoreError(f"{store}: it sent another range than was asked for")
    try:
        while chunk := response.raw.read1(files.CHUNK, decode_content=decode):
            if skip < len(chunk):
                yield chunk[skip:]
            skip = max(0, skip - len(chunk))
    except (HTTPError, OSError) as error:
        raise CutOffError(f"{store}: {web.describe(error)}") from None


class HttpStore:
    can = Can.READ | Can.SERVE_PIP
    folder = None

    def __init__(
        self,
        url: str,
        timeout: float,
        among: Sequence[str] | None,
        prefix: str = "",
        route: web.Route | None = None,
    ) -> None:
        """`among` decides whether it gets a token. Messages put `prefix` before its URL."""
        parts = urlsplit(url)
        if not parts.hostname or parts.port == 0:
            raise ValueError(url)
        self._base = redact(parts._replace(query="", fragment="").geturl()).rstrip("/")
        self.url = prefix + self._base
        self._query = f"?{parts.query}" if parts.query else ""  # such as a signed URL's
        self._login = login_in(url)
        # "" if the user has set none for it, and None if it is never sent one.
        self._token = None if among is None else token_for(url, among)
        self._timeout, self._route = timeout, route or web.Route()
        self._lock = threading.Lock()
        self._session: requests.Session | None = None

    def _bearer(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _get(self, session: requests.Session, name: str, offset: int) -> requests.Response:
        headers = range_headers(offset)
        if name.endswith(".json") and not offset:
            headers["Accept-Encoding"] = "gzip"
        try:
            return session.get(
                self.public_url(name) + self._query,
                headers=headers,
                auth=self._login or (self._bearer if self._token else None),
                stream=True,
                timeout=self._timeout,
                verify=self._route.trust,
                proxies=dict(self._route.proxies),
            )
        except (OSError, ValueError) as error:  # requests' errors, and a malformed redirect's
            raise StoreError(f"{self.url}: {web.describe(error)}") from None

    def _check(self, name: str, status: int, offset: int) -> None:
        if status in (403, 404, 410):
            raise AbsentError(name, forbidden=status == 403)
        if status == 401:
            how = "check the login in its URL" if self._token is None else f"set {TOKEN}"
            how = f"check {TOKEN}" if self._token else how
            raise LoginError(f"{self.url}: HTTP 401", f"{how}, or add the host to ~/.netrc")
        if status not in (200, 206) and not (status == 416 and offset):
            is_refusal = 400 <= status < 500 and status not in (408, 429)
            raise (BadRequestError if is_refusal else StoreError)(f"{self.url}: HTTP {status}")

    def read(self, name: str, offset: int = 0, *, needs_range: bool = False) -> Iterator[bytes]:
        """With `needs_range`, it yields nothing rather than read the bytes before `offset`."""
        with self._lock:
            self._session = self._session or web.session()
        chunks = self._read(self._session, name, offset, needs_range=needs_range)
        return steadily(self.url, chunks, self._timeout)

    def _read(
        self, session: requests.Session, name: str, offset: int, *, needs_range: bool
    ) -> Iterator[bytes]:
        with self._get(session, name, offset) as response:
            self._check(name, response.status_code, offset)
            if needs_range and offset and response.status_code == 200:
                return
            # Some servers call a .zst file an encoding, and it must not be undone here.
            yield from body_of(response, self.url, offset, decode=name.endswith(".json"))

    def _read_only(self) -> NoReturn:
        raise UsageError(
            f"{self.url} can be neither written nor listed over HTTP",
            "name the folder or the bucket that it serves; for WebDAV, put webdav+ before it",
        )

    def write(self, name: str, content: bytes | Path) -> None:
        self._read_only()

    def list(self, prefix: str) -> Iterator[Entry]:
        self._read_only()

    def delete(self, name: str) -> None:
        self._read_only()

    def public_url(self, name: str) -> str:
        return f"{self._base}/{quote(name)}"
