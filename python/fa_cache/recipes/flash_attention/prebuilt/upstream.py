"""Upstream's own wheels. Those of one release all have the same kernels, so any will do."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import product

from fa_cache.imports.package_file import PackageFile
from fa_cache.model import keys
from fa_cache.model.piece import Piece
from fa_cache.model.request import Offer, Request
from fa_cache.pytorch.interpreter import Environment
from fa_cache.recipes.flash_attention.prebuilt.base import (
    Package,
    cubin_pieces,
    may_share_kernels,
    own_release,
    why_driver_fails,
)
from fa_cache.recipes.flash_attention.request import FlashRequest
from fa_cache.recipes.shared.sources import RELEASES
from fa_cache.stores import open_store
from fa_cache.stores.base import AbsentError
from fa_cache.target.version import Version
from fa_cache.util.parallel import in_parallel

# What upstream's publish.yml built from each release on: its label for CUDA 12, whose kernels run
# on any driver from 525; one of its Pythons; and its newest PyTorch versions.
_WORKFLOWS = {
    (0,): ("122", "cp311", ["2.3", "2.2"]),
    (2, 5, 9): ("122", "cp312", ["2.3", "2.2"]),
    (2, 6, 1): ("123", "cp312", ["2.4", "2.3"]),
    (2, 7, 0): ("12", "cp312", ["2.5", "2.4"]),
    (2, 7, 4): ("12", "cp312", ["2.6", "2.5"]),
    (2, 8, 0): ("12", "cp312", ["2.7", "2.6"]),
    (2, 8, 3): ("12", "cp312", ["2.8", "2.7", "2.6"]),
    (2, 8, 4): ("12", "cp312", ["2.10", "2.9", "2.8"]),
}


def _numbers(release: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", release)))


def wheel_paths(release: str, environment: Environment | None = None) -> list[str]:
    """Where a wheel of a release may be, likeliest first. Upstream's releases cannot be listed.

    The last are for the `environment`'s own PyTorch and Python, which may be all that a mirror has.
    """
    numbers = _numbers(release)
    cuda, python, torches = _WORKFLOWS[max(first for first in _WORKFLOWS if first <= numbers)]
    builds = [(cuda, torch, python) for torch in torches]
    if environment and environment.cuda:
        major = environment.cuda.partition(".")[0]
        label = {"11": "118" if len(cuda) > 2 else "11", "12": cuda}.get(major, major)
        builds.append((label, environment.torch_minor, f"cp{environment.python}"))
    return [
        f"v{release}/flash_attn-{release}+cu{cu}torch{torch}cxx11abi{abi}-{cp}-{cp}-linux_x86_64.whl"
        for (cu, torch, cp), abi in product(dict.fromkeys(builds), ("TRUE", "FALSE"))
    ]


class Upstream(Package):
    name = "upstream's wheel"
    origin = keys.FROM_UPSTREAM

    def _release(self, request: FlashRequest) -> str:
        return own_release(request)

    def _locate(self, request: FlashRequest) -> PackageFile:
        settings, release = self.session.settings, self._release(request)
        store = open_store(settings.upstream_url, settings.timeout)
        guesses = [PackageFile(store, path) for path in wheel_paths(release, request.environment)]
        for batch in (guesses[:1], guesses[1:]):  # so that most releases take one request
            for guess, exists in zip(batch, in_parallel(PackageFile.exists, batch), strict=True):
                if exists:
                    return guess
        cause = f"{store.url} has no wheel of {release} under a known name"
        raise AbsentError.because(f"{cause}, such as {guesses[0].file_name}")


class UpstreamHint(Upstream):
    """Where `prebuilt` leaves upstream's wheel out, it says so if that could spare a compile."""

    def offer(self, pieces: Sequence[Piece], request: Request) -> Offer:
        assert isinstance(request, FlashRequest)
        if self.session.keys or not (cubins := cubin_pieces(pieces, request)):
            return Offer()
        release = own_release(request)
        archs = (80, 90) if _numbers(release) < (2, 8) else (80, 90, 100, 120)
        held = [piece for piece in cubins if min(piece.archs).number in archs]
        runs = [piece for piece in held if not why_driver_fails(Version(12, 0), piece, request)]
        is_published = release in RELEASES or request.is_release
        if runs and is_published and may_share_kernels(release, runs, request):
            return Offer(why_not_the_rest="not asked; add `upstream` to prebuilt to try it")
        return Offer()
