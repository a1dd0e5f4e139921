"""What a package's build and its install do to the environment, also when they fail."""

import subprocess
import time

import psutil
import pytest

from fa_cache.util import files
from support.packages import environment, small_package, small_says
from support.processes import kill_with_children
from support.projects import write
from support.pytorch import pretend_torch

pytestmark = pytest.mark.network
PROJECT = '[build-system]\nrequires = {}\nbuild-backend = "setuptools.build_meta"'


def contents(machine):
    root = machine.root / "venv"
    names = (name for name in files.walk(root) if "__pycache__" not in name)
    return {name: (root / name).lstat().st_mtime_ns for name in names}


def test_a_failed_or_killed_build_changes_nothing(user, tmp_path):
    source = small_package(tmp_path / "small")
    user.cli("install", source)
    before = contents(user)
    write(source, {"small.h": "#error Not today"})
    said = user.cli("install", source, expect=1).err
    assert "small.h:1:2: error: #error Not today" in said and "the whole output is in" in said

    started = user.temporary / "started"
    wait = f"os.symlink(str(os.getpid()), {str(started)!r}); import time; time.sleep(600)"
    small_package(source, wait)
    for end in (kill_with_children, subprocess.Popen.terminate):
        with user.start("install", source) as process:
            while not started.is_symlink():
                assert process.poll() is None
                time.sleep(0.05)
            backend = psutil.Process(int(started.readlink().name))
            end(process)
            process.communicate()
        assert not psutil.wait_procs([backend], timeout=30)[1]
        started.unlink()
    assert contents(user) == before and small_says(user) == "42"

    small_package(source, "options['version'] = '2.0'")
    user.set(SMALL_ANSWER=7).cli("install", source)
    assert small_says(user) == "7"
    assert [path.name for path in user.packages.glob("*.dist-info")] == ["small-2.0.dist-info"]


def test_a_module_that_cannot_load_with_this_pytorch_is_not_installed(user, tmp_path):
    code = "#define OFFSET _ZN2at4goneEv()\nint _ZN2at4goneEv(void);"
    before = contents(user)
    said = user.cli("install", small_package(tmp_path / "s", **{"small.h": code}), expect=1).err
    assert "small does not load" in said and "undefined symbol" in said
    assert contents(user) == before


def test_it_replaces_no_file_of_another_package_and_minds_its_python(user, tmp_path):
    theirs = {"tests/__init__.py": "theirs", "shared/deep/code.py": "theirs"}
    write(user.packages, {**theirs, "other-1.dist-info/RECORD": ",,\n".join(theirs)})
    more = "options['py_modules'] = ['tests.__init__', 'shared.deep.code']"
    source = small_package(tmp_path / "s", more, **dict.fromkeys(theirs, "ours"))
    said = user.cli("install", source, expect=1).err
    assert "shared/deep/code.py belongs to the installed package other" in said
    write(user.packages, {"shared/deep/code.py": "ours"})
    assert "leaving tests/__init__.py to other" in user.cli("install", source).err

    small_package(source, "options['python_requires'] = '<3'")
    assert "small 1.0 needs Python <3" in user.cli("install", source, expect=1).err


def test_a_download_is_installed_but_neither_cached_nor_published(user, tmp_path, serve):
    server = serve(write(tmp_path / "site", {"small.h": "#define OFFSET 1"}))
    more = f"import urllib.request; urllib.request.urlretrieve('{server.url}/small.h', 'small.h')"
    source = small_package(tmp_path / "small", more)
    said = user.cli("wheel", source, "--stores", "store", "--publish", expect=1).err
    assert "is not cached: one of its programs connected to 127.0.0.1" in said
    assert "the wheel is not published" in said and not list(user.root.glob("store/v1/*/*"))
    assert list(user.root.glob("dist/*.whl"))


def test_requirements_are_provided_or_added_and_no_installed_one_changes(machine, nvcc, tmp_path):
    packages = environment(machine)
    kept = {"idna-0.1.dist-info/METADATA": "Name: idna\nVersion: 0.1\n", "idna.py": ""}
    write(packages, kept)
    wanted = ["torch<=2.5.1", "six", "idna>=3", "absent; python_version < '3'"]
    project = {"pyproject.toml": PROJECT.format(["setuptools", "torch==2.5.1", "iniconfig"])}
    more = f"import iniconfig; options['install_requires'] = {wanted}"
    said = machine.cli("install", small_package(tmp_path / "small", more, **project)).err
    assert "getting iniconfig, for this build alone" in said
    assert "asks to be built with torch==2.5.1; using yours instead" in said
    assert "asks for torch<=2.5.1, and is built for your 2.11.0" in said
    assert "asks for idna>=3, and the installed 0.1 is kept" in said
    installed = {path.name.partition("-")[0] for path in packages.glob("*.dist-info")}
    assert installed == {"idna", "six", "small"} and small_says(machine, "torch") == "2.11.0"


def test_a_requirement_that_cannot_be_had_is_named(user, tmp_path):
    user.set(PIP_NO_INDEX=1)
    source = small_package(tmp_path / "small", **{"pyproject.toml": PROJECT.format(["nothing"])})
    assert "building small needs nothing: install" in user.cli("install", source, expect=1).err

    (source / "pyproject.toml").unlink()
    with user.start("install", small_package(source, "import undeclared")) as process:
        assert "imports undeclared and does not declare it" in process.communicate()[0]
    small_package(source, "options['install_requires'] = ['nothing']")
    said = user.cli("install", source, expect=1).err
    assert "small needs nothing: install that first, or add --no-deps" in said
    assert "hit for" in user.cli("install", source, "--no-deps").err


def test_a_miss_that_cannot_compile_says_so_before_it_starts(user, tmp_path):
    source = small_package(tmp_path / "small")
    pretend_torch(user.packages, "2.7.1", cuda="11.8")
    said = user.cli("install", source, "--no-download-toolkit", expect=1).err
    assert "cannot compile for this PyTorch, which is for CUDA 11.8" in said
    said = user.without_any_compiler().cli("install", source, expect=1).err
    assert "building small needs a C++ compiler" in said
