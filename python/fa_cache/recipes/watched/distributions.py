"""Reads what pip has recorded of the packages that it installed."""

from __future__ import annotations

import base64
import csv
import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from glob import escape
from pathlib import Path

from fa_cache.util import files


def _rows(record: Path) -> Iterator[tuple[str, str]]:
    """The name and hash of each file of a distribution, less its metadata and its commands."""
    with record.open(encoding="utf-8", errors="replace", newline="") as text:
        for name, digest, *_ in (row for row in csv.reader(text) if len(row) > 1):
            if digest and not name.startswith(("..", "/", record.parent.name)):
                yield name, digest


def _hash_now(path: Path) -> str:
    found = base64.urlsafe_b64encode(hashlib.sha256(path.read_bytes()).digest())
    return f"sha256={found.rstrip(b'=').decode()}"


def describe_distribution(path: Path) -> list[object]:
    """The version and the files of the distribution that `path` names, as `site-packages/numpy`.

    They are as its RECORD says, except for a file that has been edited since it was installed.
    """
    found: list[object] = []
    for record in sorted(path.parent.glob(f"{escape(path.name)}-*.dist-info/RECORD")):
        rows, installed = dict(_rows(record)), record.stat().st_mtime_ns
        for name in rows:
            with suppress(OSError):
                if os.stat(f"{path.parent}/{name}").st_mtime_ns > installed:  # noqa: PTH116
                    rows[name] = _hash_now(path.parent / name)
        found += [record.parent.name, files.digest(rows)]
    return found


def has_module(folder: Path, name: str) -> bool:
    return (folder / name).is_dir() or any(folder.glob(f"{escape(name)}.*[ycod]"))


@cache
def owners_in(site: Path) -> dict[str, str]:
    """The distribution that each file in the folder `site` belongs to."""
    owners: dict[str, str] = {}
    for record in site.glob("*.dist-info/RECORD"):
        name = record.parent.name.partition("-")[0]
        metadata = (f"{record.parent.name}/{each.name}" for each in record.parent.iterdir())
        owners |= dict.fromkeys([*metadata, *(file for file, _ in _rows(record))], name)
    return owners
