"""Which package and source a requirement means."""

import re
import shutil
from pathlib import Path

import pytest

from fa_cache.cli.requirements import for_requirement
from fa_cache.config.requirement import BUILD_FILES
from fa_cache.recipes.python_package.description import is_only_described_by
from fa_cache.recipes.python_package.scripts import hardware
from fa_cache.recipes.python_package.sources import open_source
from fa_cache.recipes.python_package.variables import FORCE_BUILD, edited_setup_py
from fa_cache.util.errors import UsageError
from fa_cache.watching.scripts import without_comments
from support.packages import small_package, small_says
from support.pieces import session_in
from support.projects import commit, write

UPSTREAM = "git+https://host/Dao-AILab/flash-attention@main"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def package_and_source(typed, **settings):
        chosen = for_requirement(typed, session_in(tmp_path / "cache", **settings)).settings
        return chosen.package, chosen.source

    return package_and_source


@pytest.mark.parametrize(
    ("typed", "package", "source"),
    [
        ("flash_attn", "flash-attn", "2.8.3"),
        ("flash-attn==2.6.3", "flash-attn", "2.6.3"),
        ("2.6.3", "flash-attn", "2.6.3"),
        ("flash-attn-3", "flash-attn-3", "2.8.3"),
        (UPSTREAM, "flash-attn", UPSTREAM),
        (f"{UPSTREAM}#subdirectory=hopper", "flash-attn-3", UPSTREAM),
        ("fused_dense_lib", "fused-dense-lib", "2.8.3"),
        ("dropout-layer-norm==2.7.3", "dropout-layer-norm", "2.7.3"),
        ("Mamba_SSM >= 2 ; os_name == 'posix'", "mamba-ssm", "mamba-ssm>=2"),
        ("a @ git+https://host/b#subdirectory=c/", "a", "git+https://host/b#subdirectory=c"),
        ("https://host/b.tar.gz#egg=a", "a", "https://host/b.tar.gz"),
    ],
)
def test_what_names_its_package_is_read_with_no_download(read, typed, package, source):
    assert read(typed) == (package, source)


@pytest.mark.parametrize(
    ("texts", "package"),
    [
        ({"setup.py": "NAME = 'A_b'\nsetuptools.setup(name=NAME)"}, "a-b"),
        ({"pyproject.toml": "[project]\nname = 'c'"}, "c"),
        ({"setup.py": "", "setup.cfg": "[metadata]\nname = d"}, "d"),
        ({"setup.py": "setup(name=f())", "PKG-INFO": "Name: e"}, "e"),
        ({"setup.py": "setup(name='../x'", "pyproject.toml": "["}, "unnamed"),
        ({"setup.py": "setup(name='fork')", "csrc/flash_attn/src/flash.h": ""}, "flash-attn"),
    ],
)
def test_a_folder_or_a_repository_is_named_by_its_files(read, tmp_path, texts, package):
    commit(folder := tmp_path / "folder", texts)
    assert read("./folder") == (package, str(folder))
    url = f"git+{folder.as_uri()}"
    assert read(url) == (package, url)


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("./absent", "does not exist"),
        (".", "has no setup.py or pyproject.toml"),
        (" ", "is empty"),
        ("a.zip", "does not exist"),
        ("a=1", "does not exist"),
        ("a==1 --hash=x", "none of pip's options"),
        ("a-1.0-py3-none-any.whl", "a wheel is no source"),
        ("git+https://host/a#subdirectory=../b", "a path within the source"),
        ("flash-attn-4", "FlashAttention-4"),
    ],
)
def test_a_mistake_is_named(read, typed, said):
    with pytest.raises(UsageError, match=said):
        read(typed)


def test_a_name_is_a_folder_only_if_that_can_be_built(read, tmp_path):
    write(tmp_path, {"a/__init__.py": "", "b/setup.py": "setup(name='c')"})
    assert [read("a"), read("b")] == [("a", "a"), ("c", str(tmp_path / "b"))]


def test_a_part_of_flash_attention_comes_from_its_source(read, tmp_path):
    fork = write(tmp_path / "fork", {"csrc/layer_norm/setup.py": ""})
    package, text = read("dropout-layer-norm", source=fork)
    source, subdir = open_source(package, text, tmp_path, "")
    assert source.tree / subdir == fork / "csrc/layer_norm"
    with pytest.raises(UsageError, match="names the source, and so does --source"):
        read("a==1", source=fork)


def test_a_range_means_the_newest_sdist_that_pip_would_take(tmp_path, serve, monkeypatch):
    marks = {"1.0": "", "1.10": "", "2.0": "data-yanked", "2.1": 'data-requires-python="&gt;=3.13"'}
    marks |= {"3.0rc1": ""}
    links = [f'<a href="a-{v}.tar.gz#sha256={"0" * 64}" {m}>a</a>' for v, m in marks.items()]
    site = write(tmp_path / "site", {"a/index.html": "".join(links)})
    for name in ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX"):
        monkeypatch.setenv(name, serve(site).url)

    def release(text, python="3.12"):
        return open_source("a", text, tmp_path, python)[0].label

    assert [release("a"), release("a<1.5"), release("a", "3.13")] == ["1.10", "1.0", "2.1"]
    assert [release("a==2.0"), release("a>=3.0rc1")] == ["2.0", "3.0rc1"]
    with pytest.raises(UsageError, match="no sdist of a>9"):
        release("a>9")


@pytest.mark.network
@pytest.mark.parametrize(
    "text", ["causal-conv1d==1.7.0", "mamba-ssm==2.3.2.post1", "dropout-layer-norm==2.8.3"]
)
def test_a_known_package_is_made_to_take_our_archs_and_to_compile(read, shared, text):
    package, location = read(text)
    source, subdir = open_source(package, location, shared("sources", lambda _: None), "")
    script = (source.tree / subdir / "setup.py").read_text()
    edited = edited_setup_py(package, script)
    compile(edited, "setup.py", "exec")
    assert "arch=compute_" not in edited and not hardware(without_comments(edited))
    assert set(re.findall(r"\w+_FORCE_BUILD", script)) <= FORCE_BUILD.keys()
    scripts = filter(Path.is_file, map((source.tree / subdir).joinpath, BUILD_FILES))
    assert is_only_described_by("README.md", scripts) == ("README.md" in script)
    assert "sm_80" in edited_setup_py(package, f"{script}\nmine = 'arch=compute_90a,code=sm_90a'")


@pytest.mark.network
def test_a_fork_that_the_recipe_refuses_is_offered_its_own_build(user, sources, tmp_path):
    fork = small_package(tmp_path / "fork", "import subprocess; subprocess.run(['true'])")
    shutil.copytree(sources("2.8.3") / "csrc/flash_attn", fork / "csrc/flash_attn")
    write(fork, {"csrc/cutlass/include/cutlass/cutlass.h": ""})
    said = user.cli("install", fork, "--kernels", "demo", expect=2).err
    assert "`fa-cache install --own-build` with this source runs its setup.py" in said
    assert "miss for flash-attn+own-build" in user.cli("install", "--own-build", fork).err
    assert small_says(user) == "42"
    assert user.cli("status", "--own-build", "--source", fork, "--json").json["hit"]
