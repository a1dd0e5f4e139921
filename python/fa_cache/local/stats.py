"""Running totals of what the local cache has served, kept in one small file."""

from __future__ import annotations

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fa_cache.local.cache import LocalCache
from fa_cache.util import files
from fa_cache.util.locks import locked


class Total(NamedTuple):
    pieces: int = 0
    size: int = 0  # of their tarballs
    seconds: float = 0

    def plus(self, other: Total) -> Total:
        return Total(
            self.pieces + other.pieces, self.size + other.size, self.seconds + other.seconds
        )


# The events that are counted. engine/counting.py says when.
HIT = "hit"  # its seconds are those of one core that compiling would have taken
COMPILED, REFUSED = "compiled", "refused"  # the two ends of a miss
DOWNLOADED, IMPORTED = "downloaded", "imported"

# By an event and the store or importer that it names, or "".
Totals = dict[tuple[str, str], Total]


class Stats(NamedTuple):
    since: float | None  # None if nothing has been counted
    totals: Totals


def _file(local: LocalCache) -> Path:
    return local.root / "stats.json"


def read(local: LocalCache) -> Stats:
    """What has been counted. A damaged file counts as none, and the next build replaces it."""
    with suppress(
        FileNotFoundError, ValueError, TypeError, KeyError, OverflowError, RecursionError
    ):
        document = json.loads(files.read_text(_file(local)))
        totals = {
            (str(event), str(place)): Total(int(pieces), int(size), float(seconds))
            for event, place, pieces, size, seconds in document["totals"]
        }
        return Stats(float(document["since"]), totals)
    return Stats(None, {})


def add(local: LocalCache, more: Totals) -> None:
    """Adds to the totals. Failing to is no reason to disturb a build."""
    if not more:
        return
    with suppress(OSError), locked(local.lock("stats")):
        since, totals = read(local)
        for key, total in more.items():
            totals[key] = totals.get(key, Total()).plus(total)
        rows = [[*key, *total] for key, total in totals.items()]
        with files.atomic_write(_file(local)) as file:
            file.write(json.dumps({"since": since or time.time(), "totals": rows}).encode())


def reset(local: LocalCache) -> None:
    with locked(local.lock("stats")):
        files.remove(_file(local))
