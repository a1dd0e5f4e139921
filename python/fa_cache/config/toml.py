"""Finds and reads `fa-cache.toml`, and `[tool.fa-cache]` of a `pyproject.toml`."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from fa_cache.config.values import CONDA_FORGE, PINNED, UPSTREAM
from fa_cache.util import files, log
from fa_cache.util.errors import UsageError, describe_error
from fa_cache.util.toml_file import read_toml

NAME = "fa-cache.toml"


class ConfigFile(NamedTuple):
    path: Path
    values: dict[str, str | list[str]]

    def locate(self, name: str) -> str:
        """How a message names the setting `name` of this file."""
        return f"`{name}` in {self.path}"


def as_text(value: object, where: str) -> str | list[str]:
    """A TOML value as it would be typed on a command line."""
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str | int) for item in items):
        raise UsageError(f"{where} must be text, a number or a list of them")
    texts = [str(item) for item in items]
    return texts if isinstance(value, list) else texts[0]


def _table(document: dict[str, Any], *keys: str) -> dict[str, Any] | None:
    table: Any = document
    for key in keys:
        table = table.get(key, table.get(key.replace("-", "_")))
        if not isinstance(table, dict):
            return None
    return dict(table)


def _migrated(values: dict[str, str | list[str]], path: Path) -> dict[str, str | list[str]]:
    """A file's settings, with 0.1's `upstream-wheels` as the `prebuilt` that has replaced it."""
    if str(values.pop("upstream-wheels", "")).lower() not in ("1", "true", "on", "yes"):
        return values
    log.warn(f"`upstream-wheels` in {path} is gone: put `{UPSTREAM}` in `prebuilt`, as is done now")
    places = values.get("prebuilt", [PINNED, CONDA_FORGE])
    more = f"{places}\n{UPSTREAM}" if isinstance(places, str) else [*places, UPSTREAM]
    return values | {"prebuilt": more}


def _config_file(path: Path, table: dict[str, Any]) -> ConfigFile:
    values = {}
    for key, value in table.items():
        name = key.replace("_", "-")
        if name in values:
            raise UsageError(f"{path} sets `{name}` twice", "keep one spelling")
        values[name] = as_text(value, f"`{key}` in {path}")
    return ConfigFile(path, _migrated(values, path))


def _own_file(path: Path) -> ConfigFile:
    document = read_toml(path)
    # People paste the table's header along with it.
    headed = _table(document, "tool", "fa-cache") or _table(document, "fa-cache")
    return _config_file(path, headed if headed and len(document) == 1 else document)


def _in_folder(folder: Path) -> ConfigFile | None:
    if os.path.isfile(folder / NAME):  # noqa: PTH113  (it never raises)
        return _own_file(folder / NAME)
    path, text = folder / "pyproject.toml", ""
    # Someone else's broken pyproject.toml is not our business unless it mentions us.
    with suppress(OSError):
        text = files.read_text(path, errors="replace") if path.is_file() else ""
    if re.search("fa[-_]cache", text):
        table = _table(read_toml(path), "tool", "fa-cache")
        if table is not None:
            return _config_file(path, table)
    return None


def _personal_file() -> ConfigFile | None:
    from platformdirs import user_config_path

    try:
        path = user_config_path("fa-cache", appauthor=False) / NAME
        exists = path.is_file()
    except RuntimeError:  # there is no home folder
        return None
    except OSError as error:
        log.warn(f"going on without the settings in {describe_error(error)}")
        return None
    return _own_file(path) if exists else None


def read_config_files(folder: Path) -> list[ConfigFile]:
    """The nearest file in or above `folder`, then the user's own."""
    nearest = next(filter(None, map(_in_folder, (folder, *folder.parents))), None)
    return list(filter(None, [nearest, _personal_file()]))
