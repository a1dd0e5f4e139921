"""A request for one piece that a source's own build makes, and the rules by which that hits."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from fa_cache.model import keys
from fa_cache.model.manifest import Content, Manifest
from fa_cache.model.match import Mismatch
from fa_cache.model.observations import Observed
from fa_cache.model.piece import InstallTree, Piece
from fa_cache.model.request import Request
from fa_cache.pytorch.interpreter import WORDINGS
from fa_cache.recipes.watched import questions, source_files, stable_abi
from fa_cache.recipes.watched.arguments import Arguments
from fa_cache.recipes.watched.places import Places
from fa_cache.recipes.watched.python import ProjectPython
from fa_cache.source.checkout import Checkout
from fa_cache.source.git import ALL_SUBMODULES, SubmoduleChoice
from fa_cache.source.revision import short
from fa_cache.util import files

TORCH_LIBRARIES = ("libtorch", "libc10", "libcudart", "libpython")  # which its key answers for


@dataclass(frozen=True)
class ProjectTree(InstallTree):
    why_other_recipe = (
        "it is from another version of fa-cache, with no usable record of what its build read"
    )

    def waived_fields(self, manifest: Manifest, key: Mapping[str, str]) -> set[str]:
        return stable_abi.waived_fields(manifest, key)

    def wording(self, field: str) -> keys.Wording:
        return WORDINGS.get(field) or super().wording(field)


@dataclass(frozen=True, kw_only=True)
class WatchedRequest(Request):
    arguments: Arguments = field(default_factory=Arguments)
    subdir: str = ""
    inputs: Sequence[str] = ()  # if given, only these paths identify the source's content
    submodules: SubmoduleChoice = ALL_SUBMODULES
    patches: Mapping[Path, bytes] = field(default_factory=dict)
    python: ProjectPython = field(default_factory=ProjectPython)
    cuda_major: int = 0  # if its build takes an nvcc of no other

    @property
    @abstractmethod
    def top_file(self) -> str:
        """The file of the source with which its build starts."""

    @abstractmethod
    def content_digest(self) -> str:
        """What all the sources have in common that one piece may serve. A manifest has the rest."""

    @property
    def has_files(self) -> bool:
        """False for a source that is itself a submodule which is not initialised."""
        source = self.source
        return not (isinstance(source, Checkout) and source.revision and not source.stamps)

    @cached_property
    def _content(self) -> Content | None:
        if not self.has_files:
            return None
        digest, (piece,) = self.content_digest(), self.all_pieces({})
        key = {name: value for name, value in piece.key.items() if name not in self.python.key}
        return Content(digest, files.digest([digest, key]))

    def content(self, piece: Piece) -> Content | None:
        return self._content

    @cached_property
    def salt(self) -> str:
        """For the digests of variables. It is the same for two builds that are the same piece."""
        return files.digest([self.package, str(self._content or self.source.revision)], 16)

    @cached_property
    def answers(self) -> questions.Answers:
        places = Places(self.source, self.arguments, self.toolchain, self.python.executable)
        return questions.Answers(
            places,
            self.host,
            self.top_file,
            self.python.keyed_folders,
            self.submodules,
            self.cuda_major,
        )

    def observe(self, piece: Piece) -> Observed:
        observed = {questions.WATCHED: "yes"}
        if not self.source.revision and not self.inputs:  # in case the build cannot tell more
            observed[questions.TREE] = self.answers.source_files.digest()
        return observed

    def differences(self, observed: Observed) -> Iterator[Mismatch]:
        return (mismatch for _, mismatch in self.answers.changes(observed))

    def objections(self, manifest: Manifest) -> Iterator[Mismatch]:
        observed, revision = manifest.observed, self.source.revision
        of_others = (questions.TREE, source_files.TABLE)
        if questions.WATCHED not in observed and keys.IMPORTED not in manifest.source.facts:
            yield Mismatch(keys.RECIPE, ProjectTree.why_other_recipe)
        elif revision and manifest.source.revision == revision:
            yield from self.differences(
                {q: a for q, a in observed.items() if not q.startswith(of_others)}
            )
        elif self.inputs or any(asked.startswith(of_others) for asked in observed):
            yield from self.differences(observed)
        else:
            yield Mismatch("source", f"it is known to fit only {short(manifest.source.revision)}")

    def locate(self, place: str, hint: str) -> Path | None:
        return self.answers.places.locate(place, hint)
