"""What the steps of an earlier build did with each other's outputs, which Ninja may not know."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from fa_cache.source.content import CODE_SUFFIXES
from fa_cache.watching import events, programs
from fa_cache.watching.events import COMPILE, CONFIGURE, CUSTOM, LINK, Event
from fa_cache.watching.inputs import Surroundings, is_within, made_by

REPORTING = (programs.COMPILER, programs.LINKER, programs.LAUNCHER)  # their inputs, to Ninja


@dataclass(frozen=True)
class Steps:
    log: Sequence[Event]
    around: Surroundings
    objects: Collection[str]
    reported: Collection[str]  # the files that compilers told Ninja they had read

    @cached_property
    def _made(self) -> set[str]:
        return made_by(self.log)

    @cached_property
    def _own(self) -> list[Event]:
        """The events about the files, not folders, of the build's own folder."""
        own = (e for e in self.log if self.around.is_own(e.real) and not self.around.is_noise(e))
        return [event for event in own if not os.path.isdir(event.real)]  # noqa: PTH112

    def written_in(self, *phases: str) -> set[str]:
        return {e.real for e in self._own if e.action == events.WRITE and e.phase in phases}

    @cached_property
    def products(self) -> set[str]:
        """What compiling and linking have made."""
        return {*self.objects, *self.written_in(COMPILE, LINK)}

    def is_reported(self, event: Event, path: str) -> bool:
        """Whether Ninja knows which objects depend on this read."""
        is_code = path in self.reported or path.endswith(CODE_SUFFIXES)
        return event.role in REPORTING and event.action == events.READ and is_code

    def _is_a_source(self, path: str) -> bool:
        return self.around.is_in_mirror(path) and not is_within(path, self._made)

    def hidden_inputs(self) -> Iterator[str]:
        """The generated files that compiles used and did not report, such as that of `.incbin`."""
        its_own = {*self.objects, *self.written_in(COMPILE, "")}  # Ninja writes response files
        for event in self._own:
            action, role, phase, path, real, state = event
            is_used = phase == COMPILE and action in (events.READ, events.RUN, events.LOAD)
            if is_used and state and role != programs.LAUNCHER and not self._is_a_source(real):
                is_embedded = role == programs.ASSEMBLER and real in self.objects
                if (real not in its_own or is_embedded) and not self.is_reported(event, path):
                    yield real

    def changes_in_place(self) -> bool:
        """Whether a step changed a file as `>>` and `sed -i` do, so that it must not run twice."""
        configured = self.written_in(CONFIGURE)
        return any(
            (action == events.APPEND and "/CMakeFiles/" not in real)
            or (action == events.WRITE and (real in configured or self._is_a_source(real)))
            for action, role, phase, _, real, _ in self._own
            if phase in (CUSTOM, LINK) and role != programs.NINJA
        )

    def uses_a_product(self) -> bool:
        """Whether anything but a link used a product, as by running a generator that was built."""
        others = (e for e in self._own if e.phase in (CONFIGURE, CUSTOM))
        used = (event.real for event in others if event.detail or event.action == events.WRITE)
        return not self.products.isdisjoint([*used, *self.hidden_inputs()])
