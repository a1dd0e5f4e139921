"""Keeps the values of secrets out of pieces, manifests, logs and build folders."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fa_cache.util import files
from fa_cache.util.redaction import is_secret, slow_digest

_SETTING = re.compile(r"(?i)\d{1,6}|on|off|true|false|yes|no")
# Only such a value is looked for even if the project does not name it. `password` is a word too.
_UNMISTAKABLE = re.compile(r"(?s)(?=.*[^A-Za-z]).{8,}|.{16,}")
_IN_A_URL = re.compile(r"://[^/\s:@]*:([^/\s@]+)@|https?://([^/\s:@]{16,})@")


def _contains(path: Path, value: bytes) -> bool:
    if path.is_symlink() or not path.is_file():
        return path.is_symlink() and value in os.fsencode(path.readlink())
    tail = b""
    for chunk in files.chunks(path):
        if value in tail + chunk:
            return True
        tail = chunk[-len(value) :]
    return False


@dataclass(frozen=True)
class Secrets:
    variables: Mapping[str, str]  # the whole environment, and a call's arguments, as `-DNAME`

    @cached_property
    def _candidates(self) -> list[tuple[str, str]]:
        """The values that are named as secrets, and the passwords of URLs. A path is no secret."""
        found = []
        for name, value in self.variables.items():
            is_a_path = os.path.isabs(value) and os.path.exists(value)  # noqa: PTH110, PTH117
            if is_secret(name.removeprefix("-D")) and value and not is_a_path:
                found.append((name, value))
            passwords = map("".join, _IN_A_URL.findall(value))
            found += [(name, each) for each in passwords if not _SETTING.fullmatch(each)]
        return found

    def values(self, named: Collection[str] = ()) -> dict[str, str]:
        """The secrets of a project that has `named` these variables, each with its name."""
        return {
            value: name
            for name, value in self._candidates
            if name in named or _UNMISTAKABLE.fullmatch(value)
        }

    @cached_property
    def _unmistakable(self) -> dict[str, str]:
        return self.values()

    def masked(self, text: str) -> str:
        for value, name in self._unmistakable.items():
            text = text.replace(value, f"<{name}>")
        return text

    def for_digest(self, text: str, name: str = "") -> str:
        """The text of the argument `name`, or its slow digest if it may hold a secret."""
        may_be_secret = is_secret(name) or self.masked(text) != text
        return slow_digest(text, f"fa-cache {name}") if may_be_secret else text

    def leaks(self, stage: Path, record: str, named: Collection[str]) -> Iterator[str]:
        """Each reason why the piece in `stage`, with this `record`, must not be cached."""
        names = files.walk(stage)
        for value, name in self.values(named).items():
            if _SETTING.fullmatch(value):
                yield (
                    f"it reads {name}, which holds a setting but is named as a secret, whose value "
                    "no hit can check; give the variable another name"
                )
            elif value in "\n".join([record, *names]) or any(
                _contains(stage / each, os.fsencode(value)) for each in names
            ):
                yield f"it contains the value of {name}; keep secrets out of what it installs"

    def remove_from(self, folder: Path, named: Collection[str]) -> bool:
        """Deletes each file in `folder` that has a secret. Says if one did."""
        named = {*named, *(name for name in self.variables if name.startswith("-D"))}
        values = [os.fsencode(v) for v in self.values(named) if not _SETTING.fullmatch(v)]
        paths = map(folder.joinpath, files.walk(folder, skip_unreadable=True) if values else ())
        found = False
        for path in paths:
            with suppress(OSError):
                if any(_contains(path, value) for value in values):
                    found = True
                    path.unlink()
        return found
