"""The rules: whether a manifest can serve a piece on a host, and which of several is best."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from fa_cache.model.manifest import Content, Manifest
from fa_cache.model.request import Piece
from fa_cache.source.base import short
from fa_cache.target.driver import Version, describe_driver, parse_version, spell_version
from fa_cache.target.host import Host

_FLOORS = {"glibc": "glibc", "glibcxx": "libstdc++ GLIBCXX", "cxxabi": "libstdc++ CXXABI"}
# The fields of a key whose values are not digests.
_READABLE_KEYS: tuple[str, ...] = ("os", "machine", "gpu", "build type", "compiler")
_READABLE_KEYS += ("torch", "torch's CUDA", "python", "C++11 ABI")


@dataclass(frozen=True)
class Mismatch:
    field: str
    reason: str  # finishes "there is a build, but …"


def source_mismatch(
    manifest: Manifest, revision: str | None, content: Content | None
) -> Iterator[Mismatch]:
    origin = manifest.source
    if not ((revision and origin.revision == revision) or (content and origin.content == content)):
        differs = ", whose files differ" if content and origin.content else ""
        yield Mismatch("source", f"it is from other source ({short(origin.revision)}){differs}")


def _key_mismatches(manifest: Manifest, piece: Piece) -> Iterator[Mismatch]:
    for name in sorted({*manifest.key, *piece.key}):
        built, wanted = manifest.key.get(name), piece.key.get(name)
        if built == wanted:
            continue
        if name in _READABLE_KEYS:
            reason = f"its {name} is {built or 'unset'} and this one's is {wanted or 'unset'}"
        elif name == "recipe":
            reason = "its recipe is another fa-cache release's"
        elif built is None or wanted is None:
            reason = f"it was built {'without' if built is None else 'with'} {name}"
        else:
            reason = f"its {name} differs"
        yield Mismatch(name, reason)


def cuda_floor(built: Version, piece: Piece) -> Version:
    """Machine code runs on any driver of its CUDA major. PTX needs one as new as its compiler."""
    real = {arch.bare for arch in piece.archs if not arch.is_ptx}
    only_ptx = any(arch.bare not in real for arch in piece.archs)
    return (*built, 0)[:2] if only_ptx else (built[0], 0)


def _cuda_mismatch(built: Version, piece: Piece, host: Host) -> Iterator[Mismatch]:
    floor, driver = cuda_floor(built, piece), host.versions.get("cuda")
    if driver and driver < floor:
        needed, found = describe_driver(floor), describe_driver(driver)
        yield Mismatch("driver", f"it needs {needed} and this host has {found}")
    elif not driver and host.toolkit and host.toolkit[0] < built[0]:
        yield Mismatch(
            "cuda",
            f"it needs {describe_driver(floor)} and this host, with no driver, uses CUDA "
            f"{spell_version(host.toolkit)} (state the driver with the target setting)",
        )


def _host_mismatches(manifest: Manifest, piece: Piece, host: Host) -> Iterator[Mismatch]:
    for name, text in sorted(manifest.needs.items()):
        needed, found = parse_version(text), host.versions.get(name)
        if name == "cuda":
            yield from _cuda_mismatch(needed, piece, host)
        elif name == "rocm":  # each major has a runtime library of its own name
            if found and (found[0] != needed[0] or found < needed):
                has = spell_version(found)
                yield Mismatch(
                    name, f"it needs ROCm {text} or a later minor and this host has {has}"
                )
        elif name not in _FLOORS:
            yield Mismatch(name, f"it needs {name} {text}, which only a newer fa-cache can check")
        elif found and found < needed:
            has = spell_version(found)
            yield Mismatch(name, f"it needs {_FLOORS[name]} {text} and this host has {has}")
    if host.libraries is not None and (lacking := set(manifest.libraries) - host.libraries):
        yield Mismatch("libraries", f"it needs {', '.join(sorted(lacking))}, which this host lacks")


def mismatches(manifest: Manifest, piece: Piece, host: Host) -> list[Mismatch]:
    """Everything but the source that keeps `manifest` from serving `piece`."""
    found = list(_key_mismatches(manifest, piece))
    if lacking := [name for name in piece.arch_names if name not in manifest.archs]:
        held = ", ".join(manifest.archs) or "no GPU code"
        found.append(Mismatch("archs", f"it holds {held} and not {', '.join(lacking)}"))
    if lacking := sorted(piece.features.difference(manifest.features)):
        found.append(Mismatch("features", f"it was built without {', '.join(lacking)}"))
    return found + list(_host_mismatches(manifest, piece, host))


def preference(manifest: Manifest, host: Host) -> tuple[object, ...]:
    """Sorts usable manifests, best first, whatever order they were found in."""
    toolkit = parse_version(manifest.needs.get("cuda") or manifest.needs.get("rocm", "0"))
    # With nothing known about the driver, the oldest toolkit is the likeliest to run.
    newest_first = manifest.needs.keys() & host.versions.keys() & {"cuda", "rocm"} or host.toolkit
    return (
        tuple(-part for part in toolkit) if newest_first else toolkit,
        len(manifest.features) + len(manifest.archs),  # the nearest to what was asked for
        parse_version(manifest.needs.get("glibc", "0")),
        manifest.blob.sha256,
        manifest.id,
    )
