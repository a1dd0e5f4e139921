"""What can be asked for: a package that has a recipe of its own, or else any CMake project.

A recipe is imported only when it is used, because every CMake configure starts this program.
"""

from __future__ import annotations

from collections.abc import Callable

from fa_cache.recipes.base import PackageRecipe, Recipe


def _flash_attention() -> PackageRecipe:
    from fa_cache.recipes.flash_attention.recipe import FlashAttention

    return FlashAttention()


# By the name that manifests and stores know the package by. The first is the default.
PACKAGES: dict[str, Callable[[], PackageRecipe]] = {"flash-attention": _flash_attention}


def package_recipe(package: str = next(iter(PACKAGES))) -> PackageRecipe:
    """The recipe of one of `PACKAGES`: by default, of the one that commands and pip get."""
    return PACKAGES[package]()


def recipe_for(package: str) -> Recipe:
    """The recipe of any package that a CMake call or a manifest names."""
    if package in PACKAGES:
        return package_recipe(package)
    from fa_cache.recipes.cmake_project.recipe import CMakeProject

    return CMakeProject()
