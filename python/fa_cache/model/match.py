"""The rules: whether a manifest can serve a piece on a host, and which of several is best."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from fa_cache.model import keys
from fa_cache.model.manifest import Content, Manifest
from fa_cache.model.observations import ARCHS
from fa_cache.model.piece import Piece
from fa_cache.source.revision import Revision, short
from fa_cache.target.driver import describe_driver
from fa_cache.target.host import Host
from fa_cache.target.version import Version

# What messages call the system libraries whose versions a manifest can need.
_SYSTEM_LIBRARIES = {"glibc": "glibc", "glibcxx": "libstdc++ GLIBCXX", "cxxabi": "libstdc++ CXXABI"}
# The field of a mismatch that is about which form of a piece a manifest is.
FORM = "form"
# The field of one that is about something that the build read or looked for.
OBSERVED = "observed"


@dataclass(frozen=True)
class Mismatch:
    field: str
    reason: str  # finishes "there is a build, but …"


def content_mismatch(
    manifest: Manifest, revision: Revision | None, content: Content | None
) -> Iterator[Mismatch]:
    """Yields a mismatch unless `manifest` has that content. `revision` only words the reason."""
    origin = manifest.source
    if content and origin.content and origin.content.digest == content.digest:
        return
    if revision and origin.revision == revision:
        reason = "it is not known to have the files that setup.py chooses here"
        yield Mismatch("source", reason)
    else:
        differs = ", whose files differ" if content and origin.content else ""
        yield Mismatch("source", f"it is from other source ({short(origin.revision)}){differs}")


def _key_mismatches(manifest: Manifest, piece: Piece) -> Iterator[Mismatch]:
    key = piece.key
    names = {*manifest.key, *key} - piece.kind.waived_fields(manifest, key)
    if (keys.OS in manifest.key) != (keys.OS in key):
        names -= {keys.OS, keys.MACHINE, keys.RECIPE}  # which would only say the same three times
        held, needed = "a library", "machine code alone"
        held, needed = (held, needed) if keys.OS in manifest.key else (needed, held)
        yield Mismatch(FORM, f"it is {held} and this build needs {needed}")
    elif manifest.key.get(keys.OS) != key.get(keys.OS):
        names &= {keys.OS, keys.MACHINE}  # each system may have a recipe of its own
    elif manifest.key.get(keys.RECIPE) != key.get(keys.RECIPE):
        names &= {keys.RECIPE, keys.OS, keys.MACHINE, keys.GPU}  # it may spell the rest otherwise
    for name in sorted(names):
        built, wanted = manifest.key.get(name), key.get(name)
        if built == wanted:
            continue
        field = piece.kind.wording(name)
        if field.shows_value:
            reason = (
                f"its {field.words} is {built or 'unset'} and this one's is {wanted or 'unset'}"
            )
        elif name == keys.RECIPE:
            reason = piece.kind.why_other_recipe
        elif built is None or wanted is None:
            reason = f"it was built {'without' if built is None else 'with'} {field.words}"
        else:
            reason = f"its {field.words} differs"
        yield Mismatch(name, reason)


def minimum_cuda(built: Version, piece: Piece) -> Version:
    """The CUDA that a driver must support, to run `piece` as CUDA `built` compiled it.

    Machine code runs on any driver of its CUDA major. PTX needs one as new as its compiler.
    """
    real = {arch.bare for arch in piece.archs if not arch.is_ptx}
    only_ptx = any(arch.bare not in real for arch in piece.archs)
    return max(built.major_minor if only_ptx else Version(built.major, 0), piece.kind.oldest_cuda)


def _has(host: Host, name: str) -> str:
    return "the target setting says" if name in host.stated else "this host has"


def cuda_mismatch(built: Version, piece: Piece, host: Host) -> Iterator[Mismatch]:
    """Yields a mismatch unless `host` runs `piece` as CUDA `built` compiled it."""
    minimum, driver = minimum_cuda(built, piece), host.versions.get("cuda")
    if driver and driver < minimum:
        needed, found = describe_driver(minimum), describe_driver(driver)
        yield Mismatch("driver", f"it needs {needed} and {_has(host, 'cuda')} {found}")
    elif not driver and host.toolkit and host.toolkit.major < minimum.major:
        yield Mismatch(
            "cuda",
            f"it needs {describe_driver(minimum)} and this host, with no driver, uses CUDA "
            f"{host.toolkit} (state the driver with the target setting)",
        )


def _host_mismatches(manifest: Manifest, piece: Piece, host: Host) -> Iterator[Mismatch]:
    for name, needed in sorted(manifest.needs.items()):
        found = host.versions.get(name)
        if name == "cuda":
            yield from cuda_mismatch(needed, piece, host)
        elif name == "rocm":  # each major has a runtime library of its own name
            if found and (found.major != needed.major or found < needed):
                reason = f"it needs ROCm {needed} or a later minor and {_has(host, name)} {found}"
                yield Mismatch(name, reason)
        elif name not in _SYSTEM_LIBRARIES:
            yield Mismatch(name, f"it needs {name} {needed}, which only a newer fa-cache can check")
        elif found and found < needed:
            library = _SYSTEM_LIBRARIES[name]
            yield Mismatch(name, f"it needs {library} {needed} and {_has(host, name)} {found}")
    if host.libraries is not None and (lacking := set(manifest.libraries) - host.libraries):
        yield Mismatch("libraries", f"it needs {', '.join(sorted(lacking))}, which this host lacks")


def mismatches(manifest: Manifest, piece: Piece, host: Host) -> list[Mismatch]:
    """Everything but the source that keeps `manifest` from serving `piece`."""
    found = list(_key_mismatches(manifest, piece))
    lacking = [name for name in piece.arch_names if name not in manifest.archs]
    if (built_for := manifest.observed.get(ARCHS)) is not None:
        asked = ", ".join(piece.arch_names)
        if built_for != asked and not piece.kind.serves_other_archs(manifest, piece.archs):
            reason = f"its project chose its own archs, for {built_for} and not for {asked}"
            found.append(Mismatch("archs", reason))
    elif lacking:
        held = ", ".join(manifest.archs) or "no GPU code"
        found.append(Mismatch("archs", f"it holds {held} and not {', '.join(lacking)}"))
    if lacking := sorted(piece.features.difference(manifest.features)):
        found.append(Mismatch("features", f"it was built without {', '.join(lacking)}"))
    return found + list(_host_mismatches(manifest, piece, host))


def preference(manifest: Manifest, host: Host) -> tuple[object, ...]:
    """A sort key that puts the best of several usable manifests first, in any order of finding."""
    toolkit = manifest.needs.get("cuda") or manifest.needs.get("rocm", Version(0))
    # With nothing known about the driver, the oldest toolkit is the likeliest to run.
    newest_first = manifest.needs.keys() & host.versions.keys() & {"cuda", "rocm"} or host.toolkit
    return (
        tuple(-part for part in toolkit) if newest_first else toolkit,
        len(manifest.features) + len(manifest.archs),  # the nearest to what was asked for
        manifest.needs.get("glibc", Version(0)),
        manifest.blob.sha256,
        manifest.id,
    )
