"""The build backend of the sdist that `fa-cache sdist` writes. It runs in that sdist's folder."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fa_cache.cli import frontend
from fa_cache.config.load import load_settings
from fa_cache.config.settings import Settings
from fa_cache.config.values import NATIVE
from fa_cache.pytorch.environment import find_environment
from fa_cache.pytorch.interpreter import Environment
from fa_cache.session import work_with
from fa_cache.stores import requirements_of
from fa_cache.target.host import check_is_for_this_platform
from fa_cache.util.errors import FaCacheError
from fa_cache.util.programs import output_or_none
from fa_cache.util.toml_file import read_toml
from fa_cache.wheels.assemble import Packing
from fa_cache.wheels.obtain import write_wheel
from fa_cache.wheels.requests import is_portable
from fa_cache.wheels.sdist import TABLE

_PRINT_TORCH = "from importlib import metadata; print(metadata.version('torch'))"


def _project() -> dict[str, Any]:
    return read_toml(Path("pyproject.toml"))


def _public(version: str) -> str:
    return version.partition("+")[0]


def _visible_torches() -> Iterator[tuple[Mapping[str, str], str]]:
    """The variables with which this Python finds a PyTorch, and its version; the build's own first.

    pip hides the user's environment through PYTHONPATH. A PyTorch there saves downloading it again,
    and one from conda or a container is on no index.
    """
    hiding = ("PYTHONPATH", "PYTHONNOUSERSITE")
    outside = {name: value for name, value in os.environ.items() if name not in hiding}
    for variables in (os.environ, outside):
        if version := output_or_none([sys.executable, "-c", _PRINT_TORCH], variables):
            yield variables, version.strip()


def _variables_that_find(torch: str) -> Mapping[str, str] | None:
    """Those for that version. The build's own is the installer's choice, so any label will do."""
    for variables, version in _visible_torches():
        if version == torch or (variables is os.environ and _public(version) == _public(torch)):
            return variables
    return None


def _environment(torch: str) -> Environment:
    """This Python, with the PyTorch that the sdist is fixed to, or else with any that it finds."""
    if not torch:
        return find_environment(sys.executable, next((v for v, _ in _visible_torches()), None))
    if (variables := _variables_that_find(torch)) is None:
        raise FaCacheError(
            f"this sdist is for torch {torch}, which {sys.executable} does not have",
            "install that first, or run `fa-cache sdist` again for the PyTorch that you have",
        )
    return find_environment(sys.executable, variables)


def _settings(config_settings: frontend.Config | None) -> Settings:
    fixed = _project()["tool"][TABLE]
    given = frontend.split_settings(config_settings)[0]
    given |= {"package": fixed["package"], "source": fixed["source"]}
    given |= {"binding": NATIVE} if "torch" in fixed else {}
    return load_settings(given, frontend.ORIGIN)


def get_requires_for_build_wheel(config_settings: frontend.Config | None = None) -> list[str]:
    with frontend.no_traceback():
        settings = _settings(config_settings)
        if torch := _project()["tool"][TABLE].get("torch"):
            needed = [] if _variables_that_find(torch) else [f"torch=={torch}"]
        else:  # only this machine may need the native binding
            here = _environment("")
            needed = ["torch"] * (not here.torch and not is_portable(settings, here.abi, ""))
    return requirements_of(settings.stores) + needed


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: frontend.Config | None = None
) -> str:
    folder = Path(metadata_directory, "{name}-{version}.dist-info".format(**_project()["project"]))
    folder.mkdir()
    shutil.copyfile("PKG-INFO", folder / "METADATA")
    return folder.name


def build_wheel(
    wheel_directory: str,
    config_settings: frontend.Config | None = None,
    metadata_directory: str | None = None,
) -> str:
    project, out = _project(), Path(wheel_directory).absolute()
    packing = Packing(label=project["project"]["version"].partition("+")[2], is_locked=True)
    frontend.show_log()
    with frontend.no_traceback():
        settings = _settings(config_settings)
        check_is_for_this_platform(settings.target)
        environment = _environment(project["tool"][TABLE].get("torch", ""))
        os.chdir(frontend.its_folder())
        return work_with(
            settings, lambda each: write_wheel(environment, each, out, packing)[0].name
        )
