"""A bundle: a folder store that also has a request, and the files that a build would download."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from fa_cache.util import files, log
from fa_cache.util.errors import describe_error

REQUEST = "fa-cache-bundle.json"
FILES = "files"  # the folder with its source and its wheels
_FORMAT = 1
_SETTINGS = ("package", "source", "kernels", "archs", "binding", "prebuilt")  # all that it may set


def bundles_among(stores: Iterable[str]) -> tuple[Path, ...]:
    paths = (unquote(each[7:]) if each.startswith("file:///") else each for each in stores)
    return tuple(Path(path) for path in paths if os.path.isfile(f"{path}/{REQUEST}"))  # noqa: PTH113


class BundledRequest(NamedTuple):
    settings: Mapping[str, str]  # a path among them starts at the bundle
    copy_of: str  # the `source` setting that its source stands for
    variables: Mapping[str, str]  # that the source's setup.py read

    def write(self, folder: Path) -> None:
        document = {"format": _FORMAT, **self._asdict()}
        files.write_if_changed(folder / REQUEST, json.dumps(document, indent=1) + "\n")

    @classmethod
    def read(cls, folder: Path) -> BundledRequest | None:
        """None, after a warning, if its file cannot be used. The folder is then just a store."""
        try:
            document = json.loads((folder / REQUEST).read_bytes())
            if document["format"] == _FORMAT:
                settings = {name: str(document["settings"][name]) for name in _SETTINGS}
                variables = {name: str(value) for name, value in document["variables"].items()}
                return cls(settings, str(document["copy_of"]), variables)
            why = "a newer fa-cache wrote it"
        except OSError as error:
            why = describe_error(error)
        except (ValueError, TypeError, KeyError, AttributeError):
            why = "it is damaged, so run `fa-cache bundle` again"
        log.warn(f"{folder / REQUEST} is not used: {why}")
        return None
