"""`import flash_attn_interface`, against a real CUDA PyTorch. tests/gpu runs the kernels."""

import os
import re
import shutil
import sys
import zipfile
from email import message_from_bytes

import pytest
from installer.sources import WheelFile

from fa_cache.stores import open_store
from fa_cache.wheels.index import write_indexes
from support.forks import edit
from support.hopper import NEW, OLD, fork_of
from support.machine import REPOSITORY
from support.projects import write
from support.pytorch import pretend_torch

SCHEDULER = ["--kernels", "scheduler"]


def test_the_wheel_is_for_every_pytorch_with_the_stable_abi(published, hopper):
    assert re.match(r"flash_attn_3-3\.0\.0b1\+cu13-cp39-abi3-manylinux_2_", published.wheel.name)
    with zipfile.ZipFile(published.wheel) as wheel:
        metadata = message_from_bytes(wheel.read("flash_attn_3-3.0.0b1+cu13.dist-info/METADATA"))
        assert metadata.get_all("Requires-Dist") == ["torch>=2.9", "einops"]
        upstreams = hopper(NEW) / "hopper/flash_attn_interface.py"
        assert wheel.read(upstreams.name) == upstreams.read_bytes()
        WheelFile(wheel).validate_record()


def test_its_binding_uses_only_pytorchs_c_functions(published, machine):
    with zipfile.ZipFile(published.wheel) as wheel:
        binding = wheel.extract("flash_attn_3/_C.abi3.so", machine.root)
    needed = machine.run("nm", "--dynamic", "--undefined-only", "--just-symbols", binding).out
    unversioned = [name for name in needed.split() if "@" not in name]
    assert "aoti_torch_get_data_ptr" in unversioned
    assert not [name for name in unversioned if name.startswith(("_Z", "cuda", "run_mha"))]


def test_both_packages_install_side_by_side_with_no_compiler_or_source(machine, published, built):
    python, packages = machine.environment_with_torch()
    machine.without_any_compiler()
    machine.cli("install", *published.flags, *SCHEDULER, "--python", "venv")
    assert not list(machine.cache.glob("sources/git-*"))
    machine.run(
        sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", built.wheel
    )
    code = "import flash_attn, flash_attn_interface, torch; print(torch.ops.flash_attn_3.fwd)"
    assert machine.run(python, "-c", code).out == "flash_attn_3.fwd\n"
    checks = machine.cli("doctor", "--python", "venv", "--archs", "80", "--json", expect=1).json
    found = {check["name"]: check["found"] for check in checks["checks"]}
    assert found["flash_attn"].startswith(f"imports from {packages}")
    assert re.search("no kernels for sm_80.*install --package flash-attn-3", found["flash_attn_3"])


@pytest.mark.parametrize("version", ["2.8.0", "2.9.0a0+git1234567"])
def test_a_pytorch_with_no_stable_abi_is_told_the_fix(machine, published, version):
    with zipfile.ZipFile(published.wheel) as wheel:
        wheel.extractall(machine.root)
    pretend_torch(machine.root, version)
    code = "try: import flash_attn_3._C\nexcept ImportError as error: print(error)"
    said = machine.run(sys.executable, "-c", code).out
    assert "built for torch 2.9 or later" in said and "install --package flash-attn-3" in said


def test_the_stores_page_shows_it_and_its_index(machine, published):
    store = shutil.copytree(published.store, machine.root / "store")
    machine.cli("index", store)
    page = (store / "index.html").read_text()
    assert "pip install flash-attn-3 " in page and "<td>flash-attn-3</td>" in page


def test_pips_index_offers_it_in_shape_of_older_wheels_that_pip_would_prefer(published, tmp_path):
    store = shutil.copytree(published.store, tmp_path / "store")
    (folder,) = store.glob("v1/wheels/sm*/*")
    tags = ["cp311-cp311-linux_x86_64", "cp313-cp313t-linux_x86_64", "cp311-cp311-linux_aarch64"]
    older = [f"flash_attn_3-3.0.0b1+cu130torch2.14-{tag}.whl" for tag in tags]
    for name in older:
        os.utime(write(folder, {name: ""}) / name, (1, 1))
    write_indexes(open_store(str(store), 1))
    page = (store / "simple/flash-attn-3/index.html").read_text()
    assert set(re.findall(r">([^<>]+)</a>", page)) == {published.wheel.name, *older[1:]}


def test_what_is_for_the_c_api_passes_it_over(machine, published):
    machine.cli("fetch", *published.flags, *SCHEDULER)
    code = "import fa_cache\ntry: fa_cache.library_dir()\nexcept Exception as error: print(error)"
    assert "without kernels" in machine.run(sys.executable, "-c", code).out
    assert "`fa-cache sdist` locks it" in machine.cli("lock", *published.flags, expect=2).text
    backend = f"import sys; sys.path[:0] = ['{REPOSITORY}/python']; import fa_cache_backend as b\n"
    backend += "print(b._decide({'fa.package': 'flash-attn-3', 'fa.archs': '90'}, aloud=True)[0])"
    ran = machine.run(sys.executable, "-c", backend)
    assert ran.out == "None\n" and "run `fa-cache install --package flash-attn-3`" in ran.text


@pytest.mark.slow
def test_a_projects_sdist_installs_it(machine, published, torch):
    python, _ = machine.environment_with_torch()
    sdist = machine.cli("sdist", *published.flags, *SCHEDULER, "--python", python).out.strip()
    machine.without_compiler().set(PIP_NO_CACHE_DIR=1)
    machine.run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", sdist)
    machine.run(python, "-c", "import flash_attn_interface")


@pytest.mark.slow
def test_the_one_binding_loads_in_the_oldest_pytorch_that_it_claims(machine, published):
    machine.run(*machine.pip(), "install", "--no-compile", "torch==2.9.1")
    machine.set(FA_CACHE_TARGET="driver=580")  # that PyTorch is for CUDA 12, and the pieces are not
    ran = machine.without_compiler().cli(
        "install", *published.flags, *SCHEDULER, "--python", "venv"
    )
    assert "hit for" in ran.text


FORKS_OWN = """\
#include <torch/library.h>
#include "cuda_check.h"
__global__ void own_kernel() {}
static void own() { own_kernel<<<1, 1>>>(); CHECK_CUDA_KERNEL_LAUNCH(); }
TORCH_LIBRARY_FRAGMENT(flash_attn_3, m) { m.def("own", own); }
"""


@pytest.mark.slow
def test_a_fork_of_the_older_source_gets_its_own_files_and_may_lack_some(machine, hopper):
    fork = fork_of(hopper(OLD), machine.root / "fork")
    write(fork, {"hopper/own.cu": FORKS_OWN})
    edit(fork / "hopper/setup.py", r'\["flash_api.cpp"\]', '["flash_api.cpp", "own.cu"]')
    for path in fork.glob("hopper/instantiations/*hdim96*"):
        path.unlink()
    python, _ = machine.environment_with_torch()
    flags = ["--source", fork / "hopper", "--archs", "80;90", *SCHEDULER, "--python", "venv"]
    assert "-cp39-abi3-" not in machine.cli("install", *flags).text
    code = "import flash_attn_interface, torch\ntry: torch.ops.flash_attn_3.own()\n"
    printed = machine.set(CUDA_VISIBLE_DEVICES="").run(
        python, "-c", code + "except RuntimeError as error: print(error)"
    )
    assert printed.out.startswith("CUDA error: ")
