"""Which paths of a source can change a piece: upstream's folders, and what a fork includes."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from fa_cache.recipes.flash_attention.composable_kernel import CK
from fa_cache.recipes.flash_attention.setup_py import SCRIPT
from fa_cache.recipes.flash_attention.units import API
from fa_cache.recipes.flash_attention.variables.python import TEXTS
from fa_cache.recipes.shared.setup_py.script import CONFIG_FILES
from fa_cache.recipes.shared.sources import CUTLASS
from fa_cache.source.checkout import Scope, as_git_knows_it
from fa_cache.source.content import CODE_SUFFIXES, Includes, source_files

# Upstream's submodules that a vendor's pieces do not use. Any that a fork adds may be included.
_AITER = "third_party/aiter"  # AMD's Triton kernels
UNUSED_SUBMODULES = {"cuda": (CK, _AITER), "rocm": ("csrc/cutlass", _AITER)}
_SETUP = (SCRIPT.path, *CONFIG_FILES)


def _headers_elsewhere(includes: Includes, names: Iterable[str]) -> set[str]:
    """Where in the source, outside the usual folders, the files `names` look for headers.

    A path with no file counts too: `__has_include` can tell, and the file may have been deleted.
    """
    skipped = (f"{API}/", f"{CUTLASS}/", "../", "/")
    tried = includes.places_tried(includes.reached_from(names))
    return {name for name in tried if not name.startswith(skipped)}


def scope_of(root: Path, vendor: str) -> Scope:
    """The paths in the checkout `root` that can change a piece, as far as a scan can tell."""
    if vendor == "rocm":
        return Scope([API, CK, "flash_attn", *_SETUP, *TEXTS])
    code = [name for name in source_files(root, [API]) if name.endswith(CODE_SUFFIXES)]
    headers = _headers_elsewhere(Includes(root, SCRIPT.flags.folders), code)
    others = sorted({as_git_knows_it(root, name) for name in headers})
    return Scope([API, "csrc/cutlass", "flash_attn", *_SETUP, *TEXTS, *others])
