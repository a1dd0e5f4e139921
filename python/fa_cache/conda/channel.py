"""A conda channel: which builds its index lists, and the recipe inside each."""

from __future__ import annotations

import re
import zipfile
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import IO

from fa_cache.artifact.package_reader import recipe_in
from fa_cache.conda.index import CondaBuild, Site, listed_builds
from fa_cache.conda.settings import channel_url, route
from fa_cache.stores import open_store
from fa_cache.stores.http import HttpStore
from fa_cache.util import files

_RANGE = 1 << 18  # bytes: enough for a package's list of parts and its `info`


class Channel:
    """A channel. It asks for each listing and each recipe once."""

    def __init__(self, site: Site) -> None:
        self._site, self.store = site, open_store(site.url, site.timeout)
        if isinstance(self.store, HttpStore):
            self.store = HttpStore(site.url, site.timeout, None, route=site.route)
        self._builds: dict[tuple[str, str], list[CondaBuild]] = {}
        self._recipes: dict[str, dict[str, str] | None] = {}

    def builds(self, subdir: str, name: str, scratch: Path) -> list[CondaBuild]:
        """The `.conda` packages of the project `name` that the index lists with a hash."""
        if (subdir, name) not in self._builds:
            self._builds[subdir, name] = [
                each
                for each in listed_builds(self._site, self.store, subdir, name, scratch)
                if re.fullmatch(r"\w[\w.+-]*\.conda", each.file_name) and each.sha256 and each.size
            ]
        return self._builds[subdir, name]

    def _copy_range(self, build: CondaBuild, start: int, copy: IO[bytes]) -> bool:
        """Copies a range of a package to the same place in `copy`. False if none is served."""
        store = self.store
        read = partial(store.read, needs_range=True) if isinstance(store, HttpStore) else store.read
        copy.seek(start)
        for chunk in read(build.path, start):
            copy.write(chunk)
            if copy.tell() >= start + _RANGE:
                break
        return copy.tell() > start

    def _read_recipe(self, build: CondaBuild, scratch: Path) -> dict[str, str] | None:
        with files.temporary(scratch) as path:
            with path.open("wb+") as copy:  # it has a hole where the binaries are
                if not self._copy_range(build, tail := max(0, build.size - _RANGE), copy):
                    return None
                with suppress(zipfile.BadZipFile), zipfile.ZipFile(copy) as archive:
                    info = [each for each in archive.infolist() if each.filename[:5] == "info-"]
                    if info and 0 <= info[0].header_offset < tail:
                        self._copy_range(build, info[0].header_offset, copy)
            return recipe_in(path)

    def recipe(self, build: CondaBuild, scratch: Path) -> dict[str, str] | None:
        """The files of a package's recipe, or None if only a whole download would show them.

        No hash covers them yet.
        """
        if build.path not in self._recipes:
            self._recipes[build.path] = self._read_recipe(build, scratch)
        return self._recipes[build.path]


_channel = cache(Channel)


def open_channel(name: str, timeout: float) -> Channel:
    """A channel such as conda-forge, or the user's mirror of it. It makes no request."""
    return _channel(Site(channel_url(name), route(), timeout))
