"""Finds files on the user's package index.

`pip download` would run the project's setup.py, so this reads the index's simple API itself, with
pip's and uv's settings for the address and the certificates.
"""

from __future__ import annotations

import configparser
import errno
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, unquote, urldefrag, urljoin, urlsplit

from fa_cache.util import files, log, web
from fa_cache.util.errors import FaCacheError, UsageError

if TYPE_CHECKING:
    import requests

_TIMEOUT = 60
_MAX_PAGE = 64 * files.CHUNK


@dataclass(frozen=True)
class Link:
    """A file on an index."""

    name: str
    url: str
    sha256: str  # empty if the index gives none


def _pip_config_files() -> list[Path]:
    """The files that pip reads its settings from, the weakest first."""
    from platformdirs import site_config_dir, user_config_path

    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    sites = site_config_dir("pip", appauthor=False, multipath=True).split(os.pathsep)
    folders = [*map(Path, sites), Path("/etc")]
    with suppress(RuntimeError):  # there may be no home folder
        folders += [Path.home() / ".pip", user_config_path("pip", appauthor=False, roaming=True)]
    folders.append(Path(sys.prefix))
    name = "pip.ini" if os.name == "nt" else "pip.conf"
    return [folder / name for folder in folders] + ([Path(named)] if named else [])


def pip_setting(name: str) -> str:
    """What pip's variables or files set `name` to, or "" if none does."""
    if value := os.environ.get("PIP_" + name.upper().replace("-", "_")):
        return value
    config = configparser.RawConfigParser()
    try:
        config.read(_pip_config_files(), encoding="utf-8-sig")
    except (configparser.Error, UnicodeDecodeError):
        return ""
    spellings = (name, name.replace("-", "_"))
    found = (config.get(s, key, fallback="") for s in ("install", "global") for key in spellings)
    return next(filter(None, found), "")


def _indexes() -> list[str]:
    if pip_setting("no-index").lower() in ("1", "true", "yes", "on"):
        return []
    from_uv = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL")
    main = pip_setting("index-url") or from_uv or "https://pypi.org/simple"
    return [main, *pip_setting("extra-index-url").split()]


def _body(url: str, arrived_at: Callable[[str], object]) -> Iterator[bytes]:
    with _get(url) as response:
        response.raise_for_status()
        arrived_at(response.url if response.history else url)
        yield from response.iter_content(web.LEAST_BYTES)


def _chunks(url: str, arrived_at: Callable[[str], object] = str) -> Iterator[bytes]:
    """The bytes at `url`. `arrived_at` is told where any redirects led."""
    if url.startswith("file:"):
        path = web.file_path(url)
        return files.chunks(path / "index.html" if path.is_dir() else path)
    return web.steady(_body(url, arrived_at), _TIMEOUT)


def _get(url: str) -> requests.Response:
    trusted = {urlsplit(url).hostname, urlsplit(url).netloc} & {
        *pip_setting("trusted-host").split()
    }
    proxy = pip_setting("proxy")
    return web.session().get(
        url,
        headers={"Accept": "text/html, */*;q=0.1"},
        stream=True,
        timeout=_TIMEOUT,
        verify=False if trusted else pip_setting("cert") or web.ca_bundle() or True,
        cert=pip_setting("client-cert") or None,
        proxies={"http": proxy, "https": proxy} if proxy else None,
    )


class _Page(HTMLParser):
    """Collects the links of the page at `url`."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self.url = url
        self.links: list[Link] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (href := dict(attrs).get("href")):
            with suppress(ValueError):  # it is no URL
                url, fragment = urldefrag(urljoin(self.url, href))
                name = unquote(urlsplit(url).path.rpartition("/")[2])
                self.links.append(Link(name, url, dict(parse_qsl(fragment)).get("sha256", "")))


def _links(index: str, project: str) -> list[Link]:
    """The files on a project's page. Raises OSError if that cannot be had."""
    urls, data = [f"{index.rstrip('/')}/{project}/"], bytearray()
    for chunk in _chunks(urls[0], urls.append):
        data += chunk
        if len(data) > _MAX_PAGE:
            raise OSError(errno.EFBIG, f"its page is larger than {_MAX_PAGE // files.CHUNK} MiB")
    page, text = _Page(urls[-1]), data.decode(errors="replace")
    page.feed(text)
    return page.links


def file_names(index: str, project: str) -> list[str]:
    """The names of a project's files on an index; none if it has no such project."""
    try:
        return [link.name for link in _links(index, project)]
    except OSError as error:
        if (reason := web.describe(error)) in ("HTTP 403", "HTTP 404"):
            return []
        raise FaCacheError(
            f"cannot read the index {index}: {reason}", "check the network"
        ) from None


def _find(project: str, wanted: Callable[[str], bool]) -> Link | None:
    """The first file whose name is `wanted`. None if an index answered, and has no such file."""

    def is_wanted(name: str) -> bool:
        with suppress(ValueError):  # the name is no sdist's or wheel's
            return wanted(name)
        return False

    for folder in pip_setting("find-links").split():
        root = web.file_path(folder) if folder.startswith("file:") else Path(folder)
        if found := [path for path in sorted(root.glob("*")) if is_wanted(path.name)]:
            return Link(found[0].name, found[0].absolute().as_uri(), "")
    faults, answered = [], False
    for index in _indexes():
        try:
            links = _links(index, project)
        except OSError as error:  # requests' errors are among these
            faults.append(f"{index}: {web.describe(error)}")
            continue
        answered = True
        if link := next((each for each in links if is_wanted(each.name)), None):
            return link
    if answered:
        return None
    raise FaCacheError(
        f"cannot download {project} ({faults[0] if faults else 'pip is set to use no index'})",
        "check the network and pip's index-url, or put the file in a folder of pip's find-links",
    )


def find_sdist(project: str, version: str) -> Link:
    """The `.tar.gz` of a release, wherever pip would look for it."""
    from packaging.utils import canonicalize_name, parse_sdist_filename
    from packaging.version import Version

    def wanted(name: str) -> bool:
        release = canonicalize_name(project), Version(version)
        return name.endswith(".tar.gz") and parse_sdist_filename(name) == release

    if link := _find(project, wanted):
        return link
    raise UsageError(
        f"the package index has no sdist of {project} {version}",
        "set source to a release that exists, to the path of its sdist, or to a checkout",
    )


def is_for_linux(platform_tag: str, machine: str) -> bool:
    """Whether a wheel's platform tag is some Linux's on `machine`."""
    return "linux" in platform_tag and platform_tag.endswith(f"_{machine}")


def find_wheel(project: str, version: str, machine: str) -> Link:
    """A release's wheel for Linux on `machine`, wherever pip would look for it."""
    from packaging.utils import canonicalize_name, parse_wheel_filename
    from packaging.version import Version

    def wanted(name: str) -> bool:
        found, number, _, tags = parse_wheel_filename(name)
        is_release = (found, number) == (canonicalize_name(project), Version(version))
        return is_release and any(is_for_linux(tag.platform, machine) for tag in tags)

    if link := _find(project, wanted):
        return link
    raise FaCacheError(
        f"the package index has no wheel of {project} {version}", "check pip's index-url"
    )


def _downloading(link: Link) -> Iterator[bytes]:
    try:
        yield from _chunks(link.url)
    except OSError as error:
        raise FaCacheError(
            f"cannot download {link.url}: {web.describe(error)}", "run the command again"
        ) from None


def download(link: Link, path: Path) -> None:
    log.say(f"downloading {link.name}")
    with files.naming(path), path.open("wb") as file:
        file.writelines(_downloading(link))
