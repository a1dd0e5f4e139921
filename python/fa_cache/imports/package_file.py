"""Gets a wheel or a conda package, from a path or a URL."""

from __future__ import annotations

import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from fa_cache.artifact.package_reader import check_zip
from fa_cache.local.cache import LocalCache
from fa_cache.source.download import fetch_once
from fa_cache.stores import open_object, open_store
from fa_cache.stores.base import AbsentError, Store
from fa_cache.stores.transfer import stream
from fa_cache.util import files, log, tarball, wording
from fa_cache.util.errors import DamagedError
from fa_cache.util.locks import locked


@dataclass(frozen=True)
class PackageFile:
    """A package's location. It is read without the token that stores are sent."""

    store: Store
    name: str  # in the store
    sha256: str = ""  # if it is known
    size: int = 0  # likewise

    @classmethod
    def at(cls, location: str, timeout: float, sha256: str = "") -> PackageFile:
        """The package at a path or a URL."""
        if "://" not in location:
            return cls(open_store(str(Path(location).parent), timeout), Path(location).name, sha256)
        return cls(*open_object(location, timeout), sha256)

    @property
    def file_name(self) -> str:
        return self.name.rpartition("/")[2]

    def exists(self) -> bool:
        try:
            next(self.store.read(self.name), None)
        except AbsentError:
            return False
        return True

    def _download_rest(self, part: Path) -> None:
        """Appends what the file `part` lacks."""
        limit = self.size or tarball.MAX_UNPACKED
        files.make_folder(part.parent)
        with part.open("ab") as file, log.progress("downloading", in_bytes=True) as show:
            files.share_with_group(part)
            for chunk in stream(self.store, self.name, limit, file.tell()):
                file.write(chunk)
                show(file.tell(), self.size)

    def _check(self, path: Path) -> None:
        if self.sha256 and (found := files.checksum(path)) != self.sha256:
            what = f"the file from {self.store.url}"
            raise DamagedError(f"{what} has the SHA-256 {found}, and should have {self.sha256}")
        if not self.sha256 and not self.name.endswith(".tar.bz2"):
            check_zip(path)

    def _download(self, path: Path, local: LocalCache) -> None:
        """Makes `path` the whole package. A download that was stopped goes on where it was."""
        part = local.scratch / f"{files.TEMPORARY}{self._identity}"
        size = f", {wording.size(self.size)}," if self.size else ""
        log.say(f"downloading {self.file_name}{size} from {self.store.url}")
        with locked(local.lock(f"prebuilt-{self._identity}"), "another download of it"):
            # If the whole is wrong, the fault may be in an old part, so it starts again once.
            for is_resumed in (True, False) if part.exists() else (False,):
                try:
                    self._download_rest(part)
                    self._check(part)
                    break
                except (DamagedError, OSError):  # a full disk gets its space back
                    files.discard(part)
                    if not is_resumed:
                        raise
            shutil.move(part, path)

    @property
    def _identity(self) -> str:
        return self.sha256[:16] or files.digest([self.store.url, self.name], 16)

    def kept_in(self, local: LocalCache) -> Path:
        """Where the local cache keeps it, if its SHA-256 is known."""
        folder = local.sources / f"prebuilt-{files.digest([self.sha256, self.file_name], 16)}"
        return folder / self.file_name

    def is_kept(self, local: LocalCache) -> bool:
        """Whether an earlier download is still in the local cache."""
        return self.kept_in(local).is_file()

    def get(self, local: LocalCache, scratch: Path) -> Path:
        """The package's local file. A download with a known SHA-256 stays in the local cache."""

        def fetch(folder: Path) -> None:
            folder.mkdir()
            self._download(folder / self.file_name, local)

        try:
            if self.store.folder:
                self._check(path := self.store.folder / self.name)
                return path
            if not self.sha256:
                fetch(folder := scratch / "download")
            else:
                folder = fetch_once(self.kept_in(local).parent, self.file_name, fetch)
        except AbsentError as error:  # it was named, so that is a fault
            raise DamagedError(f"{self.store.url}: {error.cause}") from None
        return folder / self.file_name


def split_fragment(location: str) -> tuple[str, dict[str, str]]:
    """A package's path or URL, and what is stated after it, as in `#sha256=…`."""
    match = re.fullmatch(r"(.*)#((?:sha256|commit)=[^#/]*)", location, re.DOTALL)
    stated = parse_qs(match[2].lower()) if match else {}
    return match[1] if match else location, {name: values[0] for name, values in stated.items()}


def file_name_of(location: str) -> str:
    """The name of the file at a path or a URL."""
    return Path(unquote(urlsplit(location).path) if "://" in location else location).name
