"""Runs a build's commands under the tracer, and tells the tracer's failures from their own."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fa_cache.config.locations import PACKAGE
from fa_cache.model.request import Start
from fa_cache.target.compilers import launcher_of, named_command
from fa_cache.target.environment import COMPILERS
from fa_cache.target.toolchain import Toolchain
from fa_cache.util import files
from fa_cache.util.errors import FaCacheError
from fa_cache.watching import events, programs
from fa_cache.watching.events import Event

# With an empty package in place of ours, which would take as long to import as all the rest.
_START_TRACER = (
    "import sys; sys.modules['fa_cache'] = ours = type(sys)(''); ours.__path__ = sys.argv[1:2]; "
    "from fa_cache.watching.tracer import main; main(*sys.argv[2:])"
)


class TracerEndedError(Exception):
    """The tracer has ended, for this reason, and so the kernel has killed the command."""


def wrappers_of(toolchain: Toolchain) -> list[str]:
    """The paths of a call's wrappers and launchers, whose effect a compiler's dry run shows."""
    words = [word for each in COMPILERS for word in named_command(each, toolchain)[:1]]
    words += [word for each in COMPILERS for word in launcher_of(each, toolchain)[:2]]
    paths = (shutil.which(word) or word for word in words)
    return sorted({p for p in paths if "/" in p and programs.role_by_name(p) == programs.PROGRAM})


@dataclass(frozen=True)
class Watcher:
    workspace: Path  # the folder of the build's own source and build folders
    launchers: Sequence[str]  # see `wrappers_of`

    @property
    def _log(self) -> Path:
        return self.workspace / "events.log"

    def events(self, start: int = 0) -> list[Event]:
        """All that was seen, by this run and by those whose work it has kept."""
        return events.parse(b"".join(files.chunks(self._log, start))) if self._log.exists() else []

    def keep_only(self, kept: Iterable[Event]) -> None:
        with files.atomic_write(self._log) as file:
            file.writelines(event.line() for event in dict.fromkeys(kept))

    def give_up(self, reason: str) -> None:
        """Notes that from here on the build is not watched."""
        with self._log.open("ab") as file:
            file.write(Event(events.STOP, detail=reason).line())

    def run(self, command: Sequence[str], phase: str, start: Start) -> Iterator[str]:
        """Runs `command` as part of `phase`, which is "" for Ninja, whose steps each have one."""
        if sys.platform != "linux":
            self.give_up(f"programs cannot be traced on {sys.platform}")
            yield from start(command)
            return
        self._log.touch()
        size = self._log.stat().st_size
        tracer = [sys.executable, "-I", "-S", "-B", "-c", _START_TRACER, str(PACKAGE)]
        tracer += [str(self._log), phase, str(self.workspace), os.pathsep.join(self.launchers)]
        try:
            yield from start([*tracer, *command])
        except FaCacheError:
            seen = {event.action: event.detail for event in self.events(size)}
            was_never_traced = events.STOP in seen and events.RUN not in seen
            if events.END in seen or was_never_traced:  # so the failure is the command's own
                raise
            raise TracerEndedError(seen.get(events.STOP, "the tracer was ended")) from None
