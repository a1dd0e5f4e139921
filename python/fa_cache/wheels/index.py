"""Wheels in a store, and the simple indexes through which pip and uv find them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from html import escape
from pathlib import Path
from urllib.parse import quote

from fa_cache.recipes.flash_attention.csrc import RECIPES, recipe_digest
from fa_cache.recipes.flash_attention.request import FlashRequest
from fa_cache.stores.base import Store
from fa_cache.util import files

_WHEELS, _SIMPLE = "v1/wheels/", "simple/"
_NAME = re.compile(
    rf"{_WHEELS}(\w[\w.-]*)/([0-9a-f]{{16}})-([0-9a-f]{{64}})/(flash_attn-[\w.+-]+\.whl)"
)


@dataclass(frozen=True)
class StoredWheel:
    path: str
    pair: str  # cu130-torch2.14.1
    identity: str
    sha256: str
    name: str


def identity(request: FlashRequest, abi: str, torch: str, cuda: str) -> str:
    """Tells whether a store has this wheel, with no need to make an environment and ask its
    torch."""
    filters = sorted(
        [f.families, f.head_dims, f.dtypes, sorted(f.features)] for f in request.filters
    )
    recipes = [recipe_digest(name) for name in RECIPES if "rocm" not in name]
    source = request.source.revision or request.layout.content("python").digest
    what = [source, request.host.key, list(map(str, request.archs)), filters, recipes]
    return files.digest([*what, abi, torch, cuda], 16)


def stored(store: Store) -> list[StoredWheel]:
    """Oldest first."""
    entries = sorted(store.list(_WHEELS), key=lambda entry: (entry.modified, entry.name))
    matches = filter(None, (_NAME.fullmatch(entry.name) for entry in entries))
    return [StoredWheel(match[0], *match.groups()) for match in matches]


def publish(store: Store, wheel: Path, request: FlashRequest) -> str:
    interpreter = request.interpreter
    assert interpreter
    torch = interpreter.distribution.partition("+")[0]
    pair = f"cu{interpreter.cuda.replace('.', '')}-torch{torch}"
    sha256 = files.checksum(wheel)
    wanted = identity(request, interpreter.abi, torch, interpreter.cuda)
    name = f"{_WHEELS}{pair}/{wanted}-{sha256}/{wheel.name}"
    if [entry.size for entry in store.list(name)] != [wheel.stat().st_size]:
        store.write(name, wheel)
    return name


def _page(links: dict[str, str]) -> bytes:
    lines = [
        f'<a href="{escape(url)}">{escape(text)}</a><br>' for text, url in sorted(links.items())
    ]
    return "\n".join(["<!doctype html>", "<html><body>", *lines, "</body></html>", ""]).encode()


def write_indexes(store: Store) -> list[str]:
    """One for each torch and CUDA pair, in which the newest wheel of each name wins."""
    pairs: dict[str, dict[str, str]] = {}
    for wheel in stored(store):
        link = f"../../../{quote(wheel.path)}#sha256={wheel.sha256}"
        pairs.setdefault(wheel.pair, {})[wheel.name] = link
    pages = {}
    for pair, links in pairs.items():
        pages[f"{_SIMPLE}{pair}/index.html"] = _page({"flash-attn": "flash-attn/"})
        pages[f"{_SIMPLE}{pair}/flash-attn/index.html"] = _page(links)
    for name, page in pages.items():
        store.write(name, page)
    for entry in list(store.list(_SIMPLE)):
        if entry.name not in pages and entry.name.endswith("/index.html"):
            store.delete(entry.name)
    return [f"{_SIMPLE}{pair}" for pair in sorted(pairs)]
