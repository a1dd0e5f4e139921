"""The part of a request that FlashAttention-2 and 3 share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from fa_cache.config.values import ON_DEMAND, USED, parts_of
from fa_cache.engine.call import Call
from fa_cache.model import keys
from fa_cache.model.manifest import Content
from fa_cache.model.observations import Observed
from fa_cache.model.piece import Piece
from fa_cache.model.request import Alternative, Facts, OnDemandRecord, Project
from fa_cache.recipes.base import NoArchError, PackageRequest
from fa_cache.recipes.digests import RecipeFiles
from fa_cache.recipes.shared.asked import AskingRequest
from fa_cache.recipes.shared.kinds import Loader
from fa_cache.recipes.shared.record import SourceRecord, can_change, digest_of
from fa_cache.recipes.shared.used import Use
from fa_cache.target.arch import spell
from fa_cache.target.toolchain import Toolchain
from fa_cache.util import files
from fa_cache.util.errors import UsageError


def toolchain_of(call: Call | None) -> Toolchain:
    """The caller's compilers. The flags are upstream's, whatever CXXFLAGS and its like say."""
    return (call.toolchain() if call else Toolchain()).compilers_alone()


def not_on_demand(why: str) -> UsageError:
    return UsageError(
        f"kernels cannot be on-demand, because {why}", "name those that you need, as in 128:bf16"
    )


@dataclass(frozen=True, kw_only=True)
class UpstreamRequest(AskingRequest):
    recipe_files: Sequence[RecipeFiles]  # of all its kinds of piece
    uses: Sequence[Use] = ()  # for `kernels=used`: what first calls have got, of any source

    @property
    def is_on_demand(self) -> bool:
        return ON_DEMAND in parts_of(self.kernels)

    @cached_property
    def used(self) -> list[Use]:
        """What first calls have got of this source, for these archs, if `kernels` asks for that."""
        if USED not in parts_of(self.kernels):
            return []
        names = {str(self.source.revision)}
        if can_change(self.source) and self.uses:
            names.add(digest_of(self.kernel_contents()))
        ours = [use for use in self.uses if names.intersection(use.sources)]
        if found := [use for use in ours if use.arch in map(str, self.archs)]:
            return found
        cause = f"kernels is used, but no first call has got a kernel of {self.source.label}"
        if ours:
            fix = f"set archs to {','.join(sorted({use.arch for use in ours}))}"
            raise UsageError(f"{cause} for {spell(self.archs)}", fix)
        fix = (
            "run your program on an install with kernels=on-demand, the same source and this cache"
        )
        raise UsageError(f"{cause} here", fix)

    @abstractmethod
    def kernel_contents(self) -> dict[str, Content]:
        """The content of every kernel piece that the source can give, by its name or label."""

    @abstractmethod
    def other_contents(self) -> list[Content]:
        """The content of every other piece that a wheel can have."""

    @abstractmethod
    def narrower_sets(self, missing: Sequence[Piece]) -> list[str]:
        """Ever smaller kernel sets around the likeliest of `missing` to be used."""

    @abstractmethod
    def why_not_on_demand(self) -> str:
        """Why this machine's settings rule out `on-demand`, or "" if they do not."""

    @abstractmethod
    def first_call_cost(self) -> str:
        """What first calls take, as in `1 min at each…`; "" if the source cannot be on-demand."""

    @cached_property
    def _contents_to_record(self) -> dict[str, Content]:
        return self.kernel_contents() if can_change(self.source) else {}

    def pieces(self, facts: Facts) -> list[Piece]:
        if self.is_on_demand:
            if why := self.why_not_on_demand():
                raise not_on_demand(why)
            self._contents_to_record  # noqa: B018  (read now: it may be edited while it compiles)
        return super().pieces(facts)

    def on_demand_record(
        self, folders: Mapping[Piece, Path], facts: Callable[[], Facts]
    ) -> OnDemandRecord | None:
        # In a shard, the record goes with the loader.
        loader = next((piece for piece in folders if isinstance(piece.kind, Loader)), None)
        if not self.is_on_demand or not loader:
            return None
        asked_under = self.circumstances._replace(variables=self.variables_set(facts()))
        record = SourceRecord.of(self, facts(), self._contents_to_record, asked_under)
        # A first call reads the loader's other files, such as its list of kernels, from the record.
        others = (folders[loader] / name for name in loader.files if not name.startswith("lib/"))
        return OnDemandRecord(record.document, {p.name: p.read_text() for p in others})

    def share_uses(self, other: PackageRequest, folder: Path) -> None:
        for use in self.used:
            use._replace(sources=[str(other.source.revision)]).write(folder)

    def find_compilers(self) -> dict[str, str]:
        from fa_cache.recipes.shared import preflight

        return preflight.compilers_for_first_calls(self)

    def lock_conditions(self, observed: Observed, facts: Facts) -> dict[str, object]:
        if self.is_on_demand or self.used:
            return {"engine": f"only the engine can set up kernels={self.kernels}"}
        return super().lock_conditions(observed, facts)

    def alternatives(self, missing: Sequence[Piece]) -> list[list[Alternative]]:
        def alternative(kernels: str, remark: str = "") -> list[Alternative]:
            with suppress(UsageError):  # the source may lack those
                pieces = replace(self, kernels=kernels).all_pieces(self.facts())
                return [Alternative(f"kernels={kernels}", pieces, remark)]
            return []

        cost = "" if self.why_not_on_demand() else self.first_call_cost()
        rest = f"+{ON_DEMAND}" if self.is_on_demand else ""
        return [
            alternative(ON_DEMAND, f"now, and {cost}") if cost else [],
            [way for text in self.narrower_sets(missing) for way in alternative(text + rest)],
        ]

    def _content_digest(self) -> str:
        contents = [*self.kernel_contents().values(), *self.other_contents()]
        return files.digest(sorted(content.digest for content in contents))

    def wheel_identity(self) -> list[object]:
        return [
            self.package,
            str(self.source.revision or self._content_digest()),
            keys.platform_key(self.host),
            list(map(str, self.archs)),
            sorted(set(parts_of(self.kernels))),
            [recipe.key for recipe in self.recipe_files],
            *([] if self.is_release else self.setup_facts.values()),
            *sorted(map(files.digest, self.used)),
        ]

    def check_can_compile(self, pieces: Sequence[Piece]) -> None:
        from fa_cache.recipes.shared import preflight

        if self.has_default_archs and any(piece.archs for piece in pieces):
            raise NoArchError
        preflight.check(self, pieces)

    def lacks_a_compiler(self) -> bool:
        from fa_cache.recipes.shared import preflight

        return bool(preflight.why_no_compiler(self))

    def builds(self, pieces: Sequence[Piece]) -> list[Sequence[Piece]]:
        from fa_cache.recipes.shared.project import builds

        return builds(self, pieces)

    def project(self, pieces: Sequence[Piece], scratch: Path, *, is_cached: bool = True) -> Project:
        from fa_cache.recipes.shared.project import write_project

        return write_project(self, pieces, scratch, is_cached=is_cached)
