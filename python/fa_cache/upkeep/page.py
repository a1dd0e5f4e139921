"""A static page that shows what a store holds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from html import escape

from fa_cache.model.manifest import Manifest
from fa_cache.source.base import short
from fa_cache.stores.catalog import Catalog, indexes_of
from fa_cache.util import console

# How to get some pieces, all of one source, platform and arch list.
Command = Callable[[Sequence[Manifest]], str]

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


def _variant(manifest: Manifest) -> tuple[str, ...]:
    key, needs = manifest.key, manifest.needs
    platform = f"{key['os']}-{key.get('machine')}" if "os" in key else "any"
    wants = [f"{name} {key[name]}" for name in ("torch", "python") if name in key]
    wants += [f"{name} {needs[name]}" for name in ("cuda", "rocm", "glibc") if name in needs]
    archs = ", ".join(manifest.archs)
    return "" if archs else "last", archs or "any", platform, ", ".join(wants)


def _rows(variant: tuple[str, ...], manifests: list[Manifest], command: Command) -> str:
    _, archs, platform, wants = variant
    names = sorted({each.name for each in manifests})
    pieces = ", ".join(names) if len(names) <= 3 else console.plural(len(names), "piece")
    size = console.size(sum(blob.size for blob in {each.blob for each in manifests}))
    signers = ", ".join(sorted(set.intersection(*(set(each.signatures) for each in manifests))))
    texts = (archs, platform, pieces, wants or "-", size, signers or "-")
    cells = "".join(f"<td>{escape(text)}</td>" for text in texts)
    how = command(manifests)
    below = f'<tr><td colspan="{len(_COLUMNS)}"><code>{escape(how)}</code></td></tr>' if how else ""
    return f"<tbody><tr>{cells}</tr>{below}</tbody>"


def _section(manifests: list[Manifest], command: Command) -> str:
    first = manifests[0]
    title = f"{first.package} {first.source.facts.get('version') or short(first.source.revision)}"
    kind, _, identity = first.indexes[-1].partition("-")
    origin = {"git": "commit", "sdist": "sdist with SHA-256"}.get(kind, "uncommitted files")
    head = "".join(f"<th>{name}</th>" for name in _COLUMNS)
    rows = "\n".join(_rows(*group, command) for group in _grouped(manifests, _variant))
    return (
        f"<h2>{escape(title)}</h2>\n<p>{origin} {escape(identity)}</p>\n"
        f'<div class="scroll"><table><thead><tr>{head}</tr></thead>\n{rows}</table></div>'
    )


def render(manifests: Sequence[Manifest], url: str, command: Command) -> str:
    sources = _grouped(manifests, lambda each: (each.package, each.indexes[-1]))
    size = console.size(sum(blob.size for blob in {each.blob for each in manifests}))
    summary = f"{url} holds {console.plural(len(manifests), 'piece')}, {size} in all."
    sections = "\n".join(_section(group, command) for _, group in sources)
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>fa-cache store</title>\n<style>{_STYLE}</style>\n"
        f"<h1>fa-cache store</h1>\n<p>{escape(summary)}</p>\n{sections}\n</html>\n"
    )


def rebuild(catalog: Catalog, url: str, command: Command) -> int:
    """Derives every index and the page from the manifests. Returns the number of pieces."""
    catalog.check_format()
    listing = catalog.scan()
    for name, fault in listing.faults.items():
        console.warn(f"leaving out {name}: {fault.cause}")
    manifests = list(listing.manifests.values())
    catalog.reindex(
        [*catalog.stored_indexes(), *(i for each in manifests for i in indexes_of(each))]
    )
    catalog.store.write("index.html", render(manifests, url, command).encode())
    return len(manifests)
