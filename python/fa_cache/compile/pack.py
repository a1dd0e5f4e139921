"""Turns a folder into a piece of the local cache, if it really is what its label says."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fa_cache.artifact import archive, binary
from fa_cache.local.cache import LocalCache
from fa_cache.model import keys
from fa_cache.model.manifest import Manifest, Origin
from fa_cache.model.manifest_reader import read_manifest
from fa_cache.model.observations import ARCHS, Observed
from fa_cache.model.piece import Piece
from fa_cache.model.request import Imported, Request
from fa_cache.target.archs import parse_archs
from fa_cache.target.host import this_host
from fa_cache.target.version import Version
from fa_cache.util import files
from fa_cache.util.errors import DamagedError

# Libraries that are checked by a version, not by name: glibc's parts, and those of the GPU's
# driver, which most build machines lack.
_ALWAYS_THERE = ("libc.", "libm.", "libdl.", "librt.", "libpthread.", "libutil.", "ld-", "ld64.")
_FROM_THE_DRIVER = ("libcuda.", "libnvidia-", "libamdhip64.")


class Known(NamedTuple):
    """The fields of a manifest that cannot be read from its binaries."""

    origin: Origin
    observed: Observed


def know(request: Request, piece: Piece) -> Known:
    """What can be known of `piece` before it is built."""
    origin = Origin(request.source.revision, request.content(piece), request.facts())
    return Known(origin, request.observe(piece))


def _held_archs(piece: Piece, found: binary.Binaries) -> tuple[tuple[str, ...], bool]:
    """The archs that the binaries hold, and whether each holds just those that were asked for.

    Where nothing has GPU code, they are taken to be those.
    """
    with_code = {name: archs for name, archs in found.archs.items() if archs}
    with_code |= {name: {arch} for name, arch in found.cubins.items() if name in piece.files}
    if not with_code or not piece.archs:
        return piece.arch_names, True
    if piece.kind.may_choose_archs:
        held = parse_archs(" ".join(set.union(*with_code.values())))
        is_as_asked = all(archs == set(piece.arch_names) for archs in with_code.values())
        return tuple(map(str, sorted(held))), is_as_asked
    for name, archs in with_code.items():
        if lacking := [arch for arch in piece.arch_names if arch not in archs]:
            holds = ", ".join(sorted(archs))
            raise DamagedError(f"{name} should hold {', '.join(lacking)}, but holds {holds}")
    common = parse_archs(" ".join(set.intersection(*with_code.values())))
    return tuple(map(str, sorted(common))), True


def _check_platform(piece: Piece, found: binary.Binaries) -> None:
    abi = set() if found.cxx11_abi is None else {str(int(found.cxx11_abi))}
    actuals = {keys.OS: found.systems, keys.MACHINE: found.machines, keys.CXX11_ABI: abi}
    for name, actual in actuals.items():
        label = piece.key.get(name, "").removesuffix("-musl")
        if label and actual - {label}:
            field = piece.kind.wording(name).words
            raise DamagedError(f"its {field} should be {label}, but is {', '.join(sorted(actual))}")


def _needs(
    piece: Piece, found: binary.Binaries, toolkit: Mapping[str, Version]
) -> dict[str, Version]:
    """The lowest version of each thing that the binaries run on."""
    needs = dict(found.minimums)
    if found.has_objects:  # whatever the builder's headers offered, they may have used
        needs |= {
            name: v for name, v in this_host().versions.items() if name not in ("cuda", "rocm")
        }
    return needs | dict(toolkit if piece.links_runtime or any(found.archs.values()) else {})


def _libraries(piece: Piece, found: binary.Binaries) -> tuple[str, ...]:
    """The shared libraries that a host must have, and that nothing else answers for."""
    ignored = _ALWAYS_THERE + _FROM_THE_DRIVER + piece.keyed_libraries
    return tuple(sorted(name for name in found.libraries if not name.startswith(ignored)))


def _inspect(piece: Piece, root: Path) -> binary.Binaries:
    piece.require_files(root)
    found = binary.inspect(root)
    _check_platform(piece, found)
    return found


def _pack(
    request: Request,
    piece: Piece,
    root: Path,
    found: binary.Binaries,
    toolkit: Mapping[str, Version],
    local: LocalCache,
    known: Known,
) -> Manifest:
    """Puts the tarball in the local cache, and returns its manifest, which is not filed yet."""
    archs, is_as_asked = _held_archs(piece, found)
    own_archs = {} if is_as_asked else {ARCHS: ", ".join(piece.arch_names)}
    with files.temporary(local.scratch) as draft:
        blob = archive.pack(root, draft)
        local.add_blob(draft, blob)
    manifest = Manifest(
        package=request.package,
        name=piece.name,
        source=known.origin,
        key=dict(piece.key),
        archs=archs,
        features=tuple(sorted(piece.features)),
        needs=_needs(piece, found, toolkit),
        libraries=_libraries(piece, found),
        blob=blob,
        observed={**known.observed, **own_archs},
    )
    read_manifest(manifest.encoded)  # it may name too many files, or one with an impossible name
    return manifest


def pack_built(
    request: Request,
    piece: Piece,
    root: Path,
    toolkit: Mapping[str, Version],
    local: LocalCache,
    known: Known,
) -> Manifest:
    """Caches the folder `root`, which `toolkit` compiled here, as `piece`.

    Raises DamagedError, and caches nothing, if it does not hold that piece.
    """
    found = _inspect(piece, root)
    # A library that even the builder cannot find is the caller's to provide, as it is on a miss.
    if request.host.libraries is not None:
        found.libraries &= request.host.libraries
    manifest = _pack(request, piece, root, found, toolkit, local, known)
    local.add(manifest, "built")
    local.forget_twins(manifest)
    return manifest


def pack_imported(request: Request, imported: Imported, local: LocalCache) -> Manifest:
    """Caches the binaries that an importer brought, with the same checks as for a build."""
    piece, root = imported.piece, imported.folder
    found, known = _inspect(piece, root), know(request, piece)
    known = known._replace(observed={**known.observed, **imported.observed})
    if request.source.edited():
        raise DamagedError("its source changed meanwhile")
    manifest = _pack(request, piece, root, found, imported.toolkit, local, known)
    facts = {**manifest.source.facts, **imported.facts}
    manifest = replace(manifest, source=replace(manifest.source, facts=facts))
    local.add(manifest, "imported" if imported.is_publishable else None)
    local.forget_twins(manifest)
    return manifest
