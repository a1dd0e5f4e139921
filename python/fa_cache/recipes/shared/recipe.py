"""The part of a recipe that FlashAttention-2 and 3 share: making their requests."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from fa_cache.config.settings import Settings
from fa_cache.config.values import USED, parts_of
from fa_cache.engine.call import Call
from fa_cache.local.cache import LocalCache
from fa_cache.model.manifest import Content, piece_label
from fa_cache.model.request import Importer
from fa_cache.pytorch.interpreter import Environment
from fa_cache.recipes.base import FirstCall, MachineCode, PackageRecipe
from fa_cache.recipes.shared.kernel_sets import Syntax
from fa_cache.recipes.shared.record import InstalledSource, SourceRecord, is_on_demand
from fa_cache.recipes.shared.request import UpstreamRequest, toolchain_of
from fa_cache.recipes.shared.setup_py.conditions import (
    USUAL_MACHINE,
    Circumstances,
    Machine,
    warn_of_ignored_variables,
)
from fa_cache.recipes.shared.used import uses_in
from fa_cache.session import Session
from fa_cache.source.base import Source
from fa_cache.target.arch import Arch, spell
from fa_cache.target.archs import parse_archs, present_archs, require_archs
from fa_cache.target.environment import NVCC_FLAGS
from fa_cache.target.host import Host, target_host, this_host
from fa_cache.util import log
from fa_cache.util.errors import UsageError

if TYPE_CHECKING:
    from fa_cache.recipes.shared.first_call import FirstCallRequest

Installed = TypeVar("Installed", bound=UpstreamRequest)


def _machine(host: Host, archs: Sequence[Arch], environment: Environment | None) -> Machine:
    """What a setup.py would learn of `host`, and of the PyTorch that it would be run with."""
    cuda, torch, numbers, _ = USUAL_MACHINE
    return Machine(
        str(host.toolkit or cuda),
        environment.torch if environment and environment.torch else torch,
        sorted({arch.number for arch in archs}) if archs[0].vendor == "cuda" else numbers,
        host.machine,
    )


def _with_the_older_driver(here: Host, target: Host) -> Host:
    """`here`, or if `target` states an older driver, a host for whose code both will do."""
    stated, own = target.versions.get("cuda"), here.versions.get("cuda")
    if "cuda" not in target.stated or not stated or (own and own <= stated):
        return here
    return replace(here, versions={**here.versions, "cuda": stated}, stated=frozenset(["cuda"]))


def _for_used_archs(request: UpstreamRequest) -> UpstreamRequest:
    """`request` less the archs for which no first call has got a kernel."""
    archs = [arch for arch in request.archs if any(use.arch == str(arch) for use in request.used)]
    if others := [arch for arch in request.archs if arch not in archs]:
        log.say(f"leaving out {spell(others)}: no first call has got a kernel for that")
    return replace(request, archs=archs) if others else request


class UpstreamRecipe(PackageRecipe):
    package: ClassVar[str]  # as manifests name it
    syntax: ClassVar[Syntax]
    request_type: ClassVar[type[UpstreamRequest]]

    @abstractmethod
    def open_location(self, text: str, sources: Path, vendor: str = "cuda") -> Source:
        """Identifies a source. Its files are fetched, into `sources`, only when needed."""

    @abstractmethod
    def first_call_type(self) -> type[FirstCallRequest]:
        """The class of a first call's request. It is imported here, since a hit never needs it."""

    @abstractmethod
    def kernel_contents(self, tree: Path, circumstances: Circumstances) -> dict[str, Content]:
        """The content of each kernel piece of the source in `tree`."""

    @abstractmethod
    def check_supported(
        self, settings: Settings, call: Call | None, host: Host, vendor: str, *, is_wheel: bool
    ) -> None:
        """Raises an error if this package cannot be had in that way."""

    def importers(self, session: Session) -> Iterable[Importer]:
        return ()

    def open_source(self, session: Session) -> Source:
        return self.open_location(session.settings.source, session.local.sources)

    def wants_pieces(self, settings: Settings) -> bool:
        return bool(self.syntax.parse(settings.kernels) or parts_of(settings.kernels))

    def request(
        self, session: Session, call: Call | None = None, environment: Environment | None = None
    ) -> UpstreamRequest:
        settings, toolchain = session.settings, toolchain_of(call)
        if not self.wants_pieces(settings):
            fix = "name a set, such as all"
            raise UsageError("kernels is none, which leaves nothing to build", fix)
        archs = self.kernel_archs(gpus := require_archs(settings.archs, toolchain.variables))
        vendor = archs[0].vendor
        refine = environment.as_host if environment else None
        host = target_host(settings.target, archs, toolchain.compiler(vendor), refine)
        self.check_supported(settings, call, host, vendor, is_wheel=bool(environment))
        warn_of_ignored_variables()
        folders = [each.used for each in (*session.caches, *map(LocalCache, settings.bundles))]
        variables = ChainMap(os.environ, dict(settings.bundled_variables))
        is_used = USED in parts_of(settings.kernels)
        request = self.request_type(
            package=self.package,
            source=self.open_location(settings.source, session.local.sources, vendor),
            source_text=settings.source,
            archs=archs,
            host=host,
            toolchain=toolchain.for_vendor(vendor),
            toolkits=session.toolkits,
            kernels=settings.kernels,
            importers=self.importers(session) if vendor == "cuda" else (),
            wheel=self.wheel,
            recipe_files=self.files,
            environment=environment,
            circumstances=Circumstances(_machine(host, gpus, environment), variables),
            prebuilt=settings.prebuilt,
            uses=list(uses_in(folders, self.package)) if is_used else (),
        )
        return _for_used_archs(request) if parts_of(settings.kernels) == [USED] else request

    def _installed(
        self,
        kind: Callable[..., Installed],
        record: SourceRecord,
        session: Session,
        host: Host,
        archs: Sequence[Arch],
        pieces: Collection[str] = (),
    ) -> Installed:
        """A request for an install's source. If `pieces` are named, only they must be unchanged."""

        def contents_in(tree: Path) -> dict[str, Content]:
            contents = self.kernel_contents(tree, record.circumstances)
            return {name: each for name, each in contents.items() if name in pieces or not pieces}

        open_source = partial(self.open_location, sources=session.local.sources)
        # The install was built with no flags, whatever this program's environment has.
        toolchain = toolchain_of(None).with_variables(dict.fromkeys(NVCC_FLAGS, ""))
        return kind(
            package=self.package,
            source=InstalledSource(
                record, partial(record.find_source, session, open_source, contents_in)
            ),
            source_text=record.location,
            archs=archs,
            host=host,
            toolchain=toolchain.for_vendor("cuda"),
            toolkits=session.toolkits,
            importers=self.importers(session),
            wheel=self.wheel,
            recipe_files=self.files,
            circumstances=record.circumstances,
            prebuilt=session.settings.prebuilt,
        )

    def first_call(self, call: FirstCall, session: Session) -> MachineCode:
        record = SourceRecord.from_document(call.record)
        name, _, arch = call.piece.rpartition("-")
        archs = tuple(self.kernel_archs(parse_archs(arch)))
        kind, pieces = partial(self.first_call_type(), call=call), (name, call.piece)
        host = _with_the_older_driver(this_host(archs), target_host(session.settings.target, archs))
        request = self._installed(kind, record, session, host, archs, pieces)
        return request.answer(session)

    def check_first_calls(self, record: Mapping[str, Any], session: Session) -> None:
        installed = SourceRecord.from_document(record)
        then = [Arch.cuda(number) for number in installed.asked_under.machine.archs]
        with log.quiet():
            archs = self.kernel_archs(present_archs() or then)
        host = target_host(session.settings.target, archs)
        request = self._installed(self.request_type, installed, session, host, archs)
        request.find_compilers()
        if request.source.at_hand():
            request.source.tree  # noqa: B018  (which is an error if it is gone, or has changed)

    def machine_key(self) -> dict[str, str]:
        recipes = {f"recipe for {each.name}": each.key for each in self.files}
        return toolchain_of(None).key() | recipes

    def archs_lacking(self, libraries: Path, gpus: Sequence[Arch]) -> list[Arch]:
        with log.quiet():
            needed = self.kernel_archs(gpus)
        if is_on_demand(libraries):  # it gets them for any GPU
            return []
        return [
            arch
            for arch in needed
            if not any(libraries.glob(f"fa_kernels/{piece_label('*', (str(arch),))}*"))
        ]
