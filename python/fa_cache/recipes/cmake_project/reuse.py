"""Keeps of a project's earlier build all that a fresh build would make again in the same way.

Ninja alone would keep too much, as it knows only the inputs that a project declares. So the events
of the earlier build decide:

- If only files that a compiler reports have changed, and no custom step uses what is compiled from
  them, the build goes on where it was, and links again.
- Otherwise it starts afresh, but with the objects whose own inputs are the same.
- If the toolchain may have changed, or a compile's input that no compiler reports, nothing is kept.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from fa_cache.compile.components import QUERY
from fa_cache.compile.runner import CONFIGURED
from fa_cache.recipes.cmake_project.build_record import BuildRecord
from fa_cache.recipes.cmake_project.steps import REPORTING, Steps
from fa_cache.recipes.compiler_question import COMPILER
from fa_cache.recipes.watched import environment
from fa_cache.recipes.watched import questions as ask
from fa_cache.recipes.watched.edits import Edits, FileTimes, has_changed, was_replaced
from fa_cache.recipes.watched.offers import HEADER
from fa_cache.recipes.watched.record import FAULTS
from fa_cache.source.content import CODE_SUFFIXES
from fa_cache.util import files
from fa_cache.util.log import say
from fa_cache.watching import events, programs
from fa_cache.watching.events import Event
from fa_cache.watching.inputs import inputs_in, is_within, made_by, text_of
from fa_cache.watching.ninja_records import OBJECT_SUFFIXES


class _NothingToKeepError(Exception):
    """Says why no object of the earlier build can be trusted."""


class Assumptions(NamedTuple):
    states: Mapping[Path, str]  # of the kept objects and their inputs
    searches: Sequence[Event]  # that found nothing


def _is_a_search(event: Event) -> bool:
    return (event.action, event.phase) == (events.LOOK, events.COMPILE)


@dataclass(frozen=True)
class EarlierBuild:
    record: BuildRecord

    @property
    def _times(self) -> FileTimes:
        space = self.record.space
        return FileTimes(space.scratch / "times.json", (space.scratch, space.mirror))

    def _objects(self) -> dict[Path, set[Path]]:
        """The files that each object was compiled from."""
        ninja, tidy = self.record.ninja, cache(lambda path: Path(os.path.normpath(path)))
        found = ninja.dependencies() if ninja.rules.is_file() else {}
        return {p: set(map(tidy, each)) for p, each in found.items() if p.suffix in OBJECT_SUFFIXES}

    def _delete_objects(self, is_stale: Callable[[Path], object]) -> None:
        objects = self._objects()
        stale = set(filter(is_stale, set().union(*objects.values())))
        for path in (path for path, inputs in objects.items() if not stale.isdisjoint(inputs)):
            files.remove(path)

    def _delete_those_that_would_find(self, paths: Collection[str]) -> None:
        """Deletes the objects whose search for a header could end otherwise for these `paths`."""
        inside = (name for path in paths for name in files.walk(Path(path)))
        if names := set(map(os.path.basename, (*paths, *inside))):
            either, around = "|".join(map(re.escape, names)), self.record.around
            asks = re.compile(rf"__has_include(_next)?\s*\(\s*(\w|[^)]*({either}))")
            self._delete_objects(
                lambda p: p.name in names or (not around.is_keyed(p) and asks.search(text_of(p)))
            )

    def _stale_events(self, log: Sequence[Event], edits: Edits, since: int) -> dict[Event, str]:
        """The events that would now have another outcome, each with the path that it is about."""
        is_own = self.record.around.is_own
        used = [*inputs_in(log, self.record.around)]
        used += [(e, e.real) for e in log if e.action == events.WRITE and is_own(e.real)]
        return {
            event: path
            for event, path in used
            if any(edits.reach(event, each) for each in (path, event.real) if is_own(each))
            or (not is_own(event.real) and has_changed(event, since))
        }

    def steps(self) -> Steps:
        objects, log = self._objects(), self.record.watcher.events()
        reported = set(map(str, set().union(*objects.values())))
        return Steps(log, self.record.around, set(map(str, objects)), reported)

    def _delete_stale_objects(
        self, steps: Steps, stale: Mapping[Event, str], edits: Edits, since: int
    ) -> None:
        """Deletes the objects that `edits`, or a change elsewhere `since` that time, bear on."""
        around, log = self.record.around, steps.log
        of_compiles = {e: path for e, path in stale.items() if e.phase == events.COMPILE}
        for event, path in of_compiles.items():
            is_a_search = _is_a_search(event) and event.role in REPORTING
            is_known = is_a_search or steps.is_reported(event, path)
            if not is_known or not self.record.ninja.rules.is_file():
                raise _NothingToKeepError(f"a compile used {path}, which has changed")
        sought = {path for event, path in of_compiles.items() if _is_a_search(event)}
        if any(e.action == events.STOP or Path(e.real).name in programs.CACHES for e in log):
            sought |= {path for path in edits.moved if Path(path).suffix in (*CODE_SUFFIXES, "")}
        self._delete_those_that_would_find(sought)
        changed = {*edits.changed, *(p for e, p in of_compiles.items() if not _is_a_search(e))}

        def is_stale(path: Path) -> bool:
            real = path.resolve()
            is_edited = any(is_within(each.as_posix(), changed) for each in (path, real))
            return is_edited or (not around.is_own(real) and was_replaced(path, since))

        self._delete_objects(is_stale)

    def _forget(self, stale: Collection[Event]) -> None:
        """Drops from the log what the next run will do again, or no longer does."""
        log, around = self.record.watcher.events(), self.record.around
        gone = {p for p in made_by(log) if not os.path.lexists(p) and not around.is_in_mirror(p)}
        # Ninja says again what the objects that stay were compiled from.
        self.record.watcher.keep_only(
            event
            for event in log
            if event not in stale and event.phase != events.INSTALL and event.real not in gone
            if (event.role, event.phase) != (programs.COMPILER, events.COMPILE)
            or not (event.path.endswith(CODE_SUFFIXES) and event.detail)
        )

    def _has_same_conditions(self, toolchain: str, call: str) -> bool:
        """Whether all but the files is as it was. Raises if a difference may bear on any object."""
        record, old, log = self.record, self.record.space.entries(), self.record.watcher.events()
        then, saved = (json.loads(p.read_bytes()) for p in (record.started, record.conditions))
        if not (old and log and (record.ninja.rules.is_file() or self._times.record.is_file())):
            raise _NothingToKeepError("its records are incomplete, or held a secret")
        if then[0] != toolchain:
            raise _NothingToKeepError("the toolchain, its variables or the source's place changed")
        of_objects = {COMPILER, HEADER, ask.NOT_INSTALLED}
        reads = (e for e in log if (e.action, e.phase) == (events.READ, events.COMPILE))
        if any(e.role in programs.SCRIPTED and not record.around.is_noise(e) for e in reads):
            of_objects.update(environment.KINDS)  # the project's own launcher may read them
        is_the_same = then[1] == call and record.cmake_facts.is_file()
        for question, mismatch in record.request.answers.changes(saved):
            if question.kind in of_objects:
                raise _NothingToKeepError(mismatch.reason)
            is_the_same = False
        if is_the_same:  # unless a script that ran after they were saved has named more variables
            asked = map(str, record.sum_up().questions(set()))
            is_the_same = all(e in saved for e in asked if e.startswith(environment.VARIABLES))
        return is_the_same

    def _can_go_on(self, entries: Mapping[str, str], *, is_the_same: bool) -> bool:
        """Deletes the stale objects, and says whether the build can go on where it was."""
        record, steps = self.record, self.steps()
        edits = Edits.between(record.space.entries() or {}, entries, record.space.mirror)
        since = record.started.stat().st_ctime_ns
        stale = self._stale_events(steps.log, edits, since)
        self._delete_stale_objects(steps, stale, edits, since)
        self._forget(stale)
        of_git = {event.detail for event in steps.log if event.action == events.GIT}
        is_unseen = (
            any(event.action == events.STOP for event in steps.log)
            or programs.COMMIT in of_git
            or (programs.UPDATED in of_git and record.request.answers.source_files.off_their_pins())
        )
        only_compiles = all(event.phase in (events.COMPILE, events.INSTALL) for event in stale)
        must_start_afresh = is_unseen or steps.changes_in_place() or steps.uses_a_product()
        if must_start_afresh or not (is_the_same and only_compiles):
            for path in steps.hidden_inputs():
                raise _NothingToKeepError(f"a compile used {path}, which is generated anew")
            return False
        for path in steps.written_in(events.LINK):  # a link may have inputs that Ninja is not told
            files.remove(Path(path))
        return True

    def remember_times(self) -> None:
        around, inputs = self.record.around, set().union(*self._objects().values())
        self._times.remember(p for p in inputs if around.is_own(p) or around.is_in_mirror(p))

    def _keep_objects_alone(self) -> None:
        """Deletes all else in the build folder."""
        record, build = self.record, self.record.space.build
        files.remove(record.cmake_facts)
        self.remember_times()
        log = record.watcher.events()
        log = [e for e in log if e.phase == events.COMPILE or e.action == events.STOP]
        paths = {build / name for name in files.walk(build)}
        objects: Iterable[Path] = self._objects()
        if not record.ninja.rules.is_file():  # this was done before, and then configuring failed
            objects = (path for path in paths if path.suffix in OBJECT_SUFFIXES)
        written = {Path(event.real) for event in log if event.action == events.WRITE}
        kept = {*objects, *(path for path in written if path.suffix not in OBJECT_SUFFIXES)}
        kept |= {build / name for name in (".ninja_log", ".ninja_deps", CONFIGURED)}
        record.ninja.forget_all_but(kept)
        for path in paths - kept - {build / QUERY}:
            files.remove(path)
        for folder, _, _ in os.walk(build, topdown=False):
            with suppress(OSError):  # it is not empty
                Path(folder).rmdir()
        record.watcher.keep_only([*log, Event(events.END)])

    def keep_what_is_right(self, toolchain: str, call: str) -> None:
        """Copies the source anew. The arguments are digests of the toolchain and of the call."""
        record, space, goes_on = self.record, self.record.space, False
        entries = space.draft_copy(record.request.patches)
        try:
            is_the_same = self._has_same_conditions(toolchain, call)
            if not (goes_on := self._can_go_on(entries, is_the_same=is_the_same)):
                self._keep_objects_alone()
        except (_NothingToKeepError, *FAULTS) as error:
            if isinstance(error, _NothingToKeepError):
                say(f"nothing of the earlier build is kept: {error}")
            space.start_over()
        (space.update_mirror if goes_on else space.replace_mirror)(entries)

    def start_again(self) -> None:
        """Undoes this run's steps, except for its finished compiles."""
        space = self.record.space
        entries = space.draft_copy(self.record.request.patches)
        self._keep_objects_alone()
        space.replace_mirror(entries)

    def restore_times(self) -> list[str]:
        """Shows Ninja which inputs of kept objects are as they were. Returns those yet to make."""
        absent = self._times.restore()
        outputs = self.record.ninja.outputs() if absent else {}
        return [outputs[path] for path in absent if path in outputs]

    def _searches_in_vain(self) -> list[Event]:
        """Where compiles have looked, in the build's own folder, for a file that was not there."""
        log, is_own = self.record.watcher.events(), self.record.around.is_own
        outputs = {e.real for e in log if (e.action, e.phase) == (events.WRITE, events.COMPILE)}
        in_vain = (e for e in log if _is_a_search(e) and not e.detail and e.real not in outputs)
        return [event for event in in_vain if is_own(event.path)]

    def _delete_those_overtaken(self, searches: Iterable[Event]) -> bool:
        """Deletes the objects whose `searches` would now find a file, and says if any would."""
        if found := {event for event in searches if events.state(event.path)}:
            self._delete_those_that_would_find({event.path for event in found})
            watcher = self.record.watcher
            watcher.keep_only(event for event in watcher.events() if event not in found)
        return bool(found)

    def finish_restoring(self) -> Assumptions:
        """Returns what the objects that are still kept take to stay the same while Ninja runs."""
        if not self._times.record.is_file():
            return Assumptions({}, [])
        self._times.restore()
        self._delete_those_overtaken(self._searches_in_vain())
        files.remove(self._times.record)
        objects, is_own = self._objects(), self.record.around.is_own
        paths = filter(is_own, set(objects).union(*objects.values()))
        return Assumptions({p: events.state(str(p)) for p in paths}, self._searches_in_vain())

    def delete_outdated(self, assumed: Assumptions) -> bool:
        """Deletes each kept object whose input a step has changed unknown to Ninja. Says if any."""
        changed = {path for path, then in assumed.states.items() if events.state(str(path)) != then}
        outdated = [
            path
            for path, inputs in (self._objects() if changed else {}).items()
            if assumed.states.get(path) and path not in changed and inputs & changed
        ]
        for path in outdated:
            files.remove(path)
        return self._delete_those_overtaken(assumed.searches) or bool(outdated)
