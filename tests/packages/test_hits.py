"""What a package's wheel serves, and how a miss says why."""

import shutil
import sys

import pytest

from support.packages import SETUP, small_package, small_says
from support.projects import commit, git, write
from support.pytorch import pretend_torch

pytestmark = pytest.mark.network


def test_what_cannot_change_the_wheel_is_a_hit(machine, small):
    edits = {
        "README.md": "New",
        ".pre-commit-config.yaml": "",
        "tests/test_small.py": "assert True",
    }
    commit(small.source, edits)
    leftovers = ["build/lib/stale.py", "dist/small-1.0.tar.gz", "small.egg-info/SOURCES.txt"]
    leftovers += ["venv/pyvenv.cfg"]
    write(small.source, dict.fromkeys(leftovers, ""))
    ran = machine.set(RANK="", HOME=machine.root).cli("install", small.source)
    assert "hit for small" in ran.err and ran.out.startswith("installed small 1.0 for")
    assert small_says(machine) == "42"
    assert machine.cli("status", small.source, "--json").json["hit"]
    assert "wheel" in machine.cli("list", "local", "--package", "Small").out


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("small.h", "it read the source's small.h, which differs here"),
        ("setup.py", "it read the source's setup.py, which differs here"),
        ("small/__init__.py", "it read the source's small/__init__.py, which differs here"),
        ("small/new.py", "it listed the source's small, which differs here"),
        ("LICENSE.md", "it listed the package's folder, in which LICENSE.md is new here"),
        ("libfast.a", "which has other binaries here"),
    ],
)
def test_an_edit_is_a_miss_that_names_the_file(machine, small, name, reason):
    write(small.source, {name: SETUP + "\n", ".git/info/exclude": "*.a"})
    assert reason in machine.cli("explain", small.source).out


def test_a_variable_or_another_pytorch_is_a_miss_that_names_it(machine, small):
    for name in ("SMALL_ANSWER", "CFLAGS", "LDSHARED"):
        said = machine.set(**{name: "7"}).cli("install", small.source, "--mode=require", expect=3)
        assert f"it was built without {name}" in said.err
        del machine.env[name]
    pretend_torch(small.packages, "2.9.1")
    assert "its torch is 2.11.0 and this one's is 2.9.1" in machine.cli("status", small.source).out


def test_each_of_pips_spellings_finds_the_same_build(machine, small, tmp_path):
    shutil.copytree(small.source, tmp_path / "small-1.0", ignore=lambda *_: [".git"])
    sdist = shutil.make_archive(tmp_path / "small-1.0", "gztar", tmp_path, "small-1.0")
    machine.set(PIP_FIND_LINKS=tmp_path, PIP_NO_INDEX=1)
    url, head = small.source.as_uri(), git(small.source, "rev-parse", "HEAD")
    spellings = ["Small", "small>=1", "small==1.0", sdist, f"small @ git+{url}@{head}", "../copy"]
    results = machine.cli("wheel", *spellings, "--json").json
    assert [each["hit"] for each in results] == [True] * len(spellings)
    (wheel,) = machine.root.glob("dist/*")
    assert wheel.name.startswith("small-1.0+cu130torch2.11.") and "manylinux" in wheel.name
    machine.run(sys.executable, "-m", "pip", "--python", "venv", "install", "--no-deps", wheel)
    assert small_says(machine) == "42"


def test_a_subdirectory_may_read_above_itself_and_run_other_scripts(user, tmp_path):
    more = "exec(open('small/version.py').read())"
    version = {"small/version.py": "import os; options['version'] = os.getenv('SUFFIX', '3')"}
    inner = small_package(tmp_path / "all/inner", more, **version)
    shutil.rmtree(inner / ".git")
    commit(inner.parent, {"inner/small.h": '#include "../top.h"', "top.h": "#define OFFSET 1"})
    url = f"git+{inner.parent.as_uri()}#subdirectory=inner"
    assert user.cli("install", url).out.startswith("installed small 3 ")
    assert small_says(user) == "43"
    commit(inner.parent, {"top.h": "#define OFFSET 2"})
    said = user.set(SUFFIX=4).cli("explain", url).out
    assert "it read the source's top.h" in said and "without SUFFIX" in said


def test_a_package_that_a_script_uses_counts_and_a_plugin_of_setuptools_does_not(user, tmp_path):
    def distribution(name, **more):
        texts = {
            "METADATA": f"Name: {name}\nVersion: 1\n",
            "RECORD": f"{name}.py,sha256=a,1",
            **more,
        }
        write(user.packages, {f"{name}-1.dist-info/{each}": text for each, text in texts.items()})
        write(user.packages, {f"{name}.py": "import os; hook = lambda _: os.getenv('CI')"})

    hooks = "[setuptools.finalize_distribution_options]\nplugin = plugin:hook"
    distribution("plugin", **{"entry_points.txt": hooks})
    distribution("helper")
    source = small_package(tmp_path / "small", "import helper")
    user.cli("wheel", source)
    shutil.rmtree(user.packages / "plugin-1.dist-info")
    assert user.cli("status", source, "--json").json["hit"]
    write(user.packages, {"helper.py": "edited = True"})
    assert "it used the Python package helper" in user.cli("explain", source).out


def test_a_stale_build_folder_and_a_shipped_readme_cannot_make_it_wrong(user, tmp_path):
    more = "options['data_files'] = [('share/small', ['README.md'])]"
    source = small_package(tmp_path / "small", more)
    write(source, {"build/lib/small/stale.py": ""})
    user.cli("install", source)
    assert (user.root / "venv/share/small/README.md").is_file()
    assert not (user.packages / "small/stale.py").exists()
    write(source, {"README.md": "New"})
    assert "it read the source's README.md" in user.cli("explain", source).out


def test_a_build_that_suits_this_machine_records_that_and_is_kept_from_pip(user, tmp_path):
    more = "os.environ['CFLAGS'] = '-march=native'\nif False: torch.cuda.get_device_capability()"
    source = small_package(tmp_path / "small", more)
    said = user.cli("wheel", source, "--stores", "store", "--publish", expect=1).err
    assert "not published, because it is for this kind of CPU alone" in said
    assert not list(user.root.glob("store/v1/wheels"))
    assert user.cli("status", source, "--json").json["hit"]
    for path in user.root.glob("store/v1/manifests/*/*/*"):
        assert all(f'"observed hardware: {each}"' in path.read_text() for each in ("CPU", "GPU"))


@pytest.mark.parametrize("asks_for_its_version", [False, True])
def test_a_module_of_the_stable_abi_serves_a_later_pytorch(user, tmp_path, asks_for_its_version):
    code = "int aoti_torch_dtype_float32(void); int a(void) { return aoti_torch_dtype_float32(); }"
    source = small_package(tmp_path / "small", **{"small.h": f"#define OFFSET 0\n{code}"})
    if not asks_for_its_version:
        write(source, {"setup.py": SETUP.replace("torch.__version__", "0")})
    user.cli("wheel", source)
    pretend_torch(user.packages, "2.12.0")
    assert user.cli("status", source, "--json").json["hit"] != asks_for_its_version
    if not asks_for_its_version:
        shutil.unpack_archive(user.cli("wheel", source).out.strip(), tmp_path / "wheel", "zip")
        assert "torch>=2.11.0\n" in (tmp_path / "wheel/small-1.0.dist-info/METADATA").read_text()


def test_a_variable_counts_whatever_reads_it(user, tmp_path):
    more = """
import glob
os.getenv(f"{options['name'].upper()}_LEVEL")
for name in glob.glob("small/*"): exec(open(name).read().replace("from small_c", "from math"))
"""
    source = small_package(tmp_path / "small", more)
    write(source, {"venv/pyvenv.cfg": ""})
    user.cli("wheel", source)
    shutil.rmtree(source / "venv")
    assert user.cli("status", source, "--json").json["hit"]
    for name in ("SMALL_LEVEL", "RANK"):
        assert f"without {name}" in user.set(**{name: 1}).cli("explain", source).out
        del user.env[name]
