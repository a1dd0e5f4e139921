"""Turns what a user typed for a setting into its value. A ValueError says what to type instead."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from fa_cache.util import log, wording

Mode = Literal["auto", "require", "rebuild", "off"]
MODES = ["auto", "require", "rebuild", "off"]
PORTABLE, NATIVE = BINDINGS = ["portable", "native"]
# What a setting is given as: text, or the items of a list in a TOML file.
Typed = str | Sequence[str]

FLASH_ATTN, FLASH_ATTN_3 = PACKAGES = ("flash-attn", "flash-attn-3")
# Other projects' formats that a store can be in, as in `<format>+https://…`. imports/ has each.
FOREIGN_FORMATS = ("paddle",)
ON_DEMAND, USED, NONE = "on-demand", "used", "none"  # words of the `kernels` setting
PINNED, CONDA_FORGE, UPSTREAM, _ = PREBUILT_WORDS = ("pinned", "conda-forge", "upstream", NONE)
_STATED = r"(?:sha256=[0-9a-fA-F]{64}|commit=[0-9a-fA-F]{40})"
_PACKAGE = re.compile(rf"(.+\.(?:whl|conda|tar\.bz2)(?:\?[^#]*)?)(#{_STATED}(?:&{_STATED})?)?")
_LIKE_A_REGISTRY = re.compile(r"(\w[\w.-]*(?:\.[a-z]{2,}|:\d+))/\w")
RELEASE = re.compile(r"v?(\d+\.\d+(?:\.\d+)?(?:\.post\d+|(?:a|b|rc)\d+)?)")


def parse_text(typed: Typed, _base: Path) -> str:
    return typed.strip() if isinstance(typed, str) else ";".join(typed)


def parse_items(typed: Typed, _base: Path) -> tuple[str, ...]:
    items = re.split(r"[,;\n]", typed) if isinstance(typed, str) else typed
    return tuple(dict.fromkeys(item.strip() for item in items if item.strip()))


def _continues(url: str, rest: str, base: Path) -> bool:
    """Whether the text `rest`, after a comma or a semicolon, is more of `url` and no next item."""
    if not (web := re.fullmatch(r"(?i)(?:\w+\+)?https?://([^/?]*)(.*)", url, re.DOTALL)):
        return False
    authority, path = web.groups()
    has_a_host = re.fullmatch(r"(.*@)?([\w.-]+|\[.*\])(:\d*)?", authority)
    lacks_its_login = "@" not in authority and not path and re.match(r"[^/\s]*@", rest)
    if lacks_its_login or (not has_a_host and "@" not in path and "@" in rest):
        return True  # it was cut in its password
    item = re.split(r"[,;]", rest)[0].strip()
    is_a_word = item.lower() in (*PREBUILT_WORDS, "off", "false") or split_format(item)[0]
    is_a_place = re.match(r"[\w+]+:[/\\]|[/~\\]|\.\.?(/|$)|$", item) or os.path.exists(base / item)  # noqa: PTH110
    return "?" in path and not is_a_word and not is_a_place


def _places(typed: Typed, base: Path) -> tuple[str, ...]:
    """The items of a list of paths and URLs. A part of a secret must not be taken for a path."""
    if not isinstance(typed, str):
        return parse_items(typed, base)
    places: list[str] = []
    for line in typed.splitlines():
        places.append("")
        for part in re.finditer(r"(^|[,;])([^,;]*)", line):
            if _continues(places[-1].strip(), line[part.start(2) :], base):
                places[-1] += part[0]
            else:
                places.append(part[2])
    return parse_items(places, base)


def parse_path(typed: Typed, base: Path) -> Path:
    return Path(os.path.abspath(base / os.path.expanduser(parse_text(typed, base))))  # noqa: PTH100, PTH111


def parse_package(typed: Typed, base: Path) -> str:
    name = re.sub(r"[-_.]+", "-", parse_text(typed, base).lower()).replace("attention", "attn")
    if name not in PACKAGES:
        raise ValueError(f"use {FLASH_ATTN}, which is FlashAttention-2, or {FLASH_ATTN_3}")
    return name


def stored_name(package: str) -> str:
    """A package's name in manifests and stores: `flash-attn` is `flash-attention` there."""
    return "flash-attention" if package == FLASH_ATTN else package


def split_format(location: str) -> tuple[str, str]:
    """A store's foreign format, or "" if it is in ours, and its location without that prefix."""
    prefix, plus, rest = location.partition("+")
    return (prefix, rest) if plus and prefix in FOREIGN_FORMATS else ("", location)


def store_location(text: str, base: Path) -> str:
    """A store as typed, with a relative path made absolute."""
    foreign, rest = split_format(text)
    location = rest if re.match(r"[A-Za-z][\w+.-]+:/", rest) else str(parse_path(rest, base))
    if (host := _LIKE_A_REGISTRY.match(rest)) and not os.path.exists(base / host[1]):  # noqa: PTH110
        log.warn(f"the store {rest} is taken for a new folder; a registry would be oci://{rest}")
    return f"{foreign}+{location}" if foreign else location


def parse_stores(typed: Typed, base: Path) -> tuple[str, ...]:
    return tuple(store_location(item, base) for item in _places(typed, base) if item != "none")


def parse_prebuilt(typed: Typed, base: Path) -> tuple[str, ...]:
    def one(item: str) -> str:
        if item.lower() in PREBUILT_WORDS:
            return item.lower()
        if item.lower() in ("off", "false"):
            return "none"
        if not (match := _PACKAGE.fullmatch(item)):
            raise ValueError(
                f"use {', '.join(PREBUILT_WORDS)}, or the path or URL of a .whl, .conda or "
                ".tar.bz2 file, which may end in #sha256= with all 64 digits, or #commit= with all "
                "40"
            )
        return item if "://" in item else str(parse_path(match[1], base)) + (match[2] or "")

    return tuple(each for each in map(one, _places(typed, base)) if each != "none")


def parts_of(kernels: str) -> list[str]:
    """The sets and filters in the `kernels` setting, which joins them with `+` or `;`."""
    parts = re.split(r"[+;\s]+", re.sub(r"\s*([:,])\s*", r"\1", kernels.lower()))
    return [part for part in parts if part not in ("", NONE)]


def parse_mode(typed: Typed, base: Path) -> str:
    mode = parse_text(typed, base).lower()
    if mode not in MODES:
        raise ValueError(wording.suggest(mode, MODES))
    return mode


def parse_binding(typed: Typed, base: Path) -> str:
    binding = parse_text(typed, base).lower()
    if binding not in BINDINGS:
        raise ValueError(wording.suggest(binding, BINDINGS))
    return binding


def parse_switch(typed: Typed, base: Path) -> bool:
    word = parse_text(typed, base).lower()
    if word not in ("1", "true", "on", "yes", "0", "false", "off", "no"):
        raise ValueError("use true or false")
    return word in ("1", "true", "on", "yes")


def _quantity(text: str, units: Mapping[str, float], example: str) -> float:
    match = re.fullmatch(r"(\d{1,20}(?:\.\d+)?)\s*([a-z]*)", text.strip().lower())
    if not match or match[2] not in units:
        raise ValueError(f"use a number with a unit, such as {example}")
    return float(match[1]) * units[match[2]]


def parse_size(typed: Typed, base: Path) -> int:
    text = parse_text(typed, base)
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


def parse_timeout(typed: Typed, base: Path) -> float:
    text = parse_text(typed, base)
    seconds = parse_duration(f"{text}s" if text[-1:].isdigit() else text)
    if not 0 < seconds <= 86400:
        raise ValueError("use a time above zero and up to a day, such as 30s")
    return seconds
