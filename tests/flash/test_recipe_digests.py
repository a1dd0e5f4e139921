"""A recipe's digest covers our files that decide its binary, and no others."""

import shutil
from dataclasses import replace

import pytest

from fa_cache.recipes import PACKAGES, digests, recipe_for
from fa_cache.recipes.flash_attention import csrc
from fa_cache.recipes.python_package.recipe import AnyPackage
from fa_cache.recipes.shared.project import copy_into
from fa_cache.source.content import Includes
from fa_cache.util import files
from support.machine import REPOSITORY
from support.projects import write

RECIPES = [each for name in (*PACKAGES, "any other") for each in recipe_for(name).files]
RECIPES += AnyPackage.files
OWN_BUILDS = {"cmake project", "python package"}
CUDA = {"kernels/cuda", "loader/cuda", "cubins", "extra", "launcher"}
ROCM = {"kernels/rocm", "loader/rocm"}
HOPPER = {"hopper/kernels", "hopper/loader", "hopper/binding"}
BINDINGS = {"binding", "portable"}
VARIABLES = "recipes/flash_attention/variables"


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: recipe.name)
def test_a_recipe_changes_only_on_purpose(recipe):
    assert recipe.digest == digests.VERSIONS[recipe.name].digest, (
        f"a file of the recipe {recipe.name} has changed: VERSIONS in recipes/digests.py says "
        f"what to do with its new digest, {recipe.digest}"
    )


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """A copy of csrc/ and of the package, which digests are now taken from."""
    shutil.copytree(REPOSITORY / "csrc", tmp_path / "csrc")
    shutil.copytree(REPOSITORY / "python/fa_cache", tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(digests, "csrc_dir", lambda: tmp_path / "csrc")
    monkeypatch.setattr(digests, "PACKAGE", tmp_path)
    return tmp_path


def keys():
    return {recipe.name: replace(recipe).key for recipe in RECIPES}  # a new one has read nothing


@pytest.mark.parametrize(
    ("path", "voided"),
    [
        ("csrc/loader/cuda/pieces.cpp", {"loader/cuda", "launcher"}),
        ("csrc/launcher/launch.cpp", {"launcher"}),
        ("csrc/loader/common/api.cpp", {"loader/cuda", "loader/rocm", "launcher"}),
        (
            "csrc/loader/common/lookup.cpp",
            {"loader/cuda", "loader/rocm", "launcher", "hopper/loader"},
        ),
        ("csrc/hopper/common/fa_stubs.h", {"hopper/kernels", "hopper/binding"}),
        ("csrc/kernels/rocm/entry.cpp", {"kernels/rocm"}),
        ("csrc/common/stubs/c10/cuda/CUDAException.h", CUDA),
        ("csrc/common/stubs/ATen/cuda/ForAnotherLayout.h", set()),
        ("csrc/CMakeLists.txt", {*CUDA, *ROCM, *HOPPER, *BINDINGS, "python", "hopper/python"}),
        (f"{VARIABLES}/kernels.py", {"kernels/cuda", "kernels/rocm", "cubins"}),
        (f"{VARIABLES}/binding.py", {"binding"}),
        (f"{VARIABLES}/rocm.py", ROCM),
        ("target/environment.py", {*CUDA, *ROCM, *HOPPER, *BINDINGS, *OWN_BUILDS}),
        ("recipes/cmake_project/variables.py", {"cmake project"}),
        ("recipes/watched/variables.py", OWN_BUILDS),
        ("recipes/flash_attention/kinds.py", set()),
    ],
)
def test_what_an_edit_voids(copy, path, voided):
    before = keys()
    write(copy, {path: "edited"})
    assert {name for name, key in keys().items() if key != before[name]} == voided


def test_a_digest_in_the_table_keeps_the_stored_key(copy, monkeypatch):
    recipe, before = csrc.KERNELS["cuda"], keys()
    write(copy, {"csrc/kernels/cuda/entry.cu": "// Only a comment has changed."})
    row = digests.VERSIONS[recipe.name]._replace(digest=replace(recipe).digest)
    assert keys() != before
    monkeypatch.setitem(digests.VERSIONS, recipe.name, row)
    assert keys() == before


def test_every_file_of_csrc_and_every_variables_module_is_in_some_digest():
    assert {name for each in RECIPES for name in each.csrc} == set(files.walk(REPOSITORY / "csrc"))
    package = REPOSITORY / "python/fa_cache"
    modules = {
        *package.glob("recipes/*/variables.py"),
        *package.glob("recipes/*/variables/[a-z]*.py"),
    }
    assert {package / name for each in RECIPES for name in each.python} > modules


@pytest.mark.parametrize(
    "recipe", [each for each in RECIPES if each.csrc], ids=lambda recipe: recipe.name
)
def test_a_build_sees_only_its_digests_files_and_includes_each_header(recipe, tmp_path):
    folder = (tmp_path / copy_into(tmp_path, recipe)).parents[recipe.name.count("/")]
    assert files.walk(folder) == sorted(recipe.csrc)
    search = {name.rpartition("/")[0] for name in recipe.csrc} | {"common/stubs"}
    # Upstream's files include the stubs, and the launcher's generated ones two more.
    ends = (".cpp", ".cu", "/prelude.h", "/empty_kernels.h")
    units = [name for name in recipe.csrc if name.endswith(ends) or "stubs" in name]
    headers = {name for name in recipe.csrc if name.endswith(".h")}
    assert headers <= Includes(folder, sorted(search)).reached_from(units)
