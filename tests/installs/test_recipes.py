"""The recipes of docs/installing.md, read from that page and run as they stand."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from fa_cache.conda.settings import channel_url
from support.machine import REPOSITORY, Machine, from_conda_forge, part
from support.programs import build_driver
from support.projects import append, commit, commit_copy_of_fa_cache, git, write
from support.pytorch import forwarding_wheel

pytestmark = pytest.mark.network

IMPORTS = "import flash_attn, flash_attn_2_cuda as c; assert c.fwd and c.__file__.endswith('.so')"
PROJECT = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.10"\n'


def recipe(heading, language="sh", number=0):
    """A block in that language below a heading."""
    page = (REPOSITORY / "docs/installing.md").read_text()
    below = page.partition(f"# {heading}\n")[2]
    return re.findall(rf"```{language}\n(.*?)```", below, re.DOTALL)[number]


def shell(machine, script, expect=0):
    return machine.run("bash", "-ec", script, expect=expect)


def programs(folder, **targets):
    """A folder for PATH that has just these programs."""
    folder.mkdir()
    for name, target in targets.items():
        (folder / name).symlink_to(target)
    return folder


@pytest.fixture(scope="session")
def uv_cache(shared):
    return shared("uv-cache", lambda _: None)


@pytest.fixture(scope="session")
def tool(shared, uv_cache):
    """The folder with `fa-cache`, installed as a tool by someone who builds for an H100."""

    def make(folder):
        commit_copy_of_fa_cache(folder / "clone")
        places = {"UV_TOOL_DIR": folder / "tools", "UV_TOOL_BIN_DIR": folder / "bin"}
        user = Machine(folder / "clone", **places, UV_CACHE_DIR=uv_cache, UV_PYTHON=sys.executable)
        shell(user.set(TORCH_CUDA_ARCH_LIST="9.0", FA_CACHE_MODE="require"), recipe("Installing"))

    return shared("tool", make) / "bin"


@pytest.fixture
def users(machines, tmp_path, uv_cache):
    """Makes machines with uv, Python and the system's programs, and no fa-cache."""
    python = Path(sys.executable).resolve()
    path = programs(tmp_path / "bin", uv=part("uv"), python3=python, python=python)
    wheels = forwarding_wheel(tmp_path / "wheels")

    def user(name):
        machine = machines(name, PATH=f"{path}:/usr/bin:/bin", PIP_FIND_LINKS=wheels)
        machine.set(UV_FIND_LINKS=wheels, UV_CACHE_DIR=uv_cache, UV_PYTHON_DOWNLOADS="never")
        return machine.set(FA_CACHE_DIR=tmp_path / f"{name}-cache", PIP_NO_CACHE_DIR=1)

    return user


@pytest.fixture
def author(users, tool, built, sources):
    """Has the tool, and settings for the store with the `demo` set and its binding."""
    machine = users("author")
    machine.set(PATH=f"{tool}:{machine.env['PATH']}", FA_CACHE_STORES=built.flags[-1])
    cached = Path(machine.env["FA_CACHE_DIR"], "sources")
    cached.mkdir(parents=True)
    (cached / sources("2.8.3").name).symlink_to(sources("2.8.3"))
    return machine.set(FA_CACHE_ARCHS=80, FA_CACHE_KERNELS="demo")


def clone(author, colleague):
    write(author.root, {".gitignore": ".pixi\n.venv\nvenv\ntmp\n"})
    git(author.root, "init")
    commit(author.root)
    colleague.temporary.rmdir()
    git(colleague.root, "clone", author.root, ".")
    colleague.temporary.mkdir()
    shutil.rmtree(author.root)
    return colleague.without_any_compiler()


def with_quick_pip(machine, folder="venv"):
    """Activates a new environment. Its `pip` is the tests' own, which is quicker than a copy."""
    machine.run(sys.executable, "-m", "venv", "--without-pip", folder)
    python = machine.root / folder / "bin/python"
    command = shlex.join([sys.executable, "-m", "pip", "--python", str(python)])
    write(python.parent, {"pip": f'#!/bin/sh\nexec {command} "$@"\n'})
    python.with_name("pip").chmod(0o755)
    machine.set(PIP_NO_COMPILE=0)  # which pip reads as the value of `compile`
    return machine.set(VIRTUAL_ENV=python.parents[1], PATH=f"{python.parent}:{machine.env['PATH']}")


def test_the_tool_comes_with_no_kernels_whatever_the_variables_say(tool):
    (package,) = tool.parent.glob("tools/fa-cache/lib/*/*/fa_cache")
    assert (package / "csrc").is_dir() and not (package / "lib").exists()


def test_the_tool_does_not_install_into_its_own_environment(author):
    said = author.run("fa-cache", "install", expect=1).text
    assert "no environment is active" in said and "activate one" in said


def test_a_virtual_environment(author):
    said = shell(author, recipe("A virtual environment") + "pip freeze\nfa-cache doctor").text
    assert f"installed flash_attn 2.8.3 for {author.root}/.venv/bin/python" in said
    assert re.search("flash.attn==2.8.3 ", said) and "ok flash_attn imports from" in said


@pytest.mark.parametrize(
    "is_plain",
    [True, pytest.param(False, marks=pytest.mark.slow)],
    ids=["plain", "own index, no isolation"],
)
def test_a_uv_project(author, users, is_plain):
    colleague, tables, script = users("colleague"), "", recipe("A uv project")
    if not is_plain:
        index = Path(author.env.pop("UV_FIND_LINKS"))
        del colleague.env["UV_FIND_LINKS"]
        (wheel,) = index.glob("*.whl")
        write(index, {"torch/index.html": f'<a href="../{wheel.name}">{wheel.name}</a>'})
        tables = f'[[tool.uv.index]]\nname = "own"\nurl = "{index.as_uri()}"\nexplicit = true\n'
        tables += '[tool.uv.sources]\ntorch = { index = "own" }\n'
        tables += '[tool.uv]\nno-build-isolation-package = ["flash-attn"]\n'
    write(author.root, {"pyproject.toml": PROJECT + tables})
    said = shell(author, script + "uv sync").text
    assert "fa-cache: hit for flash-attention 2.8.3, sm_80" in said  # which uv would hide
    assert list(author.root.glob(".venv/lib/*/*/flash_attn_2_cuda.libs/fa_kernels/*-sm80"))
    clone(author, colleague).run("uv", "sync", "--locked")
    colleague.run(".venv/bin/python", "-c", IMPORTS)
    assert list(Path(colleague.env["FA_CACHE_DIR"]).rglob("*.tar.zst"))


@pytest.mark.slow
@pytest.mark.parametrize("isolation", ["", "--no-build-isolation"])
def test_a_requirements_file(author, users, isolation):
    write(author.root, {"requirements.txt": "torch==2.14.1"})  # with no end of line
    shell(with_quick_pip(author), recipe("A requirements file"))
    append(author.root / "requirements.txt", "flash-attn")  # the index has 2.8.3.post2 for that
    colleague = with_quick_pip(clone(author, users("colleague")))
    shell(colleague, f"pip install {isolation} -r requirements.txt")
    colleague.run("python", "-c", f"{IMPORTS}; assert flash_attn.__version__ == '2.8.3'")


def test_pip_does_not_reuse_a_wheel_for_other_archs_even_with_no_isolation(author):
    del author.env["PIP_NO_CACHE_DIR"]
    with_quick_pip(author).set(PIP_CACHE_DIR=author.root / "pip-cache")
    write(author.root, {"requirements.txt": author.run("fa-cache", "sdist", "--for-pip").out})
    install = "pip install --no-deps --no-build-isolation --force-reinstall -r requirements.txt"
    shell(author, install)
    assert list(author.root.glob("venv/lib/*/*/flash_attn_2_cuda.libs/fa_kernels/*-sm80"))
    said = shell(author.set(FA_CACHE_ARCHS=90, FA_CACHE_MODE="require"), install, expect=1).text
    assert "miss for flash-attention 2.8.3, sm_90" in said


def test_an_on_demand_project_gets_its_kernels_with_no_fa_cache_installed(author, users, shared):
    author.set(FA_CACHE_KERNELS="on-demand")
    write(author.root, {"pyproject.toml": PROJECT})
    shell(author, recipe("A uv project"))
    colleague = clone(author, users("colleague"))
    shell(colleague, "! command -v fa-cache && uv sync --locked")
    (library,) = colleague.root.glob(".venv/lib/*/*/flash_attn_2_cuda.libs/libfa_kernels.so")
    call = "import ctypes, sys, flash_attn; from support import caller\n"
    call += "library = ctypes.PyDLL(sys.argv[1]); library.fa_last_error.restype = ctypes.c_char_p\n"
    call += "caller.call(library)"
    imports = f"{REPOSITORY}/tests:{REPOSITORY}/python"  # for the caller's structs
    colleague.set(
        LD_LIBRARY_PATH=shared("mock-driver", build_driver), MOCK_ARCH=80, PYTHONPATH=imports
    )
    printed = colleague.run(".venv/bin/python", "-c", call, library).out
    assert printed.startswith("launched") and '"status": 0' in printed


@pytest.mark.slow
def test_poetry_with_pytorch_from_an_explicit_source(author, users, serve, shared):
    def install_poetry(folder):
        Machine(folder).run(*Machine(folder).pip(), "install", "--no-compile", "poetry")

    poetry = programs(
        author.root.parent / "poetry", poetry=shared("poetry", install_poetry) / "venv/bin/poetry"
    )
    index = Path(author.env["UV_FIND_LINKS"])
    (wheel,) = index.glob("*.whl")
    write(index, {"torch/index.html": f'<a href="../{wheel.name}">{wheel.name}</a>'})
    tables = '[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\npython = "^3.10"\n'
    tables += 'torch = { version = "^2.6", source = "gpu" }\n[[tool.poetry.source]]\nname = "gpu"\n'
    write(
        author.root,
        {"pyproject.toml": f'{tables}url = "{serve(index).url}"\npriority = "explicit"\n'},
    )

    def with_poetry(machine):
        machine.set(PATH=f"{poetry}:{machine.env['PATH']}", POETRY_KEYRING_ENABLED="false")
        return machine.set(POETRY_CACHE_DIR=machine.temporary, POETRY_VIRTUALENVS_IN_PROJECT="true")

    shell(with_poetry(author), recipe("Poetry and pixi"))
    shell(with_poetry(colleague := clone(author, users("colleague"))), "poetry install")
    colleague.run(".venv/bin/python", "-c", IMPORTS)


@pytest.mark.slow
@pytest.mark.parametrize("isolation", ["", 'no-build-isolation = ["flash-attn"]'])
def test_pixi(author, users, shared, isolation):
    pixi = shared("pixi", lambda folder: from_conda_forge(folder / "env", "pixi")) / "env/bin/pixi"
    path = programs(author.root.parent / "pixi", pixi=pixi)
    manifest = f"""\
[workspace]
channels = ["{channel_url("conda-forge")}"]
platforms = ["linux-64"]
conda-pypi-map = {{}}
[dependencies]
python = "{sys.version_info.major}.{sys.version_info.minor}.*"
[pypi-options]
{isolation}
[pypi-dependencies]
torch = {{ path = "{next(Path(author.env["UV_FIND_LINKS"]).iterdir())}" }}
"""

    def with_pixi(machine):
        return machine.set(PATH=f"{path}:{machine.env['PATH']}", PIXI_CACHE_DIR=machine.temporary)

    write(author.root, {"pixi.toml": manifest})
    shell(with_pixi(author), recipe("Poetry and pixi", number=1))
    with_pixi(clone(author, users("colleague"))).run(
        "pixi", "run", "--locked", "python", "-c", IMPORTS
    )


def test_a_project_that_cannot_be_edited(author):
    write(author.root, {"requirements.txt": "torch\nflash-attn"})
    said = shell(with_quick_pip(author), recipe("A project that you cannot edit")).text
    assert "already satisfied: flash-attn" in said
    author.run("python", "-c", IMPORTS)


@pytest.mark.slow
def test_a_locked_uv_project_that_cannot_be_edited(author):
    metadata = '[[tool.uv.dependency-metadata]]\nname = "flash-attn"\nversion = "2.8.3"\n'
    needs = 'dependencies = ["torch==2.14.1", "flash-attn==2.8.3"]\n'
    write(author.root, {"pyproject.toml": PROJECT + needs + metadata})
    script = recipe("A project that you cannot edit", number=1)
    shell(author, f'uv lock\n{script}uv run --locked python -c "{IMPORTS}"')


def run_dockerfile(text, context, users, arguments, **env):
    """Gives each stage a folder and a new Python. A stage on a slim image has no compiler."""
    stages = {}
    for keyword, rest in (line.split(" ", 1) for line in text.splitlines() if line):
        if keyword == "FROM":
            stage = stages[rest.rpartition(" AS ")[2]] = users(f"stage{len(stages)}")
            if rest.endswith("-slim"):
                stage.set(PATH=programs(stage.root / "bin", bash=part("bash")))
            with_quick_pip(stage).set(**({} if rest.endswith("-slim") else env))
        elif keyword == "ARG":
            name, _, default = rest.partition("=")
            stage.set(**{name: arguments.get(name, default)})
        elif keyword == "COPY":
            origin, source, target = re.fullmatch(
                r"(?:--from=(\w+) )?/?(\S+) /(\S+)", rest
            ).groups()
            shutil.copytree(
                (stages[origin].root if origin else context) / source, stage.root / target
            )
        else:
            assert keyword == "RUN"
            shell(stage, rest.replace(" /", " ./"))
    return stage


@pytest.mark.slow
@pytest.mark.parametrize("has_store", [True, False])
def test_the_dockerfile(users, tmp_path, built, has_store):
    commit_copy_of_fa_cache(tmp_path / "fa-cache")
    env = {"FA_CACHE_STORES": built.flags[-1], "FA_CACHE_KERNELS": "demo"}
    if not has_store:
        env = {"FA_CACHE_PREBUILT": "", "CUDA_HOME": "", "CUDA_PATH": ""}
    arguments = {"ARCHS": "80"} if has_store else {}
    image = run_dockerfile(recipe("Docker", "dockerfile"), tmp_path, users, arguments, **env)
    shell(image, "! command -v c++ && ! command -v fa-cache")
    pieces = list(image.root.glob("venv/lib/*/*/flash_attn_2_cuda.libs/fa_kernels/*"))
    assert len(pieces) == (1 if has_store else 72)


@pytest.mark.slow
def test_conda(author, tmp_path):
    """A real environment of several GB, on a machine that claims a driver."""
    client = next(filter(None, map(shutil.which, ["micromamba", "mamba"])))
    author.set(MAMBA_ROOT_PREFIX=os.environ.get("FA_TEST_KEEP", tmp_path) / Path("conda"))
    author.set(CONDA_OVERRIDE_CUDA="13.0", FA_CACHE_TARGET="driver=580")
    name = Path(client).name
    start = f'eval "$({shlex.quote(client)} shell hook --shell bash)"\nconda() {{ {name} "$@"; }}\n'
    call = """python -c "
import torch, flash_attn
flash_attn.flash_attn_interface.flash_attn_gpu.fwd(*[torch.ones(1, 1, 1, 64)] * 3, None, None,
    0.0, 1.0, False, -1, -1, 0.0, False, None)" 2>&1 | tail -n 9"""
    said = shell(author, start + recipe("Conda") + "fa-cache doctor\n" + call).text
    assert "ok flash_attn imports from" in said
    assert "RuntimeError" in said and "incompatible function arguments" not in said
