"""A miss, beside the same compiles and links in a build folder that is configured already."""

from . import peers
from .scenes import DEMO, FA_CACHE
from .timing import race, report


def measure(scenes):
    scene = scenes.demo
    configure, build = peers.plain_build(scene)
    scripts = {
        "ours": f"{FA_CACHE} build {DEMO} --dir builder --out user",
        "the bare compile": build,
    }
    results = race(scripts, scene.folder, f"rm -rf out user builder/v1; {configure}", rounds=1)
    report("cold build of `demo`, with the source at hand", results)
