"""What CMake and Ninja add to the record of a project's build."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fa_cache.compile.components import targets_of
from fa_cache.compile.runner import enabled_languages
from fa_cache.recipes.cmake_project.request import ProjectRequest
from fa_cache.recipes.watched import environment
from fa_cache.recipes.watched.asking import Asking
from fa_cache.recipes.watched.python_use import PythonUse
from fa_cache.recipes.watched.record import WatchedRecord
from fa_cache.util import files
from fa_cache.watching.cmake_trace import CMakeFacts
from fa_cache.watching.ninja_records import NinjaRecords


@dataclass(frozen=True)
class BuildRecord(WatchedRecord):
    request: ProjectRequest

    @property
    def cmake_facts(self) -> Path:
        """What CMake's trace said. The file exists once configuring has succeeded."""
        return self.space.scratch / "cmake.json"

    @property
    def conditions(self) -> Path:
        """The questions that the work so far depends on, and their answers."""
        return self.space.scratch / "conditions.json"

    @cached_property
    def ninja(self) -> NinjaRecords:
        return NinjaRecords(self.space.build)

    def sum_up(self) -> Asking:
        found, build = self._traced(), self.space.build
        found.note_cmake(CMakeFacts.load(self.cmake_facts))
        found.note_compilers(set().union(*self.ninja.dependencies().values()))
        if found.why_unwatched:
            found.note_files(self.ninja.declared(targets_of(self.request.components, build)))
        return self._asking(found, PythonUse(found), enabled_languages(build))

    def save_conditions(self, asking: Asking) -> None:
        """A build folder holds the paths that variables have given it, so here those count too."""
        named = asking.outside.activity.variables
        exact = {f"${name}" for name in environment.set_among(named, self.around.environment)}
        files.write_if_changed(self.conditions, json.dumps(self.observe(asking, exact)))
