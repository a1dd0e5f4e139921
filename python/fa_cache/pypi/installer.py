"""Installs packages with pip or uv, whichever is at hand."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from fa_cache.pypi import pip_settings, places, uv_settings
from fa_cache.pypi.places import IndexSettings, Place
from fa_cache.util import log
from fa_cache.util.errors import FaCacheError, UsageError
from fa_cache.util.programs import output, output_or_none
from fa_cache.util.redaction import redact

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
    """uv's settings. If they cannot be read here, it counts as having a mirror, so it is chosen."""
    try:
        return uv_settings.read()
    except ModuleNotFoundError:  # Python 3.10, while the engine's dependencies are being installed
        why = "this Python has no tomli"
    except UsageError as error:  # uv may know a later TOML
        why = error.cause
    if not find_uv():
        log.warn(f"uv's settings are not used: {why}")
    return IndexSettings(places=(Place(places.PUBLIC),))


def _urls(settings: IndexSettings, *, flat: bool) -> list[str]:
    return [each.url.replace(" ", "%20") for each in settings.places if each.is_flat == flat]


def _command(python: str, for_pip: IndexSettings, for_uv: IndexSettings) -> list[str] | None:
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


def _variables(for_pip: IndexSettings, for_uv: IndexSettings) -> dict[str, str]:
    """Tells each tool of the other's mirror. As flags, a login would show to every user."""
    best = max(for_pip, pip_settings.read(), for_uv, key=_strictness)
    extra, flat = _urls(best, flat=False), _urls(best, flat=True)
    plain = [url for url in (*extra, *flat) if url.startswith("http:")]  # which pip would skip
    main = extra.pop() if best.excludes_public and extra else ""
    more: dict[str, str] = {}
    if _strictness(for_pip) < _strictness(best):
        hosts = [*for_pip.insecure_hosts, *best.insecure_hosts, *plain]
        more |= {
            "PIP_INDEX_URL": main,
            "PIP_EXTRA_INDEX_URL": " ".join([*extra, *_urls(for_pip, flat=False)]),
            "PIP_FIND_LINKS": " ".join([*flat, *_urls(for_pip, flat=True)]),
            "PIP_NO_INDEX": "1" if best.excludes_public and not main else "",
            "PIP_TRUSTED_HOST": " ".join(redact(h).split("://")[-1].split("/")[0] for h in hosts),
            "PIP_CERT": best.ca_bundle,
            "PIP_CLIENT_CERT": best.client_certificate,
        }
    if _strictness(for_uv) < _strictness(best):
        more |= {
            "UV_DEFAULT_INDEX": main,
            "UV_EXTRA_INDEX_URL": " ".join([*extra, *os.getenv("UV_EXTRA_INDEX_URL", "").split()]),
            "UV_FIND_LINKS": ",".join(filter(None, [*flat, os.getenv("UV_FIND_LINKS")])),
            "UV_INSECURE_HOST": " ".join([*for_uv.insecure_hosts, *best.insecure_hosts]),
            "SSL_CERT_FILE": best.ca_bundle,
            "SSL_CLIENT_CERT": best.client_certificate,
        }
    return {name: value for name, value in more.items() if value}


class Installer(NamedTuple):
    """The start of a command that installs packages, and the variables to run it with."""

    command: list[str]
    env: dict[str, str]

    def install(self, *arguments: str | Path, fix: str = "") -> None:
        output([*self.command, "--quiet", *arguments], self.env, fix)

    def uninstall(self, name: str) -> None:
        command = ["uninstall" if word == "install" else word for word in self.command]
        confirmed = ["--yes"] if "-m" in command else []  # uv does not ask
        output([*(word for word in command if word != "--no-index"), *confirmed, name], self.env)


def installer_for(python: str) -> Installer | None:
    """An installer for `python`: its pip, uv, or our pip. One that has a mirror is preferred."""
    settings = pip_settings.seen_by(python), _uv_settings()
    command = _command(python, *settings)
    return Installer(command, {**os.environ, **_variables(*settings)}) if command else None


def require_installer(python: str, job: str) -> Installer:
    if installer := installer_for(python):
        return installer
    raise FaCacheError(f"{python} has no pip, and uv is not on PATH", f"install either, to {job}")
