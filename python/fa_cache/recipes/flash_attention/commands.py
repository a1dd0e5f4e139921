"""The command that gets some of a store's pieces, for its page."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from fa_cache.model import keys
from fa_cache.model.manifest import Manifest
from fa_cache.recipes.flash_attention.inventory import Inventory
from fa_cache.recipes.flash_attention.kernel_sets import (
    ON_DEMAND,
    for_vendor,
    parse_kernels,
    select,
)
from fa_cache.recipes.flash_attention.kinds import Binding, Extra, Kernel
from fa_cache.recipes.flash_attention.releases import RELEASES
from fa_cache.util.errors import UsageError

# A hit on a commit never contacts the repository, so this serves for a fork's commits too.
_REPOSITORY = "https://github.com/Dao-AILab/flash-attention"


def _source(manifest: Manifest) -> str:
    """The `source` setting that finds `manifest`, or a placeholder if only its builder knows it."""
    revision = manifest.source.revision
    if not revision or revision.subfolder:
        return "PATH/TO/CHECKOUT"
    for version, release in RELEASES.items():
        if revision.hash in (release.commit, release.sha256):
            return version
    if revision.commit:
        return f"git+{_REPOSITORY}@{revision.commit}"
    return manifest.source.facts.get(keys.VERSION, "")


def _kernels(manifests: Sequence[Manifest]) -> str:
    """The `kernels` setting for these pieces: a named set if they make one up, or else filters."""
    vendor = "rocm" if manifests[0].key.get(keys.GPU) == "rocm" else "cuda"
    head_dims = Inventory.from_facts(vendor, manifests[0].source.facts).head_dims
    later = [ON_DEMAND] if any(keys.PART in each.key for each in manifests) else []
    extra = [Extra.name] if any(each.name == Extra.name for each in manifests) else []
    manifests = [each for each in manifests if keys.PART not in each.key]

    def is_held(text: str) -> bool:
        try:
            wanted = select(for_vendor(parse_kernels(text), vendor), head_dims)
        except UsageError:  # the store's names and facts need not agree
            return False
        return bool(wanted) and all(
            any(m.name == kernel.name and kernel.features <= set(m.features) for m in manifests)
            for kernel in wanted
        )

    def fullest_filter(kernel: Kernel) -> str:
        alone = f"{kernel.family}:{kernel.head_dim}:{kernel.dtype}"
        leanest = "demo" if alone == "fwd:64:fp16" else f"demo:{alone}"
        return next(filter(is_held, (alone, f"inference:{alone}", leanest)), "")

    kernels = filter(None, map(Kernel.from_name, sorted({each.name for each in manifests})))
    filters = "+".join(filter(None, map(fullest_filter, kernels)))
    held = next(filter(is_held, ("all", "inference")), filters)
    return "+".join(filter(None, [held, *extra, *later]))


def command_for(manifests: Sequence[Manifest], url: str) -> str:
    """`fetch` for kernels and `install` for a binding. The other pieces come with those."""
    first = manifests[0]
    common = ["--stores", url, "--source", _source(first)]
    if first.archs and first.name != Binding.name:
        chosen = ["--archs", ";".join(first.archs), "--kernels", _kernels(manifests)]
        return shlex.join(["fa-cache", "fetch", *common, *chosen])
    return shlex.join(["fa-cache", "install", *common]) if first.name == Binding.name else ""
