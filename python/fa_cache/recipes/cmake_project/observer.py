"""Runs a CMake project's steps under watch, keeping what is right of an earlier build."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from fa_cache.model.request import Start, Step
from fa_cache.recipes.cmake_project.build_record import BuildRecord
from fa_cache.recipes.cmake_project.reuse import EarlierBuild
from fa_cache.recipes.watched.asking import Asking
from fa_cache.recipes.watched.observer import WatchedObserver
from fa_cache.recipes.watched.record import FAULTS
from fa_cache.util import files
from fa_cache.watching import cmake_trace, events, scripts
from fa_cache.watching.cmake_trace import CMakeFacts, TraceReader
from fa_cache.watching.inputs import text_of
from fa_cache.watching.obstacles import obstacles, unseen
from fa_cache.watching.watcher import TracerEndedError

_PHASES = {"configuring": events.CONFIGURE, "compiling": "", "installing": events.INSTALL}
_MOST_RESTARTS = 2  # a compile that races with another step would ask for one each time
_PIN = "download it with CMake, and give EXPECTED_HASH, URL_HASH or a whole commit as GIT_TAG"


class ProjectObserver(WatchedObserver):
    _record: BuildRecord

    def __init__(self, record: BuildRecord) -> None:
        super().__init__(record)
        self._earlier = EarlierBuild(record)
        self._trace = TraceReader(record.around.environment, record.around.is_keyed)
        self._is_tracing, self._trace_is_whole = False, True
        self._steps: list[tuple[Step, Sequence[str], Start]] = []  # of this run, so far

    def sift(self, line: str) -> str | None:
        """Takes CMake's trace and the secrets out of what is printed."""
        printed, start, rest = line.partition(cmake_trace.LINE_START)
        if not self._is_tracing or not (start or line.startswith(cmake_trace.HEADINGS)):
            return self._secrets.masked(line)
        try:
            if start:
                self._trace.read(start + rest)
        except FAULTS:
            self._trace_is_whole = False
        return self._secrets.masked(printed) if start and printed else None

    def _watched(self, step: Step, command: Sequence[str], start: Start) -> Iterator[str]:
        return self._traced(command, _PHASES[step], start)

    def _configure(self, command: Sequence[str], start: Start) -> Iterator[str]:
        record = self._record
        if not record.is_cached:
            self._earlier.remember_times()
        elif record.cmake_facts.is_file() and record.ninja.rules.is_file():
            return  # an earlier run's work is still right
        files.remove(record.cmake_facts)
        self._is_tracing = True
        traced = [*command, *cmake_trace.arguments(record.space.build)]
        yield from self._watched("configuring", traced, start)
        self._is_tracing = False
        with suppress(*FAULTS):
            if self._trace_is_whole:
                self._trace.facts.save(record.cmake_facts)
            if record.is_cached:
                record.save_conditions(record.sum_up())

    def _compile(self, command: Sequence[str], start: Start) -> Iterator[str]:
        """Runs first the steps that make a kept object's inputs, to see if those are the same."""
        if (generated := self._earlier.restore_times()) and not self._restarts:
            options = command[: next(n for n, word in enumerate(command) if word[:2] == "-j") + 1]
            yield from self._watched("compiling", [*options, *generated], start)
            if self._earlier.steps().changes_in_place():  # and Ninja may run that step again
                yield from self._start_again()
                return
        assumed = self._earlier.finish_restoring()
        yield from self._watched("compiling", command, start)
        may_retry = self._record.is_cached and self._restarts < _MOST_RESTARTS
        if may_retry and self._earlier.delete_outdated(assumed):
            yield from self._start_again()

    def _start_again(self) -> Iterator[str]:
        """Runs all steps so far once more, in a folder that has only the finished objects."""
        self._restarts += 1
        self._earlier.start_again()
        for each in self._steps:
            yield from self._run(*each)

    def _run(self, step: Step, command: Sequence[str], start: Start) -> Iterator[str]:
        if step == "configuring":
            return self._configure(command, start)
        if step == "compiling":
            return self._compile(command, start)
        return self._watched(step, command, start)

    def run(self, step: Step, command: Sequence[str], start: Start) -> Iterator[str]:
        """If the tracer ends, all starts again, since a step may have left half of its work."""
        self._steps.append((step, command, start))
        try:
            yield from self._run(step, command, start)
        except TracerEndedError as reason:
            self._stop_watching(reason)
            yield from self._start_again()

    def _obstacles(self, asking: Asking) -> Iterator[str]:
        record, found = self._record, asking.outside.activity
        if found.why_unwatched:
            yield from unseen(found, CMakeFacts.load(record.cmake_facts), record.ninja)
        yield from obstacles(record.watcher.events(), found, _PIN)

    def _keep_for_the_next(self, asking: Asking, *, is_cacheable: bool) -> None:
        record = self._record
        record.save_conditions(asking)
        if not is_cacheable:  # its next build must do again whatever could not be checked
            was_watched = not asking.outside.activity.why_unwatched
            files.remove(record.cmake_facts if was_watched else record.started)

    def close(self) -> None:
        named: set[str] = set()
        with suppress(*FAULTS):
            texts = (text_of(Path(name)) for name in self._trace.facts.scripts)
            named = scripts.variables_in_cmake("\n".join(texts))
        with suppress(*FAULTS):
            if self._remove_secrets(named):
                files.remove(self._record.cmake_facts)
