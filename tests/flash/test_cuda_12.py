"""For a driver below 580, a machine with only CUDA 13 downloads CUDA 12 and compiles with that."""

import platform

import pytest

from fa_cache.artifact import cubin
from fa_cache.compile.pinned_files import bundled
from fa_cache.config import pins
from support.channels import OLD
from support.projects import Parent, tiny_call


@pytest.fixture
def toolkit(old_install):
    (folder,) = old_install.user.cache.glob("sources/toolkit-*[0-9]")
    return folder


def test_an_install_for_driver_550_needs_no_other_step(old_install, toolkit):
    """The mock driver is 580, so it is `target` that the first call goes by."""
    status, _, (launched,) = old_install.call
    assert status == 0 and "flash_fwd_kernel" in launched
    assert "warning" not in old_install.install + old_install.said
    assert toolkit.name.startswith("toolkit-cuda-12.9-")
    assert old_install.user.cli("list", "-v").out.count("cuda 12.9") == 1


def test_and_what_it_compiled_serves_that_driver_with_no_compiler(old_install, machine):
    flags = ["--source", OLD, "--target=driver=550", "--kernels=used", "--archs=80"]
    old_install.user.cli("fetch", *flags, "--out", machine.root / "out")
    (path,) = machine.root.glob("out/lib/fa_kernels/*/*.cubin")
    assert {each.cuda for each in cubin.kernels_in(path.read_bytes()).values()} == {(12, 9)}


def test_that_toolkit_links_a_library_too(toolkit, machine, tiny):
    machine.set(CUDACXX=toolkit / "bin/nvcc", FA_CACHE_TARGET="driver=550")
    assert Parent(machine, tiny_call(tiny, "")).make() == 42


def test_and_compiles_beside_the_declarations_of_a_new_glibc(toolkit, machine):
    """They come after CUDA's own, as they would in math.h."""
    pairs = (("double", ""), ("float", "f"))
    names = [(kind, name + end) for name in ("sinpi", "cospi", "rsqrt") for kind, end in pairs]
    code = "".join(f'extern "C" {kind} {name}({kind}) noexcept(true);\n' for kind, name in names)
    (machine.root / "a.cu").write_text(code + "__global__ void f(float *x) { *x = rsqrtf(*x); }")
    machine.run(toolkit / "bin/nvcc", "-c", "-arch=sm_80", "a.cu")


def test_a_bundle_for_that_driver_has_that_toolkit(old_install, machine):
    flags = ["--source", OLD, "--target=driver=550", "--kernels=on-demand", "--archs=80"]
    machine.cli("bundle", "bundle", *flags, "--stores", old_install.store)
    (pin,) = (each for each in pins.nvccs(platform.machine()) if each.cuda == "12.9")
    assert all(bundled(each, [machine.root / "bundle"]) for each in pin.files)
    assert not list(machine.root.glob("bundle/files/nvidia*"))


@pytest.mark.parametrize(
    ("behave", "why"),
    [(lambda h, _: h.reply(404), "is missing"), (lambda h, _: h.serve(b"x"), "wrong SHA-256")],
)
def test_a_mirror_that_lacks_it_is_named(machine, sources, serve, behave, why):
    mirror = serve(machine.root)
    mirror.behave = behave
    flags = ["--source", sources("2.8.3"), "--target=driver=550", "--kernels=demo", "--archs=80"]
    said = machine.set(CONDA_CHANNEL_ALIAS=mirror.url).cli("build", *flags, expect=1).text
    assert why in said and "~/.condarc" in said and not list(machine.cache.glob("sources/*[0-9]"))
