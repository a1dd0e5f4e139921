"""Chooses among the builds that conda-forge's index lists."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from fa_cache.conda.index import CondaBuild
from fa_cache.config import pins
from fa_cache.config.values import CONDA_FORGE, PINNED
from fa_cache.model.piece import Piece
from fa_cache.model.request import Finish, Importer, Offer, Request
from fa_cache.recipes.flash_attention.prebuilt.base import (
    cubin_pieces,
    may_share_kernels,
    own_release,
)
from fa_cache.recipes.flash_attention.prebuilt.conda_forge import ListedBuild, asking, cuda_of
from fa_cache.recipes.flash_attention.request import FlashRequest
from fa_cache.recipes.shared.sources import PROJECT, RELEASES
from fa_cache.session import Session
from fa_cache.util import files
from fa_cache.util.errors import DamagedError

_SUBDIR = "linux-64"  # cubins are the same for every system
_MOST_RECIPES, _MOST_DOWNLOADS = 12, 3


def _base(version: str) -> str:
    """A release as the channel mostly spells it: 2.7.4 for 2.7.4.post1."""
    return ".".join(version.split(".")[:3])


def _ranked(builds: Sequence[CondaBuild], request: FlashRequest) -> list[CondaBuild]:
    """The best first: of the source's own release, by the newest CUDA, and then the latest.

    Those that differ from a better one only in their Python come last, since they share its recipe.
    """
    is_driver_known = "cuda" in request.host.versions or request.host.toolkit

    def merit(build: CondaBuild) -> tuple[object, ...]:
        runs_anywhere = not is_driver_known and cuda_of(build).major == 12
        is_own = _base(build.version) == _base(own_release(request))
        return runs_anywhere, is_own, cuda_of(build), build.version, build.number

    ranked = sorted(builds, key=lambda build: (merit(build), build.file_name), reverse=True)
    first_of_each = {merit(build): build for build in reversed(ranked)}.values()
    return sorted(ranked, key=lambda build: build not in first_of_each)


def _why_unfit(listed: ListedBuild, cubins: Sequence[Piece], request: FlashRequest) -> str:
    """Why a build has none of `cubins`, or "" if it may have some."""
    refused = listed.refusals(cubins, request)
    return refused[cubins[0]] if len(refused) == len(cubins) else ""


def _describe(passed_over: dict[CondaBuild, str]) -> str:
    """A line for each reason."""
    lines = []
    for why in dict.fromkeys(passed_over.values()):
        first, *others = (build for build, its_why in passed_over.items() if its_why == why)
        more = f" and {len(others)} more" if others else ""
        lines.append(f"passed over {first.file_name}{more}, because {why}")
    return "\n  ".join(lines)


@dataclass(frozen=True)
class ChannelIndex:
    """An importer that has nothing itself, and refers to the best build that has not been tried."""

    session: Session
    tried: tuple[CondaBuild, ...] = ()
    name = CONDA_FORGE

    @property
    def _last_listing(self) -> Path:
        return self.session.local.sources / "refs" / files.digest([CONDA_FORGE, PROJECT])

    def _downloaded(self) -> list[CondaBuild]:
        """The builds that the index once listed, and that are still in the local cache."""
        with suppress(OSError, TypeError, ValueError):
            builds = map(CondaBuild._make, json.loads(self._last_listing.read_bytes()))
            return [
                b for b in builds if ListedBuild(self.session, b).file.is_kept(self.session.local)
            ]
        return []

    def _listed(self) -> tuple[list[CondaBuild], str]:
        """The builds that the index lists now, and the channel's address."""
        with asking(self.session) as channel:
            builds = channel.builds(_SUBDIR, PROJECT, self.session.local.scratch)
        remembered = dict.fromkeys([*self._downloaded(), *builds])
        files.write_if_changed(self._last_listing, json.dumps(list(remembered)))
        return builds, channel.store.url

    def _untried(self, builds: Sequence[CondaBuild], releases: Sequence[str]) -> list[CondaBuild]:
        hashes = {build.sha256 for build in self.tried}
        hashes |= (
            {pins.prebuilt(PROJECT).sha256} if PINNED in self.session.settings.prebuilt else set()
        )
        versions = set(map(_base, releases))
        return [b for b in builds if _base(b.version) in versions and b.sha256 not in hashes]

    def _choose(
        self, builds: Sequence[CondaBuild], cubins: Sequence[Piece], request: FlashRequest
    ) -> Offer:
        """Refers to the best of `builds` that has any of `cubins`, and then to the rest."""
        ranked = [ListedBuild(self.session, build) for build in _ranked(builds, request)]
        passed_over = {e.build: why for e in ranked if (why := _why_unfit(e, cubins, request))}
        for unread in [each for each in ranked if each.build not in passed_over][:_MOST_RECIPES]:
            try:
                why = _why_unfit(listed := unread.with_its_recipe(), cubins, request)
            except DamagedError as error:
                why = error.cause
            if not why:
                rest = replace(self, tried=(*self.tried, listed.build))
                then: list[Importer] = [listed, rest]
                is_last = len(rest.tried) == _MOST_DOWNLOADS
                return Offer(
                    why_not_the_rest=_describe(passed_over), then=then[:1] if is_last else then
                )
            passed_over[unread.build] = why
        return Offer(why_not_the_rest=_describe(passed_over))

    def offer(self, pieces: Sequence[Piece], request: Request) -> Offer:
        assert isinstance(request, FlashRequest)
        if not (cubins := cubin_pieces(pieces, request)):
            return Offer()
        if self.session.keys:
            return Offer(why_not_the_rest="not asked: it is unsigned, and trusted-keys is set")
        known = dict.fromkeys([own_release(request), *RELEASES])
        if not (releases := [each for each in known if may_share_kernels(each, cubins, request)]):
            return Offer(why_not_the_rest="not asked: no release has this source's files and flags")
        at_hand = self._choose(self._untried(self._downloaded(), releases), cubins, request)
        if at_hand.then:
            return at_hand
        listed, url = self._listed()
        if (builds := self._untried(listed, releases)) or self.tried:
            return self._choose(builds, cubins, request)
        return Offer(why_not_the_rest=f"{url} lists no build to try for {releases[0]}")

    def unpack(self, pieces: Sequence[Piece], request: Request, scratch: Path) -> Finish:
        raise AssertionError("it offers no piece itself")
