"""A static page that shows what a store holds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import Protocol

from fa_cache.model import keys
from fa_cache.model.manifest import Manifest
from fa_cache.source.revision import short
from fa_cache.stores.catalog import Catalog
from fa_cache.util import log, wording


class Presenter(Protocol):
    """What only a package's recipe knows about its pieces: see recipes/base.py."""

    def requirements(self, manifest: Manifest) -> list[str]: ...

    def command_for(self, manifests: Sequence[Manifest], url: str) -> str: ...


Presenters = Callable[[str], Presenter]  # by package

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
       font-size: 13px; overflow-wrap: anywhere; user-select: all; }
"""
_COLUMNS = ("Arch", "Platform", "Pieces", "Needs", "Size", "Signed by")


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


def _rows(variant: tuple[str, ...], manifests: list[Manifest], how: str) -> str:
    _, archs, platform, wants = variant
    names = sorted({each.name for each in manifests})
    pieces = ", ".join(names) if len(names) <= 3 else wording.plural(len(names), "piece")
    size = wording.size(sum(blob.size for blob in {each.blob for each in manifests}))
    signers = ", ".join(sorted(set.intersection(*(set(each.signatures) for each in manifests))))
    texts = (archs, platform, pieces, wants or "-", size, signers or "-")
    cells = "".join(f"<td>{escape(text)}</td>" for text in texts)
    below = f'<tr><td colspan="{len(_COLUMNS)}"><code>{escape(how)}</code></td></tr>' if how else ""
    return f"<tbody><tr>{cells}</tr>{below}</tbody>"


def _section(manifests: list[Manifest], url: str, presenters: Presenters) -> str:
    source, package = manifests[0].source, manifests[0].package
    presenter, revision = presenters(package), source.revision
    title = f"{package} {source.facts.get(keys.VERSION) or short(revision)}"
    if revision:
        origin = f"{'commit' if revision.kind == 'git' else 'sdist with SHA-256'} {revision.hash}"
    else:
        origin = f"uncommitted files {source.content and source.content.group}"
    head = "".join(f"<th>{name}</th>" for name in _COLUMNS)
    rows = "\n".join(
        _rows(variant, group, presenter.command_for(group, url))
        for variant, group in _grouped(manifests, lambda each: _variant(each, presenter))
    )
    return (
        f"<h2>{escape(title)}</h2>\n<p>{escape(origin)}</p>\n"
        f'<div class="scroll"><table><thead><tr>{head}</tr></thead>\n{rows}</table></div>'
    )


def render(manifests: Sequence[Manifest], url: str, presenters: Presenters) -> str:
    sources = _grouped(manifests, lambda each: (each.package, each.home_index))
    size = wording.size(sum(blob.size for blob in {each.blob for each in manifests}))
    summary = f"{url} holds {wording.plural(len(manifests), 'piece')}, {size} in all."
    sections = "\n".join(_section(group, url, presenters) for _, group in sources)
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>fa-cache store</title>\n<style>{_STYLE}</style>\n"
        f"<h1>fa-cache store</h1>\n<p>{escape(summary)}</p>\n{sections}\n</html>\n"
    )


def rebuild(catalog: Catalog, url: str, presenters: Presenters) -> int:
    """Derives every index and the page from the manifests. Returns the number of pieces."""
    catalog.check_format()
    listing = catalog.scan()
    for name, fault in listing.faults.items():
        log.warn(f"leaving out {name}: {fault.cause}")
    manifests = list(listing.manifests.values())
    catalog.reindex([*catalog.stored_indexes(), *(index for index, _ in listing.filed)])
    catalog.store.write("index.html", render(manifests, url, presenters).encode())
    return len(manifests)
