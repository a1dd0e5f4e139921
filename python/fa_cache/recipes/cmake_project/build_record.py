"""All that is recorded of a project's build, in the folder that it runs in."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fa_cache.compile.components import targets_of
from fa_cache.compile.runner import enabled_languages
from fa_cache.model.observations import Question
from fa_cache.recipes.cmake_project import environment
from fa_cache.recipes.cmake_project import places as where
from fa_cache.recipes.cmake_project.asking import Asking
from fa_cache.recipes.cmake_project.outside import Outside
from fa_cache.recipes.cmake_project.python_use import PythonUse
from fa_cache.recipes.cmake_project.request import ProjectRequest
from fa_cache.recipes.cmake_project.workspace import Workspace
from fa_cache.recipes.compiler_question import COMPILER, compiler_answer
from fa_cache.util import files
from fa_cache.util.errors import FaCacheError
from fa_cache.watching.activity import Activity
from fa_cache.watching.cmake_trace import CMakeFacts
from fa_cache.watching.inputs import Surroundings
from fa_cache.watching.ninja_records import NinjaRecords
from fa_cache.watching.watcher import Watcher, wrappers_of

FAULTS = (OSError, ValueError, LookupError, TypeError, FaCacheError)  # of a record, or of its disk


@dataclass(frozen=True)
class BuildRecord:
    request: ProjectRequest
    space: Workspace
    is_cached: bool

    @property
    def started(self) -> Path:
        """What the latest run was asked to build. The file's time is that run's start."""
        return self.space.scratch / "started.json"

    @property
    def cmake_facts(self) -> Path:
        """What CMake's trace said. The file exists once configuring has succeeded."""
        return self.space.scratch / "cmake.json"

    @property
    def conditions(self) -> Path:
        """The questions that the work so far depends on, and their answers."""
        return self.space.scratch / "conditions.json"

    @cached_property
    def around(self) -> Surroundings:
        space, request = self.space, self.request
        keyed = [folder.resolve() for folder in request.python.keyed_folders]
        return Surroundings(space.scratch, space.mirror, keyed, request.toolchain.environment)

    @cached_property
    def watcher(self) -> Watcher:
        return Watcher(self.space.scratch, wrappers_of(self.request.toolchain))

    @cached_property
    def ninja(self) -> NinjaRecords:
        return NinjaRecords(self.space.build)

    def sum_up(self) -> Asking:
        """All that is known of the build so far, ready to be asked about."""
        request, space, places = self.request, self.space, self.request.answers.places
        found = Activity(self.around, "" if self.is_cached else "the cache is off")
        found.note_events(self.watcher.events())
        found.note_cmake(CMakeFacts.load(self.cmake_facts))
        found.note_compilers(set().union(*self.ninja.dependencies().values()))
        if found.why_unwatched:
            found.note_files(self.ninja.declared(targets_of(request.components, space.build)))
        python = PythonUse(found)
        python.take_out([*places.folders(where.PYTHON), *places.folders("$PYTHONPATH")])
        found.read_code()
        found.read_scripts(" ".join(request.arguments.passed.values()))
        found.variables = set(filter(environment.is_checked, found.variables))
        tools = set(map(Path, self.watcher.launchers))
        outside = Outside(found, space, places, enabled_languages(space.build), tools)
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

    def save_conditions(self, asking: Asking) -> None:
        """A build folder holds the paths that variables have given it, so here those count too."""
        named = asking.outside.activity.variables
        exact = {f"${name}" for name in environment.set_among(named, self.around.environment)}
        files.write_if_changed(self.conditions, json.dumps(self.observe(asking, exact)))
