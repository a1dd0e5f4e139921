"""The `prebuilt` setting: importers that take the kernels out of someone else's package.

Equal names and sizes do not prove equal source. So a package stands for one source, and serves
another only with the pieces whose content is the same.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from fa_cache.config import pins
from fa_cache.config.values import RELEASE
from fa_cache.lookup.explain import name_together
from fa_cache.model import keys, match
from fa_cache.model.observations import Observed
from fa_cache.model.piece import Piece
from fa_cache.model.request import Finish, Imported, Importer, Offer, Request
from fa_cache.recipes.flash_attention.kinds import Cubins, Kernel
from fa_cache.recipes.flash_attention.layout import Layout
from fa_cache.recipes.flash_attention.releases import open_source
from fa_cache.recipes.flash_attention.request import FlashRequest
from fa_cache.recipes.flash_attention.wheel import upstream_paths
from fa_cache.recipes.shared import reads, vouching
from fa_cache.recipes.shared.setup_py.conditions import Circumstances
from fa_cache.recipes.shared.sources import PROJECT, is_outside
from fa_cache.session import Session
from fa_cache.source.base import Source
from fa_cache.source.checkout import Checkout, as_git_knows_it, checkout_source
from fa_cache.stores import open_store
from fa_cache.stores.base import AbsentError, StoreError
from fa_cache.target.version import Version
from fa_cache.util import files, log
from fa_cache.util.errors import DamagedError
from fa_cache.util.parallel import THREADS, in_parallel
from fa_cache.util.redaction import printable

if TYPE_CHECKING:
    from fa_cache.imports.package_file import PackageFile

_TRY_UPSTREAM = (
    "prebuilt=upstream would try upstream's wheel of this release, which needs driver 525"
)
_OTHER_FLAGS = "this source's setup.py does not give {}'s flags"
# The labels of upstream's wheels, such as cu12torch2.8cxx11abiTRUE.
_UPSTREAMS_LABEL = re.compile(r"(cu\d+torch[\d.]+(cxx11abi(true|false))?)?", re.IGNORECASE)
_OTHER_MIRROR = (
    "if that is a mirror, it is set in ~/.condarc or a CONDA_ variable: see docs/reference.md"
)


def _summary(refused: Mapping[Piece, str]) -> str:
    """Why pieces are not imported. Those that have the same reason are named together."""
    groups: dict[str, list[Piece]] = {}
    for piece, why in refused.items():
        groups.setdefault(why, []).append(piece)
    return "; ".join(
        f"no import of {name_together(pieces)}, because {why}" for why, pieces in groups.items()
    )


def _why_driver_fails(cuda: Version, piece: Piece, request: Request) -> str:
    return next((each.reason for each in match.cuda_mismatch(cuda, piece, request.host)), "")


def _release_in(version: str) -> str:
    """The release that a package's version claims it to be. A stranger's label claims none."""
    release, _, label = version.partition("+")
    if not _UPSTREAMS_LABEL.fullmatch(label):
        raise DamagedError(
            f"its label +{label} is not one of upstream's, so it may be a fork's build",
            "append #commit= with the full hash of the commit that it was built from",
        )
    return release


def _check_is_the_commit(source: Source, names: Iterable[str]) -> None:
    """Raises an error unless these files too are as a checkout's commit has them."""
    if isinstance(source, Checkout):
        more = [as_git_knows_it(source.tree, name) for name in names if not is_outside(name)]
        if why := checkout_source(source.tree, [*source.scope, *more]).why_no_revision:
            raise AbsentError.because(f"the source is not that commit: {why}")


@dataclass(frozen=True)
class _Prebuilt(ABC):
    """An `Importer` of one wheel or conda package."""

    session: Session
    is_certain = False

    @abstractmethod
    def _release(self, request: FlashRequest) -> str:
        """The version that the package has, or "" if that does not matter."""

    @abstractmethod
    def _locate(self, request: FlashRequest) -> PackageFile:
        """Where the package is."""

    def _refusals(self, pieces: Sequence[Piece], request: FlashRequest) -> dict[Piece, str]:
        """The `pieces` that are known not to be in the package, each with the reason."""
        release = self._release(request)
        theirs = open_source(release, self.session.local.sources)
        is_same = theirs.revision == request.source.revision and not request.setup_facts
        layout = request.layout if is_same else Layout(theirs.tree, Circumstances(variables={}))
        if layout.setup.flags != request.flags:
            return dict.fromkeys(pieces, _OTHER_FLAGS.format(release))
        return {
            piece: f"this source's files differ from {release}'s"
            for piece in pieces
            if not isinstance(piece.kind, Kernel)
            or layout.content(piece.kind) != request.content(piece)
        }

    def offer(self, pieces: Sequence[Piece], request: Request) -> Offer:
        assert isinstance(request, FlashRequest)
        kernels = [piece for piece in pieces if isinstance(piece.kind, Kernel) and not piece.tag]
        if kernels and (why := request.why_no_launcher or request.layout.why_no_launcher):
            return Offer(why_not_the_rest=_summary(dict.fromkeys(kernels, why)))
        refused = self._refusals(kernels, request) if kernels else {}
        first = request.needed_for_import(pieces)
        offered = [p for p in kernels if p not in refused and isinstance(p.kind, Cubins)]
        return Offer(offered, self.is_certain, _summary(refused), first)

    def _library(self, request: FlashRequest, scratch: Path) -> tuple[Path, str]:
        """The package's extension module, and how manifests name the package."""
        from fa_cache.imports.package_reader import extract_extension

        package, library = self._locate(request), scratch / "library"
        path = package.get(self.session.local, scratch)
        log.say(f"taking the kernels out of {path.name}")
        version = extract_extension(path, request.wheel.name, request.wheel.extension, library)
        if self._release(request) and self._release(request) != _release_in(version):
            raise DamagedError(f"it is named for {self._release(request)}, but holds {version}")
        return library, f"{path.name} sha256:{package.sha256 or files.checksum(path)}"

    def _observed(self, pieces: Sequence[Piece], request: FlashRequest) -> dict[Piece, Observed]:
        """What each piece depends on besides its key.

        Content that equals a release's reads what that release does, which is all in its key.
        """
        return {piece: {} for piece in pieces}

    def unpack(self, pieces: Sequence[Piece], request: Request, scratch: Path) -> Finish:
        from fa_cache.recipes.flash_attention.extraction import sort_cubins
        from fa_cache.recipes.flash_attention.kernel_names import KernelList, Switches

        assert isinstance(request, FlashRequest)
        observed = self._observed(pieces, request)
        library, origin = self._library(request, scratch)
        switches = Switches(request.source.tree)
        every = sort_cubins(library, pieces, switches, scratch)
        library.unlink()

        def finish(first: Mapping[Piece, Path]) -> Iterator[Imported]:
            expected, refused = KernelList(request.kernel_list(first)), {}
            for found in every:
                try:
                    piece, cuda = found.check_and_finish(expected, switches)
                    if why := _why_driver_fails(cuda, piece, request):
                        raise DamagedError(why)
                except DamagedError as error:
                    refused[found.piece] = error.cause
                    continue
                facts, toolkit = {keys.PREBUILT: origin}, {"cuda": cuda}
                yield Imported(piece, found.folder, toolkit, facts, True, observed[found.piece])
            if refused:
                raise AbsentError.because(_summary(refused))

        return finish


class _Pinned(_Prebuilt):
    """The public build in pins.json, of which all that matters is known without downloading it."""

    is_certain = True

    @cached_property
    def _pin(self) -> pins.PinnedPackage:
        return pins.prebuilt(PROJECT)

    @property
    def name(self) -> str:
        return f"{self._pin.channel}'s {PROJECT} {self._pin.release}"

    def _release(self, request: FlashRequest) -> str:
        return self._pin.release

    def _refusals(self, pieces: Sequence[Piece], request: FlashRequest) -> dict[Piece, str]:
        pin, refused = self._pin, {}
        for piece in pieces:
            if piece.arch_names[0] not in pin.archs:
                refused[piece] = f"it holds {', '.join(pin.archs)} and not {piece.arch_names[0]}"
            elif keys.SETUP_NVCC in piece.key:
                refused[piece] = _OTHER_FLAGS.format(pin.release)
            elif request.layout.content(piece.kind).digest not in pin.contents:
                refused[piece] = f"this source's files differ from {pin.release}'s"
            elif why := _why_driver_fails(Version.parse(pin.cuda), piece, request):
                refused[piece] = why
        return refused

    def _may_upstream_serve(self, request: FlashRequest) -> bool:
        """Whether upstream's wheel could have what this lacks, for a release or an older driver."""
        driver, pinned = (
            request.host.versions.get("cuda") or request.host.toolkit,
            self._pin.release,
        )
        if "upstream" in self.session.settings.prebuilt or (driver and driver.major < 12):
            return False
        release = RELEASE.fullmatch(request.source_text)
        return bool((release and release[1] != pinned) or (driver and driver.major == 12))

    def offer(self, pieces: Sequence[Piece], request: Request) -> Offer:
        assert isinstance(request, FlashRequest)
        offer = super().offer(pieces, request)
        if offer.why_not_the_rest and offer.needs_first and self._may_upstream_serve(request):
            return offer._replace(why_not_the_rest=f"{offer.why_not_the_rest}\n  {_TRY_UPSTREAM}")
        return offer

    def _library(self, request: FlashRequest, scratch: Path) -> tuple[Path, str]:
        try:
            return super()._library(request, scratch)
        except (StoreError, DamagedError) as error:
            raise type(error)(error.cause, error.fix or _OTHER_MIRROR) from None

    def _locate(self, request: FlashRequest) -> PackageFile:
        from fa_cache.imports.conda_channel import channel_url
        from fa_cache.imports.package_file import PackageFile

        pin = self._pin
        store = open_store(channel_url(pin.channel), self.session.settings.timeout)
        return PackageFile(store, pin.path, pin.sha256, pin.size)


class _Upstream(_Prebuilt):
    """Any of upstream's own wheels of the release. They all have the same kernels."""

    name = "upstream's wheel"

    def _release(self, request: FlashRequest) -> str:
        return request.layout.version.partition("+")[0]

    def _library(self, request: FlashRequest, scratch: Path) -> tuple[Path, str]:
        library, origin = super()._library(request, scratch)
        return library, keys.FROM_UPSTREAM + origin

    def _locate(self, request: FlashRequest) -> PackageFile:
        from fa_cache.imports.package_file import PackageFile

        settings, release = self.session.settings, self._release(request)
        store = open_store(settings.upstream_url, settings.timeout)
        guesses = [PackageFile(store, path) for path in upstream_paths(release)]
        # The first is asked for alone, so that an outage is waited for once.
        batches = [guesses[at : at + THREADS] for at in range(1, len(guesses), THREADS)]
        for batch in (guesses[:1], *batches):
            for guess, exists in zip(batch, in_parallel(PackageFile.exists, batch), strict=True):
                if exists:
                    return guess
        raise AbsentError.because(f"{store.url} has no wheel of {release} under a known name")


@dataclass(frozen=True)
class _Named(_Prebuilt):
    """A package that the user says is a build of the release in its name, or of a commit."""

    location: str

    @property
    def name(self) -> str:
        return printable(self._parts[0])

    @cached_property
    def _parts(self) -> tuple[str, dict[str, str]]:
        from fa_cache.imports.package_file import split_fragment

        return split_fragment(self.location)

    def _release(self, request: FlashRequest) -> str:
        from fa_cache.imports.package_file import file_name_of

        location, stated = self._parts
        named = re.match(r"flash[-_]attn-(\d[\w.+]*)-", file_name_of(location))
        if not named and "commit" not in stated:
            fix = "give the file its own name back, such as flash_attn-2.8.3-….whl"
            raise DamagedError("its name does not say which release it is", fix)
        return _release_in(named[1]) if named and "commit" not in stated else ""

    def _observed(self, pieces: Sequence[Piece], request: FlashRequest) -> dict[Piece, Observed]:
        from fa_cache.recipes.flash_attention.preprocessing import headers_read

        location, stated = self._parts
        if "commit" not in stated:
            return dict.fromkeys(pieces, vouching.observe(location))
        root, read = request.repository, headers_read(request, pieces)
        unkeyed = {piece: request.unkeyed(piece, read[piece], root) for piece in pieces}
        _check_is_the_commit(request.source, {*request.setup.files_read}.union(*unkeyed.values()))
        return {p: vouching.observe(location) | reads.observe(root, unkeyed[p]) for p in pieces}

    def _refusals(self, pieces: Sequence[Piece], request: FlashRequest) -> dict[Piece, str]:
        (location, stated), revision = self._parts, request.source.revision
        commit = stated.get("commit")
        if "://" not in location and not Path(location).is_file():
            raise DamagedError(f"{location} does not exist", "correct the setting prebuilt")
        if not commit:
            return super()._refusals(pieces, request)
        is_ours = revision and revision.commit == commit
        return dict.fromkeys(
            [] if is_ours else pieces, f"the source is not the commit {commit[:12]}"
        )

    def _locate(self, request: FlashRequest) -> PackageFile:
        from fa_cache.imports.package_file import PackageFile

        location, stated = self._parts
        return PackageFile.at(location, self.session.settings.timeout, stated.get("sha256", ""))


def importer_for(place: str, session: Session) -> Importer:
    """The importer for one item of the `prebuilt` setting."""
    if place == "pinned":
        return _Pinned(session)
    return _Upstream(session) if place == "upstream" else _Named(session, place)
