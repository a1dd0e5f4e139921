"""The example of a framework whose fork is built the way Paddle's is."""

import shutil
import subprocess
from types import SimpleNamespace

import pytest

from fa_cache.artifact import binary
from fa_cache.util import files
from support.machine import REPOSITORY, Machine
from support.processes import kill_with_children
from support.projects import commit_copy_of_fa_cache, git

pytestmark = pytest.mark.nvcc

ARCHS = "-DFA_CACHE_ARCHS=75;80;90"
HELD = {
    "lib/libflashattn.so": {"sm_80", "sm_90"},
    "lib/libflashattnv3.so": {"sm_90a"},
    "lib/libflashmaskv2.so": {"sm_90a"},
}


def state(folder):
    return {name: (folder / name).lstat().st_mtime_ns for name in files.walk(folder)}


def configure(machine, source, *options):
    return machine.run(
        "cmake", "-S", source, "-B", "build", "-GNinja", "-Werror=dev", *options
    ).text


def interrupt_after_one_kernel(machine):
    """Kills a build once Ninja has recorded a kernel file, and returns that file's name."""
    options = {"env": machine.env, "cwd": machine.root, "text": True, "stderr": subprocess.STDOUT}
    with subprocess.Popen(
        ["cmake", "--build", "build"], stdout=subprocess.PIPE, **options
    ) as build:
        lines = (line.split()[-1] for line in build.stdout if line.startswith("fa-cache: ["))
        finished = next(name for name in lines if name.endswith("_sm80.cu"))
        next(lines)
        kill_with_children(build)
    return finished


@pytest.fixture(scope="session")
def first(shared):
    """The first machine: its fork's submodule is not initialised, and its build is interrupted."""

    def make(folder):
        machine = Machine(folder, VENDOR_FROM=commit_copy_of_fa_cache(folder / "fa-cache"))
        machine.run(REPOSITORY / "examples/framework/set_up.sh", "work")
        repositories = (
            folder / "work/framework/.git",
            folder / "work/framework/third_party/flashattn",
        )
        before = list(map(state, repositories))
        said = {"configure": configure(machine, "work/framework", ARCHS, "-DFORK_JOBS=1")}
        said["finished"] = interrupt_after_one_kernel(machine)
        configure(machine, "work/framework", "-DFORK_JOBS=2")
        said["resume"] = machine.run("cmake", "--build", "build").text
        said["second"] = machine.run("cmake", "--build", "build").text
        machine.set(FA_CACHE_STORES=folder / "store").cli("publish", "--to", "paddle+bucket")
        configure(machine, "work/framework")
        said["publish"] = machine.run("cmake", "--build", "build", "-t", "fa_cache_publish").text
        assert list(map(state, repositories)) == before
        for name, text in said.items():
            (folder / f"{name}.txt").write_text(text)

    folder = shared("framework", make)
    return SimpleNamespace(root=folder, **{p.stem: p.read_text() for p in folder.glob("*.txt")})


def test_it_resumes_then_rests_and_publishes_with_no_compile(first):
    assert "miss for flashattn" in first.configure
    assert "fa-cache: built" in first.resume and first.finished not in first.resume
    assert first.second.endswith("builds ninja: no work to do.")
    assert "1 sent" in first.publish and "fa-cache: [" not in first.publish
    assert binary.inspect(first.root / "build/fa-cache/flashattn/install").archs == HELD


def clone(machine, first, *, is_recursive):
    git(machine.root, "clone", "--quiet", first.root / "work/framework", "clone")
    update = ["submodule", "update", "--quiet", "--init", *["--recursive"] * is_recursive]
    git(machine.root / "clone", *update)


@pytest.mark.parametrize("is_recursive", [True, False], ids=["submodules", "no submodules"])
@pytest.mark.parametrize("store", ["{}/store", "paddle+{}/bucket"], ids=["ours", "Paddle's"])
def test_a_fresh_clone_hits(machine, first, store, is_recursive):
    clone(machine, first, is_recursive=is_recursive)
    if not store.startswith("paddle+"):  # whose headers come from configuring the fork
        machine.without_compiler()
    machine.set(FA_CACHE_STORES=store.format(first.root), FA_CACHE_MODE="require")
    assert "hit for flashattn" in configure(machine, "clone", ARCHS, "-DCMAKE_BUILD_TYPE=Debug")
    machine.run("cmake", "--build", "build")
    assert binary.inspect(machine.root / "build/fa-cache/flashattn/install").archs == HELD

    # Installed, moved, and with the cache and the build folder gone, it must still load.
    machine.run("cmake", "--install", "build", "--prefix", "prefix")
    for folder in ("build", machine.cache):
        shutil.rmtree(machine.root / folder)
    moved = (machine.root / "prefix").rename(machine.root / "moved")
    assert machine.run(moved / "bin/framework").out == "the fork was built for 75-80-90\n"


def test_only_the_same_list_of_archs_hits_with_or_without_a_lock(machine, first):
    clone(machine, first, is_recursive=False)
    machine.set(FA_CACHE_STORES=first.root / "store")
    assert "hit for" in configure(machine, "clone", "-DFA_CACHE_ARCHS=90;80;75")
    machine.cli("lock", "--request", "build/fa-cache/flashattn", "--out", "clone/a.lock")
    lists = machine.root / "clone/CMakeLists.txt"
    lists.write_text(lists.read_text().replace("  LIBRARIES", "  LOCK_FILE a.lock LIBRARIES"))
    assert (
        "clone/a.lock" in (said := configure(machine, "clone", ARCHS)) and "not using" not in said
    )
    said = configure(machine, "clone", "-DFA_CACHE_ARCHS=80;90")
    assert "only together" in said and "for sm_75, sm_80, sm_90 and not for sm_80, sm_90" in said
