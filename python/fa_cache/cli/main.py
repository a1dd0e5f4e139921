"""`fa-cache` and `python -m fa_cache`."""

from __future__ import annotations

import argparse
import io
import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

from fa_cache import __version__
from fa_cache.cli import completion, doctor, fill, first_call, obtain, pytorch, stats, upkeep
from fa_cache.cli.guard import run_guarded
from fa_cache.util.errors import FaCacheError, describe_error
from fa_cache.util.redaction import printable

_ABOUT = """\
A binary cache for flash-attention and other slow GPU builds.

Start with `fa-cache install`, which gets flash_attn for your PyTorch and GPU,
or name any other CUDA package, as in `fa-cache install causal-conv1d`.
If something is wrong, run `fa-cache doctor`.
"""


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fa-cache",
        description=_ABOUT,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="Exit status: 0 done, 1 failed, 2 bad usage, 3 a miss that may not compile.",
    )
    parser.add_argument("--version", action="version", version=f"fa-cache {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (pytorch, doctor, obtain, upkeep, fill, stats):
        module.add_commands(commands)
    completion.add_commands(commands, parser)
    return parser


def _run_for_json(arguments: argparse.Namespace) -> int | None:
    """Runs a command under --json. If it fails with no result, prints the error as JSON too."""
    printed = io.StringIO()
    try:
        with redirect_stdout(printed):
            status: int | None = arguments.run(arguments)
    except (FaCacheError, OSError) as error:
        if not printed.getvalue():
            fix = error.fix if isinstance(error, FaCacheError) else ""
            document = {"error": printable(describe_error(error)), "fix": printable(fix)}
            print(json.dumps(document, indent=2))
        raise
    finally:
        sys.stdout.write(printed.getvalue())
    return status


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    if words and words[0] == "first-call":
        return first_call.main(words[1:])
    if sys.platform == "win32" and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe's code page may lack a letter
    parser = build_parser()
    if not words:
        parser.exit(2, parser.format_help())
    arguments, unknown = parser.parse_known_args(words)
    if unknown:  # with the command's own usage, which parse_args would not show
        arguments.parser.error(printable(f"unrecognized arguments: {' '.join(unknown)}"))
    run = _run_for_json if arguments.json else arguments.run
    return run_guarded(lambda: run(arguments))
