"""nvcc beside glibc 2.42 or newer, in a chroot of Debian forky. These need root, on Debian."""

import re

import pytest

from fa_cache.target.toolkit import choose_toolkit
from support.machine import REPOSITORY, part, run

pytestmark = pytest.mark.slow

DEMO = "--archs 80 --kernels demo --source /source"
# g++ 15 is the newest that CUDA 13 accepts.
SET_UP = """
mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' | grep -m1 '/debian/$')}
debootstrap --variant=minbase forky "$1" "$mirror" sid
cp /etc/hosts /etc/resolv.conf "$1/etc/"
chroot "$1" apt-get install -qq --no-install-recommends g++-15 git python3-venv ca-certificates
for name in gcc:gcc cc:gcc g++:g++ c++:g++; do ln -s "${name#*:}-15" "$1/usr/bin/${name%:*}"; done
"""
# The mounts vanish with the process. Only /work can be written to.
ENTER = """
root=$1 repository=$2 source=$3 cuda=$4 work=$5 command=$6
mkdir -p "$root"/{fa-cache,source,cuda,work}
mount --bind -o ro "$repository" "$root/fa-cache"
mount --bind -o ro "$source" "$root/source"
mount --bind -o ro "$cuda" "$root/cuda"
mount --bind "$work" "$root/work"
for shared in /dev /proc /etc/ssl/certs; do mount --rbind $shared "$root$shared"; done
exec chroot "$root" env --chdir=/work -u CUDA_HOME -u CUDA_PATH -u TMPDIR \\
  FA_CACHE_DIR=/work/cache PATH=/venv/bin:/usr/bin PYTHONPATH=/fa-cache/python bash -euc "$command"
"""


@pytest.fixture
def forky(shared, sources, tmp_path):
    """Runs a shell command there. This machine's CUDA is at /cuda, where nothing looks for it."""
    cuda = choose_toolkit("cuda", ())
    assert cuda.version < (13, 2), "these tests need a CUDA that is too old for the new glibc"

    def inside(root, command, expect=0):
        folders = [root, REPOSITORY, sources("2.8.3"), cuda.root, tmp_path]
        return run(
            "unshare", "--mount", "bash", "-euc", ENTER, "-", *folders, command, expect=expect
        )

    def make(root):
        part("debootstrap")
        run("bash", "-euc", SET_UP, "-", root)
        requirements = "/fa-cache/cmake/detail/requirements.txt"
        inside(root, f"python3 -m venv /venv; /venv/bin/pip install -r {requirements}")

    root = shared("forky", make)
    return lambda command, expect=0: inside(root, command, expect).text


@pytest.mark.parametrize("setting", ["CUDACXX=/cuda/bin/nvcc", "FA_CACHE_DOWNLOAD_TOOLKIT=false"])
def test_an_old_nvcc_that_cannot_be_replaced_is_refused_at_once(forky, setting):
    said = forky(f"CUDA_HOME=/cuda {setting} python -m fa_cache build {DEMO}", expect=1)
    assert "cannot compile with the headers of glibc 2.4" in said and "compiling" not in said


def test_an_old_nvcc_with_a_patched_header_is_used(forky, tmp_path):
    """Even when an unpatched one comes first."""
    forky(
        "cp -a /cuda patched; cd patched/include/crt;"
        r"sed -i -E 's/(rsqrtf?\(\w+ [ax]\))(\)?;)/\1 noexcept(true)\2/' math_functions.h*"
    )
    settings = "CUDA_HOME=/cuda CUDA_PATH=/work/patched"
    said = forky(f"{settings} python -m fa_cache build {DEMO} --time-limit 25s || true")
    assert "NVIDIA's" not in said and "stopped at the time limit" in said
    (cache,) = tmp_path.glob("cache/builds/*/build/CMakeCache.txt")
    assert "/work/patched/bin/nvcc" in cache.read_text()


def test_an_old_nvcc_is_replaced_by_a_download_that_builds_the_demo(forky):
    said = forky(f"CUDA_HOME=/cuda python -m fa_cache build {DEMO}")
    assert "NVIDIA's CUDA 13.2 compiler" in said and "built fwd-hdim64-fp16" in said
    assert "hit for" in forky(f"CUDA_HOME=/cuda python -m fa_cache fetch {DEMO}")
    listed = forky("python -m fa_cache list")
    assert "cuda 13.2" in listed

    # The tiny library foresees exactly what the real loader needs.
    minor = int(re.search(r"glibc 2\.(\d+)", listed)[1])
    said = forky(f"python -m fa_cache build {DEMO} --target glibc=2.{minor - 1}", expect=1)
    assert f"would be of no use here: it needs glibc 2.{minor} " in said
