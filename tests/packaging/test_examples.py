"""The examples that use flash-attention. A hit compiles none of it."""

import shutil

import pytest

from support.machine import REPOSITORY
from support.pieces import without_loader

EXAMPLES = REPOSITORY / "examples"


@pytest.fixture
def kernels_only(demo, sources, machine):
    """A store without the loader: a real miss that compiles in seconds."""
    (machine.cache / "sources").mkdir(parents=True)
    (machine.cache / "sources" / sources("2.8.3").name).symlink_to(sources("2.8.3"))
    return machine.set(
        FA_CACHE_ARCHS=80, FA_CACHE_STORES=demo.without_loader(machine.root / "store")
    )


def build_c_api(machine, folder):
    options = ["-GNinja", "-Werror=dev", f"-DFaCache_DIR={REPOSITORY}/cmake"]
    configured = machine.run("cmake", "-S", EXAMPLES / "c_api", "-B", folder, *options)
    return configured.text + machine.run("cmake", "--build", folder).text


@pytest.mark.parametrize("misses", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("form", ["libraries", "cubins"])
def test_c_api(kernels_only, demo, library_store, form, misses):
    machine, store, kernels = kernels_only, demo.store, ["/plain.cubin", "/features.txt"]
    if form == "libraries":
        store, kernels = library_store, [".so"]
    machine.set(FA_CACHE_STORES=without_loader(store, machine.root / form) if misses else store)
    if misses:
        said = build_c_api(machine, "first")
        assert "miss for" in said and "fa-cache: built" in said
        shutil.rmtree(machine.root / "first")
    said = build_c_api(machine, "second")
    assert "hit for" in said and "fa-cache: built" not in said

    # Installed, moved, and with the cache and the build folder gone, it must still load.
    machine.run("cmake", "--install", "second", "--prefix", "prefix")
    for folder in (machine.root / "second", machine.cache):
        shutil.rmtree(folder)
    prefix = (machine.root / "prefix").rename(machine.root / "moved")
    printed = machine.set(CUDA_VISIBLE_DEVICES="").run(prefix / "bin" / "attention").out
    assert "libfa_kernels is loaded" in printed
    for ending in kernels:
        assert (prefix / f"lib/fa_kernels/fwd-hdim64-fp16-sm80{ending}").is_file()


@pytest.mark.slow
def test_python_package(kernels_only):
    """fa-cache is built from source as a build requirement, with an arch in the environment."""
    machine = kernels_only
    package = shutil.copytree(EXAMPLES / "python_package", machine.root / "package")
    project = package / "pyproject.toml"
    project.write_text(
        project.read_text().replace('"fa-cache"]', f'"fa-cache @ file://{REPOSITORY}"]')
    )
    install = [*machine.pip(), "install", "-v", package]
    said = machine.run(*install).text
    assert said.count("miss for flash-attention") == 1 and "1 of 2 pieces cached" in said
    said = machine.run(*install, "--force-reinstall").text
    assert "hit for flash-attention" in said and "fa-cache: built" not in said
    shutil.rmtree(machine.cache)
    code = "import attention_app; print(attention_app.check_shape(8, 3, 64))"
    assert "heads_k must divide" in machine.run("venv/bin/python", "-c", code).out
