"""Loads the settings from flags, the environment and TOML files, in that order of precedence."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from fa_cache.config.bundle import FILES, REQUEST, BundledRequest, bundles_among
from fa_cache.config.settings import DEFINITIONS, Settings, source_and_package, variable
from fa_cache.config.toml import read_config_files
from fa_cache.config.values import Typed
from fa_cache.util import log, wording
from fa_cache.util.errors import UsageError


@cache
def _warn_of_misspelt_variables() -> None:
    known = [*map(variable, DEFINITIONS), "FA_CACHE_PYTHON", "FA_CACHE_TOKEN"]
    for name in os.environ.keys() - known:
        if name.startswith("FA_CACHE_"):
            log.warn(f"{name} is not a setting; {wording.suggest(name, known)}")


def _choose_package(
    package: str, values: dict[str, Any], origins: dict[str, str], *, is_set_beside: bool
) -> None:
    """Sets `package` from a source such as `fork/hopper`, with that source's precedence."""
    if "package" not in origins:
        values["package"], origins["package"] = package, origins["source"]
    elif is_set_beside and values["package"] != package:
        raise UsageError(
            f"{origins['source']} names {package}, but {origins['package']} is {values['package']}",
            "leave out the package, or name the top of the repository",
        )


def _add_bundled_request(bundle: Path, values: dict[str, Any], origins: dict[str, str]) -> None:
    """Gives each setting that nobody has chosen the value that the bundle was made with."""
    if not (request := BundledRequest.read(bundle)):
        return
    if values.get("package", request.settings["package"]) != request.settings["package"]:
        return
    if values.get("trusted_keys"):
        if "source" not in origins:
            fix = f"to trust it, set source to the .tar.gz in {bundle / FILES}"
            log.warn(f"the request in {bundle} is unsigned, and trusted-keys is set; {fix}")
        return
    if values.get("source") == request.copy_of and not os.path.exists(request.copy_of):  # noqa: PTH110
        del origins["source"]
    if "source" not in origins:
        values["bundled_variables"] = request.variables
    for name, typed in request.settings.items():
        if name not in origins:
            try:
                values[name] = DEFINITIONS[name].parse(typed, bundle)
                origins[name] = f"{name} in {bundle / REQUEST}"
            except (ValueError, UsageError):
                log.warn(f"{name} in {bundle / REQUEST} is damaged, and is not used")


def load_settings(
    given: Mapping[str, Typed | None] | None = None,
    origin: str = "--{name}",
    folder: Path | None = None,
) -> Settings:
    """Takes each setting from `given`, else the environment, else the files above `folder`.

    A store that is a bundle gives the rest of its own request.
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
        earlier = set(origins)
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
        is_new = "source" in origins.keys() - earlier
        if is_new and (package := source_and_package(layer["source"] or "", base)[1]):
            _choose_package(package, values, origins, is_set_beside="package" not in earlier)
    bundles = bundles_among(values.get("stores", ()))
    if bundles:
        _add_bundled_request(bundles[0], values, origins)
    paths = tuple(file.path for file in files)
    return Settings(**values, origins=origins, files=paths, bundles=bundles)
