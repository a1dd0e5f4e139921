"""Every setting, defined once: its flag, variable, TOML key and row in the docs come from here."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from fa_cache.config.toml import read_config_files
from fa_cache.util import log, wording
from fa_cache.util.errors import UsageError

Mode = Literal["auto", "require", "rebuild", "off"]
MODES = ["auto", "require", "rebuild", "off"]
# What a setting is given as: text, or the items of a list in a TOML file.
Typed = str | Sequence[str]

# Other projects' formats that a store can be in, as in `<format>+https://…`. imports/ has each.
FOREIGN_FORMATS = ("paddle",)
PREBUILT_WORDS = ("pinned", "upstream", "none")
_STATED = r"(?:sha256=[0-9a-fA-F]{64}|commit=[0-9a-fA-F]{40})"
_PACKAGE = re.compile(rf"(.+\.(?:whl|conda|tar\.bz2)(?:\?[^#]*)?)(#{_STATED}(?:&{_STATED})?)?")
RELEASE = re.compile(r"v?(\d+\.\d+(?:\.\d+)?(?:\.post\d+|(?:a|b|rc)\d+)?)")


def _text(typed: Typed, _base: Path) -> str:
    return typed.strip() if isinstance(typed, str) else ";".join(typed)


def _items(typed: Typed, _base: Path) -> tuple[str, ...]:
    items = re.split(r"[,;\n]", typed) if isinstance(typed, str) else typed
    return tuple(dict.fromkeys(item.strip() for item in items if item.strip()))


def _path(typed: Typed, base: Path) -> Path:
    return Path(os.path.abspath(base / os.path.expanduser(_text(typed, base))))  # noqa: PTH100, PTH111


def _source(typed: Typed, base: Path) -> str:
    text = _text(typed, base)
    named = RELEASE.fullmatch(text) or text.startswith("git+") or "://" in text
    return text if named else str(_path(text, base))


def split_format(location: str) -> tuple[str, str]:
    """A store's foreign format, or "" if it is in ours, and its location without that prefix."""
    prefix, plus, rest = location.partition("+")
    return (prefix, rest) if plus and prefix in FOREIGN_FORMATS else ("", location)


def store_location(text: str, base: Path) -> str:
    """A store as typed, with a relative path made absolute."""
    foreign, rest = split_format(text)
    location = rest if re.match(r"[A-Za-z][\w+.-]+:/", rest) else str(_path(rest, base))
    return f"{foreign}+{location}" if foreign else location


def _stores(typed: Typed, base: Path) -> tuple[str, ...]:
    return tuple(store_location(item, base) for item in _items(typed, base) if item != "none")


def _prebuilt(typed: Typed, base: Path) -> tuple[str, ...]:
    def one(item: str) -> str:
        if item.lower() in PREBUILT_WORDS:
            return item.lower()
        if item.lower() in ("off", "false"):
            return "none"
        if not (match := _PACKAGE.fullmatch(item)):
            raise ValueError(
                f"use {', '.join(PREBUILT_WORDS)}, or the path or URL of a .whl, .conda or "
                ".tar.bz2 file, which may end in #sha256= with all 64 digits, or #commit= with all "
                "40; percent-encode any , or ; in a URL"
            )
        return item if "://" in item else str(_path(match[1], base)) + (match[2] or "")

    return tuple(each for each in map(one, _items(typed, base)) if each != "none")


def _mode(typed: Typed, base: Path) -> str:
    mode = _text(typed, base).lower()
    if mode not in MODES:
        raise ValueError(wording.suggest(mode, MODES))
    return mode


def _switch(typed: Typed, base: Path) -> bool:
    word = _text(typed, base).lower()
    if word not in ("1", "true", "on", "yes", "0", "false", "off", "no"):
        raise ValueError("use true or false")
    return word in ("1", "true", "on", "yes")


def _quantity(text: str, units: Mapping[str, float], example: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([a-z]*)", text.strip().lower())
    if not match or match[2] not in units:
        raise ValueError(f"use a number with a unit, such as {example}")
    return float(match[1]) * units[match[2]]


def _size(typed: Typed, base: Path) -> int:
    text = _text(typed, base)
    units = {"": 1} if text == "0" else {"b": 1}
    for power, letter in enumerate("kmgt", start=1):
        units |= {letter: 1000**power, f"{letter}b": 1000**power, f"{letter}ib": 1024**power}
    return int(_quantity(text, units, "500MB or 20GB"))


def parse_duration(text: str) -> float:
    """The seconds in a time such as `14d`.

    The unit is required: `--older-than 90` must not delete all but the last 90 seconds.
    """
    units = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
    return _quantity(text, units, "30s, 90m, 6h or 14d")


def _timeout(typed: Typed, base: Path) -> float:
    text = _text(typed, base)
    seconds = parse_duration(f"{text}s" if text[-1:].isdigit() else text)
    if not 0 < seconds <= 86400:
        raise ValueError("use a time above zero and up to a day, such as 30s")
    return seconds


def _default_dir() -> Path:
    from platformdirs import user_cache_path

    return user_cache_path("fa-cache", appauthor=False)


def _spell(value: Any) -> str:
    text = ",".join(value) if isinstance(value, tuple) else "" if value is None else str(value)
    return text.lower() if isinstance(value, bool) else text


class Definition(NamedTuple):
    """All about a setting but its name and its default."""

    parse: Callable[[Typed, Path], object]
    help: str
    see: str = ""  # where in docs/ it is explained
    default_in_words: str = ""  # if the default value does not speak for itself
    spell: Callable[[Any], str] = _spell  # a value, as a user would type it

    @property
    def is_switch(self) -> bool:
        return self.parse is _switch


def _about(*arguments: Any, **options: Any) -> dict[str, Definition]:
    return {"definition": Definition(*arguments, **options)}


@dataclass(frozen=True)
class Settings:
    archs: str = field(
        default="",
        metadata=_about(
            _text,
            "the GPU archs to get code for, such as `80;90`",
            "matching.md#arch-lists",
            "the usual variables, then the GPUs present",
        ),
    )
    source: str = field(
        default="2.8.3",
        metadata=_about(
            _source,
            "a release, the path of a checkout or an sdist, or `git+URL@ref`",
            "matching.md#source",
        ),
    )
    kernels: str = field(
        default="all",
        metadata=_about(
            _text,
            "`all`, `inference`, `demo`, `on-demand`, `none`, or a filter such as "
            "`fwd,bwd:64,128:bf16`",
            "#kernel-sets",
        ),
    )
    stores: tuple[str, ...] = field(
        default=(),
        metadata=_about(
            _stores,
            "the stores to try, in order and comma-separated; `none` overrides a file's list",
            "stores.md",
        ),
    )
    prebuilt: tuple[str, ...] = field(
        default=("pinned",),
        metadata=_about(
            _prebuilt,
            "where to import the kernels that no store has, comma-separated: `pinned`, `upstream`, "
            "the path or URL of a wheel or conda package, or `none`",
            "prebuilt.md",
            spell=lambda places: ",".join(places) or "none",
        ),
    )
    mode: Mode = field(
        default="auto",
        metadata=_about(
            _mode,
            "`auto` compiles what is missing, `require` makes a miss an error, `rebuild` compiles "
            "everything and caches it, and `off` neither reads nor writes the cache",
        ),
    )
    dir: Path = field(
        default_factory=_default_dir,
        metadata=_about(
            _path,
            "the local cache, which is always tried first",
            "stores.md#the-local-cache",
            "the user's cache folder",
        ),
    )
    target: tuple[str, ...] = field(
        default=(),
        metadata=_about(
            _items,
            "what the machine that will run the code has, such as `driver=550,glibc=2.31`",
            "matching.md#building-for-another-machine",
            "this machine",
        ),
    )
    timeout: float = field(
        default=15.0,
        metadata=_about(
            _timeout,
            "how long a silent store is waited for, on each of three tries",
            "stores.md#faults",
            spell="{:g}s".format,
        ),
    )
    max_size: int = field(
        default=20 * 10**9,
        metadata=_about(
            _size,
            "the local cache's size cap; `0` for none",
            "stores.md#the-local-cache",
            spell=wording.size,
        ),
    )
    trusted_keys: tuple[str, ...] = field(
        default=(),
        metadata=_about(
            _items,
            "public keys; if any is set, only signed pieces are used",
            "stores.md#signatures",
        ),
    )
    signing_key: Path | None = field(
        default=None,
        metadata=_about(
            _path, "the secret key file that `publish` and `copy` sign with", "stores.md#signatures"
        ),
    )
    download_toolkit: bool = field(
        default=True,
        metadata=_about(
            _switch,
            "on a miss with no nvcc, get NVIDIA's compiler wheels",
            "platforms.md#compilers",
        ),
    )
    upstream_wheels: bool = field(
        default=False,
        metadata=_about(
            _switch,
            "before compiling, try upstream's wheel for this environment",
            "pytorch.md#upstreams-wheels",
        ),
    )
    upstream_url: str = field(
        default="https://github.com/Dao-AILab/flash-attention/releases/download",
        metadata=_about(
            _text,
            "where upstream's wheels are",
            "pytorch.md#upstreams-wheels",
            "upstream's GitHub releases",
        ),
    )
    torch_index: str = field(
        default="https://download.pytorch.org/whl/{channel}",
        metadata=_about(
            _text,
            "where a matrix gets PyTorch; `{channel}` stands for `cu128` or the like",
            "filling.md#a-matrix-of-wheels",
        ),
    )
    # Where each setting that is not at its default came from.
    origins: Mapping[str, str] = field(default_factory=dict, compare=False)
    files: tuple[Path, ...] = field(default=(), compare=False)  # the TOML files that were read

    def spell(self, name: str) -> str:
        """The value of the setting `name`, as a user would type it. It may hold a secret."""
        return DEFINITIONS[name].spell(getattr(self, name.replace("-", "_")))


# Each setting, by its public name.
DEFINITIONS: dict[str, Definition] = {
    each.name.replace("_", "-"): each.metadata["definition"]
    for each in fields(Settings)
    if each.metadata
}


def variable(name: str) -> str:
    """A setting's name in the environment and in CMake."""
    return "FA_CACHE_" + name.upper().replace("-", "_")


@cache
def _warn_of_misspelt_variables() -> None:
    known = [*map(variable, DEFINITIONS), "FA_CACHE_PYTHON", "FA_CACHE_TOKEN"]
    for name in os.environ.keys() - known:
        if name.startswith("FA_CACHE_"):
            log.warn(f"{name} is not a setting; {wording.suggest(name, known)}")


def load_settings(
    given: Mapping[str, Typed | None] | None = None,
    origin: str = "--{name}",
    folder: Path | None = None,
) -> Settings:
    """Takes each setting from `given`, else the environment, else the files above `folder`.

    `origin` is how the user wrote `given`, as a template over `name` and `variable`.
    """
    _warn_of_misspelt_variables()
    folder = folder or Path.cwd()
    environment = {name: os.environ.get(variable(name)) for name in DEFINITIONS}
    layers: list[tuple[Mapping[str, Typed | None], Callable[[str], str], Path]] = [
        (given or {}, lambda name: origin.format(name=name, variable=variable(name)), folder),
        (environment, variable, folder),
    ]
    files = read_config_files(folder)
    layers += [(file.values, file.locate, file.path.parent) for file in files]

    values: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for layer, locate, base in layers:
        for name, typed in layer.items():
            if name not in DEFINITIONS:
                raise UsageError(
                    f"unknown setting {locate(name)}", wording.suggest(name, list(DEFINITIONS))
                )
            if typed is None or name in origins or (isinstance(typed, str) and not typed.strip()):
                continue
            try:
                values[name.replace("-", "_")] = DEFINITIONS[name].parse(typed, base)
            except ValueError as error:
                raise UsageError(f"{locate(name)} cannot be {typed!r}", str(error)) from None
            origins[name] = locate(name)
    return Settings(**values, origins=origins, files=tuple(file.path for file in files))
