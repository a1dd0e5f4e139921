"""A matrix of a package that has no recipe, and what plain pip then gets."""

import shutil
import sys

import pytest

from fa_cache.pypi import pip_settings, places
from support.machine import FIXTURES
from support.packages import environment, small_package, small_says
from support.projects import write
from support.pytorch import pretend_torch

PYTHON = "{}.{}".format(*sys.version_info)
MATRIX = f'source = "package"\npython = "{PYTHON}"\ncuda = 13.0\narchs = 80\n'


def pretended_wheel(folder, version):
    abi, info = f"cp{PYTHON.replace('.', '')}", f"torch-{version}.dist-info"
    tag = f"{abi}-{abi}-manylinux_2_17_x86_64"
    pretend_torch(files := folder / version, version, commit="abcdef1")
    texts = {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
        f"{info}/RECORD": "",
    }
    archive = shutil.make_archive(files, "zip", write(files, texts))
    return shutil.move(archive, folder / f"torch-{version}-{tag}.whl").name


@pytest.mark.network
def test_two_pytorches_fill_a_store_that_plain_pip_installs_from(machines, serve, nvcc):
    builder = machines("builder", UV_PYTHON_DOWNLOADS="never", FA_CACHE_STORES="store")
    versions, index = ("2.10.0", "2.11.0"), builder.root / "whl/torch"
    names = [pretended_wheel(index, version) for version in versions]
    write(index, {"index.html": "".join(f'<a href="{name}">{name}</a>' for name in names)})
    small_package(builder.root / "package")
    write(builder.root, {"m.toml": MATRIX + "torch = [2.10, 2.11]"})
    command = ["matrix", "m.toml", "--torch-index", serve(index.parent).url, "--run"]
    assert builder.cli(*command).out == "2 cells done\n"
    assert builder.cli(*command).out == "nothing to build\n"

    indexes = builder.cli("index", "store", "--json").json["simple_indexes"]
    for version, url in zip(versions, indexes, strict=True):
        assert f"/simple/cu130-torch{version}" in url
        environment(user := machines(version), version)
        pip = [sys.executable, "-m", "pip", "--isolated", "--python", "venv", "install"]
        user.run(*pip, "--no-deps", "--index-url", url, "small")
        assert small_says(user, "torch") == version


def test_it_needs_a_pytorch_for_each_cell(machine):
    write(machine.root, {"m.toml": 'package = "mamba-ssm"\ncuda = 13.0\narchs = 80'})
    said = machine.cli("matrix", "m.toml", "--stores", "store", expect=2).err
    assert "mamba-ssm is built against one PyTorch" in said


@pytest.mark.slow
def test_the_same_with_two_real_pytorches(machines):
    """About 8 GB from the package index, whose CUDA is 13.0."""
    pip = pip_settings.read()
    mirrors = [each.url for each in pip.places if not each.is_flat]
    builder = machines("builder", UV_PYTHON_DOWNLOADS="never", FA_CACHE_STORES="store")
    builder.set(FA_CACHE_TORCH_INDEX=mirrors[0] if pip.excludes_public else places.PUBLIC)
    shutil.copytree(FIXTURES / "scale", builder.root / "package")
    write(builder.root, {"m.toml": MATRIX + 'torch = ["2.13", "2.14.1"]'})
    assert builder.cli("matrix", "m.toml", "--run").out == "2 cells done\n"
    older, newer = builder.cli("index", "store", "--json").json["simple_indexes"]
    assert "torch2.13" in older
    user = machines("user").without_any_compiler()
    python, _ = user.environment_with_torch()
    user.run(sys.executable, "-m", "pip", "--python", python, "install", "-i", newer, "scale")
    assert user.run(python.with_name("scale")).out == "2\n"
