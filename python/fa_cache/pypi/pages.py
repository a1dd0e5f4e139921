"""Lists the files on an index's page, in HTML or JSON, or in a folder."""

from __future__ import annotations

import errno
import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from html.parser import HTMLParser
from urllib.parse import parse_qsl, unquote, urldefrag, urljoin, urlsplit

from packaging.utils import canonicalize_name

from fa_cache.pypi.client import Client
from fa_cache.util import files, web

_MAX_PAGE = 64 * files.CHUNK


@dataclass(frozen=True)
class Link:
    """A file on an index."""

    name: str
    url: str = field(repr=False)
    sha256: str  # empty if the index gives none
    client: Client
    is_yanked: bool = False
    pythons: str = ""  # the versions that it is for, such as >=3.9


def _link(address: str, client: Client, sha256: str = "") -> Link:
    url, fragment = urldefrag(address)
    name = unquote(urlsplit(url).path.rpartition("/")[2])
    return Link(name, url, (sha256 or dict(parse_qsl(fragment)).get("sha256", "")).lower(), client)


class _HtmlPage(HTMLParser):
    """Collects the links of the page at `url`."""

    def __init__(self, url: str, client: Client) -> None:
        super().__init__()
        self.base, self.client = url, client
        self.links: list[Link] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if href := (given := dict(attrs)).get("href"):
            with suppress(ValueError):  # it is no URL
                if tag == "base":
                    self.base = urljoin(self.base, href)
                elif tag == "a":
                    link = _link(urljoin(self.base, href), self.client)
                    is_yanked, pythons = "data-yanked" in given, given.get("data-requires-python")
                    self.links.append(replace(link, is_yanked=is_yanked, pythons=pythons or ""))


def _json_links(text: str, url: str, client: Client) -> list[Link]:
    try:
        return [
            replace(
                _link(urljoin(url, file["url"]), client, file["hashes"].get("sha256", "")),
                is_yanked=bool(file.get("yanked")),
                pythons=str(file.get("requires-python") or ""),
            )
            for file in json.loads(text)["files"]
        ]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise OSError(errno.EINVAL, "its page is not a list of files") from None


def _page(url: str, client: Client) -> list[Link]:
    urls, data = [url], bytearray()
    for chunk in client.chunks(url, urls.append):
        data += chunk
        if len(data) > _MAX_PAGE:
            raise OSError(errno.EFBIG, f"its page is larger than {_MAX_PAGE // files.CHUNK} MiB")
    text = data.decode(errors="replace")
    if text.lstrip().startswith("{"):
        return _json_links(text, urls[-1], client)
    page = _HtmlPage(urls[-1], client)
    page.feed(text)
    return page.links


def _flat_list(url: str, client: Client) -> list[Link]:
    if url.partition("#")[0].partition("?")[0].endswith((".tar.gz", ".whl")):
        return [_link(url, client)]
    if url.startswith("file:") and (folder := web.file_path(url).absolute()).is_dir():
        found = [_link(path.as_uri(), client) for path in sorted(folder.iterdir())]
        pages = [each.url for each in found if each.name.endswith(".html")]
        return [*found, *(link for page in pages for link in _page(page, client))]
    return _page(url, client)


def links(client: Client, project: str) -> list[Link]:
    """The files of `project` at the client's place, or all in a flat one. Raises OSError."""
    url = client.place.url
    if client.place.is_flat:
        return _flat_list(url, client)
    page = f"{url.rstrip('/')}/{canonicalize_name(project)}/"
    if url.startswith("file:") and web.file_path(url).is_dir() and not web.file_path(page).exists():
        return []
    return _page(page, client)
