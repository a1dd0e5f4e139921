"""pip and uv, whichever is at hand."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

from fa_cache.util import log
from fa_cache.util.indexes import pip_settings, places, uv_settings
from fa_cache.util.indexes.places import IndexSettings, Place
from fa_cache.util.programs import output_or_none

_FIND_MODULE = "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))"


def find_uv() -> str | None:
    """The uv that was installed with fa-cache, or else the one on PATH."""
    folders = [str(Path(sys.executable).parent), os.environ.get("PATH", "")]
    return shutil.which("uv", path=os.pathsep.join(folders))


def has_module(python: str, module: str) -> bool:
    """Whether the interpreter `python` can find `module`."""
    return output_or_none([python, "-c", _FIND_MODULE, module]) is not None


def _strictness(settings: IndexSettings) -> int:
    """2 if a tool is kept from the public index, 1 if it only has more places, and else 0."""
    return 2 if settings.excludes_public else min(len(settings.places), 1)


def _uv_settings() -> IndexSettings:
    try:
        return uv_settings.read()
    except ModuleNotFoundError:  # Python 3.10, while the engine's dependencies are being installed
        if not find_uv():
            log.warn("uv's settings files are not used: this Python has neither uv nor tomli")
        return IndexSettings(places=(Place(places.PUBLIC),))  # so that uv, which can, is chosen


def _urls(settings: IndexSettings, *, flat: bool) -> list[str]:
    return [each.url.replace(" ", "%20") for each in settings.places if each.is_flat == flat]


def install_command(python: str) -> list[str] | None:
    """The start of a command that installs packages for `python`: by its pip, uv, or our pip.

    The tool that is set to use a mirror is preferred. Run it in `install_environment`.
    """
    for_pip, for_uv = pip_settings.seen_by(python), _uv_settings()
    lead_of_uv = _strictness(for_uv) - _strictness(for_pip)
    uv = find_uv()
    if not (uv and lead_of_uv > 0) and has_module(python, "pip"):
        return [python, "-m", "pip", "install"]
    if not (uv and lead_of_uv >= 0) and has_module(sys.executable, "pip"):
        return [sys.executable, "-m", "pip", "--python", python, "install"]
    if not uv:
        return None
    no_index = lead_of_uv < 0 and for_pip.excludes_public and not _urls(for_pip, flat=False)
    return [uv, "pip", "install", "--python", python, *["--no-index"] * no_index]  # has no variable


def install_environment(python: str) -> dict[str, str]:
    """The variables for `install_command`, which tell each tool of the other's mirror.

    They are not flags, because any user of the machine can read a login on a command line.
    """
    for_pip, for_uv = pip_settings.seen_by(python), _uv_settings()
    best = max(for_pip, pip_settings.read(), for_uv, key=_strictness)
    extra, flat = _urls(best, flat=False), _urls(best, flat=True)
    main = extra.pop() if best.excludes_public and extra else ""
    more: dict[str, str] = {}
    if _strictness(for_pip) < _strictness(best):
        more |= {
            "PIP_INDEX_URL": main,
            "PIP_EXTRA_INDEX_URL": " ".join([*extra, *_urls(for_pip, flat=False)]),
            "PIP_FIND_LINKS": " ".join([*flat, *_urls(for_pip, flat=True)]),
            "PIP_NO_INDEX": "1" if best.excludes_public and not main else "",
        }
    if _strictness(for_uv) < _strictness(best):
        more |= {
            "UV_DEFAULT_INDEX": main,
            "UV_EXTRA_INDEX_URL": " ".join([*extra, *os.getenv("UV_EXTRA_INDEX_URL", "").split()]),
            "UV_FIND_LINKS": ",".join(filter(None, [*flat, os.getenv("UV_FIND_LINKS")])),
        }
    return {**os.environ, **{name: value for name, value in more.items() if value}}
