"""Asks CMake's File API which targets a project's install components need."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fa_cache.util import files, wording
from fa_cache.util.errors import UsageError

_API = ".cmake/api/v1"
QUERY = f"{_API}/query/codemodel-v2"


def ask_for_model(folder: Path) -> None:
    """Asks the next configure of the build folder `folder` to describe the project."""
    files.write_if_changed(folder / QUERY, "")


def targets_of(components: Sequence[str], folder: Path) -> list[str]:
    """What to build before installing `components`: their targets, or `all` if that is unclear."""
    if not components:
        return ["all"]

    def reply(name: str) -> Any:
        return json.loads((folder / _API / "reply" / name).read_bytes())

    index = reply(max((folder / _API / "reply").glob("index-*.json")).name)
    model = reply(index["reply"]["codemodel-v2"]["jsonFile"])
    (project,), source = model["configurations"], Path(model["paths"]["source"])
    rules = [
        rule for each in project["directories"] for rule in reply(each["jsonFile"])["installers"]
    ]
    known = sorted({rule["component"] for rule in rules})
    if unknown := [name for name in components if name not in known]:
        raise UsageError(
            f"COMPONENTS names {unknown[0]}, which the project does not install",
            wording.suggest(unknown[0], known),
        )

    def is_from_the_source(path: Any) -> bool:
        found = source / (path if isinstance(path, str) else path["from"])
        return found.exists() and not found.is_relative_to(folder)

    targets = set()
    for rule in rules:
        if rule["component"] not in components and not rule.get("isForAllComponents"):
            continue
        if rule["type"] == "target":
            targets.add(project["targets"][rule["targetIndex"]]["name"])
        elif rule["type"] != "export" and not all(map(is_from_the_source, rule.get("paths", ()))):
            return ["all"]  # a file that some step makes
        elif rule["type"] in ("code", "script"):
            return ["all"]
    return sorted(targets) or ["build.ninja"]
