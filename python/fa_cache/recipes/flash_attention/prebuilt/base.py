"""What every importer of one wheel or conda package does.

Equal names and sizes do not prove equal source. So a package stands for one source, and serves
another only with the pieces whose content is the same.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fa_cache.artifact.package_reader import extract_extension
from fa_cache.imports.package_file import PackageFile
from fa_cache.lookup.explain import name_together
from fa_cache.model import keys, match
from fa_cache.model.observations import Observed
from fa_cache.model.piece import Piece
from fa_cache.model.request import Finish, Imported, Offer, Request
from fa_cache.recipes.flash_attention.extraction import sort_cubins
from fa_cache.recipes.flash_attention.kernel_names import KernelList, Switches
from fa_cache.recipes.flash_attention.kinds import Cubins, Kernel
from fa_cache.recipes.flash_attention.layout import Layout
from fa_cache.recipes.flash_attention.releases import open_source
from fa_cache.recipes.flash_attention.request import FlashRequest
from fa_cache.recipes.shared.setup_py.conditions import Circumstances
from fa_cache.recipes.shared.sources import RELEASES
from fa_cache.session import Session
from fa_cache.stores.base import AbsentError
from fa_cache.target.version import Version
from fa_cache.util import files, log
from fa_cache.util.errors import DamagedError

OTHER_FLAGS = "this source's setup.py does not give {}'s flags"
OTHER_FILES = "this source's files differ from {}'s"
# The labels of upstream's wheels, such as cu12torch2.8cxx11abiTRUE.
_UPSTREAMS_LABEL = re.compile(r"(cu\d+torch[\d.]+(cxx11abi(true|false))?)?", re.IGNORECASE)


def summary(refused: Mapping[Piece, str]) -> str:
    """Why pieces are not imported. Those that have the same reason are named together."""
    groups: dict[str, list[Piece]] = {}
    for piece, why in refused.items():
        groups.setdefault(why, []).append(piece)
    return "; ".join(
        f"no import of {name_together(pieces)}, because {why}" for why, pieces in groups.items()
    )


def why_driver_fails(cuda: Version, piece: Piece, request: Request) -> str:
    return next((each.reason for each in match.cuda_mismatch(cuda, piece, request.host)), "")


def release_in(version: str) -> str:
    """The release that a package's version claims it to be. A stranger's label claims none."""
    release, _, label = version.partition("+")
    if not _UPSTREAMS_LABEL.fullmatch(label):
        raise DamagedError(
            f"its label +{label} is not one of upstream's, so it may be a fork's build",
            "append #commit= with the full hash of the commit that it was built from",
        )
    return release


def own_release(request: FlashRequest) -> str:
    """The release that the source says it is, or is a fork of."""
    return request.layout.version.partition("+")[0]


def cubin_pieces(pieces: Sequence[Piece], request: FlashRequest) -> list[Piece]:
    """Those of `pieces` that a package could serve: whole pieces of cubins."""
    found = [piece for piece in pieces if isinstance(piece.kind, Cubins) and not piece.tag]
    return found if found and not request.layout.why_no_launcher else []


def may_share_kernels(release: str, pieces: Sequence[Piece], request: FlashRequest) -> bool:
    """False if `release` is known to have none of the kernels of `pieces`. It fetches nothing."""
    if any(keys.SETUP_NVCC in piece.key for piece in pieces):
        return False
    groups = {request.layout.content(piece.kind).group for piece in pieces}
    return release not in RELEASES or not groups.isdisjoint(RELEASES[release].groups)


@dataclass(frozen=True)
class Package(ABC):
    """An `Importer` of one wheel or conda package."""

    session: Session
    origin = ""  # starts its name in a manifest, if it serves those who have not named it

    @property
    def is_certain(self) -> bool:
        """Whether it is known to have what it offers, before it is downloaded."""
        return False

    @abstractmethod
    def _release(self, request: FlashRequest) -> str:
        """The version that the package has, or "" if that does not matter."""

    @abstractmethod
    def _locate(self, request: FlashRequest) -> PackageFile:
        """Where the package is."""

    def refusals(self, pieces: Sequence[Piece], request: FlashRequest) -> dict[Piece, str]:
        """The `pieces` that are known not to be in the package, each with the reason."""
        release = self._release(request)
        theirs = open_source(release, self.session.local.sources)
        is_same = theirs.revision == request.source.revision and not request.setup_facts
        layout = request.layout if is_same else Layout(theirs.tree, Circumstances(variables={}))
        if layout.setup.flags != request.flags:
            return dict.fromkeys(pieces, OTHER_FLAGS.format(release))
        return {
            piece: OTHER_FILES.format(release)
            for piece in pieces
            if not isinstance(piece.kind, Kernel)
            or layout.content(piece.kind) != request.content(piece)
        }

    def offer(self, pieces: Sequence[Piece], request: Request) -> Offer:
        assert isinstance(request, FlashRequest)
        kernels = [piece for piece in pieces if isinstance(piece.kind, Kernel) and not piece.tag]
        if kernels and (why := request.why_no_launcher or request.layout.why_no_launcher):
            return Offer(why_not_the_rest=summary(dict.fromkeys(kernels, why)))
        refused = self.refusals(kernels, request) if kernels else {}
        first = request.needed_for_import(pieces)
        offered = [p for p in kernels if p not in refused and isinstance(p.kind, Cubins)]
        return Offer(offered, self.is_certain, summary(refused), first)

    def _get(self, package: PackageFile, scratch: Path) -> Path:
        return package.get(self.session.local, scratch)

    def _library(self, request: FlashRequest, scratch: Path) -> tuple[Path, str]:
        """The package's extension module, and how manifests name the package."""
        package, library = self._locate(request), scratch / "library"
        path = self._get(package, scratch)
        log.say(f"taking the kernels out of {path.name}")
        version = extract_extension(path, request.wheel.name, request.wheel.extension, library)
        if self._release(request) and self._release(request) != release_in(version):
            raise DamagedError(f"it is named for {self._release(request)}, but holds {version}")
        return library, f"{self.origin}{path.name} sha256:{package.sha256 or files.checksum(path)}"

    def _observed(self, pieces: Sequence[Piece], request: FlashRequest) -> dict[Piece, Observed]:
        """What each piece depends on besides its key.

        Content that equals a release's reads what that release does, which is all in its key.
        """
        return {piece: {} for piece in pieces}

    def unpack(self, pieces: Sequence[Piece], request: Request, scratch: Path) -> Finish:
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
                    if why := why_driver_fails(cuda, piece, request):
                        raise DamagedError(why)
                except DamagedError as error:
                    refused[found.piece] = error.cause
                    continue
                facts, toolkit = {keys.PREBUILT: origin}, {"cuda": cuda}
                yield Imported(piece, found.folder, toolkit, facts, True, observed[found.piece])
            if refused:
                raise AbsentError.because(summary(refused))

        return finish
