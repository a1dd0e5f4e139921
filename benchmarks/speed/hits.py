"""Hits: from a store, from the local cache, in a folder that is configured, and under pip."""

import shlex
import sys
from pathlib import Path

from . import peers
from .links import LOOPBACK, SLOW
from .scenes import CONFIGURE, HIT
from .timing import race, report, sh

REPOSITORY = Path(__file__).resolve().parents[2]


def _remote(scene, link, others, rounds):
    ours = f"{HIT} -DFA_CACHE_STORES={scene.server.urls[link]}"
    scripts = {"ours": ours, "the floor": peers.floor(scene, link), **others}
    results = race(scripts, scene.folder, rounds=rounds)
    report(f"remote hit, {link}: {scene}", results, f"{results['ours'].megabytes:.0f} MB")


def _beside_the_downloaders(scene, slow_rounds, with_conda_package=False):
    with peers.conan(scene) as conan:
        for link, rounds in ((LOOPBACK, 7), (SLOW, slow_rounds)):
            others = {"Paddle's method": peers.paddle(scene, link), "Conan 2": conan[link]}
            if with_conda_package:
                others = {"the conda package": peers.conda_package(scene, link), **others}
            _remote(scene, link, others, rounds)


def _local(scene, others):
    sh(f"rm -rf out user; {HIT} -DFA_CACHE_STORES=$PWD/www", scene.folder)
    scripts = {"ours": HIT, "`cp -r`": "cp -r fa_libs out", **others}
    report("local hit, fresh build folder", race(scripts, scene.folder, "rm -rf out"))


def _local_beside_another_folder(scene):
    sh(f"rm -rf out; {HIT}; mv out other", scene.folder)
    results = race({"ours": HIT, "`cp -r`": "cp -r fa_libs out"}, scene.folder, "rm -rf out")
    report("the same while another build folder has the piece", results)
    sh("rm -rf other", scene.folder)


def _configure_again(scene):
    ours = f"{HIT} -DFA_CACHE_STORES={scene.server.urls[LOOPBACK]}"
    scripts = {"ours": ours, "no call of the module": f"{CONFIGURE} -B plain"}
    sh("; ".join(["rm -rf out", *scripts.values()]), scene.folder)
    scene.server.requests.clear()
    results = race(scripts, scene.folder, "true", rounds=11)
    report("configuring again", results, f"{len(scene.server.requests)} requests")


def demo(scenes):
    _beside_the_downloaders(scenes.demo, slow_rounds=5)
    with peers.compiler_caches(scenes.demo) as caches:
        _local(scenes.demo, caches)
    _configure_again(scenes.demo)


def kernels(scenes):
    scene = scenes.kernels
    _beside_the_downloaders(scene, slow_rounds=1, with_conda_package=True)
    _local(scene, {})
    _local_beside_another_folder(scene)


def large(scenes):
    scene = scenes.large
    _remote(scene, LOOPBACK, {}, rounds=3)
    _remote(scene, SLOW, {}, rounds=1)
    _local(scene, {})
    _local_beside_another_folder(scene)


def pip(scenes):
    """The tool's own dependencies are the same on both sides, and are left out."""
    scene = scenes.demo
    pip = f"{shlex.quote(sys.executable)} -m pip --python out/bin/python"
    install = f"{pip} install --no-deps {shlex.quote(str(REPOSITORY))} -C fa.dir=$PWD/user"
    hit = f"-C fa.archs=80 -C fa.kernels=demo -C fa.stores={scene.server.urls[LOOPBACK]}"
    scripts = {
        "ours": f"{install} {hit} -C fa.mode=require",
        "`kernels=none`": f"{install} -C fa.kernels=none",
    }
    before = f"rm -rf out user; {shlex.quote(sys.executable)} -m venv --without-pip out"
    report("`pip install .`, remote hit", race(scripts, scene.folder, before))
