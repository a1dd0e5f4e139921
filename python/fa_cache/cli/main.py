"""`fa-cache` and `python -m fa_cache`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from fa_cache import __version__
from fa_cache.cli import doctor, fill, first_call, obtain, pytorch, stats, upkeep
from fa_cache.cli.guard import run_guarded
from fa_cache.util.redaction import printable


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fa-cache",
        description="A binary cache for flash-attention and other slow GPU builds.",
        epilog="Exit status: 0 done, 1 failed, 2 bad usage, 3 a miss that may not compile.",
    )
    parser.add_argument("--version", action="version", version=f"fa-cache {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (obtain, pytorch, upkeep, fill, stats, doctor):
        module.add_commands(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    if words and words[0] == "first-call":
        return first_call.main(words[1:])
    arguments, unknown = build_parser().parse_known_args(argv)
    if unknown:  # with the command's own usage, which parse_args would not show
        arguments.parser.error(printable(f"unrecognized arguments: {' '.join(unknown)}"))
    return run_guarded(lambda: arguments.run(arguments))
