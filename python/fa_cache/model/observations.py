"""What a build turned out to depend on, besides its key.

A key is known beforehand. Which headers a compile reads, or which variables a project looks at, is
not. So a manifest keeps each as a *question* with the builder's *answer*, and serves only a machine
that answers them all the same. A question holds no path of the builder's where it can be helped.

Stores hold the names here, so none may ever change.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

Observed = Mapping[str, str]  # answers by question

# The one question that the rules of a match answer themselves: the archs that were asked for, if
# the piece holds others. No other list can be known to give the same.
ARCHS = "archs"


class Findings(NamedTuple):
    """What is known of a finished build."""

    observed: Observed
    flaw: str = ""  # why it may be wrong, so that it is neither cached nor kept
    obstacle: str = ""  # why it cannot be cached, though its build folder may keep it


class Question(NamedTuple):
    """What a build depended on. As text it is `kind: subject`, as in `variable: CPATH`."""

    kind: str
    subject: str = ""

    @classmethod
    def parse(cls, text: str) -> Question:
        kind, _, subject = text.partition(": ")
        return cls(kind, subject)

    def __str__(self) -> str:
        return f"{self.kind}: {self.subject}" if self.subject else self.kind
