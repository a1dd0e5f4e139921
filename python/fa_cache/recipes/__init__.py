"""What can be asked for: a package with a recipe of its own, any other, or any CMake project.

A recipe is imported only when it is used, because every CMake configure starts this program.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from fa_cache.config.settings import Settings
from fa_cache.config.values import FLASH_ATTN, FLASH_ATTN_3, stored_name
from fa_cache.engine.call import Call
from fa_cache.model.request import Request
from fa_cache.recipes.base import PackageRecipe, Recipe, WheelRecipe
from fa_cache.session import Session


def _flash_attention() -> PackageRecipe:
    from fa_cache.recipes.flash_attention.recipe import FlashAttention

    return FlashAttention()


def _flash_attention_3() -> PackageRecipe:
    from fa_cache.recipes.flash_attention_3.recipe import FlashAttention3

    return FlashAttention3()


# By the name that manifests and stores know the package by.
PACKAGES: dict[str, Callable[[], PackageRecipe]] = {
    stored_name(FLASH_ATTN): _flash_attention,
    FLASH_ATTN_3: _flash_attention_3,
}


def package_recipe(package: str = FLASH_ATTN) -> PackageRecipe:
    """The recipe of one of `PACKAGES`, by that name or as the `package` setting has it."""
    return PACKAGES[stored_name(package)]()


def wheel_recipe(settings: Settings) -> WheelRecipe:
    """The recipe of the package that the settings name, which may be any."""
    if stored_name(settings.package) in PACKAGES and not settings.own_build:
        return package_recipe(settings.package)
    from fa_cache.recipes.python_package.recipe import AnyPackage

    return AnyPackage()


def package_at(source: str, sources: Path) -> str:
    """The name of the package at a path or a URL, which this may fetch into `sources`."""
    from fa_cache.recipes.python_package import sources as of_packages

    return of_packages.package_at(source, sources)


def _cmake_project() -> Recipe:
    from fa_cache.recipes.cmake_project.recipe import CMakeProject

    return CMakeProject()


def recipe_for(package: str) -> Recipe:
    """The recipe that presents the pieces of any package that a manifest names."""
    return package_recipe(package) if package in PACKAGES else _cmake_project()


def request_for(call: Call, session: Session) -> Request:
    """The request that a call of a CMake function makes."""
    recipe = _cmake_project() if call.is_external_project else recipe_for(call.package)
    return recipe.request(session, call)
