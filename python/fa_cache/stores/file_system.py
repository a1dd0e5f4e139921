"""A store in any file system of fsspec's. services.py lists those that can be named."""

from __future__ import annotations

import random
import re
import shlex
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit
from xml.etree.ElementTree import ParseError

from fa_cache.stores.base import (
    AbsentError,
    Can,
    CutOffError,
    Entry,
    LoginError,
    NoLibraryError,
    StoreError,
)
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
_BUSY, _TRIES_WHEN_BUSY = (409, 412, 423), 10


def _status(error: BaseException) -> int:
    """The HTTP status behind a library's error, or 0. A want of credentials counts as 401."""
    places = (error, getattr(error, "response", None), error.__cause__)
    found = (getattr(place, name, None) for place in places for name in ("status_code", "code"))
    if status := next((each for each in found if isinstance(each, int)), 0):
        return status
    if isinstance(error, FileNotFoundError) or type(error).__name__ == "ResourceNotFound":
        return 404
    if isinstance(error, PermissionError) or str(error).startswith("Forbidden"):
        return 403
    is_about_a_login = re.search("Authentication|Credential|Refresh|Signing", type(error).__name__)
    return 401 if is_about_a_login else 0


def when_free(work: Callable[[], Result]) -> Result:
    """Does `work`, and tries again while another writer is in its way.

    A server says so with a status, or breaks off its XML if a file goes while it is being listed.
    """
    for _ in range(_TRIES_WHEN_BUSY - 1):
        try:
            return work()
        except Exception as error:
            if _status(error) not in _BUSY and not isinstance(error, ParseError):
                raise
        time.sleep(random.random())
    return work()


def _modified(info: Info) -> float:
    """When a file was written. One with no time counts as new, so that no age deletes it."""
    times = [info.get(name) for name in ("mtime", "last_modified", "modified")]
    found = next(filter(None, times), getattr(info.get("last_commit"), "date", None))
    return float(found.timestamp()) if found else time.time()


class FileSystemStore:
    """`gs://bucket/prefix?anonymous=true` and the like."""

    can = Can.READ | Can.LIST | Can.WRITE
    folder = None

    def __init__(self, url: str, timeout: float, requirements: Sequence[str]) -> None:
        parts = urlsplit(url)
        self._extra = parts.scheme.partition("+")[0]
        self._service = SERVICES[self._extra]
        if not parts.hostname or parts.port == 0:
            raise ValueError(url)
        address = parts._replace(query="", fragment="").geturl()
        self.url = redact(address).rstrip("/")
        options = ("anonymous=false", "anonymous=true") if self._service.anonymous else ()
        has_a_key = redact(address) != address and not self._service.takes_a_login
        if parts.query not in ("", *options) or has_a_key:
            but = " but ?anonymous=true" if options else ""
            raise UsageError(
                f"the address of the {parts.scheme}:// store can have no key or option{but}",
                f"to log in, {self._service.logging_in}",
            )
        self._is_anonymous = parts.query == "anonymous=true"
        self._timeout, self._requirements = timeout, requirements
        self._lock = threading.Lock()
        self._connection: tuple[Any, str] | None = None

    def _import(self) -> Any:
        module, _, name = self._service.file_system.rpartition(".")
        try:
            return getattr(import_module(module), name)
        except Exception as error:  # a library that is at odds with another raises anything
            cause = f"{self.url}: it needs fa-cache's extra [{self._extra}]"
            if not isinstance(error, ModuleNotFoundError):
                why = str(error).partition("\n")[0]
                cause += f", which does not import ({why})"
            command = shlex.join([sys.executable, "-m", "pip", "install", *self._requirements])
            raise NoLibraryError(cause, f"run `{command}`") from None

    def _arguments(self, kind: Any) -> tuple[dict[str, object], str]:
        """The options for the file system's class `kind`, and the store's folder in it."""
        options = {**kind._get_kwargs_from_urls(self.url), **self._service.options}
        options |= self._service.anonymous if self._is_anonymous else {}
        # Listings are not kept, because others write to the store too.
        return {**options, "use_listings_cache": False}, f"{kind._strip_protocol(self.url)}/"

    def _make_file_system(self, kind: Any) -> tuple[Any, str]:
        options, root = self._arguments(kind)
        try:
            return kind(**options, skip_instance_cache=True), root
        except ValueError:  # its words may quote a connection string
            raise self._refused("its account or credentials are not set, or not valid") from None

    def _refused(self, why: str) -> LoginError:
        public = "; to read a public one, add ?anonymous=true" if self._service.anonymous else ""
        fix = f"check the login and what it may do. To set one, {self._service.logging_in}{public}"
        return LoginError(f"{self.url}: {why}", fix)

    @contextmanager
    def _reporting(self, reading: str = "") -> Iterator[None]:
        """Turns whatever a library raises into our errors. `reading` may be absent."""
        try:
            yield
        except FaCacheError:
            raise
        except Exception as error:
            status = _status(error)
            if reading and (status == 404 or (status == 403 and self._service.hides_absence)):
                raise AbsentError(reading, forbidden=status == 403) from None
            if status in (401, 403, 405):
                raise self._refused(f"it refuses access (HTTP {status})") from None
            if status == 404:
                fix = "check that its bucket, container or folder exists, and can be written"
                raise StoreError(f"{self.url}: it is not there (HTTP 404)", fix) from None
            why = f"HTTP {status}" if status >= 400 else web.describe(error)
            is_cut = reading and why == web.CUT
            raise (CutOffError if is_cut else StoreError)(f"{self.url}: {why}") from None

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

    def _ranges(self, system: Any, path: str, offset: int) -> Iterator[bytes]:
        with system.open(path, "rb", cache_type="none") as file:
            file.seek(offset)
            size, start = _FIRST_RANGE, time.monotonic()
            while offset < file.size and (chunk := file.read(size)):
                is_quick = time.monotonic() - start < 1
                size = min(2 * size, _LARGEST_RANGE) if is_quick else max(size // 2, _FIRST_RANGE)
                yield chunk
                start = time.monotonic()

    def _read(self, system: Any, path: str, name: str, offset: int) -> Iterator[bytes]:
        with self._reporting(reading=name):
            # Opening asks for the size first, and an index may be replaced just after that.
            if not offset:
                first = self._first_range(system, path)
                yield first
                if (offset := len(first)) < _FIRST_RANGE:
                    return
            yield from self._ranges(system, path, offset)

    def _first_range(self, system: Any, path: str) -> bytes:
        try:
            return bytes(system.cat_file(path, end=_FIRST_RANGE, **self._service.in_one_request))
        except Exception as error:
            if _status(error) == 416:  # it is empty
                return b""
            raise

    def read(self, name: str, offset: int = 0) -> Iterator[bytes]:
        system, root = self._connect()
        return steadily(self.url, self._read(system, root + name, name, offset), self._timeout)

    def _upload(self, system: Any, path: str, content: bytes | Path) -> None:
        if isinstance(content, bytes):
            when_free(lambda: system.pipe_file(path, content))
        else:
            when_free(lambda: system.put_file(str(content), path))

    def write(self, name: str, content: bytes | Path) -> None:
        self._call(lambda system, path: self._upload(system, path, content), name, content)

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

        return self._call(lambda system, path: when_free(lambda: look(system, path)), name)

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
                when_free(lambda: system.rm_file(path))

        self._call(remove, name)

    def public_url(self, name: str) -> str:
        return self._call(self._service.url, name)
