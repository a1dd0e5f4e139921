"""A static page that shows what a store holds."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import NamedTuple, Protocol

from fa_cache.model import keys
from fa_cache.model.manifest import Manifest
from fa_cache.source.revision import short
from fa_cache.stores.base import Entry
from fa_cache.stores.catalog import Catalog
from fa_cache.stores.listing import Listing
from fa_cache.util import log, wording


class Presenter(Protocol):
    """What only a package's recipe knows about its pieces: see recipes/base.py."""

    def requirements(self, manifest: Manifest) -> list[str]: ...

    def commands_for(
        self, manifests: Sequence[Manifest], others: Sequence[Manifest], url: str
    ) -> list[str]: ...


Presenters = Callable[[str], Presenter]  # by package


class WheelIndex(NamedTuple):
    """One of pip's indexes in a store."""

    name: str
    commands: Sequence[str]  # that install from it
    wheels: Sequence[Entry]  # by their files' names


_STYLE = """
:root { color-scheme: light dark; --line: #8884; --quiet: #777; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem; }
h2 { margin: 2.5rem 0 0; font-size: 1.2rem; }
p { margin: .25rem 0 .75rem; color: var(--quiet); overflow-wrap: anywhere; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; }
th, td { text-align: left; padding: .35rem .9rem .35rem 0; vertical-align: top; }
tbody { border-top: 1px solid var(--line); }
code { display: block; padding: .4rem .6rem; border-radius: 4px; background: #8882;
       font-size: 13px; overflow-wrap: anywhere; user-select: all; margin-bottom: .25rem; }
"""
_COLUMNS = ("Arch", "Platform", "Pieces", "Needs", "Size", "Signed by", "Published")
_ABOUT_COMMANDS = (
    "Each command compiles nothing on a machine that has what its pieces need. It finds a commit "
    "or an sdist by its hash and contacts no other address, so the URL after --source need not be "
    "the real one. Put that in its place to build more. Pieces with no command come with others, "
    "or else they need their builder's flags, another fa-cache, or pieces that are not here."
)


def _grouped(
    manifests: Iterable[Manifest], key: Callable[[Manifest], tuple[str, ...]]
) -> list[tuple[tuple[str, ...], list[Manifest]]]:
    groups: dict[tuple[str, ...], list[Manifest]] = {}
    for manifest in manifests:
        groups.setdefault(key(manifest), []).append(manifest)
    return sorted(groups.items(), key=lambda item: item[0])


def _variant(manifest: Manifest, presenter: Presenter) -> tuple[str, ...]:
    """What the pieces of one row have in common. Those with no GPU code sort last."""
    archs, requirements = ", ".join(manifest.archs), ", ".join(presenter.requirements(manifest))
    return "" if archs else "last", archs or "any", manifest.platform, requirements


def _date(seconds: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(seconds))


def _code(commands: Iterable[str]) -> str:
    return "".join(f"<code>{escape(command)}</code>" for command in commands)


def _row(texts: Sequence[str], commands: Sequence[str] = ()) -> str:
    cells = "".join(f"<td>{escape(text)}</td>" for text in texts)
    below = f'<tr><td colspan="{len(texts)}">{_code(commands)}</td></tr>' if commands else ""
    return f"<tbody><tr>{cells}</tr>{below}</tbody>"


def _table(columns: Iterable[str], rows: Iterable[str]) -> str:
    head, body = "".join(f"<th>{name}</th>" for name in columns), "\n".join(rows)
    return f'<div class="scroll"><table><thead><tr>{head}</tr></thead>\n{body}</table></div>'


def _cells(variant: tuple[str, ...], manifests: list[Manifest], listing: Listing) -> list[str]:
    _, archs, platform, wants = variant
    names = sorted({each.name for each in manifests})
    pieces = ", ".join(names) if len(names) <= 3 else wording.plural(len(names), "piece")
    size = wording.size(sum(blob.size for blob in {each.blob for each in manifests}))
    signers = ", ".join(sorted(set.intersection(*(set(each.signatures) for each in manifests))))
    newest = max(listing.modified[each.id] for each in manifests)
    return [archs, platform, pieces, wants or "-", size, signers or "-", _date(newest)]


def _wheel_section(index: WheelIndex) -> str:
    rows = (
        _row([each.name, wording.size(each.size), _date(each.modified)]) for each in index.wheels
    )
    table = _table(("Wheel", "Size", "Published"), rows)
    return f"<h2>Wheels for {escape(index.name)}</h2>\n{_code(index.commands)}\n{table}"


def _section(manifests: list[Manifest], listing: Listing, url: str, presenters: Presenters) -> str:
    source, package = manifests[0].source, manifests[0].package
    presenter, revision = presenters(package), source.revision
    title = f"{package} {source.facts.get(keys.VERSION) or short(revision)}"
    if revision:
        origin = f"{'commit' if revision.kind == 'git' else 'sdist with SHA-256'} {revision.hash}"
    else:
        origin = f"uncommitted files {source.content and source.content.group}"
    rows = (
        _row(_cells(variant, group, listing), presenter.commands_for(group, manifests, url))
        for variant, group in _grouped(manifests, lambda each: _variant(each, presenter))
    )
    return f"<h2>{escape(title)}</h2>\n<p>{escape(origin)}</p>\n{_table(_COLUMNS, rows)}"


def render(
    listing: Listing, indexes: Sequence[WheelIndex], url: str, presenters: Presenters
) -> str:
    """The page of the store that readers know as `url`."""
    manifests = list(listing.manifests.values())
    sources = _grouped(manifests, lambda each: (each.package, each.home_index))
    size = wording.size(sum(blob.size for blob in {each.blob for each in manifests}))
    summary = f"{url} holds {wording.plural(len(manifests), 'piece')}, {size} in all."
    of_pieces = (_section(group, listing, url, presenters) for _, group in sources)
    sections = "\n".join([*map(_wheel_section, indexes), *of_pieces])
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>fa-cache store</title>\n<style>{_STYLE}</style>\n"
        f"<h1>fa-cache store</h1>\n<p>{escape(summary)}</p>\n<p>{escape(_ABOUT_COMMANDS)}</p>\n"
        f"{sections}\n</html>\n"
    )


def rebuild(
    catalog: Catalog, indexes: Sequence[WheelIndex], url: str, presenters: Presenters
) -> int:
    """Derives every index and the page from the manifests. Returns the number of pieces."""
    listing = catalog.scan()
    for name, fault in listing.faults.items():
        log.warn(f"leaving out {name}: {fault.cause}")
    catalog.reindex([*catalog.stored_indexes(), *(index for index, _ in listing.filed)])
    catalog.store.write("index.html", render(listing, indexes, url, presenters).encode())
    return len(listing.manifests)
