"""Reads what pip's files and variables say about indexes."""

from __future__ import annotations

import configparser
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from fa_cache.pypi.places import IndexSettings, Place, as_url, is_on, is_public
from fa_cache.util import files, log
from fa_cache.util.errors import UsageError, describe_error

_QUOTES = re.compile(r"""(?<!\S)["']|["'](?!\S)""")  # around a word


def _expanded(path: str) -> str:
    return os.path.expanduser(path)  # noqa: PTH111  (it never raises)


def _shared_and_user_folders() -> tuple[list[str], list[str]]:
    get = os.environ.get
    if os.name == "nt":
        return [f"{get('PROGRAMDATA')}/pip"], ["~/pip", f"{get('APPDATA')}/pip"]
    shared = [f"{folder}/pip" for folder in (get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]
    return [*shared, "/etc"], ["~/.pip", f"{get('XDG_CONFIG_HOME') or '~/.config'}/pip"]


def _config_files(environments: Sequence[str]) -> list[Path]:
    """The files that pip reads, the weakest first."""
    named = os.environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return []
    shared, user = _shared_and_user_folders()
    folders = [*shared, *([] if os.path.exists(named) else user), *environments]  # noqa: PTH110
    name = "pip.ini" if os.name == "nt" else "pip.conf"
    paths = [*(Path(_expanded(folder), name) for folder in folders), Path(named)]
    return list(filter(os.path.isfile, paths))


def _option_name(spelling: str) -> str:
    name = spelling.lower().replace("_", "-").removeprefix("--")
    return "index-url" if name == "pypi-url" else name


def _parse(path: Path) -> configparser.RawConfigParser:
    config = configparser.RawConfigParser(inline_comment_prefixes="#;")
    try:
        config.read_string(files.read_text(path))
    except OSError as error:  # pip skips such a file too
        log.warn(f"going on without pip's settings in {describe_error(error)}")
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8", "save it as UTF-8") from None
    except configparser.Error as error:  # its own text quotes the line, which may hold a password
        line = getattr(error, "lineno", None) or getattr(error, "errors", [["?"]])[0][0]
        raise UsageError(
            f"{path} cannot be read as pip's settings, at line {line}",
            "write each `name = value` once, under a header such as [global]",
        ) from None
    return config


def _options(environments: Sequence[str], sections: Sequence[str]) -> dict[str, str]:
    """The value of each option. A later section beats an earlier one, whichever file it is in."""
    configs = [_parse(path) for path in _config_files(environments)]
    layers = [
        [item for config in configs if config.has_section(name) for item in config.items(name)]
        for name in sections
    ]
    layers.append([(key[4:], value) for key, value in os.environ.items() if key[:4] == "PIP_"])
    options: dict[str, str] = {}
    for layer in layers:
        latest = {_option_name(key): _QUOTES.sub("", value) for key, value in layer}
        options |= {name: value for name, value in latest.items() if value}
    return options


def _settings(options: dict[str, str]) -> IndexSettings:
    def places(name: str) -> list[Place]:
        text = options.get(name, "")
        words = [text.strip()] if text and name == "index-url" else text.split()
        urls = [as_url(_expanded(word), Path()) for word in words]
        keyring = options.get("keyring-provider") != "disabled"
        return [Place(url, is_flat=name == "find-links", uses_keyring=keyring) for url in urls]

    no_index = is_on(options.get("no-index"))
    indexes = [] if no_index else [*places("index-url"), *places("extra-index-url")]
    others = [index for index in indexes if not is_public(index.url)]
    return IndexSettings(
        places=(*places("find-links"), *others),
        excludes_public=no_index or ("index-url" in options and others == indexes),
        insecure_hosts=tuple(options.get("trusted-host", "").split()),
        ca_bundle=_expanded(options.get("cert", "")),
        client_certificate=_expanded(options.get("client-cert", "")),
        proxy=options.get("proxy", ""),
    )


def read() -> IndexSettings:
    """pip's settings for this Python's environment and, below those, for the active one."""
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX") or sys.prefix
    return _settings(_options([active, sys.prefix], ["download", "global", "install"]))


def options_seen_by(python: str) -> dict[str, str]:
    """The options that `pip install` finds by itself when the interpreter `python` runs it."""
    folder = Path(python).parent
    environment = folder.parent if folder.name in ("bin", "Scripts") else folder
    return _options([str(environment)], ["global", "install"])


def seen_by(python: str) -> IndexSettings:
    return _settings(options_seen_by(python))
