"""The record that an on-demand install keeps, so that first calls can get more pieces."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from fa_cache.config.kept import settings_to_write
from fa_cache.config.load import load_settings
from fa_cache.config.locations import cmake_dir
from fa_cache.config.settings import Kept, Settings, variable
from fa_cache.engine.job import Job
from fa_cache.local import health
from fa_cache.util import log
from fa_cache.util.errors import FaCacheError, with_fix

FOLDER = "fa_kernels/on-demand"  # in an install's lib/
_FORMAT = 1
_REQUEST, _COMMAND = "request.json", "command.txt"  # csrc/loader/common/helper.cpp looks for these


class Saved(NamedTuple):
    package: str
    settings: Settings
    record: Mapping[str, Any]  # the recipe's own
    compilers: Mapping[str, str]  # the variables that lead to those which the install found

    def environment(self) -> dict[str, str]:
        """The variables to set, so that a first call finds those compilers."""
        found = {name: path for name, path in self.compilers.items() if Path(path).exists()}
        added = {name: path for name, path in found.items() if not os.environ.get(name)}
        if home := found.get("CUDA_HOME"):  # the program's own may not serve
            added["PATH"] = os.pathsep.join([os.environ.get("PATH", os.defpath), f"{home}/bin"])
        return added


def _compilers(job: Job) -> dict[str, str]:
    """The variables that lead first calls to their compilers. If there are none, it warns."""
    try:
        if job.session.as_asked.mode != "require":
            return job.plan.request.find_compilers()
    except FaCacheError as error:
        log.warn(with_fix(f"a first call could not compile here: {error.cause}", error))
    return {}


def files_for(job: Job, *, stays_here: bool) -> dict[str, str]:
    """The files to install beside the staged pieces, by their paths. Most requests have none."""
    plan, request, session, tree = job.plan, job.plan.request, job.session, job.tree
    record = request.on_demand_record(
        {piece: tree.folder_of(piece) for piece in plan.pieces}, plan.facts
    )
    if not record:
        return {}
    place = Kept.INSTALL if stays_here else Kept.WHEEL
    kept = settings_to_write(session.as_asked, place, "for the program")
    shown = "".join(f"; {name}={kept[name]}" for name in ("stores", "mode") if name in kept)
    log.say(f"kernels that are not installed will be got at their first call{shown}")
    compilers = _compilers(job)
    document = {
        "format": _FORMAT,
        "package": request.package,
        "settings": kept,
        "record": record.document,
        "compilers": compilers if stays_here else {},
    }
    texts = {**record.texts, _REQUEST: json.dumps(document, indent=1, sort_keys=True)}
    if stays_here:
        texts[_COMMAND] = f"{sys.executable}\n{cmake_dir() / 'detail' / 'engine.py'}\n"
    return {f"lib/{FOLDER}/{name}": text for name, text in texts.items()}


def _settings_from(kept: Mapping[str, str]) -> Settings:
    """The environment overrides what was kept. Another user's local cache becomes a store."""
    given = {name: text for name, text in kept.items() if not os.environ.get(variable(name))}
    if "dir" not in given or not health.examine(Path(given["dir"])).why_unwritable:
        return load_settings(given, "{variable}")
    theirs = given.pop("dir")
    settings = load_settings(given, "{variable}")
    return replace(settings, stores=(theirs,) * os.path.isdir(theirs) + settings.stores)  # noqa: PTH112


def read(folder: Path) -> Saved:
    """Reads the record that an install has in `folder`."""
    fix = "install again, with the fa-cache that is here now"
    try:
        document = json.loads((folder / _REQUEST).read_bytes())
        if document["format"] != _FORMAT:
            raise FaCacheError(f"a newer fa-cache wrote {folder / _REQUEST}", fix)
        settings, compilers = _settings_from(document["settings"]), document.get("compilers", {})
        return Saved(document["package"], settings, document["record"], dict(compilers))
    except (ValueError, TypeError, KeyError, AttributeError):
        raise FaCacheError(f"{folder / _REQUEST} is damaged", fix) from None
