"""Finds files on the user's package index.

`pip download` would run the project's setup.py, so this reads the index's simple API itself, with
pip's and uv's settings for the address and the certificates.
"""

from __future__ import annotations

import configparser
import html
import os
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from fa_cache.util import console, files, web
from fa_cache.util.errors import FaCacheError, UsageError

if TYPE_CHECKING:
    import requests

_TIMEOUT = 60


@dataclass(frozen=True)
class Link:
    url: str
    sha256: str  # empty if the index gives none


def _pip_config_files() -> list[Path]:
    """From the weakest to the strongest."""
    from platformdirs import site_config_dir, user_config_path

    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    sites = site_config_dir("pip", appauthor=False, multipath=True).split(os.pathsep)
    user = user_config_path("pip", appauthor=False, roaming=True)
    folders = [*map(Path, sites), Path("/etc"), Path.home() / ".pip", user, Path(sys.prefix)]
    name = "pip.ini" if os.name == "nt" else "pip.conf"
    return [folder / name for folder in folders] + ([Path(named)] if named else [])


def pip_setting(name: str) -> str:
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


def _chunks(url: str) -> Iterator[bytes]:
    if url.startswith("file:"):
        path = web.file_path(url)
        yield from files.chunks(path / "index.html" if path.is_dir() else path)
        return
    with _get(url) as response:
        yield from response.iter_content(files.CHUNK)


def _get(url: str) -> requests.Response:
    trusted = {urlsplit(url).hostname, urlsplit(url).netloc} & {
        *pip_setting("trusted-host").split()
    }
    proxy = pip_setting("proxy")
    response = web.session().get(
        url,
        headers={"Accept": "text/html, */*;q=0.1"},
        stream=True,
        timeout=_TIMEOUT,
        verify=False if trusted else pip_setting("cert") or web.ca_bundle(),
        cert=pip_setting("client-cert") or None,
        proxies={"http": proxy, "https": proxy} if proxy else None,
    )
    response.raise_for_status()
    return response


def _links(page_url: str) -> Iterator[str]:
    if page_url.startswith("file:"):
        page = b"".join(_chunks(page_url)).decode(errors="replace")
    else:
        with _get(page_url) as response:
            page = response.text
            page_url = response.url if response.history else page_url
    for href in re.findall(r"""href\s*=\s*["']([^"']+)""", page):
        yield urljoin(page_url, html.unescape(href))


def _file_name(url: str) -> str:
    return unquote(urlsplit(url).path.rpartition("/")[2])


def file_names(index: str, project: str) -> list[str]:
    """Empty if the index answers that it has no such project."""
    try:
        return [_file_name(url) for url in _links(f"{index.rstrip('/')}/{project}/")]
    except OSError as error:
        if (reason := web.describe(error)) in ("HTTP 403", "HTTP 404"):
            return []
        raise FaCacheError(
            f"cannot read the index {index}: {reason}", "check the network"
        ) from None


def _find(project: str, wanted: Callable[[str], bool]) -> Link | None:
    """None if an index answered, and has no such file."""
    for folder in pip_setting("find-links").split():
        root = web.file_path(folder) if folder.startswith("file:") else Path(folder)
        if found := [path for path in sorted(root.glob("*")) if wanted(path.name)]:
            return Link(found[0].absolute().as_uri(), "")
    faults, answered = [], False
    for index in _indexes():
        try:
            links = list(_links(f"{index.rstrip('/')}/{project}/"))
        except OSError as error:  # requests' errors are among these
            faults.append(f"{index}: {web.describe(error)}")
            continue
        answered = True
        for url, fragment in map(urldefrag, links):
            if wanted(_file_name(url)):
                return Link(url, fragment[7:] if fragment.startswith("sha256=") else "")
    if answered:
        return None
    raise FaCacheError(
        f"cannot download {project} ({faults[0] if faults else 'pip is set to use no index'})",
        "check the network and pip's index-url, or put the file in a folder of pip's find-links",
    )


def find_sdist(project: str, version: str) -> Link:
    names = {f"{name}-{version}.tar.gz" for name in (project, project.replace("-", "_"))}
    if link := _find(project, names.__contains__):
        return link
    raise UsageError(
        f"the package index has no sdist of {project} {version}",
        "set source to a release that exists, to the path of its sdist, or to a checkout",
    )


def find_wheel(project: str, version: str, machine: str) -> Link:
    start, end = f"{project.replace('-', '_')}-{version}-", f"_{machine}.whl"
    if link := _find(project, lambda name: name.startswith(start) and name.endswith(end)):
        return link
    raise FaCacheError(
        f"the package index has no wheel of {project} {version}", "check pip's index-url"
    )


def download(link: Link, path: Path) -> None:
    console.say(f"downloading {_file_name(link.url)}")
    try:
        with path.open("wb") as file:
            file.writelines(_chunks(link.url))
    except OSError as error:
        raise FaCacheError(
            f"cannot download {link.url}: {web.describe(error)}", "run the command again"
        ) from None
