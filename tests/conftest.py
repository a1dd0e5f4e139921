import os
import shutil
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from filelock import FileLock
from hypothesis import settings

from fa_cache.pytorch.environment import find_environment, probe
from fa_cache.recipes.flash_attention.releases import open_source
from fa_cache.target.archs import VARIABLES
from fa_cache.target.environment import FLAGS, OPTIONS
from fa_cache.util import terminal
from support.cluster import running_cluster
from support.hopper import vendored
from support.machine import REPOSITORY, Machine, part
from support.pieces import without_loader
from support.projects import HOST_ONLY, Parent, tiny_call, tiny_repository
from support.registry import running_registry
from support.release import DEMO, LATEST, RELEASES, used_release
from support.servers import WebServer, running_minio

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")
terminal.show_log()
CLOUDS = ("AWS_", "AZURE_", "GOOGLE_", "HF_", "FSSPEC_", "GITHUB_")  # their variables' starts

# A test gets the mark if it uses one of these fixtures, even through another, or is in a folder of
# that name. Other tests are marked by hand. pyproject.toml says what each mark means.
MARKS_OF_FIXTURES = {
    "nvcc": {"nvcc", "cuda_store", "demo", "old_install", "library_store", "native", "release"},
    "torch": {"torch", "built", "library_store", "native", "release"},
    "network": {"sources", "hopper", "demo", "imported", "library_store", "native", "release"},
    "tools": {"minio", "registry", "guarded_registry", "demo"},
    "integration": {"shared", "cluster", "each_fault"},
}
NEEDS = {"nvcc", "torch", "network", "tools", "namespaces"}


def pytest_addoption(parser):
    about = "only short tests that need nothing but Python, git and a C++ compiler"
    parser.addoption("--quick", action="store_true", help=about)


def _is_quick(item):
    marks = {mark.name for mark in item.iter_markers()}
    return not marks & NEEDS and ("integration" not in marks or "quick" in marks)


@pytest.hookimpl(tryfirst=True)  # so that -m sees these marks
def pytest_collection_modifyitems(config, items):
    for item in items:
        used = {*item.fixturenames, item.path.parent.name}
        for mark, fixtures in MARKS_OF_FIXTURES.items():
            if used & fixtures:
                item.add_marker(mark)
        if used >= {"tiny", "machines"}:  # it builds the tiny project
            item.add_marker("integration")
        if "kinds" in used and item.callspec.params["kind"] not in ("folder", "gs", "hf"):
            item.add_marker("tools")  # the server of that kind of store
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=[item for item in items if not _is_quick(item)])
        items[:] = filter(_is_quick, items)


def pytest_runtest_setup(item):
    """Provides a tool that only the product runs, as for `@pytest.mark.tools("hipcc")`."""
    for mark in item.iter_markers("tools"):
        for name in mark.args:
            part(name)


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """Nothing of the developer's own is read or written, and no cloud is contacted."""
    home = tmp_path_factory.mktemp("home")
    theirs = (
        *VARIABLES,
        *FLAGS,
        *OPTIONS,
        "MAX_JOBS",
        "NVCC_THREADS",
        "VIRTUAL_ENV",
        "CONDA_PREFIX",
    )
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("FA_CACHE_", *CLOUDS)) or name in theirs:
                patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "NETRC", "BOTO_CONFIG"):
            patch.setenv(name, str(home / "absent"))
        for name in ("DOCKER_CONFIG", "CLOUDSDK_CONFIG", "FSSPEC_CONFIG_DIR", "HF_HOME"):
            patch.setenv(name, str(home / name.lower()))
        # With no credentials, these libraries would ask a cloud's metadata server for some.
        patch.setenv("NO_GCE_CHECK", "true")
        patch.setenv("FSSPEC_GS_TOKEN", "anon")
        patch.setenv("AZURE_STORAGE_ANON", "true")
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        patch.setenv("FA_CACHE_PREBUILT", "none")  # so that a miss is a miss
        patch.setenv("FA_CACHE_DIR", str(home / "cache"))
        # pip's own settings stay in reach, because they name the package index.
        config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        (home / "pip").symlink_to(config / "pip")
        patch.setenv("XDG_CONFIG_HOME", str(home))
        patch.setenv("no_proxy", f"127.0.0.1,localhost,{os.environ.get('no_proxy', '')}")
        patch.chdir(home)
        yield


@pytest.fixture(scope="session")
def shared(tmp_path_factory, isolated):
    """Makes a folder once for the whole run, however many processes share it."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    # While working on a few tests, FA_TEST_KEEP names a folder that keeps these between runs.
    base = Path(os.environ.get("FA_TEST_KEEP", base))

    def once(name, make):
        folder = base / name
        with FileLock(base / f"{name}.lock"):
            if not (base / f"{name}.done").exists():
                assert not folder.exists(), f"making {name} failed in an earlier test"
                folder.mkdir()
                make(folder)
                (base / f"{name}.done").touch()
        return folder

    return once


@pytest.fixture
def machines(tmp_path):
    return lambda name, **env: Machine(tmp_path / name, **env)


@pytest.fixture
def machine(machines):
    return machines("machine")


@pytest.fixture
def tiny(tmp_path):
    return tiny_repository(tmp_path / "tiny")


@pytest.fixture(scope="session")
def nvcc():
    return part("nvcc")


@pytest.fixture(scope="session")
def minio(tmp_path_factory, isolated):
    with running_minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="session")
def registry(tmp_path_factory, isolated):
    """A real registry that is open to all."""
    with running_registry(tmp_path_factory.mktemp("registry")) as server:
        yield server


@pytest.fixture(scope="session")
def guarded_registry(tmp_path_factory, isolated):
    """One that is set up as GHCR is: with tokens, redirects to another host, and no deletes."""
    with running_registry(tmp_path_factory.mktemp("registry"), like_ghcr=True) as server:
        yield server


@pytest.fixture
def cluster(machines):
    with running_cluster(machines) as started:
        yield started


@pytest.fixture
def serve():
    servers = []

    def start(root, **options):
        servers.append(WebServer(root, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.close()


def _published(shared, tmp_path, name, extra, archs):
    def make(folder):
        builder = Machine(folder / "builder")
        call = tiny_call(tiny_repository(folder / "tiny"), extra, archs)
        assert Parent(builder, call).make() == 42
        builder.cli("publish", "--to", folder / "store")

    return shutil.copytree(shared(name, make) / "store", tmp_path / name)


@pytest.fixture
def cuda_store(shared, tmp_path):
    """A private copy of a store with the tiny project, built by nvcc for 80 and 90."""
    return _published(shared, tmp_path, "cuda-store", "", "80 90")


@pytest.fixture
def store(shared, tmp_path):
    """The same for the tiny project with no GPU code, for 80."""
    return _published(shared, tmp_path, "store", HOST_ONLY, "80")


@pytest.fixture(scope="session")
def sources(shared):
    """Gives the folder of a flash-attention release. Do not write to it."""
    return lambda version: open_source(version, shared("sources", lambda _: None)).tree


@pytest.fixture(scope="session")
def hopper(shared):
    """Gives the top of one of the two repositories with FlashAttention-3. Do not write to it."""
    return lambda version: vendored(version, shared("sources", lambda _: None))


@pytest.fixture(scope="session")
def demo(shared):
    """A real compile under pip, in a fresh environment with no PyTorch, and an empty registry."""

    def make(folder):
        builder = Machine(folder)
        builder.run(sys.executable, "-m", "venv", folder / "venv")
        options = ["-C", "fa.archs=80", "-C", "fa.kernels=demo"]
        with running_registry(folder / "registry") as registry:
            options += ["-C", f"fa.stores=oci://{registry.host}/demo", "-C", "fa.publish=true"]
            ran = builder.run(
                folder / "venv/bin/pip", "install", "-v", "--no-compile", REPOSITORY, *options
            )
        (folder / "pip.log").write_text(ran.text)
        builder.run(
            folder / "venv/bin/python", "-m", "fa_cache", "publish", "--to", folder / "store"
        )

    folder = shared("demo", make)
    return SimpleNamespace(
        without_loader=partial(without_loader, folder / "store"),
        builder=Machine(folder),
        python=folder / "venv/bin/python",
        log=(folder / "pip.log").read_text(),
        store=folder / "store",
        registry=folder / "registry",
        flags=["--archs", "80", "--kernels", "demo", "--stores", folder / "store"],
    )


@pytest.fixture(scope="session")
def library_store(isolated):
    """The first release's store: `demo` as a library piece, and a loader with no launcher."""
    return used_release(RELEASES[0]).store


@pytest.fixture(scope="session")
def imported(shared):
    """The README's first command, in a fresh environment with no store and an empty cache."""

    def make(folder):
        user = Machine(folder, FA_CACHE_PREBUILT="")
        ran = user.run(*user.pip(), "install", "-v", "--no-deps", REPOSITORY, "-C", "fa.archs=90")
        (folder / "pip.log").write_text(ran.text)
        user.cli("publish", "--to", folder / "store")

    folder = shared("imported", make)
    return SimpleNamespace(
        log=(folder / "pip.log").read_text(),
        prefix=next(folder.glob("venv/lib/*/*/fa_cache")),
        package=next(folder.glob("cache/sources/prebuilt-*/*.conda")),
        store=folder / "store",
    )


@pytest.fixture(scope="session")
def torch(isolated):
    return probe(find_environment(part("FA_TEST_TORCH_PYTHON")))


@pytest.fixture(scope="session")
def built(shared, demo):
    """The `demo` set's wheel, made where there is no PyTorch, and a store with its pieces."""

    def make(folder):
        builder = Machine(folder)
        shutil.copytree(demo.store, folder / "store")
        ran = builder.without_compiler().cli("wheel", *demo.flags, "--json")
        (folder / "states").write_text(str({p["name"]: p["state"] for p in ran.json["pieces"]}))
        builder.cli("publish", "--to", folder / "store")

    folder = shared("wheel", make)
    (wheel,) = folder.glob("dist/*.whl")
    flags = [*demo.flags, "--stores", folder / "store"]
    return SimpleNamespace(wheel=wheel, states=(folder / "states").read_text(), flags=flags)


@pytest.fixture(scope="session")
def native(shared, torch):
    """The same with the native binding, which the latest release compiled and stored."""
    flags = [*DEMO, "--binding", "native", "--stores", used_release(LATEST).store]

    def make(folder):
        Machine(folder).cli("wheel", *flags, "--python", torch.executable, "--mode", "require")

    (wheel,) = shared("native-wheel", make).glob("dist/*.whl")
    return SimpleNamespace(wheel=wheel, flags=flags)
