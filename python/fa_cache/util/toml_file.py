"""Reads a TOML file that a user wrote."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from fa_cache.util import files
from fa_cache.util.errors import UsageError, describe_error


def read_toml(path: Path) -> dict[str, Any]:
    """A TOML file, with its decimals kept as typed: 3.10 is not 3.1."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        return tomllib.loads(files.read_text(path), parse_float=str)
    except OSError as error:
        raise UsageError(f"cannot read {describe_error(error)}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8", "save it as UTF-8") from None
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply", "a setting is text, or a list") from None
    except ValueError as error:  # tomllib's, or for a number of thousands of digits, Python's
        raise UsageError(
            f"{path} is not valid TOML: {error}",
            "correct it there; if it looks right, use plain spaces and straight quotes, and single "
            "ones for a Windows path: 'C:\\cache'",
        ) from None
