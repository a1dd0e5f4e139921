"""Has rattler read what a channel's index lists of one package."""

from __future__ import annotations

import json
import os
import re
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from fa_cache.conda.settings import MIRROR_FIX
from fa_cache.stores.base import AbsentError, BadRequestError, Store, StoreError
from fa_cache.stores.http import HttpStore
from fa_cache.stores.transfer import stream
from fa_cache.util import files, programs, web
from fa_cache.util.errors import DamagedError, FaCacheError

_SHARDS, _WHOLE = "repodata_shards.msgpack.zst", "repodata.json"
_LARGEST = 4 * 10**9  # conda-forge's whole index is a tenth of that
_SECONDS_TO_PARSE = 600


class CondaBuild(NamedTuple):
    """A package, as the index lists it."""

    subdir: str
    file_name: str
    version: str
    number: int
    size: int
    sha256: str
    depends: str  # its requirements, one on each line

    @property
    def path(self) -> str:
        return f"{self.subdir}/{self.file_name}"


class Site(NamedTuple):
    """Where a channel is, and how it is reached."""

    url: str  # with any login
    route: web.Route
    timeout: float

    def variables(self) -> dict[str, str]:
        """The environment in which rattler takes that route."""
        from requests.certs import where  # type: ignore[attr-defined]
        from requests.utils import select_proxy

        variables, trust = dict(os.environ), self.route.trust
        cas = trust if isinstance(trust, str) else web.system_bundle() or where()
        variables["SSL_CERT_DIR" if Path(cas).is_dir() else "SSL_CERT_FILE"] = cas
        if (proxy := select_proxy(self.url, dict(self.route.proxies))) is not None:
            variables = {n: v for n, v in variables.items() if not n.lower().endswith("_proxy")}
            variables |= {"ALL_PROXY": proxy} if proxy else {}
        return variables


def _ask_rattler(
    site: Site, subdir: str, name: str, cache: Path, seconds: float
) -> list[CondaBuild]:
    """Raises DamagedError if rattler refuses, and FaCacheError if it takes over `seconds`."""
    find_spec("rattler")  # which a build under CMake or pip installs only now
    is_unchecked = json.dumps(site.route.verify is False)
    config = f'tls-root-certs = "system"\ntls-no-verify = {is_unchecked}'
    question = {"url": site.url, "subdir": subdir, "name": name, "config": config}
    asked = json.dumps({**question, "cache": str(cache), "path": sys.path}).encode()
    command = [sys.executable, "-I", str(Path(__file__).with_name("query.py"))]
    answer = json.loads(programs.output(command, site.variables(), stdin=asked, seconds=seconds))
    if "error" in answer:
        raise DamagedError(re.sub(r"\w+://\S+", "it", answer["error"]))  # a URL may hold a secret
    return [CondaBuild(subdir, **each) for each in answer["records"]]


def _has_shards(store: Store, subdir: str) -> bool:
    """Asked with our own client, so that an outage shows as soon and as plainly as a store's."""
    with suppress(AbsentError, BadRequestError):
        return isinstance(store, HttpStore) and bool(next(store.read(f"{subdir}/{_SHARDS}"), b""))
    return False


def _download_whole(store: Store, subdir: str, folder: Path) -> None:
    import zstandard

    (folder / subdir).mkdir()
    with (folder / subdir / _WHOLE).open("wb") as file:
        try:
            unpacked = zstandard.ZstdDecompressor().stream_writer(file)
            for chunk in stream(store, f"{subdir}/{_WHOLE}.zst", _LARGEST):
                unpacked.write(chunk)
                if file.tell() > _LARGEST:
                    raise DamagedError("it is too long")
        except (AbsentError, BadRequestError):
            file.writelines(stream(store, f"{subdir}/{_WHOLE}", _LARGEST))
        except zstandard.ZstdError as error:
            raise DamagedError(str(error)) from None


def listed_builds(
    site: Site, store: Store, subdir: str, name: str, scratch: Path
) -> list[CondaBuild]:
    """The builds of `name`, from the sharded index if there is one, and else from the whole one.

    The whole one also serves where rattler refuses what conda accepts, such as a certificate that
    is its own CA.
    """
    try:
        with files.temporary(scratch) as folder:
            folder.mkdir(0o700)  # rattler writes the URL there, with any login
            if _has_shards(store, subdir):
                with suppress(DamagedError):
                    return _ask_rattler(site, subdir, name, folder, web.patience(site.timeout))
            _download_whole(store, subdir, folder)
            copy = site._replace(url=folder.absolute().as_uri())
            return _ask_rattler(copy, subdir, name, folder, _SECONDS_TO_PARSE)
    except StoreError:
        raise
    except FaCacheError as error:
        kind = DamagedError if isinstance(error, AbsentError | DamagedError) else StoreError
        raise kind(f"{store.url}: its index cannot be read: {error.cause}", MIRROR_FIX) from None
