"""What an install keeps of its source, so that later kernels are of that very source."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from fa_cache.engine import on_demand
from fa_cache.model import keys
from fa_cache.model.manifest import Content
from fa_cache.model.request import Facts, Request
from fa_cache.recipes.shared.setup_py.conditions import (
    USUAL_MACHINE,
    Circumstances,
    Conditions,
    Machine,
)
from fa_cache.recipes.shared.sources import CUTLASS
from fa_cache.session import Session
from fa_cache.source.base import Source
from fa_cache.source.checkout import Checkout
from fa_cache.source.git import pinned_to
from fa_cache.source.revision import Revision
from fa_cache.util import files
from fa_cache.util.errors import FaCacheError


def is_on_demand(libraries: Path) -> bool:
    """Whether the install with this `lib/` gets the kernels that it lacks at their first call."""
    return (libraries / on_demand.FOLDER).is_dir()


def can_change(source: Source) -> bool:
    """Whether a record must list the contents of `source`, which is a folder with its files."""
    if not isinstance(source, Checkout):
        return False
    return not source.has_absent_submodules or (source.tree / CUTLASS).is_dir()


def digest_of(contents: Mapping[str, Content]) -> str:
    return files.digest({name: content.digest for name, content in contents.items()})


class SourceRecord(NamedTuple):
    location: str  # as the `source` setting would name it
    label: str
    revision: Revision | None
    facts: Facts
    # By each kernel piece's name. Only for a folder, since nothing else can change.
    contents: Mapping[str, Content]
    asked_under: Circumstances  # what its setup.py depended on

    @classmethod
    def of(
        cls, request: Request, facts: Facts, contents: Mapping[str, Content], asked: Circumstances
    ) -> SourceRecord:
        source = request.source
        location = pinned_to(request.source_text, source.revision)
        return cls(location, source.label, source.revision, facts, contents, asked)

    @property
    def document(self) -> dict[str, object]:
        contents = {name: [each.digest, each.group] for name, each in self.contents.items()}
        return self._asdict() | {"revision": str(self.revision or ""), "contents": contents}

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> SourceRecord:
        contents = {name: Content(*each) for name, each in document["contents"].items()}
        revision = Revision.parse(document["revision"])
        machine, variables = document.get("asked_under", (USUAL_MACHINE, {}))
        asked = Circumstances(Machine(*machine), variables)
        location, label, facts = document["location"], document["label"], document["facts"]
        return cls(location, label, revision, facts, contents, asked)

    @property
    def circumstances(self) -> Circumstances:
        """Those under which its setup.py answers as it did, whatever a program's variables are."""
        conditions = Conditions.parse(self.facts.get(keys.SETUP, "")) or Conditions()
        return conditions.restored(self.asked_under)

    @property
    def names(self) -> list[str]:
        """What `kernels=used` knows the source by."""
        by_content = [digest_of(self.contents)] if self.contents else []
        return [str(self.revision), *by_content] if self.revision else by_content

    def find_source(
        self,
        session: Session,
        open_source: Callable[[str], Source],
        contents_in: Callable[[Path], Mapping[str, Content]],
    ) -> Source:
        """The recorded source, from where it was or from where the `source` setting says.

        `contents_in` gives the contents of the pieces that must be as they were, by their names.
        """

        def is_the_same(source: Source) -> bool:
            if self.revision and source.revision == self.revision:
                return True
            found = contents_in(source.tree) if self.contents and source.at_hand() else {}
            return bool(found) and found.items() <= self.contents.items()

        faults = []
        named = [session.settings.source] if "source" in session.settings.origins else []
        for location in dict.fromkeys([self.location, *named]):
            try:
                if is_the_same(source := open_source(location)):
                    return source
                how = "has changed since then" if location == self.location else "is another"
                faults.append(f"{location} {how}")
            except FaCacheError as error:
                faults.append(error.cause)
        raise FaCacheError(
            f"compiling needs the source that was installed, {self.label}: {'; '.join(faults)}",
            "install again, or set FA_CACHE_SOURCE to a copy of that source",
        )


@dataclass(frozen=True)
class InstalledSource:
    """The `Source` of a record. A hit never looks for its files, so they may be gone."""

    record: SourceRecord
    find: Callable[[], Source]
    why_no_revision = ""

    @cached_property
    def found(self) -> Source:
        return self.find()

    @property
    def label(self) -> str:
        return self.record.label

    @property
    def revision(self) -> Revision | None:
        return self.record.revision

    @property
    def tree(self) -> Path:
        return self.found.tree

    def at_hand(self) -> bool:
        return bool(self.record.contents)

    def edited(self) -> bool:
        return "found" in vars(self) and self.found.edited()

    def watched(self) -> list[Path]:
        return []
