"""What a loader runs to get a kernel: `fa-cache first-call`. It is not for people.

    first-call RECORD PIECE --features=A,B NEEDED [OTHERS...]

It prints a line `fa-cache-answer KIND SIZE...` and then a part of each size: cubins, a library, or
the text of an error. Loaders outlive the fa-cache that installed them, so only add to this.
"""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from fa_cache.cli.guard import run_guarded
from fa_cache.engine import on_demand
from fa_cache.recipes import package_recipe
from fa_cache.recipes.base import FirstCall
from fa_cache.session import work_with
from fa_cache.util.redaction import printable


def _answer(kind: str, parts: Sequence[bytes]) -> None:
    line = " ".join(["fa-cache-answer", kind, *(str(len(part)) for part in parts)])
    sys.stdout.buffer.writelines([line.encode(), b"\n", *parts])


def _get(arguments: argparse.Namespace) -> None:
    saved = on_demand.read(arguments.record)
    os.environ.update(saved.environment())
    features = frozenset(filter(None, arguments.features.split(",")))
    needed, *others = arguments.kernels
    call = FirstCall(arguments.record, saved.record, arguments.piece, features, needed, others)
    code = work_with(saved.settings, partial(package_recipe(saved.package).first_call, call))
    _answer(*code)


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="fa-cache first-call", description=__doc__)
    parser.add_argument("record", type=Path)
    parser.add_argument("piece")
    parser.add_argument("--features", default="")
    parser.add_argument("kernels", nargs="+")
    arguments = parser.parse_args(argv)

    def report(message: str) -> None:
        _answer("error", [printable(message).encode(errors="replace")])

    return run_guarded(lambda: _get(arguments), report)
