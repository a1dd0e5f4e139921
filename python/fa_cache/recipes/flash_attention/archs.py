"""The archs that flash-attention is built for, given the GPUs that it must run on."""

from __future__ import annotations

from collections.abc import Sequence

from fa_cache.target.arch import TEGRA, Arch, spell
from fa_cache.util import log
from fa_cache.util.errors import UsageError

_ROCM_ARCHS = ("gfx90a", "gfx942", "gfx950")
_CAPABILITIES = (80, 86, 87, 89, 90, 100, 101, 103, 110, 120, 121)


def archs_served(built: Sequence[Arch]) -> list[Arch]:
    """The archs that `kernel_archs` turns into some of `built`. A lock file lists them."""
    numbers = [n for n in _CAPABILITIES if Arch.cuda(_built_for(n)) in built]
    return [*built, *(Arch.cuda(n, ptx=ptx) for n in numbers for ptx in (False, True))]


def _built_for(number: int) -> int:
    """The capability whose machine code serves this one."""
    return number if number in TEGRA else number // 10 * 10


ARCHS = tuple(map(Arch.cuda, sorted(set(map(_built_for, _CAPABILITIES)))))


def _rocm_archs(archs: Sequence[Arch]) -> tuple[Arch, ...]:
    """The supported archs, less their features, so that a piece runs in every mode of its GPU."""
    plain = sorted({Arch(0, arch.name.partition(":")[0]) for arch in archs})
    others = [arch for arch in plain if arch.name not in _ROCM_ARCHS]
    if others == plain:
        fix = f"it runs on {', '.join(_ROCM_ARCHS)}"
        raise UsageError(f"flash-attention does not support {spell(others)}", fix)
    if others:
        log.say(f"leaving out {spell(others)}: unsupported by flash-attention")
    return tuple(arch for arch in plain if arch not in others)


def kernel_archs(archs: Sequence[Arch]) -> tuple[Arch, ...]:
    """What upstream builds for these GPUs: machine code for the first of each generation."""
    if archs[0].vendor != "cuda":
        return _rocm_archs(archs)
    too_old = [arch for arch in archs if arch.number < 80]
    numbers = {_built_for(arch.number) for arch in archs if arch.number >= 80}
    if not numbers:
        raise UsageError(
            f"flash-attention does not support {spell(too_old)}",
            "it needs an Ampere GPU (8.0) or newer: name an arch such as 80 or 90",
        )
    built = tuple(Arch.cuda(number) for number in sorted(numbers))
    if too_old:
        log.say(f"leaving out {spell(too_old)}: unsupported, as flash-attention needs 8.0 or newer")
    if any(arch.is_ptx and arch.number >= 80 for arch in archs):
        log.say(
            f"like upstream, building no PTX: newer GPUs than {spell(built)} need their own arch"
        )
    return built
