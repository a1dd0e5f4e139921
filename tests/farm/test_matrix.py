"""Planning and running a matrix, and what plain pip then sees."""

import json
import os
import re
import shutil
import sys
from types import SimpleNamespace

import pytest

from fa_cache.farm import github, shards
from fa_cache.farm.matrix import Cell
from fa_cache.farm.plan import FarmPlan, KernelBuild
from fa_cache.pypi import pip_settings, places
from fa_cache.recipes import package_recipe
from support.machine import REPOSITORY, from_conda_forge, part, run
from support.pieces import session_in, without_loader
from support.projects import write
from support.pytorch import forwarding_wheel

MATRIX = """
python = [3.10, 3.13]
torch = ["2.9", "nightly"]
cuda = [12.8, 13.0]
archs = [80, 90]
exclude = [{ python = 3.10, torch = "nightly" }]
"""
PUBLISHED = {
    "cu128": ["2.9.0+cu128-cp310-cp310", "2.9.1+cu128-cp310-cp310", "2.9.1+cu128-cp313-cp313t"],
    "cu130": ["2.9.1+cu130-cp313-cp313", "2.10.0+cu130-cp310-cp310"],
    "nightly/cu130": [f"2.15.0.dev2026120{day}+cu130-cp313-cp313" for day in (1, 2)],
}


@pytest.fixture
def matrix(machine, serve, sources):
    """Runs `fa-cache matrix` on a file, against a torch index that lists wheels and has none."""
    for channel, names in PUBLISHED.items():
        files = [
            f"torch-{name}-manylinux_2_28_{m}.whl" for name in names for m in ("x86_64", "aarch64")
        ]
        page = "".join(f'<a href="/{file.replace("+", "%2B")}">{file}</a>' for file in files)
        write(machine.root, {f"whl/{channel}/torch/index.html": page})
    (machine.cache / "sources").mkdir(parents=True)
    (machine.cache / "sources" / sources("2.8.3").name).symlink_to(sources("2.8.3"))
    machine.set(
        FA_CACHE_TORCH_INDEX=serve(machine.root / "whl").url + "/{channel}",
        UV_PYTHON_DOWNLOADS="never",
    )

    def call(text, *flags, expect=0):
        write(machine.root, {"matrix.toml": text})
        return machine.cli("matrix", "matrix.toml", "--stores", "store", *flags, expect=expect)

    return call


def test_a_source_has_one_portable_wheel_which_the_oldest_cuda_builds_in_one_job(matrix):
    text = MATRIX.replace("3.13]", '3.13, "3.13t"]')
    plan = matrix(text, "--json").json
    assert [each["cell"] for each in plan["kernels"]] == ["2.8.3 cuda12.8"]
    jobs = matrix(text, "--github", "--json").json["wheels"]
    assert [(job["toolkit"], job["cell"].count("\n") + 1) for job in jobs] == [
        ("12.8", 3),
        ("12.8", 1),
    ]
    assert jobs[1]["cell"] == "2.8.3 cuda12.8 py3.13t torch2.9.1"


def test_each_cell_imports_the_one_wheel_and_gets_an_index(machine, matrix, built):
    """Two releases of PyTorch, which both lead to the real one."""
    store = shutil.copytree(built.flags[-1], machine.root / "store")
    abi = "cp{}{}".format(*sys.version_info)
    names = [f"torch-{v}+cu130-{abi}-{abi}-manylinux_2_17_x86_64.whl" for v in ("2.13.0", "2.14.1")]
    for name in names:
        forwarding_wheel(machine.root / "whl/cu130/torch", name)
    page = "".join(f'<a href="{name.replace("+", "%2B")}">{name}</a>' for name in names)
    write(machine.root, {"whl/cu130/torch/index.html": page})
    text = 'python = "{}.{}"\n'.format(*sys.version_info)
    text += 'torch = [2.13, 2.14]\ncuda = 13.0\narchs = 80\nkernels = "demo"'
    ran = matrix(text, "--run", "--out", "dist")
    assert ran.out == "2 cells done\n" and ran.err.count("hit for") == 1
    assert [path.name for path in store.glob("v1/wheels/*/*/*.whl")] == [built.wheel.name]
    assert matrix(text, "--run").out == "nothing to build\n"
    indexes = machine.cli("index", store, "--json").json["simple_indexes"]
    groups = [each.partition("/simple")[2] for each in indexes]
    assert groups == ["", "/cu130-torch2.13.0", "/cu130-torch2.14.1", "/sm80"]


def test_the_plan_has_what_pytorch_publishes_and_one_kernel_build_a_cuda(machine, matrix):
    machine.set(FA_CACHE_BINDING="native")
    plan = matrix(MATRIX, "--json").json
    assert plan["wheels"] == [
        "2.8.3 cuda12.8 py3.10 torch2.9.1",
        "2.8.3 cuda13.0 py3.13 torch2.9.1",
        "2.8.3 cuda13.0 py3.13 torch2.15.0.dev20261202",
    ]
    assert len(plan["dropped"]) == 3
    assert [(each["cell"], len(each["missing"])) for each in plan["kernels"]] == [
        ("2.8.3 cuda12.8", 73),
        ("2.8.3 cuda13.0", 73),
    ]
    brief = matrix(MATRIX).out
    assert re.match(r"to build: about .* of one core\n", brief)
    assert re.findall(r"(\w+) +3 cells", brief) == ["wheel", "dropped"]
    assert plan["wheels"][-1] in matrix(MATRIX, "--verbose").out


def test_github_gets_the_shards_that_the_store_lacks(machine, matrix, demo):
    demo.without_loader(machine.root / "store")
    text = 'cuda = [13.0]\nrocm = [6.4]\narchs = ["80", "gfx942"]\nkernels = "demo"'
    lines = matrix(text, "--github", "--shard-time", "1s").out.splitlines()
    jobs = {name: json.loads(value) for name, value in (line.split("=", 1) for line in lines)}
    request = package_recipe().request(session_in(machine.cache, archs="80", kernels="demo"))
    parts = [each[0].name for each in shards.split(request.pieces(request.facts()), 2)]
    assert [(job["archs"], job["shard"]) for job in jobs["shards"]] == [
        ("gfx942", "1/2"),
        ("gfx942", "2/2"),
        ("sm_80", f"{parts.index('loader') + 1}/2"),
    ]
    assert jobs["wheels"] == []


def test_a_failed_cell_stops_no_other_and_shows_in_the_summary_and_the_status(
    machine, matrix, demo, library_store
):
    without_loader(library_store, machine.root / "store")
    (machine.cache / "tmp" / "someone-elses").mkdir(parents=True)
    text = 'python = [3.13]\ntorch = [2.9, "nightly"]\ncuda = [13.0]\n'
    text += 'rocm = [99.0]\narchs = "80 gfx942"\nkernels = "demo"'
    results = matrix(text, "--run", "--json", expect=1).json["results"]
    assert [each["state"] for each in results] == ["done", "skipped", "failed", "failed"]
    assert [path.name for path in (machine.cache / "tmp").iterdir()] == ["someone-elses"]
    machine.cli("fetch", *demo.flags, "--stores", "store", "--dir", "other")
    assert matrix(text, "--run", expect=1).out.startswith("1 cell skipped, 2 cells failed\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pythons = [3.12]", "did you mean python?"),
        ("cuda = [13.0]\npython = [3.12]", "python together with torch"),
        ("cuda = [13.0]", "no arch for it"),
        ('platform = "windows"', "choose from linux-x86_64, linux-aarch64, windows-x86_64"),
        (
            'platform = "windows-x86_64"\ncuda = 13.0\narchs = 80\nkernels = "on-demand"',
            "cannot be",
        ),
        ("cuda = [13]\narchs = 80", "`cuda` in matrix.toml cannot be '13'"),
        ("cuda = [13.0]\narchs = 80\n[[exclude]]\ntorh = 2.9", "did you mean torch?"),
    ],
)
def test_a_mistake_in_the_file_is_named(matrix, text, message):
    assert message in matrix(text, expect=2).text


@pytest.mark.slow
def test_two_pythons_by_two_torches_import_one_wheel_from_one_kernel_build(machine):
    """With real PyTorch builds, about 8 GB, from the package index, whose CUDA is 13.0."""
    pip = pip_settings.read()
    mirrors = [each.url for each in pip.places if not each.is_flat]
    index = mirrors[0] if pip.excludes_public else places.PUBLIC
    text = (
        'python = [3.11, 3.12]\ntorch = [2.13, 2.14]\ncuda = [13.0]\narchs = 80\nkernels = "demo"'
    )
    command = ["matrix", write(machine.root, {"m.toml": text}) / "m.toml", "--run", "--out", "dist"]
    machine.set(FA_CACHE_STORES="store", FA_CACHE_TORCH_INDEX=index, UV_PYTHON_DOWNLOADS="never")
    for version in ("3.11", "3.12"):  # uv would go to GitHub for one that is not on PATH
        folder = machine.root / f"python{version}"
        from_conda_forge(folder, f"python={version}")
        machine.set(PATH=f"{machine.env['PATH']}:{folder}/bin")
    said = machine.cli(*command).err
    assert (said.count("built fwd-"), said.count("built binding")) == (1, 1)
    assert len(list(machine.root.glob("dist/*.whl"))) == 1
    shutil.rmtree(machine.cache)
    assert machine.cli(*command).out == "nothing to build\n"


@pytest.mark.tools
def test_the_workflows_pass_actionlint():
    workflows = sorted(REPOSITORY.glob(".github/workflows/*.yml"))
    assert workflows
    run(part("actionlint"), *workflows, cwd=REPOSITORY, env=os.environ)


def test_github_is_given_no_more_jobs_than_it_takes(sources, tmp_path):
    session = session_in(tmp_path, archs="80 90 100 120", source=sources("2.8.3"))
    request = package_recipe().request(session)
    pieces = request.pieces(request.facts())
    builds = [KernelBuild(Cell(source, "cuda", "13.0"), pieces, pieces) for source in "abc"]
    wheels = [Cell("a", "cuda", c, "3.13", f"2.{n}") for c in ("12.8", "13.0") for n in range(200)]
    matrix = SimpleNamespace(archs={"cuda": request.archs}, kernels="", package_under=lambda _: "")
    jobs = github.jobs_for(FarmPlan(builds, wheels), matrix, session.settings, core_seconds=60)
    assert 128 < len(jobs["shards"]) <= 256 and len(jobs["wheels"]) == 200
    named = [(name, job["toolkit"]) for job in jobs["wheels"] for name in job["cell"].split("\n")]
    assert named == [(cell.name, cell.toolkit) for cell in wheels]


def test_the_workflows_use_no_runner_that_is_about_to_be_retired():
    texts = [path.read_text() for path in REPOSITORY.glob(".github/workflows/*.yml")]
    assert set(re.findall(r"ubuntu-([\d.]+)", "".join(texts))) == {"24.04"}
