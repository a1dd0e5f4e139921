"""A package that the user names by its path or URL, and so vouches for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fa_cache.imports.package_file import PackageFile, file_name_of, split_fragment
from fa_cache.model.observations import Observed
from fa_cache.model.piece import Piece
from fa_cache.recipes.flash_attention.prebuilt.base import Package, release_in
from fa_cache.recipes.flash_attention.request import FlashRequest
from fa_cache.recipes.shared import reads, vouching
from fa_cache.recipes.shared.sources import is_outside
from fa_cache.source.base import Source
from fa_cache.source.checkout import Checkout, as_git_knows_it, checkout_source
from fa_cache.stores.base import AbsentError
from fa_cache.util.errors import DamagedError
from fa_cache.util.redaction import printable


def _check_is_the_commit(source: Source, names: Iterable[str]) -> None:
    """Raises an error unless these files too are as a checkout's commit has them."""
    if isinstance(source, Checkout):
        more = [as_git_knows_it(source.tree, name) for name in names if not is_outside(name)]
        if why := checkout_source(source.tree, [*source.scope, *more]).why_no_revision:
            raise AbsentError.because(f"the source is not that commit: {why}")


@dataclass(frozen=True)
class Named(Package):
    """A package that the user says is a build of the release in its name, or of a commit."""

    location: str

    @property
    def name(self) -> str:
        return printable(self._parts[0])

    @cached_property
    def _parts(self) -> tuple[str, dict[str, str]]:
        return split_fragment(self.location)

    def _release(self, request: FlashRequest) -> str:
        location, stated = self._parts
        named = re.match(r"flash[-_]attn-(\d[\w.+]*)-", file_name_of(location))
        if not named and "commit" not in stated:
            fix = "give the file its own name back, such as flash_attn-2.8.3-….whl"
            raise DamagedError("its name does not say which release it is", fix)
        return release_in(named[1]) if named and "commit" not in stated else ""

    def _observed(self, pieces: Sequence[Piece], request: FlashRequest) -> dict[Piece, Observed]:
        from fa_cache.recipes.flash_attention.preprocessing import headers_read

        location, stated = self._parts
        if "commit" not in stated:
            return dict.fromkeys(pieces, vouching.observe(location))
        root, read = request.repository, headers_read(request, pieces)
        unkeyed = {piece: request.unkeyed(piece, read[piece], root) for piece in pieces}
        _check_is_the_commit(request.source, {*request.setup.files_read}.union(*unkeyed.values()))
        return {p: vouching.observe(location) | reads.observe(root, unkeyed[p]) for p in pieces}

    def refusals(self, pieces: Sequence[Piece], request: FlashRequest) -> dict[Piece, str]:
        (location, stated), revision = self._parts, request.source.revision
        commit = stated.get("commit")
        if "://" not in location and not Path(location).is_file():
            raise DamagedError(f"{location} does not exist", "correct the setting prebuilt")
        if not commit:
            return super().refusals(pieces, request)
        is_ours = revision and revision.commit == commit
        return dict.fromkeys(
            [] if is_ours else pieces, f"the source is not the commit {commit[:12]}"
        )

    def _locate(self, request: FlashRequest) -> PackageFile:
        location, stated = self._parts
        return PackageFile.at(location, self.session.settings.timeout, stated.get("sha256", ""))
