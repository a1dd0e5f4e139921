"""A conda channel: which builds its index lists, and the recipe inside each."""

from __future__ import annotations

import json
import os
import re
import sys
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import IO, NamedTuple

from fa_cache.artifact.package_reader import recipe_in
from fa_cache.conda.settings import channel_url, route
from fa_cache.stores import open_store, scheme_of
from fa_cache.stores.base import AbsentError, Store, StoreError
from fa_cache.stores.http import HttpStore
from fa_cache.util import files, programs, web
from fa_cache.util.errors import DamagedError, FaCacheError

MIRROR_FIX = (
    "if that is a mirror, it is set in ~/.condarc or a CONDA_ variable: see docs/reference.md"
)
_SHARDS = "repodata_shards.msgpack.zst"
# A mirror with no sharded index sends some 60 MB, so it gets the time of this many requests.
_REQUESTS_FOR_AN_INDEX = 4
_RANGE = 1 << 18  # bytes: enough for a package's list of parts and its `info`


class Build(NamedTuple):
    """A package, as the index lists it."""

    subdir: str
    file_name: str
    version: str
    number: int
    size: int
    sha256: str
    depends: Sequence[str]

    @property
    def path(self) -> str:
        return f"{self.subdir}/{self.file_name}"


class Channel:
    """A channel at `url`. It asks for each listing and each recipe once."""

    def __init__(self, url: str, way: web.Route, timeout: float) -> None:
        self._url, self._route, self._timeout = url, way, timeout
        self._builds: dict[tuple[str, str], list[Build]] = {}
        self._recipes: dict[str, dict[str, str] | None] = {}
        self.store: Store = open_store(url, timeout)
        if isinstance(self.store, HttpStore):
            self.store = HttpStore(url, timeout, None, route=way)

    def _variables(self) -> dict[str, str]:
        """The environment in which rattler takes the same route as `store`."""
        from requests.certs import where  # type: ignore[attr-defined]
        from requests.utils import select_proxy

        variables, trust = dict(os.environ), self._route.trust
        cas = trust if isinstance(trust, str) else web.system_bundle() or where()
        variables["SSL_CERT_DIR" if Path(cas).is_dir() else "SSL_CERT_FILE"] = cas
        if proxy := select_proxy(self._url, dict(self._route.proxies)):
            variables = {n: v for n, v in variables.items() if not n.lower().endswith("_proxy")}
            variables["ALL_PROXY"] = proxy
        return variables

    def _query(self, subdir: str, name: str, scratch: Path) -> list[Build]:
        if not (self.store.folder or scheme_of(self._url) in ("http", "https")):
            raise DamagedError(f"{self.store.url} is neither a web server nor a folder", MIRROR_FIX)
        with suppress(AbsentError):  # an outage shows here, as soon and as plainly as a store's
            next(self.store.read(f"{subdir}/{_SHARDS}"), None)
        find_spec("rattler")  # which a build under CMake or pip installs only now
        is_unchecked = json.dumps(self._route.verify is False)
        command = [sys.executable, "-I", str(Path(__file__).with_name("query.py"))]
        seconds = _REQUESTS_FOR_AN_INDEX * web.patience(self._timeout)
        with files.temporary(scratch) as folder:
            folder.mkdir(0o700)  # rattler writes the URL there, with any login
            question = {
                "url": self.store.folder.as_uri() if self.store.folder else self._url,
                "subdir": subdir,
                "name": name,
                "config": f'tls-root-certs = "system"\ntls-no-verify = {is_unchecked}',
                "retries": web.TRIES - 1,
                "cache": str(folder),
                "path": sys.path,
            }
            try:
                printed = programs.output(
                    command, self._variables(), stdin=json.dumps(question).encode(), seconds=seconds
                )
            except FaCacheError as error:
                raise StoreError(f"{self.store.url}: reading its index, {error.cause}") from None
        if why := (answer := json.loads(printed)).get("error"):
            said = re.sub(r"\w+://\S+", "it", why.splitlines()[0])  # a URL may hold a secret
            raise StoreError(f"{self.store.url}: its index cannot be read: {said}", MIRROR_FIX)
        return [Build(subdir, **each) for each in answer["records"]]

    def builds(self, subdir: str, name: str, scratch: Path) -> list[Build]:
        """The `.conda` packages of the project `name` that the index lists with a hash."""
        if (subdir, name) not in self._builds:
            self._builds[subdir, name] = [
                each
                for each in self._query(subdir, name, scratch)
                if re.fullmatch(r"\w[\w.+-]*\.conda", each.file_name) and each.sha256 and each.size
            ]
        return self._builds[subdir, name]

    def _copy_range(self, build: Build, start: int, copy: IO[bytes]) -> bool:
        """Copies a range of a package to the same place in `copy`. False if none is served."""
        assert isinstance(self.store, HttpStore)
        copy.seek(start)
        for chunk in self.store.read(build.path, start, needs_range=True):
            copy.write(chunk)
            if copy.tell() >= start + _RANGE:
                break
        return copy.tell() > start

    def _read_recipe(self, build: Build, scratch: Path) -> dict[str, str] | None:
        if self.store.folder:
            next(self.store.read(build.path), None)  # which says so if it is absent
            return recipe_in(self.store.folder / build.path)
        with files.temporary(scratch) as path:
            with path.open("wb+") as copy:  # it has a hole where the binaries are
                if not self._copy_range(build, tail := max(0, build.size - _RANGE), copy):
                    return None
                with suppress(zipfile.BadZipFile), zipfile.ZipFile(copy) as archive:
                    info = [each for each in archive.infolist() if each.filename[:5] == "info-"]
                    if info and 0 <= info[0].header_offset < tail:
                        self._copy_range(build, info[0].header_offset, copy)
            return recipe_in(path)

    def recipe(self, build: Build, scratch: Path) -> dict[str, str] | None:
        """The files of a package's recipe, or None if only a whole download would show them.

        No hash covers them yet.
        """
        if build.path not in self._recipes:
            self._recipes[build.path] = self._read_recipe(build, scratch)
        return self._recipes[build.path]


_channel = cache(Channel)


def open_channel(name: str, timeout: float) -> Channel:
    """A channel such as conda-forge, or the user's mirror of it. It makes no request."""
    return _channel(channel_url(name), route(), timeout)
