"""Runs a CMake project's steps under watch, and reports what a hit must have the same."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from fa_cache.model.observations import Findings, Observed
from fa_cache.model.request import Observer, Start, Step
from fa_cache.recipes.cmake_project import questions as ask
from fa_cache.recipes.cmake_project.asking import Asking
from fa_cache.recipes.cmake_project.build_record import FAULTS, BuildRecord
from fa_cache.recipes.cmake_project.edits import has_changed, was_replaced
from fa_cache.recipes.cmake_project.marking import mark_paths
from fa_cache.recipes.cmake_project.reuse import EarlierBuild
from fa_cache.recipes.cmake_project.stable_abi import stable_in
from fa_cache.source.checkout import Checkout
from fa_cache.util import files, log
from fa_cache.util.errors import FaCacheError, describe_error
from fa_cache.util.programs import output_or_none
from fa_cache.watching import cmake_trace, events, scripts
from fa_cache.watching.cmake_trace import CMakeFacts, TraceReader
from fa_cache.watching.inputs import inputs_in, text_of
from fa_cache.watching.obstacles import obstacles
from fa_cache.watching.watcher import TracerEndedError

_PHASES = {"configuring": events.CONFIGURE, "compiling": "", "installing": events.INSTALL}
_MOST_RESTARTS = 2  # a compile that races with another step would ask for one each time
_MOVES_A_FILE = re.compile(rb"^(rename|copy) from ", re.MULTILINE)  # a patch that does


def _repository_state(record: BuildRecord) -> str | None:
    """The commit, branches and tags of the user's checkout."""
    source = record.request.source
    if not record.is_cached or not isinstance(source, Checkout):
        return None
    return output_or_none(["git", "-C", source.tree, "show-ref", "--head", "--heads", "--tags"])


class ProjectObserver(Observer):
    def __init__(self, record: BuildRecord) -> None:
        self._record, self._earlier = record, EarlierBuild(record)
        self._secrets = record.request.arguments.secrets
        self._trace = TraceReader(record.around.environment, record.around.is_keyed)
        self._repository_at_start = _repository_state(record)  # so before the source is copied
        self._off_their_pins = record.request.answers.source_files.off_their_pins()
        self._named: set[str] = set()  # the variables that a finished build may have read
        self._is_tracing, self._trace_is_whole = False, True
        self._is_watching, self._restarts = record.is_cached, 0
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
        if not self._is_watching:
            return start(command)
        return self._record.watcher.run(command, _PHASES[step], start)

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
            log.warn(f"the build starts again without being watched, because {reason}")
            self._is_watching = False
            self._record.watcher.give_up(str(reason))
            yield from self._start_again()

    def close(self) -> None:
        """Takes each secret out of the folder, which outlives the build."""
        record, texts = self._record, (text_of(Path(name)) for name in self._trace.facts.scripts)
        with suppress(*FAULTS):
            record.space.redact_urls()
        with suppress(*FAULTS):
            named = self._named | scripts.variables_in_cmake("\n".join(texts))
            if record.is_cached and self._secrets.remove_from(record.space.scratch, named):
                files.remove(record.cmake_facts)

    def _what_changed(self, observed: Observed, asking: Asking) -> Iterator[object]:
        """Each input outside the mirror that has changed since this run first used it."""
        record, found = self._record, asking.outside.activity
        since, around = record.started.stat().st_ctime_ns, record.around
        yield from (p for p in record.request.answers.paths(observed) if was_replaced(p, since))
        sought = (found.looked_for | found.listed | found.header_probes) - found.written
        for event, path in inputs_in(record.watcher.events(), around):
            if not around.is_own(event.real) and Path(path) in sought and has_changed(event, since):
                yield path
        if found.git and self._repository_at_start != _repository_state(record):
            yield "its repository"
        source = record.request.answers.source_files
        if found.updates_submodules and self._off_their_pins != source.off_their_pins():
            yield "one of its submodules"
        if self._restarts and record.request.source.edited():  # which was then copied again
            yield "its source"

    def _about_the_source(self, asking: Asking) -> Observed:
        """What lets another commit hit: the files that were used, if known, or else all of them."""
        request, found = self._record.request, asking.outside.activity
        if request.inputs or not request.has_files:
            return {}
        asks_git = any(found.around.is_in_mirror(folder) for _, folder in found.git)
        has_moved_a_file = any(map(_MOVES_A_FILE.search, request.patches.values()))
        source, are_known = (
            request.answers.source_files,
            not (found.why_unwatched or asks_git or has_moved_a_file),
        )
        about = (are_known and source.table(asking.source_rows())) or {ask.TREE: source.digest()}
        return {} if request.source.edited() else about

    def _findings(self, stage: Path, asking: Asking) -> Findings:
        record, outside, found = self._record, asking.outside, asking.outside.activity
        exact = mark_paths(stage, outside, warns=record.is_cached)
        observed = record.observe(asking, exact.union(outside.places_whose_paths_count()))
        changed = self._what_changed(observed, asking)
        flaw = next((f"{each} changed while it was compiling" for each in changed), "")
        if not record.is_cached:
            return Findings(observed, flaw)
        record.save_conditions(asking)
        observed |= self._about_the_source(asking)
        if record.request.python.key:
            stable = stable_in(stage, found.compiled, asking.uses_torch)
            observed |= dict.fromkeys(map(str, stable), "yes")
        seen, facts = record.watcher.events(), CMakeFacts.load(record.cmake_facts)
        reasons = [*obstacles(seen, found, facts, record.ninja), *asking.unfetched_submodules()]
        reasons += self._secrets.leaks(stage, json.dumps(observed), found.variables)
        if reasons:  # its next build must do again whatever could not be checked
            files.remove(record.started if found.why_unwatched else record.cmake_facts)
        return Findings(observed, flaw, self._secrets.masked(reasons[0]) if reasons else "")

    def finish(self, stage: Path) -> Findings:
        try:
            asking = self._record.sum_up()
            self._named = asking.outside.activity.variables
            findings = self._findings(stage, asking)
        except FAULTS as error:
            cause = describe_error(error) if isinstance(error, OSError | FaCacheError) else error
            findings = Findings({}, f"what it read is not known: {cause}")
        if findings.flaw and self._record.is_cached:
            files.discard(self._record.started)  # so nothing of it is kept
        return findings
