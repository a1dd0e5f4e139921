"""Which of our files build each piece, and with which variables."""

from __future__ import annotations

from fa_cache.model.piece import Piece
from fa_cache.recipes.base import PackageRequest
from fa_cache.recipes.flash_attention_3 import csrc
from fa_cache.recipes.flash_attention_3.kinds import Api, Kernels
from fa_cache.recipes.flash_attention_3.layout import HopperLayout
from fa_cache.recipes.flash_attention_3.variables import binding, functions, kernels
from fa_cache.recipes.shared.buildable import Instructions
from fa_cache.recipes.shared.kinds import Loader, PythonPackage
from fa_cache.recipes.shared.variables import pytorch


def instructions(request: PackageRequest, piece: Piece, layout: HopperLayout) -> Instructions:
    match kind := piece.kind:
        case Kernels():
            (arch,) = piece.archs
            variables = kernels.variables(layout.file_of(kind, arch), arch)
            variables |= functions.variables(
                layout.functions_of(kind, arch), layout.called_by(kind)
            )
            return Instructions(csrc.KERNELS, variables)
        case Api() if request.interpreter:
            fit = request.binding_fit(request.facts())
            api = layout.api_file(is_stable=kind.is_stable)
            variables = pytorch.variables(request.interpreter, has_own_runtime=piece.links_runtime)
            variables |= binding.variables(api, layout.templates, layout.own_files, piece.archs)
            variables |= functions.variables((), layout.all_functions)
            if fit.oldest_torch:
                variables |= binding.for_stable_abi(fit.oldest_torch, fit.suffix)
            return Instructions(csrc.BINDING, variables)
        case Loader():
            return Instructions(csrc.LOADER, {})
        case PythonPackage():
            return Instructions(csrc.PYTHON, layout.python_variables)
    raise AssertionError(piece)
