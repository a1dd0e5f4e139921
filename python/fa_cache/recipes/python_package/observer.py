"""Runs a package's backend under watch, on a copy of its source, and stages the wheel."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from fa_cache.artifact import binary
from fa_cache.artifact.package_reader import unpack_wheel
from fa_cache.compile.leftovers import stop_leftovers
from fa_cache.model.observations import ARCHS, Findings, Question
from fa_cache.model.request import Start, Step
from fa_cache.pypi.installer import require_installer
from fa_cache.pytorch.interpreter import PYTHON
from fa_cache.recipes.python_package import scripts
from fa_cache.recipes.python_package.record import BackendRecord, provided_in
from fa_cache.recipes.python_package.variables import edited_setup_py
from fa_cache.recipes.watched.asking import Asking
from fa_cache.recipes.watched.observer import WatchedObserver
from fa_cache.recipes.watched.questions import OWN_ARCHS
from fa_cache.recipes.watched.record import FAULTS
from fa_cache.recipes.watched.source_files import is_left_by_a_tool
from fa_cache.recipes.watched.stable_abi import STABLE
from fa_cache.target import archs
from fa_cache.util import files, log
from fa_cache.util.errors import CompileError, FaCacheError, UsageError
from fa_cache.watching import events
from fa_cache.watching.obstacles import obstacles
from fa_cache.watching.watcher import TracerEndedError

_PIN = "if it downloads a wheel, set the variable that has it compile; put any other file in it"
_UNMET = "unmet build requirement: "  # as frontend.py says it


class BackendObserver(WatchedObserver):
    _record: BackendRecord

    def __init__(self, record: BackendRecord) -> None:
        super().__init__(record)
        self._provided: set[str] = set()
        self._warned_of: set[str] = set()
        self._copy_source()

    def _copy_source(self) -> None:
        request, space = self._record.request, self._record.space
        files.write_if_changed(self._record.started, "")
        space.replace_mirror(space.draft_copy({}))
        folder = space.root / request.subdir
        if not folder.resolve().is_relative_to(space.mirror):  # which would be changed in place
            raise UsageError(f"{request.subdir} leads out of its source", "name the folder itself")
        for path in list(filter(is_left_by_a_tool, folder.iterdir())):
            files.remove(path)
        if (script := folder / "setup.py").is_file():
            text = script.read_text("utf-8", "surrogateescape")
            if (new := edited_setup_py(request.distribution, text)) != text:
                script.unlink()  # it may be a link
                script.write_text(new, "utf-8", "surrogateescape")

    def sift(self, line: str) -> str | None:
        if line.startswith(_UNMET) and line not in self._warned_of:
            self._warned_of.add(line)
            wanted, request = line.removeprefix(_UNMET), self._record.request
            log.warn(f"{request.distribution} asks to be built with {wanted}; using yours instead")
        return super().sift(line)

    def _provide(self, requirements: Sequence[str]) -> None:
        """Installs build requirements in the build's own folder, and not in the environment."""
        request, scratch = self._record.request, self._record.space.scratch
        python, named = request.python.executable, ", ".join(requirements)
        need = f"building {request.distribution} needs {named}"
        if self._provided.issuperset(requirements):
            raise FaCacheError(f"{need}, which conflicts with its other build requirements")
        self._provided.update(requirements)
        log.say(f"getting {named}, for this build alone")
        with files.temporary(scratch) as draft:
            installer = require_installer(python, f"get {named}")
            fix = f"{need}: install that for {python}"
            installer.install("--no-deps", "--target", draft, *requirements, fix=fix)
            for new in draft.glob("*.dist-info"):
                for old in provided_in(scratch).glob(f"{new.name.partition('-')[0]}-*.dist-info"):
                    files.remove(old)
            shutil.copytree(draft, provided_in(scratch), dirs_exist_ok=True)

    def _build(self, command: Sequence[str], start: Start) -> Iterator[str]:
        missing = self._record.space.build / "missing.txt"
        try:
            yield from self._traced(command, events.CUSTOM, start)
        except CompileError as error:
            if absent := re.search(r"ModuleNotFoundError: No module named '(\w+)", error.cause):
                fix = f"its build imports {absent[1]} and does not declare it: install that first"
                raise FaCacheError(error.cause, f"{fix}; {error.fix}") from None
            raise
        if missing.is_file():
            self._provide(files.read_text(missing).splitlines())
            missing.unlink()
            yield from self._build(command, start)

    def run(self, step: Step, command: Sequence[str], start: Start) -> Iterator[str]:
        try:
            yield from self._build(command, start)
        except TracerEndedError as reason:
            self._stop_watching(reason)
            self._restarts += 1
            self._copy_source()
            yield from self._build(command, start)
        wheel, stage = next(self._record.space.build.glob("*.whl")), self._record.wheel
        stage.parent.mkdir(parents=True)
        unpack_wheel(wheel, stage)
        for path in stage.glob("*.dist-info/RECORD*"):
            path.unlink()

    def _obstacles(self, asking: Asking) -> Iterator[str]:
        found = asking.outside.activity
        if found.why_unwatched:
            yield f"it could not be watched, because {found.why_unwatched}; allow ptrace"
        yield from obstacles(self._record.watcher.events(), found, _PIN)

    def _about_archs(self, stage: Path) -> dict[str, str]:
        """Which other lists of archs the wheel serves."""
        (piece,) = self._record.request.all_pieces({})
        if not self._named.isdisjoint(archs.VARIABLES):  # it may do anything with the list
            return {ARCHS: ", ".join(piece.arch_names)}
        held = {", ".join(sorted(each)) for each in binary.inspect(stage).archs.values() if each}
        return {OWN_ARCHS: held.pop()} if len(held) == 1 else {}

    def _findings(self, stage: Path, asking: Asking) -> Findings:
        found = super()._findings(stage, asking)
        observed = {**found.observed, **self._about_archs(stage)}
        exact = scripts.versions(self._record.text)  # it may have built otherwise for another
        tags = files.read_text(next(self._record.wheel.glob("*.dist-info/WHEEL")))
        if not re.search(r"(?m)^Tag: (\w+-abi3|py3-none)-", tags):  # an installer would refuse it
            exact.add(PYTHON)
        for name in exact:
            observed.pop(str(Question(STABLE, name)), None)
        return found._replace(observed=observed)

    def close(self) -> None:
        with suppress(*FAULTS):
            stop_leftovers(self._record.space.build)  # a backend passes no signal on to its Ninja
        with suppress(*FAULTS):
            self._remove_secrets()
