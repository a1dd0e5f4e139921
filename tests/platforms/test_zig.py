"""The downloaded C++ compiler: when it is chosen, what it builds, and what stays impossible."""

import shutil
import sys
import zipfile
from functools import partial

import pytest

from fa_cache.artifact import binary
from fa_cache.recipes import package_recipe
from fa_cache.recipes.flash_attention.kinds import KERNEL_LIST
from fa_cache.recipes.shared import host_compiler
from fa_cache.target import host
from fa_cache.target.host import WINDOWS, Platform, target_platform, this_platform
from fa_cache.util.errors import FaCacheError
from support.machine import REPOSITORY, from_conda_forge
from support.pieces import session_in
from support.platforms import lend_source, with_no_compiler
from support.projects import write

ARM = Platform("linux", "aarch64")


def unpacked(wheel, folder):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    return folder


def test_a_machine_with_no_compiler_makes_the_wheel_for_arm(machine, zig_build, imported):
    build = zig_build(ARM)
    assert build.wheel.name == "flash_attn-2.8.3-cp310-abi3-manylinux_2_17_aarch64.whl"
    log = (build.folder / "log").read_text()
    assert (
        "using Zig's C++ compiler, because c++ is missing" in log
        and "warning" not in log
        and "conda-forge" not in log
    )

    site = unpacked(build.wheel, machine.root / "site")
    found = binary.inspect(site)
    assert (found.machines, found.minimums) == ({"aarch64"}, {"glibc": (2, 17)})
    assert not [name for name in found.libraries if "c++" in name]
    # PyTorch's errors would crash a binding that had an unwinder of its own.
    assert "_Unwind_SetIP" in binary.imported_symbols(site / "flash_attn_2_cuda.abi3.so")
    for cubin in (imported.prefix / "lib").rglob("*.cubin"):
        ours = site / "flash_attn_2_cuda.libs" / cubin.relative_to(imported.prefix / "lib")
        assert ours.read_bytes() == cubin.read_bytes()

    flags = ["--archs", "90", "--target", "machine=arm64", "--stores", build.store]
    machine.cli("fetch", *flags, "--out", "out")
    assert "the C API's library is not here" in machine.cli("doctor", expect=None).text
    assert (machine.root / "out" / KERNEL_LIST).read_text() == (
        imported.prefix / KERNEL_LIST
    ).read_text()


def test_a_matrix_fills_in_platforms_and_one_index_serves_them_all(
    machine, zig_build, imported, built, sources
):
    store = shutil.copytree(zig_build(ARM).store, machine.root / "store")
    for other in (imported.store, built.flags[-1]):
        machine.cli("copy", other, store)
    text = (
        'platform = ["linux-x86_64", "linux-aarch64"]\ncuda = 13.0\narchs = 90\nkernels = "fwd:64"'
    )
    write(machine.root, {"m.toml": text})
    shutil.rmtree(store / "v1/wheels")
    matrix = partial(
        lend_source(machine, sources("2.8.3")).cli, "matrix", "m.toml", "--stores", store
    )
    assert matrix("--run").out == "2 cells done\n"
    plan = matrix("--json", "--platforms", "linux-aarch64,windows-x86_64").json
    assert plan["present"] == ["2.8.3 cuda13.0 linux-aarch64"] and not plan["kernels"]
    assert plan["wheels"] == ["2.8.3 cuda13.0 windows-x86_64"]
    machine.cli("index", store)
    page = (store / "simple/flash-attn/index.html").read_text()
    assert "manylinux_2_17_x86_64.whl<" in page and "manylinux_2_17_aarch64.whl<" in page


@pytest.fixture
def choose(tmp_path, sources):
    """Gives the compiler that the launcher would get: its name, or "Zig"."""

    def chosen(**settings):
        session = session_in(tmp_path / "cache", archs=80, source=sources("2.8.3"), **settings)
        request = package_recipe().request(session)
        toolchain = host_compiler.choose(request, [request.loader({})]).toolchain
        return toolchain.variables.get("CMAKE_CXX_COMPILER", "c++") if toolchain else "Zig"

    return chosen


@pytest.mark.parametrize(
    ("target", "cxx", "expected"),
    [
        ("", "", "c++"),
        ("glibc=2.17", "", "c++"),
        ("", "no-such-compiler", "Zig"),
        ("", "g++ -nostdinc++", "Zig"),
        ("glibc=2.17", "g++ -Wl,-z,pack-relative-relocs -Wl,--no-as-needed", "Zig"),  # as Arch's
    ],
)
def test_a_fitting_compiler_comes_first(choose, monkeypatch, target, cxx, expected):
    monkeypatch.setenv("CXX", cxx)
    assert choose(target=target) == expected


def test_with_downloads_forbidden_the_error_names_both_ways(choose, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(FaCacheError, match="no-such-compiler is missing") as raised:
        choose(**{"download-toolkit": "false"})
    assert "set download-toolkit to true" in raised.value.fix and "CXX" in raised.value.fix


def test_windows_means_x86_64_on_any_machine(monkeypatch):
    monkeypatch.setattr(host, "this_platform", lambda: ARM)
    assert (target_platform(["os=windows"]), target_platform(["glibc=2.28"])) == (WINDOWS, ARM)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("install --target os=windows", "`fa-cache wheel` makes a wheel to install there"),
        ("wheel --target windows-x86_64", "write os=windows,machine=x86_64"),
        ("wheel --target os=macos", "no flash_attn wheel for macos-x86_64"),
        ("wheel --target os=windows,machine=arm64", "no flash_attn wheel for windows-aarch64"),
        ("wheel --target os=windows --binding native", "use Linux or WSL"),
        ("wheel --target machine=aarch64 --binding native", "make that wheel on such a machine"),
        ("wheel --target os=windows --kernels on-demand", "because that needs Linux"),
        (
            "wheel --target os=windows --package flash-attn-3 --source {}",
            "flash-attn-3 has no other",
        ),
    ],
)
def test_what_is_impossible_is_refused_before_any_work(machine, sources, arguments, words):
    flags = arguments.format(machine.root).split()
    said = lend_source(machine, sources("2.8.3")).cli(*flags, "--archs", "90", expect=2).text
    assert words in said and "downloading" not in said and "compiling" not in said


def test_a_flag_that_rules_out_cubins_is_named(machine, sources):
    lend_source(machine, sources("2.8.3")).set(NVCC_APPEND_FLAGS="-DMINE")
    said = machine.cli("wheel", "--archs", "90", "--target", "os=windows", expect=1).text
    assert "because NVCC_APPEND_FLAGS would change the code" in said and "Zig" not in said


@pytest.mark.parametrize("project", ["sdist", "fa-cache"])
def test_pip_installs_nothing_that_is_for_another_platform(machine, sources, project):
    lend_source(machine, sources("2.8.3")).set(FA_CACHE_TARGET="os=windows", FA_CACHE_ARCHS=90)
    path = machine.cli("sdist").out.strip() if project == "sdist" else REPOSITORY
    install = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", path]
    assert "target is windows-x86_64, and this machine is" in machine.run(*install, expect=1).text


def test_kernels_that_cannot_be_imported_are_refused_before_the_others_are(machine, sources):
    """The pinned build has the first arch, and not the second."""
    lend_source(with_no_compiler(machine), sources("2.8.3")).set(FA_CACHE_PREBUILT="pinned")
    said = machine.cli("wheel", "--archs", "90,110", expect=1).text
    assert "needs g++, and there is none on PATH" in said and "downloading" not in said


@pytest.mark.slow
def test_install_needs_no_compiler_and_its_calls_are_gccs(machine, zig_build, check_calls):
    build, (python, _) = zig_build(this_platform()), machine.environment_with_torch()
    flags = ["--archs", "90", "--python", python, "--stores", build.store]
    assert "installed flash_attn" in with_no_compiler(machine).cli("install", *flags).out
    machine.set(MOCK_TORCH=build.build_mocks(machine.root), MOCK_ARCH=90, LD_LIBRARY_PATH=".")
    check_calls(partial(machine.run, python))


@pytest.mark.slow
def test_a_gcc_that_is_too_old_gives_way(choose, tmp_path, monkeypatch):
    from_conda_forge(tmp_path / "env", "gxx_linux-64=7")
    monkeypatch.setenv("CXX", str(next(tmp_path.glob("env/bin/*-g++"))))
    assert choose() == "Zig"


@pytest.mark.slow
@pytest.mark.parametrize("version", ["2.5.8", "2.6.3", "2.7.4.post1"])
def test_an_older_release_is_compiled_here_for_another_platform(
    machine, zig_build, sources, version
):
    """The kernels are nvcc's, in one project, and the rest Zig's, in another."""
    machine.set(FA_CACHE_DIR=zig_build(ARM).folder / "cache")  # which has Zig
    flags = ["--archs", "80", "--kernels", "demo", "--source", sources(version), "--target"]
    for target, ending in (
        ("machine=aarch64", "2_17_aarch64.whl"),
        ("glibc=2.17", "2_17_x86_64.whl"),
    ):
        ran = machine.cli("wheel", *flags, target)
        assert ran.out.strip().endswith(ending) and "warning" not in ran.err
        machine.cli("fetch", *flags, target, "--out", target)
    assert "built fwd" not in ran.err
    arms, gccs = (path.read_text() for path in machine.root.glob(f"*=*/{KERNEL_LIST}"))
    assert arms == gccs
