"""Which of our files build each piece, and with which variables."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from fa_cache.model.piece import Piece
from fa_cache.recipes.base import PackageRequest
from fa_cache.recipes.flash_attention import csrc
from fa_cache.recipes.flash_attention.kinds import (
    Cubins,
    Extra,
    Kernel,
    Launcher,
    OneKernel,
)
from fa_cache.recipes.flash_attention.layout import Layout
from fa_cache.recipes.flash_attention.units import EntryPoint
from fa_cache.recipes.flash_attention.variables import (
    binding,
    cubins,
    extra,
    kernels,
    launcher,
    loader,
    python,
    rocm,
    upstream,
)
from fa_cache.recipes.shared.buildable import Instructions
from fa_cache.recipes.shared.kinds import Loader, NativeBinding, PortableBinding, PythonPackage
from fa_cache.recipes.shared.variables import pytorch


def _upstream(layout: Layout, entries: Iterable[EntryPoint] = ()) -> dict[str, object]:
    return upstream.variables(layout.units.namespace, entries)


def _for_kernel(kind: Kernel, piece: Piece, layout: Layout) -> Instructions:
    (arch,), own = piece.archs, layout.files_of(kind)
    variables = kernels.variables(*kind.shape, kind.features, arch, own)
    if isinstance(kind, Cubins):
        names = kind.names if isinstance(kind, OneKernel) else ()
        includes = layout.units.includes_for_one_kernel(kind.shape) if names else []
        return Instructions(
            csrc.CUBINS, variables | cubins.variables(piece.features, len(own), names, includes)
        )
    variables |= _upstream(layout, layout.units.entries(kind.shape))
    return Instructions(csrc.KERNELS["cuda"], variables)


def for_rocm(piece: Piece) -> Instructions:
    if not isinstance(kind := piece.kind, Kernel):
        return Instructions(csrc.LOADER["rocm"], loader.variables(rocm.HEAD_DIMS))
    (arch,) = piece.archs
    return Instructions(
        csrc.KERNELS["rocm"], kernels.variables(*kind.shape, kind.features, arch, ())
    )


def instructions(
    request: PackageRequest, piece: Piece, layout: Layout, source: Path
) -> Instructions:
    """How to build `piece` from the copy of the source at `source`."""
    units, head_dims = layout.units, loader.variables(layout.head_dims)
    match piece.kind:
        case Kernel():
            return _for_kernel(piece.kind, piece, layout)
        case Extra():
            return Instructions(csrc.EXTRA, extra.variables(units.extra, piece.archs))
        case Launcher():
            entries = [entry for shape in units.kernels for entry in units.entries(shape)]
            variables = launcher.variables(units.kernels.values()) | _upstream(layout, entries)
            return Instructions(csrc.LAUNCHER, head_dims | variables)
        case Loader():
            return Instructions(csrc.LOADER["cuda"], head_dims | _upstream(layout))
        case PortableBinding():
            variables = extra.variables(units.of_binding, ())
            return Instructions(
                csrc.PORTABLE, variables | _upstream(layout, units.possible_entries())
            )
        case NativeBinding() if request.interpreter:
            variables = pytorch.variables(request.interpreter)
            variables |= binding.variables(links_extra=bool(units.extra))
            variables |= extra.variables(units.of_binding, piece.archs)
            return Instructions(
                csrc.BINDING, variables | _upstream(layout, units.possible_entries())
            )
        case PythonPackage():
            return Instructions(csrc.PYTHON, python.variables(source))
    raise AssertionError(piece)
