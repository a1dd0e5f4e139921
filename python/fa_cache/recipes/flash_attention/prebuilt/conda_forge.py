"""conda-forge's builds: the one that is pinned, and any other that the channel's index lists."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from fa_cache.artifact.package_reader import recipe_in
from fa_cache.conda.channel import MIRROR_FIX, Channel, open_channel
from fa_cache.conda.index import Build
from fa_cache.config import pins
from fa_cache.config.values import CONDA_FORGE, PINNED
from fa_cache.imports.package_file import PackageFile
from fa_cache.model import keys
from fa_cache.model.piece import Piece
from fa_cache.model.request import Finish, Importer, Offer, Request
from fa_cache.recipes.flash_attention.kinds import Kernel
from fa_cache.recipes.flash_attention.prebuilt.base import (
    OTHER_FILES,
    OTHER_FLAGS,
    Package,
    cubin_pieces,
    may_share_kernels,
    own_release,
    summary,
    why_driver_fails,
)
from fa_cache.recipes.flash_attention.prebuilt.feedstock import PlainBuild, read_recipe
from fa_cache.recipes.flash_attention.request import FlashRequest
from fa_cache.recipes.shared.sources import PROJECT, RELEASES
from fa_cache.session import Session
from fa_cache.source import sdist
from fa_cache.stores.base import AbsentError, StoreError
from fa_cache.target.version import Version
from fa_cache.util import log
from fa_cache.util.errors import DamagedError, UsageError

_PIN = pins.prebuilt(PROJECT)
_SUBDIR = "linux-64"  # cubins are the same for every system
_MOST_RECIPES, _MOST_DOWNLOADS = 12, 3


@contextmanager
def _asking(session: Session) -> Iterator[Channel]:
    """Gives the channel. Once it has been out of order, it is not waited for again in this run."""
    channel = open_channel(CONDA_FORGE, session.settings.timeout)
    if channel.store.url in session.outages:
        raise AbsentError.because("not asked, as the channel is out of order")
    try:
        yield channel
    except StoreError as error:
        session.outages[channel.store.url] = error.summary
        raise type(error)(error.cause, error.fix or MIRROR_FIX) from error.__cause__


def _why_not_held(archs: Sequence[str], piece: Piece) -> str:
    wanted = piece.arch_names[0]
    return "" if wanted in archs else f"it holds {', '.join(archs)} and not {wanted}"


class Pinned(Package):
    """The build in pins.json, of which all that matters is known without asking anyone."""

    name = f"{CONDA_FORGE}'s {PROJECT} {_PIN.release}"
    is_certain = True

    def _release(self, request: FlashRequest) -> str:
        return _PIN.release

    def _why_not(self, piece: Piece, request: FlashRequest) -> str:
        if why := _why_not_held(_PIN.archs, piece):
            return why
        if keys.SETUP_NVCC in piece.key:
            return OTHER_FLAGS.format(_PIN.release)
        if request.layout.content(piece.kind).digest not in _PIN.contents:
            return OTHER_FILES.format(_PIN.release)
        return why_driver_fails(Version.parse(_PIN.cuda), piece, request)

    def refusals(self, pieces: Sequence[Piece], request: FlashRequest) -> dict[Piece, str]:
        return {piece: why for piece in pieces if (why := self._why_not(piece, request))}

    def _locate(self, request: FlashRequest) -> PackageFile:
        store = open_channel(CONDA_FORGE, self.session.settings.timeout).store
        return PackageFile(store, _PIN.path, _PIN.sha256, _PIN.size)

    def _library(self, request: FlashRequest, scratch: Path) -> tuple[Path, str]:
        try:
            with _asking(self.session):
                return super()._library(request, scratch)
        except DamagedError as error:
            raise DamagedError(error.cause, error.fix or MIRROR_FIX) from None


def _cuda_of(build: Build) -> Version:
    """The CUDA that compiled a build, which is the least that it depends on; 0 if it has none."""
    pattern = r"(?m)^(?:cuda-version|cuda-cudart|cudatoolkit) >=(\d+\.\d+)"
    found = re.findall(pattern, "\n".join(build.depends))
    return max(map(Version.parse, found), default=Version(0, 0))


def _why_not_built(recipe: PlainBuild, piece: Piece, request: FlashRequest) -> str:
    assert isinstance(piece.kind, Kernel)
    is_compiled = set(request.layout.files_of(piece.kind)) <= set(recipe.files)
    return _why_not_held(recipe.archs, piece) or ("" if is_compiled else "it left their files out")


@dataclass(frozen=True)
class _Listed(Package):
    """A build that the index lists."""

    build: Build
    recipe: PlainBuild | None = None  # until it has been read
    origin = keys.FROM_CONDA_FORGE

    @property
    def name(self) -> str:
        return f"{CONDA_FORGE}'s {self.build.file_name.removesuffix('.conda')}"

    @property
    def is_certain(self) -> bool:
        return bool(self.recipe)

    def _release(self, request: FlashRequest) -> str:
        assert self.recipe
        return self.recipe.release

    def _why_other_source(
        self, recipe: PlainBuild, pieces: Sequence[Piece], request: FlashRequest
    ) -> str:
        """Why the recipe's sdist has none of `pieces`, as far as is known without fetching it."""
        known, sources = RELEASES.get(recipe.release), self.session.local.sources
        try:
            sha256 = (
                known.sha256 if known else sdist.published_sha256(PROJECT, recipe.release, sources)
            )
        except UsageError:  # there is no such release
            sha256 = ""
        if sha256 != recipe.sha256:
            return f"its source ({recipe.sha256[:12]}) is not the sdist of {recipe.release}"
        is_shared = may_share_kernels(recipe.release, pieces, request)
        return "" if is_shared else OTHER_FILES.format(recipe.release)

    def refusals(self, pieces: Sequence[Piece], request: FlashRequest) -> dict[Piece, str]:
        if not (cuda := _cuda_of(self.build)).major:
            return dict.fromkeys(pieces, "it depends on no version of CUDA")
        refused = {p: why for p in pieces if (why := why_driver_fails(cuda, p, request))}
        if not self.recipe:
            return refused
        refused |= {p: why for p in pieces if (why := _why_not_built(self.recipe, p, request))}
        if not (rest := [piece for piece in pieces if piece not in refused]):
            return refused
        if why := self._why_other_source(self.recipe, rest, request):
            return refused | dict.fromkeys(rest, why)
        return refused | super().refusals(rest, request)

    def _locate(self, request: FlashRequest) -> PackageFile:
        build, store = self.build, open_channel(CONDA_FORGE, self.session.settings.timeout).store
        return PackageFile(store, build.path, build.sha256, build.size)

    def unpack(self, pieces: Sequence[Piece], request: Request, scratch: Path) -> Finish:
        """Judges it again, by the recipe in the file that has the index's hash."""
        assert isinstance(request, FlashRequest)
        with _asking(self.session):
            path = self._locate(request).get(self.session.local, scratch)
        checked = replace(self, recipe=read_recipe(recipe_in(path)))
        refused = checked.refusals(pieces, request)
        if not (rest := [piece for piece in pieces if piece not in refused]):
            raise AbsentError.because(summary(refused))
        if refused:
            log.say(f"{self.name}: {summary(refused)}")
        return Package.unpack(checked, rest, request, scratch)


def _base(version: str) -> str:
    """A release as the channel mostly spells it: 2.7.4 for 2.7.4.post1."""
    return ".".join(version.split(".")[:3])


def _ranked(builds: Sequence[Build], request: FlashRequest) -> list[Build]:
    """The best first: of the source's own release, by the newest CUDA, and then the latest.

    Builds that differ only in their Python come last, since they share a recipe.
    """
    is_driver_known = "cuda" in request.host.versions or request.host.toolkit

    def merit(build: Build) -> tuple[object, ...]:
        cuda = _cuda_of(build)
        runs_anywhere = not is_driver_known and cuda.major == 12
        is_own = _base(build.version) == _base(own_release(request))
        return runs_anywhere, is_own, cuda, build.version, build.number

    seen: Counter[object] = Counter()
    places: dict[str, tuple[int, int]] = {}
    for build in sorted(builds, key=lambda each: (merit(each), each.file_name), reverse=True):
        places[build.path] = seen[merit(build)], len(places)
        seen[merit(build)] += 1
    return sorted(builds, key=lambda each: places[each.path])


def _describe(passed_over: dict[str, list[Build]]) -> str:
    return "\n  ".join(
        f"passed over {builds[0].file_name}{f' and {len(builds) - 1} more' * (len(builds) > 1)}, "
        f"because {why}"
        for why, builds in passed_over.items()
    )


@dataclass(frozen=True)
class ChannelIndex:
    """An importer that has nothing itself, and refers to the best build that has not been tried."""

    session: Session
    tried: tuple[Build, ...] = ()
    name = CONDA_FORGE

    def _listed(self, channel: Channel, releases: Sequence[str]) -> list[Build]:
        versions = set(map(_base, releases))
        is_pin_tried = PINNED in self.session.settings.prebuilt
        return [
            build
            for build in channel.builds(_SUBDIR, PROJECT, self.session.local.scratch)
            if _base(build.version) in versions
            and build not in self.tried
            and not (is_pin_tried and build.sha256 == _PIN.sha256)
        ]

    def _with_its_recipe(self, listed: _Listed, channel: Channel) -> _Listed:
        try:
            found = channel.recipe(listed.build, self.session.local.scratch)
        except AbsentError:
            raise DamagedError("the channel lists it but does not have it") from None
        return listed if found is None else replace(listed, recipe=read_recipe(found))

    def _choose(
        self,
        builds: Sequence[Build],
        cubins: Sequence[Piece],
        request: FlashRequest,
        channel: Channel,
    ) -> Offer:
        passed_over: dict[str, list[Build]] = {}
        recipes_read = 0
        for build in _ranked(builds, request):
            listed = _Listed(self.session, build)
            try:
                if len(refused := listed.refusals(cubins, request)) < len(cubins):
                    if (recipes_read := recipes_read + 1) > _MOST_RECIPES:
                        raise DamagedError(f"{_MOST_RECIPES} better ones would not do")
                    listed = self._with_its_recipe(listed, channel)
                    refused = listed.refusals(cubins, request)
            except DamagedError as error:
                refused = dict.fromkeys(cubins, error.cause)
            if len(refused) < len(cubins):
                rest = replace(self, tried=(*self.tried, build))
                then: list[Importer] = [listed]
                then += [rest] if len(rest.tried) < _MOST_DOWNLOADS else []
                return Offer(why_not_the_rest=_describe(passed_over), then=then)
            passed_over.setdefault(refused[cubins[0]], []).append(build)
        return Offer(why_not_the_rest=_describe(passed_over))

    def offer(self, pieces: Sequence[Piece], request: Request) -> Offer:
        assert isinstance(request, FlashRequest)
        if not (cubins := cubin_pieces(pieces, request)):
            return Offer()
        if self.session.keys:
            return Offer(
                why_not_the_rest="not asked: it has no signatures, and trusted-keys is set"
            )
        known = dict.fromkeys([own_release(request), *RELEASES])
        if not (releases := [each for each in known if may_share_kernels(each, cubins, request)]):
            return Offer(why_not_the_rest="not asked: no release has this source's files and flags")
        with _asking(self.session) as channel:
            if builds := self._listed(channel, releases):
                return self._choose(builds, cubins, request, channel)
        lacking = f"{channel.store.url} lists no further build of {releases[0]} or its like"
        return Offer(why_not_the_rest="" if self.tried else lacking)

    def unpack(self, pieces: Sequence[Piece], request: Request, scratch: Path) -> Finish:
        raise AssertionError("it offers no piece itself")
