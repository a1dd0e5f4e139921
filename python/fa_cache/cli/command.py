"""What every command shares: its flags, its session and its output."""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from fa_cache.config.load import load_settings
from fa_cache.config.settings import DEFINITIONS, Settings
from fa_cache.config.values import parse_duration, split_format, store_location
from fa_cache.lookup.plan import LOCAL
from fa_cache.session import Session
from fa_cache.util.errors import UsageError
from fa_cache.util.redaction import printable

if TYPE_CHECKING:
    from fa_cache.stores.catalog import Catalog

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
Arguments = argparse.Namespace

LOCAL_NAMES = ("local", LOCAL)  # the local cache, as it is typed and as commands print it
ONE_STORE_SETTINGS = ("dir", "timeout", "trusted-keys")  # where an argument names the store
STORE_SETTINGS = ("stores", *ONE_STORE_SETTINGS)
REQUEST_SETTINGS = (
    "archs",
    "package",
    "source",
    "kernels",
    "target",
    *STORE_SETTINGS,
    "prebuilt",
    "upstream-url",
    "max-size",
)
COMPILE_SETTINGS = (*REQUEST_SETTINGS, "mode", "download-toolkit")
PUBLISH_SETTINGS = ("publish", "signing-key")
WHEEL_SETTINGS = ("binding", "own-build")
PYTHON_HELP = (
    "an interpreter or its environment (default: the one that runs fa-cache if that has PyTorch, "
    "else the active one)"
)


def add_command(
    commands: Commands, name: str, run: Callable[[Arguments], int | None], settings: Sequence[str]
) -> argparse.ArgumentParser:
    """Adds a command, with `run`'s docstring for its help and a flag for each of `settings`."""
    about = (run.__doc__ or "").strip()
    summary = about.partition("\n")[0]
    parser = commands.add_parser(
        name, help=summary[0].lower() + summary[1:-1], description=about, allow_abbrev=False
    )
    parser.set_defaults(run=run, parser=parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument("-v", "--verbose", action="store_true", help="show every row")
    group = parser.add_argument_group("settings") if settings else parser
    for setting in settings:
        definition = DEFINITIONS[setting]
        about = definition.help
        about += f" (default: {definition.default_in_words})" if definition.default_in_words else ""
        if definition.is_switch:
            group.add_argument(f"--{setting}", action=argparse.BooleanOptionalAction, help=about)
        else:
            group.add_argument(
                f"--{setting}", metavar=setting.rpartition("-")[2].upper(), help=about
            )
    return parser


def given_settings(arguments: Arguments) -> dict[str, str]:
    values = {name: getattr(arguments, name.replace("-", "_"), None) for name in DEFINITIONS}
    return {name: str(value) for name, value in values.items() if value is not None}


def settings_of(arguments: Arguments) -> Settings:
    return load_settings(given_settings(arguments))


def named_store(session: Session, text: str | None, *, new_ok: bool = False) -> Catalog:
    """The store that an argument names; `local`, or none, is the local cache."""
    if text is None or text in LOCAL_NAMES:
        return session.local.catalog
    if foreign := split_format(str(text))[0]:
        raise UsageError(
            f"a {foreign}+ store cannot be listed or kept up",
            "only builds and `publish` can use one",
        )
    catalog = session.open(store_location(str(text), Path.cwd()))
    if catalog.is_missing_folder and not new_ok:
        raise UsageError(f"the store {catalog.url} does not exist", "check the path")
    return catalog


def filled_store(session: Session, text: str | None) -> Catalog:
    """`named_store`, with an error if nothing was ever published there, as at a mistyped URL."""
    catalog = named_store(session, text)
    if catalog != session.local.catalog and not catalog.exists():
        raise UsageError(
            f"there is no store at {catalog.url}", "check the address, or publish first"
        )
    return catalog


def duration_flag(flag: str, text: str) -> float:
    try:
        return min(parse_duration(text), 1e9)
    except ValueError as error:
        raise UsageError(f"{flag} cannot be {text!r}", str(error)) from None


def table(rows: Iterable[Sequence[str]]) -> list[str]:
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def indented(rows: Iterable[Sequence[str]]) -> list[str]:
    """A table that stands below its heading."""
    return [f"  {line}" for line in table(rows)]


def show(arguments: Arguments, document: object, lines: Iterable[object]) -> None:
    """Prints a command's result: `document` under --json, and else `lines`."""
    if arguments.json:
        print(json.dumps(document, indent=2, default=str))
    else:
        for line in lines:
            print(printable(str(line)))
