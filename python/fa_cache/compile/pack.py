"""Turns what was built into a piece of the local cache, if it really is what its label says."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from fa_cache.artifact import archive, binary
from fa_cache.engine.tree import require_files
from fa_cache.local.cache import LocalCache
from fa_cache.model.manifest import Manifest, Origin
from fa_cache.model.request import Piece, Request
from fa_cache.session import IMPORTED
from fa_cache.target.archs import parse_archs
from fa_cache.target.driver import spell_version
from fa_cache.target.host import this_host
from fa_cache.util import files
from fa_cache.util.errors import DamagedError

# The floors cover glibc's parts. The GPU's are checked by version: most build machines lack them.
_ALWAYS_THERE = ("libc.", "libm.", "libdl.", "librt.", "libpthread.", "libutil.", "ld-", "ld64.")
_FROM_THE_DRIVER = ("libcuda.", "libnvidia-", "libamdhip64.")


def _held_archs(piece: Piece, found: binary.Binaries, root: Path) -> tuple[str, ...]:
    """The archs that every declared library holds; the label, if nothing has GPU code."""
    declared = {(root / name).resolve() for name in piece.files}
    with_code = {name: archs for name, archs in found.archs.items() if archs}
    deciding = {n: a for n, a in with_code.items() if (root / n).resolve() in declared} or with_code
    for name, archs in deciding.items():
        if lacking := [arch for arch in piece.arch_names if arch not in archs]:
            held = ", ".join(sorted(archs))
            raise DamagedError(f"{name} should hold {', '.join(lacking)}, but holds {held}")
    if not deciding or not piece.archs:
        return piece.arch_names
    common = parse_archs(" ".join(set.intersection(*deciding.values())))
    return tuple(map(str, sorted(common)))


def _check_platform(piece: Piece, found: binary.Binaries) -> None:
    abi = set() if found.cxx11_abi is None else {str(int(found.cxx11_abi))}
    for name, actual in (("os", found.systems), ("machine", found.machines), ("C++11 ABI", abi)):
        label = piece.key.get(name, "").removesuffix("-musl")
        if label and actual - {label}:
            raise DamagedError(f"its {name} should be {label}, but is {', '.join(sorted(actual))}")


def _needs(piece: Piece, found: binary.Binaries, toolkit: Mapping[str, str]) -> dict[str, str]:
    floors = dict(found.floors)
    if found.has_objects:  # whatever the builder's headers offered, they may have used
        floors |= {
            name: v for name, v in this_host().versions.items() if name not in ("cuda", "rocm")
        }
    needs = {name: spell_version(version) for name, version in floors.items()}
    return needs | dict(toolkit if piece.links_runtime or any(found.archs.values()) else {})


def _libraries(
    piece: Piece, found: binary.Binaries, reach: frozenset[str] | None
) -> tuple[str, ...]:
    """One beyond even the builder's `reach` is the caller's to provide, as it is on a miss."""
    ignored = _ALWAYS_THERE + _FROM_THE_DRIVER + piece.keyed_libraries
    names = found.libraries if reach is None else found.libraries & reach
    return tuple(sorted(name for name in names if not name.startswith(ignored)))


def pack(
    request: Request,
    piece: Piece,
    root: Path,
    toolkit: Mapping[str, str] | None,
    local: LocalCache,
) -> Manifest:
    """Raises DamagedError, and caches nothing, if `root` does not hold `piece`.

    With no `toolkit`, the binaries are imported from a store that does not say what built them.
    """
    imported = toolkit is None
    require_files(piece, root)
    found = binary.inspect(root)
    _check_platform(piece, found)
    archs = _held_archs(piece, found, root)
    source = Origin(
        request.source.revision,
        request.content(piece),
        {**request.facts(), **({IMPORTED: "yes"} if imported else {})},
    )
    if request.source.edited():
        raise DamagedError("its source changed while it was compiling")
    with files.temporary(local.scratch) as draft:
        blob = archive.pack(root, draft)
        local.add_blob(draft, blob)
    manifest = Manifest(
        package=request.package,
        name=piece.name,
        source=source,
        key=dict(piece.key),
        archs=archs,
        features=tuple(sorted(piece.features)),
        needs=_needs(
            piece, found, {"cuda": f"{found.cuda_major}.0"} if toolkit is None else toolkit
        ),
        libraries=_libraries(piece, found, None if imported else request.host.libraries),
        blob=blob,
    )
    local.add(manifest, None if imported else "built")
    local.forget_twins(manifest)
    return manifest
