"""The record of the kernels that first calls have got, which `kernels=used` makes a build of."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fa_cache.util import files, log
from fa_cache.util.errors import describe_error


class Use(NamedTuple):
    """What one first call has got: a whole piece, or a kernel that was compiled alone."""

    package: str
    sources: Sequence[str]  # its revision, and for a folder the digest of its kernels' content
    piece: str  # its name
    arch: str
    features: Sequence[str]  # those of a whole piece, or else those that the call used
    kernels: Sequence[str] = ()  # mangled names, if it is no whole piece

    def write(self, folder: Path) -> None:
        try:
            files.write_if_changed(folder / files.digest(self), json.dumps(self._asdict()))
        except OSError as error:
            log.warn(f"kernels=used will lack this {self.piece} kernel: {describe_error(error)}")


def uses_in(folders: Iterable[Path], package: str) -> Iterator[Use]:
    """The records of `package` in these folders. A damaged one does not have its name's digest."""
    for path in (each for folder in folders for each in files.entries_named(folder, r"\w{32}")):
        with suppress(OSError, ValueError, TypeError):
            use = Use(**json.loads(path.read_bytes()))
            are_names = all(re.fullmatch(r"\w+", each) for each in (*use.kernels, *use.features))
            if use.package == package and files.digest(use) == path.name and are_names:
                yield use
