"""Importers of one of conda-forge's builds: the pinned one, or one that its index lists."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from fa_cache.artifact.package_reader import recipe_in
from fa_cache.conda.channel import Channel, open_channel
from fa_cache.conda.index import CondaBuild
from fa_cache.conda.settings import MIRROR_FIX
from fa_cache.config import pins
from fa_cache.config.values import CONDA_FORGE
from fa_cache.imports.package_file import PackageFile
from fa_cache.model import keys
from fa_cache.model.piece import Piece
from fa_cache.model.request import Finish, Request
from fa_cache.recipes.flash_attention.extraction import archs_serving
from fa_cache.recipes.flash_attention.kinds import Kernel
from fa_cache.recipes.flash_attention.prebuilt.base import (
    OTHER_FILES,
    OTHER_FLAGS,
    Package,
    may_share_kernels,
    summary,
    why_driver_fails,
)
from fa_cache.recipes.flash_attention.prebuilt.feedstock import PlainBuild, read_recipe
from fa_cache.recipes.flash_attention.request import FlashRequest
from fa_cache.recipes.shared.sources import PROJECT, RELEASES
from fa_cache.session import Session
from fa_cache.source import sdist
from fa_cache.stores.base import AbsentError, BadRequestError, StoreError
from fa_cache.target.version import Version
from fa_cache.util import log
from fa_cache.util.errors import DamagedError, UsageError

_PIN = pins.prebuilt(PROJECT)


@contextmanager
def asking(session: Session) -> Iterator[Channel]:
    """Gives the channel. Once it has been out of order, it is not waited for again in this run."""
    channel = open_channel(CONDA_FORGE, session.settings.timeout)
    if channel.store.url in session.outages:
        raise AbsentError.because("not asked, as the channel is out of order")
    try:
        yield channel
    except StoreError as error:
        if not isinstance(error, BadRequestError):
            session.outages[channel.store.url] = error.summary
        raise type(error)(error.cause, error.fix or MIRROR_FIX) from error.__cause__


def _why_not_held(archs: Sequence[str], piece: Piece) -> str:
    wanted = piece.arch_names[0]
    is_held = any(arch in archs for arch in archs_serving(wanted))
    return "" if is_held else f"it holds {', '.join(archs)} and not {wanted}"


def _in_the_channel(session: Session, path: str, sha256: str, size: int) -> PackageFile:
    return PackageFile(
        open_channel(CONDA_FORGE, session.settings.timeout).store, path, sha256, size
    )


def _download(package: PackageFile, session: Session, scratch: Path) -> Path:
    """The package's local file. One that has been downloaded before needs no channel."""
    try:
        with nullcontext() if package.is_kept(session.local) else asking(session):
            return package.get(session.local, scratch)
    except DamagedError as error:
        raise DamagedError(error.cause, error.fix or MIRROR_FIX) from None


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
        return _in_the_channel(self.session, _PIN.path, _PIN.sha256, _PIN.size)

    def _get(self, package: PackageFile, scratch: Path) -> Path:
        return _download(package, self.session, scratch)


def cuda_of(build: CondaBuild) -> Version:
    """The CUDA that compiled a build, which is the least that it depends on; 0 if it has none."""
    pattern = r"(?m)^(?:cuda-version|cuda-cudart|cudatoolkit) >=(\d+\.\d+)"
    found = re.findall(pattern, build.depends)
    return max(map(Version.parse, found), default=Version(0, 0))


def _why_not_built(recipe: PlainBuild, piece: Piece, request: FlashRequest) -> str:
    assert isinstance(piece.kind, Kernel)
    is_compiled = set(request.layout.files_of(piece.kind)) <= set(recipe.files)
    return _why_not_held(recipe.archs, piece) or ("" if is_compiled else "it left their files out")


@dataclass(frozen=True)
class ListedBuild(Package):
    """A build that the index lists."""

    build: CondaBuild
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
        if not (cuda := cuda_of(self.build)).major:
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

    @property
    def file(self) -> PackageFile:
        return _in_the_channel(self.session, self.build.path, self.build.sha256, self.build.size)

    def _locate(self, request: FlashRequest) -> PackageFile:
        return self.file

    def with_its_recipe(self) -> ListedBuild:
        """The same with its recipe, if that can be read with no download. DamagedError if unfit."""
        local = self.session.local
        if self.file.is_kept(local):
            return replace(self, recipe=read_recipe(recipe_in(self.file.kept_in(local))))
        with asking(self.session) as channel:
            try:
                found = channel.recipe(self.build, local.scratch)
            except AbsentError:
                raise DamagedError("the channel lists it but does not have it") from None
        return self if found is None else replace(self, recipe=read_recipe(found))

    def unpack(self, pieces: Sequence[Piece], request: Request, scratch: Path) -> Finish:
        """Judges it again, by the recipe in the file that has the index's hash."""
        assert isinstance(request, FlashRequest)
        path = _download(self.file, self.session, scratch)
        checked = replace(self, recipe=read_recipe(recipe_in(path)))
        refused = checked.refusals(pieces, request)
        if not (rest := [piece for piece in pieces if piece not in refused]):
            raise AbsentError.because(summary(refused))
        if refused:
            log.say(f"{self.name}: {summary(refused)}")
        return Package.unpack(checked, rest, request, scratch)
