"""What an install keeps of its source, so that later kernels are of that very source."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from fa_cache.model.manifest import Content
from fa_cache.model.request import Facts
from fa_cache.recipes.flash_attention.kinds import Kernel
from fa_cache.recipes.flash_attention.layout import Layout
from fa_cache.recipes.flash_attention.releases import open_source
from fa_cache.session import Session
from fa_cache.source.base import Source
from fa_cache.source.revision import Revision
from fa_cache.util.errors import FaCacheError

FOLDER = "lib/fa_kernels/on-demand"  # csrc/launcher/on_demand.cpp looks there
KERNELS = "kernels.txt"  # in that folder: a copy of the launcher's list


class Record(NamedTuple):
    location: str  # as the `source` setting would name it
    label: str
    revision: Revision | None
    facts: Facts
    # By each kernel piece's name. Only for a folder, since nothing else can change.
    contents: Mapping[str, Content]

    @property
    def document(self) -> dict[str, object]:
        contents = {name: [each.digest, each.group] for name, each in self.contents.items()}
        return self._asdict() | {"revision": str(self.revision or ""), "contents": contents}

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Record:
        contents = {name: Content(*each) for name, each in document["contents"].items()}
        revision = Revision.parse(document["revision"])
        return cls(document["location"], document["label"], revision, document["facts"], contents)

    def _has(self, kernel: Kernel, source: Source) -> bool:
        """Whether `source` has the files that were installed for `kernel`."""
        if self.revision and source.revision == self.revision:
            return True
        installed = self.contents.get(kernel.name)
        return bool(
            installed and source.at_hand() and Layout(source.tree).content(kernel) == installed
        )

    def find_source(self, kernel: Kernel, session: Session) -> Source:
        """The source, from where it was or from where the `source` setting says."""
        faults = []
        named = [session.settings.source] if "source" in session.settings.origins else []
        for location in dict.fromkeys([self.location, *named]):
            try:
                if self._has(kernel, source := open_source(location, session.local.sources)):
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

    record: Record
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
