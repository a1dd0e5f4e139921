"""The part of a request that asks the source's setup.py, or knows its answer from a manifest."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse
from pathlib import Path

from fa_cache.config.values import RELEASE
from fa_cache.model import keys
from fa_cache.model.manifest import Manifest
from fa_cache.model.match import Mismatch
from fa_cache.model.observations import Observed, Question
from fa_cache.model.piece import Piece
from fa_cache.model.request import Facts
from fa_cache.recipes.compiler_question import COMPILER, compiler_difference
from fa_cache.recipes.shared import reads, vouching
from fa_cache.recipes.shared.buildable import BuildableRequest
from fa_cache.recipes.shared.setup_py.conditions import ANYTHING, Circumstances, Conditions
from fa_cache.recipes.shared.setup_py.flags import Flags
from fa_cache.recipes.shared.setup_py.script import Answer, Script
from fa_cache.recipes.shared.sources import CUTLASS, is_a_known_release, is_outside
from fa_cache.source.checkout import HARMLESS, Scope
from fa_cache.source.content import HEADER_SUFFIXES, source_files
from fa_cache.util.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class AskingRequest(BuildableRequest):
    """A request whose pieces are compiled as the source's setup.py would, and matched by that."""

    circumstances: Circumstances
    prebuilt: tuple[str, ...] = ()  # the setting

    @property
    @abstractmethod
    def script(self) -> Script:
        """Upstream's setup.py."""

    @property
    @abstractmethod
    def setup(self) -> Answer:
        """What the source's setup.py would do. This runs it, and may fetch the source."""

    @property
    @abstractmethod
    def scope(self) -> Scope:
        """The paths that would be compared with the commit, if the source were a checkout."""

    @abstractmethod
    def keyed_files(self, piece: Piece) -> set[str]:
        """The files that the content of `piece` is a digest of."""

    @property
    def flags(self) -> Flags:
        return self.setup.flags

    @property
    def is_release(self) -> bool:
        return bool(RELEASE.fullmatch(self.source_text)) or is_a_known_release(self.source)

    @cached_property
    def _usual_conditions(self) -> Conditions:
        """Those of upstream's releases, with no variable set. Manifests leave these unsaid."""
        return Conditions(self._revision, list(self.script.release_variables))

    @property
    def _revision(self) -> str:
        return self.source.revision.hash[:12] if self.source.revision else ""

    @cached_property
    def setup_facts(self) -> Facts:
        """The facts that say what the answer of setup.py depended on. This runs it."""
        found = Conditions.of(self.setup, self.script, self.scope)
        state = found.state_under(self.circumstances, lambda: self.repository)
        found = found._replace(revision=self._revision, state=state)
        is_usual = self.is_release and found.text == self._usual_conditions.text
        return {} if is_usual else {keys.SETUP: found.text}

    def conditions_in(self, facts: Facts) -> Conditions | None:
        """The conditions that `facts` state for this revision, if they do."""
        if keys.SETUP not in facts:
            return self._usual_conditions if self.is_release else None
        found = Conditions.parse(facts[keys.SETUP])
        return found if found and found.revision == self._revision else None

    def flags_key(self, facts: Facts, *, has_host_code: bool = True) -> dict[str, str]:
        """The fields that the source's own flags add to the key of a piece."""
        return (self.conditions_in(facts) or Conditions()).key(has_host_code=has_host_code)

    def is_of_this_revision(self, manifest: Manifest, known: Facts) -> bool:
        is_of_this_vendor = manifest.key.get(keys.GPU, "cuda") == self.vendor
        if not (is_of_this_vendor and super().is_of_this_revision(manifest, known)):
            return False
        facts, ours = manifest.source.facts, self.conditions_in(known) if known else None
        if theirs := self.conditions_in(facts):
            if ours:
                return theirs.text == ours.text and ANYTHING not in ours.variables
            return theirs.hold(self.circumstances, lambda: self.repository)
        # Its builder did not ask setup.py. The key has the flags, and the other facts the files.
        names = (facts.keys() | known.keys()) - {keys.SETUP, *keys.OF_A_BUILD}
        return bool(ours and not ours.state) and all(facts.get(n) == known.get(n) for n in names)

    def unkeyed(self, piece: Piece, read: Iterable[str], copy: Path) -> list[str]:
        keyed = self.keyed_files(piece)
        return reads.unkeyed(
            read,
            root=self.repository,
            copy=copy,
            outside=self.outside,
            is_keyed=lambda name: name in keyed and self.scope.covers(name),
        )

    def source_files(self) -> dict[str, Path]:
        root = self.repository
        unused = () if self.vendor == "rocm" else ("csrc/composable_kernel/",)
        bulky = ("csrc/cutlass/", "third_party/aiter/", *unused)

        def may_be_read(name: str) -> bool:
            is_usual = self.scope.covers(name) or name.endswith(HEADER_SUFFIXES)
            return name.startswith(CUTLASS) or (is_usual and not name.startswith(bulky))

        names = {*filter(may_be_read, source_files(root)), *self.reached}
        names |= set(filterfalse(HARMLESS.search, self.setup.files_read))  # so never a .env
        names = {name for name in names if not is_outside(name) and (root / name).is_file()}
        if not self.can_be_copied(names):
            raise UsageError(
                f"{root} cannot be copied: it has a link to a folder, or includes a file above it",
                "put the files themselves in its place",
            )
        return {name: root / name for name in sorted(names)}

    def differences(self, observed: Observed) -> Iterator[Mismatch]:
        for text, built in observed.items():
            question = Question.parse(text)
            if question.kind == COMPILER:
                yield from compiler_difference(question, built, self.toolchain, self.host)
            elif question.kind == reads.SOURCE_FILE:
                yield from reads.difference(question, built, self.repository)
            elif question.kind != vouching.LOCATION:
                yield Mismatch(text, f"it depends on {text}, which only a newer fa-cache can check")

    def objections(self, manifest: Manifest) -> Iterator[Mismatch]:
        yield from vouching.objections(manifest, self.prebuilt)
        yield from super().objections(manifest)

    def variables_set(self, facts: Facts) -> dict[str, str]:
        return (self.conditions_in(facts) or Conditions()).values_in(self.circumstances.variables)

    def variables_unset(self, facts: Facts) -> list[str]:
        names = (self.conditions_in(facts) or Conditions()).variables
        return [name for name in names if name not in self.circumstances.variables]

    def files_read(self, observed: Observed) -> list[Path]:
        questions = map(Question.parse, observed)
        return [self.repository / q.subject for q in questions if q.kind == reads.SOURCE_FILE]

    def watched(self, observed: Observed, facts: Facts) -> list[Path]:
        conditions = self.conditions_in(facts) or Conditions()
        read = [self.repository / name for name in conditions.files]
        return [*super().watched(observed, facts), *self.files_read(observed), *read]

    def lock_conditions(self, observed: Observed, facts: Facts) -> dict[str, object]:
        if not (self.conditions_in(facts) or Conditions()).are_none:
            return {"engine": "only the engine can check what its setup.py reads"}
        return super().lock_conditions(observed, facts)
