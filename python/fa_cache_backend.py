"""The build backend: scikit-build-core, after deciding whether there are kernels to get.

Settings reach CMake through the environment. As defines, a store's password would end up in
CMakeCache.txt.
"""

from __future__ import annotations

import os
from pathlib import Path

from scikit_build_core import build as backend

from fa_cache.cli import frontend
from fa_cache.cli.frontend import Config, split_settings
from fa_cache.config.load import load_settings
from fa_cache.config.locations import cmake_dir
from fa_cache.config.settings import Settings, variable
from fa_cache.recipes import package_recipe
from fa_cache.stores import SCHEMES, requirements_of
from fa_cache.target.archs import find_archs
from fa_cache.target.host import check_is_for_this_platform
from fa_cache.util import log, terminal

terminal.show_log()
if os.name == "nt":  # where the default needs Visual Studio, though nothing is compiled with it
    os.environ.setdefault("CMAKE_GENERATOR", "Ninja")

_NO_KERNELS = (
    "no GPU was found and no arch was given, so the tool is installed alone\n"
    "  for kernels, add -C fa.archs=90 with your GPU's arch, or run `fa-cache build --archs 90`"
)
_NO_C_API = (
    "{package} has no C API, so the tool is installed alone\n"
    "  for PyTorch, run `fa-cache install --package {package}`"
)


def _is_a_build_requirement() -> bool:
    """Whether pip is building us for another package's build.

    pip keeps a file for each package that it is preparing. Ours is gone by the time that it asks
    for the wheel, so we leave one in its place.
    """
    tracker = os.environ.get("PIP_BUILD_TRACKER")
    if not tracker or len(list(Path(tracker).glob("*"))) < 2:
        return False
    Path(tracker, "fa-cache-is-a-build-requirement").touch()
    return True


def _decide(config: Config | None, *, aloud: bool = False) -> tuple[Settings | None, Config]:
    """The settings if kernels are wanted, and the configuration for scikit-build-core."""
    ours, theirs = split_settings(config)
    with frontend.no_traceback():
        if ours or not (_is_a_build_requirement() or frontend.is_installing_a_tool()):
            settings = load_settings(ours, frontend.ORIGIN)
            recipe = package_recipe(settings.package)
            if not recipe.has_c_api:
                if aloud:
                    log.say(_NO_C_API.format(package=settings.package))
            elif recipe.wants_pieces(settings):
                if find_archs(settings.archs):
                    check_is_for_this_platform(settings.target)
                    os.environ.update(
                        {variable(name): value for name, value in ours.items() if value}
                    )
                    return settings, theirs
                if aloud:
                    log.say(_NO_KERNELS)
    return None, {"wheel.cmake": "false", **theirs}


def _engine_requirements(settings: Settings) -> list[str]:
    """The dependencies that this build can come to use. Installing all would slow down a hit."""
    unused = {"cmake", "ninja", "packaging"}  # scikit-build-core covers these
    unused |= {"installer", "shtab"}  # for commands
    unused |= {"lz4", "py-rattler", "pyyaml"}  # got when first needed
    if not settings.trusted_keys and not (settings.publish and settings.signing_key):
        unused.add("cryptography")
    of_any_store = {each for scheme in SCHEMES.values() for each in scheme.requirements}
    lines = (cmake_dir() / "detail" / "requirements.txt").read_text().splitlines()
    used = [line for line in lines if line.partition(">")[0] not in unused]
    of_these_stores = requirements_of([*settings.stores, *settings.prebuilt])
    return [line for line in used if line not in of_any_store] + of_these_stores


def _prepare(config: Config | None) -> Config:
    frontend.show_log()
    settings, theirs = _decide(config, aloud=True)
    if settings:
        os.environ["_FA_CACHE_REQUIREMENTS"] = "\n".join(_engine_requirements(settings))
        os.environ.setdefault("UV_PROJECT", str(frontend.its_folder()))
    return theirs


def get_requires_for_build_wheel(config_settings: Config | None = None) -> list[str]:
    settings, theirs = _decide(config_settings)
    engine = _engine_requirements(settings) if settings else []
    return backend.get_requires_for_build_wheel(theirs) + engine


def get_requires_for_build_sdist(config_settings: Config | None = None) -> list[str]:
    return backend.get_requires_for_build_sdist(split_settings(config_settings)[1])


def get_requires_for_build_editable(config_settings: Config | None = None) -> list[str]:
    return backend.get_requires_for_build_editable(_tool_alone(config_settings))


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: Config | None = None
) -> str:
    return backend.prepare_metadata_for_build_wheel(metadata_directory, _decide(config_settings)[1])


def build_wheel(
    wheel_directory: str,
    config_settings: Config | None = None,
    metadata_directory: str | None = None,
) -> str:
    return backend.build_wheel(wheel_directory, _prepare(config_settings), metadata_directory)


def build_sdist(sdist_directory: str, config_settings: Config | None = None) -> str:
    return backend.build_sdist(sdist_directory, split_settings(config_settings)[1])


def _tool_alone(config: Config | None) -> Config:
    return {"wheel.cmake": "false", **split_settings(config)[1]}


def build_editable(
    wheel_directory: str,
    config_settings: Config | None = None,
    metadata_directory: str | None = None,
) -> str:
    """An editable install is the tool alone: `fa-cache build` gets it kernels."""
    if split_settings(config_settings)[0].keys() & {"archs", "kernels"}:
        log.say("an editable install has no kernels of its own: run `fa-cache build` after it")
    return backend.build_editable(wheel_directory, _tool_alone(config_settings), metadata_directory)
