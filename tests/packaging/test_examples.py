"""Each example is built twice: a miss, and then a hit that compiles none of the cached project."""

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


def build_twice(machine, source, *options):
    said = []
    for folder in ("first", "second"):
        configured = machine.run(
            "cmake", "-S", source, "-B", folder, "-GNinja", "-Werror=dev", *options
        )
        said.append(configured.text + machine.run("cmake", "--build", folder).text)
    assert "miss for" in said[0] and "fa-cache: built" in said[0]
    assert "hit for" in said[1] and "fa-cache: built" not in said[1]

    # Installed, moved, and with the cache and the build folders gone, it must still load.
    machine.run("cmake", "--install", "second", "--prefix", "prefix")
    for folder in ("first", "second", machine.cache):
        shutil.rmtree(machine.root / folder)
    return (machine.root / "prefix").rename(machine.root / "moved")


@pytest.mark.parametrize("form", ["libraries", pytest.param("cubins", marks=pytest.mark.slow)])
def test_c_api(kernels_only, library_store, form):
    kernels = ["/plain.cubin", "/features.txt"]
    if form == "libraries":  # whose loader is quicker to compile
        kernels_only.set(FA_CACHE_STORES=without_loader(library_store, kernels_only.root / form))
        kernels = [".so"]
    prefix = build_twice(kernels_only, EXAMPLES / "c_api", f"-DFaCache_DIR={REPOSITORY}/cmake")
    printed = kernels_only.set(CUDA_VISIBLE_DEVICES="").run(prefix / "bin" / "attention").out
    assert "libfa_kernels is loaded" in printed
    for ending in kernels:
        assert (prefix / f"lib/fa_kernels/fwd-hdim64-fp16-sm80{ending}").is_file()


@pytest.mark.slow
def test_python_package(kernels_only, library_store):
    """fa-cache is built from source as a build requirement, with an arch in the environment."""
    libraries = without_loader(library_store, kernels_only.root / "libraries")
    machine = kernels_only.set(FA_CACHE_STORES=libraries)  # whose loader is quicker to compile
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
