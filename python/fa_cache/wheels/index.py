"""The simple indexes through which pip and uv find a store's wheels."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from html import escape
from typing import NamedTuple
from urllib.parse import quote

from packaging.utils import parse_wheel_filename

from fa_cache.config.values import PACKAGES
from fa_cache.stores.base import Store
from fa_cache.stores.overwriting import may_replace
from fa_cache.util import log
from fa_cache.wheels.publish import WHEELS, StoredWheel, stored

MAIN = "simple"  # the index of the wheels for every PyTorch. Each group has another below it.
_GROUP = r"(cu\d+-torch|sm\d)[^/]*"
_PAGE_NAME = re.compile(rf"{MAIN}/({_GROUP}(/[^/]+)?|{'|'.join(PACKAGES)})/index\.html")
# What `_page` writes in every release: links to our wheels, or to the folders of projects.
_LINK = rf'<a href="((\.\./){{2,3}}{WHEELS}[^"]+|[\w.-]+/)">[^<]+</a><br>\n'
_OUR_PAGE = re.compile(rf"<!doctype html>\n<html><body>\n({_LINK})+</body></html>\n".encode())


def _page(links: Mapping[str, str]) -> bytes:
    lines = [
        f'<a href="{escape(url)}">{escape(text)}</a><br>' for text, url in sorted(links.items())
    ]
    return "\n".join(["<!doctype html>", "<html><body>", *lines, "</body></html>", ""]).encode()


class _Audience(NamedTuple):
    """Whom pip would give a wheel to."""

    release: tuple[str, str, str]  # its project, version and machine
    abi: str
    glibc: int  # the oldest minor version

    @classmethod
    def of(cls, wheel: StoredWheel) -> _Audience:
        project, version, _, tags = parse_wheel_filename(wheel.file.name)
        tag = min(tags, key=str)
        found = re.fullmatch(r"(?:manylinux_\d+_(\d+)_|linux_)?(.*)", tag.platform)
        assert found
        return cls((project, version.public, found[2]), tag.abi, int(found[1] or 999))

    def has_python_of(self, other: _Audience) -> bool:
        is_within = self.abi == other.abi or (self.abi == "abi3" and not other.abi.endswith("t"))
        return self.release == other.release and is_within

    def overlaps(self, other: _Audience) -> bool:
        return self.has_python_of(other) or other.has_python_of(self)

    def includes(self, other: _Audience) -> bool:
        return self.has_python_of(other) and self.glibc <= other.glibc


def _offered(index: str, wheels: Iterable[StoredWheel]) -> list[StoredWheel]:
    """Those of `wheels`, which come oldest first, that an index offers.

    pip cannot tell wheels apart by their kernels. So a wheel is left out unless it has all those of
    the earlier ones whose users would get it.
    """
    offered: list[StoredWheel] = []
    for wheel in wheels:
        audience = _Audience.of(wheel)
        rivals = [each for each in offered if audience.overlaps(_Audience.of(each))]
        if lacking := sorted(frozenset().union(*(each.kernels for each in rivals)) - wheel.kernels):
            log.warn(
                f"{index} leaves out {wheel.path}, which lacks {lacking[0]}, and keeps the earlier "
                f"{rivals[0].path}; publish one wheel with the kernels of both, or delete either"
            )
            continue
        offered = [each for each in offered if not audience.includes(_Audience.of(each))] + [wheel]
    return offered


def _pages(index: str, wheels: list[StoredWheel]) -> dict[str, bytes]:
    top, projects = "../" * (index.count("/") + 2), {wheel.project for wheel in wheels}
    pages = {f"{index}/index.html": _page({name: f"{name}/" for name in projects})}
    for project in projects:
        links = {
            wheel.file.name: f"{top}{quote(wheel.path)}#sha256={wheel.sha256}"
            for wheel in wheels
            if wheel.project == project
        }
        pages[f"{index}/{project}/index.html"] = _page(links)
    return pages


def write_indexes(store: Store) -> dict[str, list[StoredWheel]]:
    """Writes the indexes, and returns the wheels that each offers, by its path in the store.

    A page of the user's is kept, and its project left out.
    """
    listed: dict[str, list[StoredWheel]] = {}
    for wheel in stored(store):
        for index in [MAIN] * wheel.is_for_any_torch + [f"{MAIN}/{each}" for each in wheel.groups]:
            listed.setdefault(index, []).append(wheel)
    indexes = {index: _offered(index, wheels) for index, wheels in sorted(listed.items())}
    pages = {name: page for each in indexes.items() for name, page in _pages(*each).items()}
    existing = {each.name for each in store.list(f"{MAIN}/") if _PAGE_NAME.fullmatch(each.name)}
    for name in sorted(existing | pages.keys()):
        if not may_replace(store, name, _OUR_PAGE.fullmatch, "pip finds none of our wheels there"):
            pages.pop(name, None)
        elif name in pages:
            store.write(name, pages[name])
        else:
            store.delete(name)
    return {
        index: [wheel for wheel in wheels if f"{index}/{wheel.project}/index.html" in pages]
        for index, wheels in indexes.items()
    }
