"""The command that gets some of a store's pieces, for its page."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from fa_cache.model.manifest import Manifest
from fa_cache.recipes.flash_attention.kernels import (
    head_dims_of,
    parse_kernels,
    rocm_filters,
    select,
)
from fa_cache.recipes.flash_attention.releases import RELEASES
from fa_cache.recipes.flash_attention.request import PACKAGE
from fa_cache.util import console
from fa_cache.util.errors import UsageError

# A hit on a commit never contacts the repository, so this serves for a fork's commits too.
_REPOSITORY = "https://github.com/Dao-AILab/flash-attention"


def _source(manifest: Manifest) -> str:
    kind, _, identity = (manifest.source.revision or "").partition("-")
    for version, release in RELEASES.items():
        if identity in (release.commit, release.sha256):
            return version
    if kind == "git" and "-" not in identity:
        return f"git+{_REPOSITORY}@{identity}"
    return manifest.source.facts.get("version", "") if kind == "sdist" else "PATH/TO/CHECKOUT"


def _kernels(manifests: Sequence[Manifest]) -> str:
    """A named set if they make one up, and else a filter for each."""
    rocm = manifests[0].key.get("gpu") == "rocm"
    head_dims = head_dims_of("rocm" if rocm else "cuda", manifests[0].source.facts)

    def held(text: str) -> bool:
        try:
            with console.quiet():
                filters = rocm_filters(parse_kernels(text)) if rocm else parse_kernels(text)
            wanted = select(filters, head_dims)
        except UsageError:  # the store's names are not to be relied on
            return False
        return bool(wanted) and all(
            any(m.name == kernel.name and kernel.features <= set(m.features) for m in manifests)
            for kernel in wanted
        )

    def fullest(name: str) -> str:
        alone = name.replace("-hdim", ":").replace("-", ":")
        leanest = "demo" if alone == "fwd:64:fp16" else f"demo:{alone}"
        return next(filter(held, (alone, f"inference:{alone}", leanest)), "")

    each = filter(None, map(fullest, sorted({manifest.name for manifest in manifests})))
    return next(filter(held, ("all", "inference")), "+".join(each))


def command_for(manifests: Sequence[Manifest], url: str) -> str:
    first = manifests[0]
    archs = ";".join(first.archs)
    if first.package != PACKAGE:
        return shlex.join(
            ["cmake", "-B", "build", f"-DFA_CACHE_STORES={url}", f"-DFA_CACHE_ARCHS={archs}"]
        )
    common = ["--stores", url, "--source", _source(first)]
    if first.archs:
        return shlex.join(
            ["fa-cache", "fetch", *common, "--archs", archs, "--kernels", _kernels(manifests)]
        )
    return shlex.join(["fa-cache", "install", *common]) if first.name == "binding" else ""
