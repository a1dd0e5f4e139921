"""Reports what a hit must have the same as a watched build, or why that cannot be cached."""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from fa_cache.model.observations import Findings, Observed
from fa_cache.model.request import Observer, Start
from fa_cache.recipes.watched import questions as ask
from fa_cache.recipes.watched.asking import Asking
from fa_cache.recipes.watched.edits import has_changed, was_replaced
from fa_cache.recipes.watched.marking import mark_paths
from fa_cache.recipes.watched.record import FAULTS, WatchedRecord
from fa_cache.recipes.watched.stable_abi import stable_in
from fa_cache.source.checkout import Checkout
from fa_cache.util import files, log
from fa_cache.util.errors import FaCacheError, describe_error
from fa_cache.util.programs import output_or_none
from fa_cache.watching.inputs import inputs_in
from fa_cache.watching.watcher import TracerEndedError

_MOVES_A_FILE = re.compile(rb"^(rename|copy) from ", re.MULTILINE)  # a patch that does


def _repository_state(record: WatchedRecord) -> str | None:
    """The commit, branches and tags of the user's checkout."""
    source = record.request.source
    if not record.is_cached or not isinstance(source, Checkout):
        return None
    return output_or_none(["git", "-C", source.tree, "show-ref", "--head", "--heads", "--tags"])


class WatchedObserver(Observer, ABC):
    def __init__(self, record: WatchedRecord) -> None:
        self._record, self._secrets = record, record.request.arguments.secrets
        self._repository_at_start = _repository_state(record)  # so before the source is copied
        self._off_their_pins = record.request.answers.source_files.off_their_pins()
        self._named: set[str] = set()  # the variables that a finished build may have read
        self._is_watching, self._restarts = record.is_cached, 0

    @abstractmethod
    def _obstacles(self, asking: Asking) -> Iterable[str]:
        """Each reason, in what the build did, not to cache it."""

    def _keep_for_the_next(self, asking: Asking, *, is_cacheable: bool) -> None:
        """Readies the folder of a finished build for a later one."""

    def sift(self, line: str) -> str | None:
        return self._secrets.masked(line)

    def _traced(self, command: Sequence[str], phase: str, start: Start) -> Iterator[str]:
        if not self._is_watching:
            return start(command)
        return self._record.watcher.run(command, phase, start)

    def _stop_watching(self, reason: TracerEndedError) -> None:
        log.warn(f"the build starts again without being watched, because {reason}")
        self._is_watching = False
        self._record.watcher.give_up(str(reason))

    def _remove_secrets(self, named: Iterable[str] = ()) -> bool:
        """Deletes the files with a secret in the folder, which outlives the build. Says if any."""
        record = self._record
        with suppress(*FAULTS):
            record.space.redact_urls()
        names = {*self._named, *named}
        return record.is_cached and self._secrets.remove_from(record.space.scratch, names)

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
        observed |= self._about_the_source(asking)
        if record.request.python.key:
            stable = stable_in(stage, found.compiled, asking.uses_torch)
            observed |= dict.fromkeys(map(str, stable), "yes")
        reasons = [*self._obstacles(asking), *asking.unfetched_submodules()]
        reasons += self._secrets.leaks(stage, json.dumps(observed), found.variables)
        self._keep_for_the_next(asking, is_cacheable=not reasons)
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
