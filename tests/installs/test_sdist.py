"""What `fa-cache sdist` writes down. test_recipes.py installs it."""

import shutil
import sys
import tarfile
from pathlib import Path

import pytest

from fa_cache.util.toml_file import read_toml
from support.forks import copy_of
from support.projects import commit, git, write
from support.pytorch import pretend_torch


@pytest.fixture
def author(machine, sources):
    pretend_torch(machine.root / "packages", "2.14.1+cu130", "1" * 40)
    (machine.cache / "sources").mkdir(parents=True)
    (machine.cache / "sources" / sources("2.8.3").name).symlink_to(sources("2.8.3"))
    return machine.set(PYTHONPATH=machine.root / "packages")


def unpacked(machine, *flags):
    path = machine.cli("sdist", *flags, "--json").json["sdist"]
    with tarfile.open(path) as archive:
        archive.extractall(machine.root / "unpacked", filter="data")
    return next((machine.root / "unpacked").iterdir())


def test_the_same_settings_give_the_same_file_and_others_another_name(author):
    first, again, other = (
        Path(author.cli("sdist", "--json", *flags).json["sdist"])
        for flags in ([], ["--out", "again"], ["--archs", "90"])
    )
    assert first.read_bytes() == again.read_bytes() and first.name == again.name != other.name


def test_a_ref_is_fixed_and_no_secret_is_kept(author, sources):
    fork = copy_of(sources("2.8.3"), author.root / "fork")
    git(fork, "init")
    pinned = commit(fork)
    stores = 'https://me:hunter2@127.0.0.1/a,/"odd" \\ é'
    folder = unpacked(author, "--source", f"git+file://{fork}", "--stores", stores, "--no-label")
    project = read_toml(folder / "pyproject.toml")
    assert project["tool"]["fa-cache-sdist"]["source"] == f"git+file://{fork}@{pinned}"
    assert project["tool"]["fa-cache"]["stores"] == '/"odd" \\ é'
    assert project["project"]["version"] == "2.8.3"


def test_a_folder_is_refused_as_its_source(author, sources):
    said = author.cli("sdist", "--source", sources("2.8.3"), expect=2).text
    assert "another machine would not have" in said and "git+URL@ref" in said


def test_a_secret_in_the_source_is_not_kept(author, serve):
    release = {"fa/flash_attn/__init__.py": '__version__ = "2.8.9"'}
    write(author.root / "tree", release | {"fa/csrc/flash_attn/src/flash.h": ""})
    shutil.make_archive(author.root / "www/t/hunter2hunter2/fa", "gztar", author.root / "tree")
    shutil.make_archive(author.root / "www/fa", "gztar", author.root / "tree")
    url = serve(author.root / "www").url
    said = author.cli("sdist", "--source", f"{url}/t/hunter2hunter2/fa.tar.gz", expect=2).text
    assert "has a token in its path" in said and "hunter2" not in said
    folder = unpacked(author, "--source", f"{url}/fa.tar.gz".replace("//", "//me:hunter2@"))
    assert "hunter2" not in (folder / "pyproject.toml").read_text()


def test_it_needs_no_pytorch_and_names_none(author):
    project = read_toml(unpacked(author.set(PYTHONPATH="")) / "pyproject.toml")
    assert project["project"] == {
        "name": "flash_attn",
        "version": "2.8.3",
        "dependencies": ["torch>=2.1", "einops"],
    }
    assert "torch" not in str([project["build-system"], project["tool"]])


def test_a_native_one_is_not_built_for_another_pytorch(author):
    folder = unpacked(author, "--binding", "native")
    pretend_torch(author.root / "packages", "2.13.0", "1" * 40)
    command = ["wheel", "--no-deps", "--no-build-isolation", folder]
    said = author.run(sys.executable, "-m", "pip", *command, expect=1).text
    assert "this sdist is for torch 2.14.1+cu130" in said and "run `fa-cache sdist` again" in said


def test_it_says_when_it_leaves_the_archs_to_each_machine(author):
    author.set(TORCH_CUDA_ARCH_LIST="8.0")
    assert "each machine gets its own" in author.cli("sdist").text
    assert "each machine gets its own" not in author.cli("sdist", "--archs", "80").text


@pytest.mark.parametrize(
    ("line", "warns"),
    [
        ("flash-attn", True),
        ("Flash_Attn>=2", True),
        ("./vendor/flash_attn_0123abcd.tar.gz", True),
        ("flash-attn-4", False),
        ("# flash-attn", False),
    ],
)
def test_a_line_that_pip_would_take_first_is_named(author, line, warns):
    write(author.root, {"requirements.txt": f"torch\n{line}\n"})
    assert ("delete that line" in author.cli("sdist", "--for-pip").err) == warns
