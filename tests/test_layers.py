"""Only a recipe or an importer knows a project by name. tools/lint checks the layers' imports."""

import re
from collections import Counter

import pytest

from fa_cache.config.values import FOREIGN_FORMATS
from fa_cache.imports import FORMATS
from support.machine import REPOSITORY

PACKAGE = REPOSITORY / "python" / "fa_cache"
GENERIC = "engine lookup compile upkeep session.py local stores artifact model target source"
GENERIC += " watching pypi util"
# The environment variables that archs are taken from.
ALLOWED = r"FLASH_ATTN_CUDA_ARCHS|TORCH_CUDA_ARCH_LIST|PYTORCH_ROCM_ARCH"


@pytest.mark.parametrize(
    ("packages", "names"),
    [
        (GENERIC, "flash|paddle|torch"),
        ("farm wheels recipes/cmake_project recipes/watched", "flash|paddle"),
        ("cli", "paddle"),
    ],
)
def test_a_package_does_not_name_what_it_must_not_know(packages, names):
    paths = [path for package in packages.split() for path in (PACKAGE / package).rglob("*.py")]
    paths += [PACKAGE / package for package in packages.split() if package.endswith(".py")]
    found = [
        f"{path.relative_to(PACKAGE)}: {line.strip()}"
        for path in paths
        for line in path.read_text().splitlines()
        if re.search(names, re.sub(ALLOWED, "", line), re.IGNORECASE)
    ]
    assert paths and found == []


def test_no_two_classes_have_one_name():
    text = "".join(path.read_text() for path in PACKAGE.rglob("*.py"))
    (name, count), *_ = Counter(re.findall(r"^class (\w+)", text, re.MULTILINE)).most_common()
    assert count == 1, name


def test_the_stores_setting_takes_the_prefix_of_each_foreign_format():
    assert set(FOREIGN_FORMATS) == set(FORMATS)
