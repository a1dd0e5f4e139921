"""The examples that use flash-attention. A hit compiles none of it."""

import shutil

import pytest

from support.machine import REPOSITORY
from support.pieces import without_loader

EXAMPLES = REPOSITORY / "examples"


@pytest.fixture
def user(sources, machine):
    (machine.cache / "sources").mkdir(parents=True)
    (machine.cache / "sources" / sources("2.8.3").name).symlink_to(sources("2.8.3"))
    return machine.set(FA_CACHE_ARCHS=80)


@pytest.fixture(params=["libraries", "cubins"])
def form(request, demo, library_store):
    """A store with kernels of that form, and how the names of their files end."""
    if request.param == "libraries":
        return library_store, [".so"]
    return demo.store, ["/plain.cubin", "/features.txt"]


def build_c_api(machine, folder):
    options = ["-GNinja", "-Werror=dev", f"-DFaCache_DIR={REPOSITORY}/cmake"]
    configured = machine.run("cmake", "-S", EXAMPLES / "c_api", "-B", folder, *options)
    return configured.text + machine.run("cmake", "--build", folder).text


def check_c_api_hits(machine, endings):
    said = build_c_api(machine, "build")
    assert "hit for" in said and "fa-cache: built" not in said

    # Installed, moved, and with the cache and the build folder gone, it must still load.
    machine.run("cmake", "--install", "build", "--prefix", "prefix")
    for folder in (machine.root / "build", machine.cache):
        shutil.rmtree(folder)
    prefix = (machine.root / "prefix").rename(machine.root / "moved")
    printed = machine.set(CUDA_VISIBLE_DEVICES="").run(prefix / "bin" / "attention").out
    assert "libfa_kernels is loaded" in printed
    for ending in endings:
        assert (prefix / f"lib/fa_kernels/fwd-hdim64-fp16-sm80{ending}").is_file()


def test_c_api_hits(user, form):
    store, endings = form
    check_c_api_hits(user.set(FA_CACHE_STORES=store), endings)


@pytest.mark.slow
def test_c_api_misses_and_then_hits(user, form):
    store, endings = form
    user.set(FA_CACHE_STORES=without_loader(store, user.root / "store"))
    said = build_c_api(user, "first")
    assert "miss for" in said and "fa-cache: built" in said
    shutil.rmtree(user.root / "first")
    check_c_api_hits(user, endings)


@pytest.mark.slow
def test_python_package(user, demo):
    """fa-cache is built from source as a build requirement, with an arch in the environment."""
    machine = user.set(FA_CACHE_STORES=demo.without_loader(user.root / "store"))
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
