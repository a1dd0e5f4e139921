"""A store in any file system of fsspec's. services.py lists those that can be named."""

from __future__ import annotations

import pkgutil
import re
import shlex
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from fa_cache.stores.base import (
    AbsentError,
    Can,
    CutOffError,
    Entry,
    LoginError,
    NoLibraryError,
    StoreError,
)
from fa_cache.stores.http import login_in, token_for
from fa_cache.stores.services import SERVICES, Info
from fa_cache.stores.transfer import in_time, steadily, upload_seconds
from fa_cache.util import files, web
from fa_cache.util.errors import FaCacheError, UsageError
from fa_cache.util.parallel import in_parallel
from fa_cache.util.redaction import redact

Result = TypeVar("Result")

# A library hands over a range only once it has all of it. So ranges start small, which a slow link
# can finish in time, and grow while they come quickly.
_FIRST_RANGE, _LARGEST_RANGE = files.CHUNK, 16 * files.CHUNK


def _status(error: BaseException) -> int:
    """The HTTP status behind a library's error, or 0. A want of credentials counts as 401."""
    places = (error, getattr(error, "response", None))
    found = (getattr(place, name, None) for place in places for name in ("status_code", "code"))
    if status := next((each for each in found if isinstance(each, int)), 0):
        return status
    if isinstance(error, PermissionError) or str(error).startswith("Forbidden"):
        return 403
    return 401 if re.search("Authentication|Credential|Refresh", type(error).__name__) else 0


def _modified(info: Info) -> float:
    """When a file was written. One with no time counts as new, so that no age deletes it."""
    times = [info.get(name) for name in ("mtime", "last_modified", "modified")]
    found = next(filter(None, times), getattr(info.get("last_commit"), "date", None))
    return float(found.timestamp()) if found else time.time()


def _web_options(url: str, timeout: float, token: str) -> dict[str, object]:
    """The options of a library that speaks HTTP, to reach `url` as an http:// store would."""
    from requests.utils import get_netrc_auth

    login = login_in(url) or (None if token else get_netrc_auth(url))
    return {
        "base_url": redact(url),
        "auth": login,
        "headers": {"Authorization": f"Bearer {token}"} if token and not login else {},
        "timeout": timeout,
        "verify": web.tls_context() if urlsplit(url).scheme == "https" else False,
    }


class FileSystemStore:
    """`gs://bucket/prefix?anonymous=true`, `webdav+https://host/folder` and the like."""

    can = Can.READ | Can.LIST | Can.WRITE
    folder = None

    def __init__(
        self, url: str, timeout: float, among: Sequence[str] | None, requirements: Sequence[str]
    ) -> None:
        parts = urlsplit(url)
        self._service = SERVICES[parts.scheme]
        self._extra, _, transport = parts.scheme.partition("+")
        if not parts.hostname or parts.port == 0:
            raise ValueError(url)
        options = ("anonymous=false", "anonymous=true") if self._service.anonymous else ()
        if parts.query not in ("", *options) or (parts.password and not transport):
            but = " but ?anonymous=true" if options else ""
            raise UsageError(
                f"the address of the {parts.scheme}:// store can have no key or option{but}",
                f"to log in, {self._service.logging_in}",
            )
        self.url = redact(parts._replace(query="").geturl()).rstrip("/")
        self._is_anonymous = parts.query == "anonymous=true"
        self._web_url = parts._replace(scheme=transport).geturl() if transport else ""
        self._token = token_for(self._web_url, among) if transport and among else ""
        self._timeout, self._requirements = timeout, requirements
        self._lock = threading.Lock()
        self._connection: tuple[Any, str] | None = None

    def _import(self) -> Any:
        try:
            return pkgutil.resolve_name(self._service.file_system)
        except (ImportError, AttributeError, FaCacheError, OSError):
            command = shlex.join([sys.executable, "-m", "pip", "install", *self._requirements])
            raise NoLibraryError(
                f"{self.url}: it needs fa-cache's extra [{self._extra}]", f"run `{command}`"
            ) from None

    def _make_file_system(self, kind: Any) -> tuple[Any, str]:
        """The file system, and the store's folder in it."""
        options: Mapping[str, object]
        if self._web_url:
            options, root = _web_options(self._web_url, self._timeout, self._token), ""
        else:
            options, root = kind._get_kwargs_from_urls(self.url), kind._strip_protocol(self.url)
            options = {**options, "use_listings_cache": False}  # others write to it too
        options = {**options, **self._service.options}
        options |= self._service.anonymous if self._is_anonymous else {}
        try:
            system = kind(**options, skip_instance_cache=True)
        except ValueError:  # its words may quote a connection string
            raise self._refused("its account or credentials are not set, or not valid") from None
        return system, f"{root}/" if root else ""

    def _refused(self, why: str) -> LoginError:
        public = "; if it is public, add ?anonymous=true" if self._service.anonymous else ""
        return LoginError(f"{self.url}: {why}", self._service.logging_in + public)

    @contextmanager
    def _reporting(self, reading: str = "") -> Iterator[None]:
        """Turns whatever a library raises into our errors. `reading` may be absent."""
        try:
            yield
        except FaCacheError:
            raise
        except Exception as error:
            status = 404 if isinstance(error, FileNotFoundError) else _status(error)
            if reading and status in (403, 404):
                raise AbsentError(reading, forbidden=status == 403) from None
            if status in (401, 403):
                raise self._refused(f"HTTP {status}") from None
            if status == 404:
                fix = "create its bucket, container, repository or folder, or check the name"
                raise StoreError(f"{self.url}: it is not there", fix) from None
            why = f"HTTP {status}" if status >= 400 else web.describe(error)
            raise StoreError(f"{self.url}: {why}") from None

    def _connect(self) -> tuple[Any, str]:
        with self._lock:
            if not self._connection:
                kind, seconds = self._import(), web.patience(self._timeout)
                with self._reporting():
                    self._connection = in_time(
                        self.url, lambda: self._make_file_system(kind), seconds
                    )
            return self._connection

    def _call(
        self, work: Callable[[Any, str], Result], name: str, sent: bytes | Path = b""
    ) -> Result:
        """Does `work` with the file system and the path of `name`. No library bounds the wait."""
        system, root = self._connect()
        seconds = upload_seconds(sent, self._timeout)
        with self._reporting():
            return in_time(self.url, lambda: work(system, root + name), seconds)

    def _ranges(self, file: Any, offset: int) -> Iterator[bytes]:
        if file.size is not None and offset >= file.size:
            return
        try:
            file.seek(offset)
            skip = 0
        except ValueError:  # the server has no ranges
            skip = offset
        size, start = _FIRST_RANGE, time.monotonic()
        try:
            while chunk := file.read(size):
                is_quick = time.monotonic() - start < 1
                size = min(2 * size, _LARGEST_RANGE) if is_quick else max(size // 2, _FIRST_RANGE)
                if skip < len(chunk):
                    yield chunk[skip:]
                skip, start = max(0, skip - len(chunk)), time.monotonic()
        except Exception as error:
            raise CutOffError(f"{self.url}: {web.describe(error)}") from None

    def _read(self, system: Any, path: str, name: str, offset: int) -> Iterator[bytes]:
        with self._reporting(reading=name):
            # Opening asks for the size first, and an index may be replaced just after that.
            if not offset:
                first = self._first_range(system, path)
                yield first
                if (offset := len(first)) < _FIRST_RANGE:
                    return
            with system.open(path, "rb", cache_type="none") as file:
                yield from self._ranges(file, offset)

    def _first_range(self, system: Any, path: str) -> bytes:
        try:
            return bytes(system.cat_file(path, end=_FIRST_RANGE))
        except Exception as error:
            if _status(error) == 416:  # it is empty
                return b""
            raise

    def read(self, name: str, offset: int = 0) -> Iterator[bytes]:
        system, root = self._connect()
        return steadily(self.url, self._read(system, root + name, name, offset), self._timeout)

    def write(self, name: str, content: bytes | Path) -> None:
        def upload(system: Any, path: str) -> None:
            rename, (folder, slash, _) = self._service.rename, path.rpartition("/")
            draft = folder + slash + files.temporary_name() if rename else path
            if isinstance(content, bytes):
                system.pipe_file(draft, content)
            else:
                system.put_file(str(content), draft)
            if rename:
                rename(system, draft, path)

        self._call(upload, name, content)

    def _entry(self, info: Info, name: str) -> Entry:
        md5 = bytes(self._service.md5(info) or b"").hex()
        return Entry(name, int(info["size"]), _modified(info), md5)

    def _entries(self, name: str) -> Sequence[Entry | str]:
        """The files and the folders in the folder `name`, or else the one file of that name."""

        def look(system: Any, path: str) -> Sequence[Entry | str]:
            try:
                system.invalidate_cache(path)  # for a library that keeps listings all the same
                infos = system.ls(path, detail=True) if name.endswith("/") else [system.info(path)]
            except FileNotFoundError:
                return []
            found: list[Entry | str] = []
            for info in infos:
                own = info["name"].strip("/").removeprefix(path.removesuffix(name))
                if info["type"] != "directory" and own.startswith(name):
                    found.append(self._entry(info, own))
                elif own.startswith(name) and own != name:
                    found.append(f"{own}/")
            return found

        return self._call(look, name)

    def list(self, prefix: str) -> Iterator[Entry]:
        # Folder by folder, because fsspec's `find` leaves out one that cannot be listed.
        waiting = [prefix]
        while waiting:
            found = [each for part in in_parallel(self._entries, waiting) for each in part]
            yield from (each for each in found if isinstance(each, Entry))
            waiting = [each for each in found if isinstance(each, str)]

    def delete(self, name: str) -> None:
        def remove(system: Any, path: str) -> None:
            with suppress(FileNotFoundError):
                system.info(path)  # not every library has one error for what is not there
                system.rm_file(path)

        self._call(remove, name)

    def public_url(self, name: str) -> str:
        return self._call(self._service.url, name)
