"""What is read from the text of a package's scripts."""

import pytest

from fa_cache.recipes.python_package import scripts
from fa_cache.recipes.python_package.description import is_only_described_by
from fa_cache.recipes.watched.tools import version_of
from fa_cache.target.host import this_host
from fa_cache.target.toolchain import Toolchain
from support.projects import write

READ = "with open('README.md') as file:\n    text = file.read()\n"
FETCH = "def fetch():\n    'Reads README.md.'\n    return open('README.md').read()\n"


@pytest.mark.parametrize(
    ("name", "text", "is_only_that"),
    [
        ("setup.py", "setup(long_description=(here / 'README.md').read_text())", True),
        ("setup.py", f"{READ}setup(long_description=text)", True),
        ("setup.py", f"{FETCH}setup(long_description=fetch())", True),
        ("setup.py", f"{READ}warn('See README.md')\nsetup(long_description=text)", True),
        ("pyproject.toml", "readme = 'README.md'", True),
        ("setup.cfg", "long_description = file: README.md", True),
        ("setup.py", f"{READ}setup(long_description=text, version=text[:3])", False),
        ("setup.py", f"{READ}first = text[0]\nif first: a()\nsetup(long_description=text)", False),
        ("setup.py", f"{FETCH}flags.append(fetch())\nsetup(long_description=fetch())", False),
        ("setup.py", "setup(long_description=open(glob('READ*')[0]).read())", False),
        ("helper.py", READ, False),
        ("pyproject.toml", "readme = 'README.md'\n[tool.hatch.version]\npath = 'README.md'", False),
    ],
)
def test_a_readme_is_left_out_only_if_it_is_just_the_description(
    tmp_path, name, text, is_only_that
):
    script = write(tmp_path, {name: text}) / name
    assert is_only_described_by("README.md", [script]) == is_only_that


@pytest.mark.parametrize(
    ("text", "asked"),
    [
        ("'avx2' in open('/proc/cpuinfo').read()", {"CPU"}),
        ("from torch.cuda import get_device_capability", {"GPU"}),
        ("os.path.exists('/dev/nvidia0')", {"GPU"}),
        ("from torch.utils.cpp_extension import CUDA_HOME", set()),
    ],
)
def test_a_question_about_the_hardware_is_seen(text, asked):
    assert scripts.hardware(text) == asked


def test_a_backends_variables_count_only_where_it_is_used():
    assert "HATCH_BUILD_*" in scripts.variables('build-backend = "hatchling.build"')
    assert "HATCH_BUILD_*" not in scripts.variables("import setuptools")


def test_nvccs_version_is_that_of_the_one_which_pytorch_would_take(nvcc):
    toolchain, host = Toolchain(), this_host()
    installed = version_of("CUDA", toolchain, host)
    assert version_of("CUDA", toolchain, host, int(installed.partition(".")[0])) == installed
    assert version_of("CUDA", toolchain, host, 9) == ""


def test_a_compilers_version_counts_only_if_a_script_names_it():
    asked = ["nvcc", "c++", "x86_64-linux-gnu-g++", "ninja", "cmake"]
    assert scripts.tools_that_count(asked, "-std=c++17 nvcc -V") == {"nvcc", "cmake"}
    assert scripts.tools_that_count(asked, "g++ --version") == {*asked} - {"nvcc", "ninja"}
