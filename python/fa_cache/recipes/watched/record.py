"""All that is recorded of a watched build, in the folder that it runs in."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fa_cache.model.observations import Question
from fa_cache.recipes.compiler_question import COMPILER, compiler_answer
from fa_cache.recipes.watched import environment
from fa_cache.recipes.watched import places as where
from fa_cache.recipes.watched.asking import Asking
from fa_cache.recipes.watched.outside import Outside
from fa_cache.recipes.watched.python_use import PythonUse
from fa_cache.recipes.watched.request import WatchedRequest
from fa_cache.recipes.watched.workspace import Workspace
from fa_cache.util.errors import FaCacheError
from fa_cache.watching.activity import Activity
from fa_cache.watching.inputs import Surroundings
from fa_cache.watching.watcher import Watcher, wrappers_of

FAULTS = (OSError, ValueError, LookupError, TypeError, FaCacheError)  # of a record, or of its disk


@dataclass(frozen=True)
class WatchedRecord(ABC):
    request: WatchedRequest
    space: Workspace
    is_cached: bool

    @property
    def started(self) -> Path:
        """What the latest run was asked to build. The file's time is that run's start."""
        return self.space.scratch / "started.json"

    @cached_property
    def around(self) -> Surroundings:
        space, request = self.space, self.request
        keyed = [folder.resolve() for folder in request.python.keyed_folders]
        return Surroundings(space.scratch, space.mirror, keyed, request.toolchain.environment)

    @cached_property
    def watcher(self) -> Watcher:
        return Watcher(self.space.scratch, wrappers_of(self.request.toolchain))

    @abstractmethod
    def sum_up(self) -> Asking:
        """All that is known of the build so far, ready to be asked about."""

    def _traced(self) -> Activity:
        found = Activity(self.around, "" if self.is_cached else "the cache is off")
        found.note_events(self.watcher.events())
        return found

    def _asking(self, found: Activity, python: PythonUse, languages: Sequence[str]) -> Asking:
        """Reads the code and the scripts that the build has used, and names its files."""
        request, places = self.request, self.request.answers.places
        python.take_out([*places.folders(where.PYTHON), *places.folders("$PYTHONPATH")])
        found.read_code()
        found.read_scripts(" ".join(request.arguments.passed.values()))
        found.variables = set(filter(environment.is_checked, found.variables))
        tools = set(map(Path, self.watcher.launchers))
        outside = Outside(found, self.space, places, languages, tools)
        outside.ask_about_files(python.distributions)
        return Asking(outside, request.answers, python.modules, bool(request.inputs))

    def observe(self, asking: Asking, exact_places: set[str]) -> dict[str, str]:
        """Each question, other than about the source's files, with this machine's answer."""
        request, asked = self.request, sorted(asking.questions(exact_places))
        observed = {str(each): request.answers.answer(each, request.salt) for each in asked}
        for language in asking.outside.languages:
            if answer := compiler_answer(language, request.toolchain, request.host):
                observed[str(Question(COMPILER, language))] = answer
        return observed | asking.about_submodules()
