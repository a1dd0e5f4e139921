"""A compile whose result the next lookup would refuse does not start."""

import shutil
from contextlib import closing
from dataclasses import replace

import pytest

from fa_cache.compile import forecast
from fa_cache.compile.toolkits import ToolkitNeed, installed_choice, require_toolkit
from fa_cache.engine.call import Call
from fa_cache.farm import worker
from fa_cache.pytorch.environment import Environment
from fa_cache.recipes import package_recipe
from fa_cache.recipes.flash_attention.kinds import Kernel
from fa_cache.recipes.shared.preflight import toolkit_need
from fa_cache.target.archs import parse_archs
from fa_cache.target.host import target_host
from fa_cache.target.toolchain import Toolchain
from fa_cache.target.toolkit import Downloads, choose_toolkit
from fa_cache.target.version import Version
from fa_cache.util.errors import FaCacheError
from support.machine import REPOSITORY, part
from support.pieces import session_in
from support.programs import Program
from support.projects import FIND, Parent, tiny_call, write

DEMO = ["--archs", "80", "--kernels", "demo"]
SM_80 = parse_archs("80")
TORCH_FOR_CUDA_12 = Environment(
    executable="python",
    implementation="cpython",
    python="312",
    abi_flags="",
    torch="2.8.0+cu128",
    cuda="12.8",
    hip="",
)


@pytest.fixture
def ask(tmp_path, sources):
    """Gives a request for `demo`, its kernel pieces, and its other pieces."""

    def request_for(target="", variables=None, environment=None):
        given = {"archs": 80, "kernels": "demo", "source": sources("2.8.3"), "target": target}
        given["download-toolkit"] = "false"
        session = session_in(tmp_path / "cache", **given)
        request = package_recipe().request(session, Call(variables or {}), environment)
        pieces = request.pieces(request.facts())
        kernels = [piece for piece in pieces if isinstance(piece.kind, Kernel)]
        return request, kernels, [piece for piece in pieces if piece not in kernels]

    return request_for


@pytest.fixture
def prepare(tmp_path):
    """Takes a compile as far as its CMake project, and gives the toolkit's version."""
    return lambda request, pieces: request.project(pieces, tmp_path, is_cached=False).toolkit


@pytest.mark.parametrize(
    ("variables", "fix"),
    [
        ({"FA_CACHE_DOWNLOAD_TOOLKIT": "false"}, "set download-toolkit to true"),
        ({"CUDACXX": "nvcc"}, "unset CUDACXX"),
    ],
)
def test_a_target_that_cannot_run_this_cuda_is_refused_before_the_announcement(
    machine, sources, variables, fix
):
    flags = [*DEMO, "--source", sources("2.8.3"), "--target", "driver=550"]
    said = machine.set(**variables).cli("build", *flags, expect=1).text
    assert "it needs driver 580 (CUDA 13.0) and the target setting says driver 550" in said
    assert f"{fix}, so that CUDA 12.9 is downloaded" in said and "as in driver=580" in said
    assert "compiling" not in said and not (machine.cache / "builds").exists()


@pytest.mark.nvcc
@pytest.mark.parametrize(
    ("driver", "arch", "is_downloaded"),
    [("580", "90", False), ("535", "90", True), ("580", "101", True)],
)
def test_a_toolkit_is_downloaded_if_the_installed_one_will_not_do(
    tmp_path, driver, arch, is_downloaded
):
    host, downloads = target_host([f"driver={driver}"]), Downloads(tmp_path, 15)
    need = ToolkitNeed("cuda", parse_archs(arch), host, Toolchain(), downloads)
    assert (installed_choice(need) is None) == is_downloaded
    assert installed_choice(replace(need, archs=SM_80, only_warns=True))  # an external project's


def test_cmake_refuses_it_when_it_configures(machine, sources):
    call = f'fa_cache_flash_attention(ARCHS 80 KERNELS demo SOURCE "{sources("2.8.3")}")'
    lists = f"cmake_minimum_required(VERSION 3.25)\nproject(p NONE)\n{FIND}\n{call}"
    write(machine.root, {"p/CMakeLists.txt": lists})
    machine.set(FA_CACHE_DOWNLOAD_TOOLKIT="false")
    ran = machine.run("cmake", "-S", "p", "-B", "b", "-DFA_CACHE_TARGET=driver=550", expect=1)
    assert "it needs driver 580" in ran.text


def test_a_compile_that_is_not_announced_is_refused_too(ask, prepare):
    """As is the one for an import. The launcher uses only CUDA's headers."""
    request, kernels, others = ask("driver=550", environment=TORCH_FOR_CUDA_12)
    request.check_can_compile(others)
    launcher = request.loader(request.facts())
    prepare(request, [launcher])
    for pieces in (kernels, request.fallback([launcher], ["loader"])):
        with pytest.raises(FaCacheError, match="it needs driver 580"):
            prepare(request, pieces)


def test_a_first_call_does_not_compile_what_its_driver_cannot_run(machine, demo, sources):
    driver = (REPOSITORY / "tests/support/mock_driver.cpp").read_text().replace("13000", "12040")
    write(machine.root, {"driver.cpp": driver})
    machine.run("g++", "-shared", "-fPIC", "driver.cpp", "-o", "libcuda.so.1")
    (machine.cache / "sources").mkdir(parents=True)
    (machine.cache / "sources" / sources("2.8.3").name).symlink_to(sources("2.8.3"))
    machine.set(FA_CACHE_DOWNLOAD_TOOLKIT="false")
    machine.cli("fetch", *demo.flags, "--kernels", "on-demand", "--out", "out")
    with closing(Program(machine, machine.root / "out/lib/libfa_kernels.so", machine.root)) as run:
        assert "would be of no use here: it needs driver 580" in run.call("backward").error
        assert "compiling" not in run.said


@pytest.mark.parametrize(("target", "cuda"), [("", "12.9"), ("driver=580", "13.0")])
def test_with_no_driver_the_download_is_of_pytorchs_cuda(ask, none_installed, target, cuda):
    request, kernels, _ = ask(target, environment=TORCH_FOR_CUDA_12)
    with pytest.raises(FaCacheError, match=f"so that CUDA {cuda} is downloaded"):
        require_toolkit(toolkit_need(request, kernels))


@pytest.mark.parametrize(("target", "warnings"), [("", 1), ("driver=580", 0)])
def test_an_installed_cuda_13_compiles_for_that_pytorch(ask, prepare, capsys, target, warnings):
    request, kernels, _ = ask(target, environment=TORCH_FOR_CUDA_12)
    request.check_can_compile(kernels)
    assert prepare(request, kernels)["cuda"].major == 13
    assert capsys.readouterr().err.count("driver 580 (CUDA 13.0), though this PyTorch") == warnings


@pytest.mark.nvcc
def test_a_parents_own_nvcc_only_warns_unless_a_driver_is_stated(ask, prepare, capsys):
    request, kernels, _ = ask("driver=550", {"CMAKE_CUDA_COMPILER": part("nvcc")})
    with pytest.raises(FaCacheError, match="make CUDA 12 the project's compiler"):
        request.check_can_compile(kernels)
    request = replace(request, host=replace(request.host, stated=frozenset()))  # its own driver
    request.check_can_compile(kernels)
    assert prepare(request, kernels) and "it needs driver 580" in capsys.readouterr().err


def test_an_external_project_only_warns(machine, tiny):
    parent = Parent(machine.set(FA_CACHE_TARGET="driver=550"), tiny_call(tiny))
    parent.configure()
    assert "would be of no use here: it needs driver 580" in parent.build().text


def test_ptx_alone_needs_a_driver_as_new_as_the_compiler():
    host, needs = target_host(["driver=580"]), {"cuda": Version(13, 2)}
    assert not forecast.refusal(host, needs, parse_archs("90+PTX"))
    assert "driver 595" in forecast.refusal(host, needs, parse_archs("90-virtual")).reason


@pytest.mark.tools("hipcc")
@pytest.mark.tools
def test_rocm_must_be_the_targets():
    archs = parse_archs("gfx90a")
    installed = choose_toolkit("rocm", archs)
    need = ToolkitNeed("rocm", archs, target_host(["rocm=99.0"], archs), Toolchain())
    with pytest.raises(FaCacheError, match=r"or a later minor and the target setting says 99\.0"):
        require_toolkit(need)
    host = target_host([f"rocm={installed.version.major}.99"], archs)
    assert require_toolkit(replace(need, host=host)) == installed


@pytest.mark.parametrize(
    ("target", "why"),
    [
        ("glibc=2.12", "and the target setting says 2.12"),
        ("machine=s390x", "and this one's is s390x"),
        ("os=linux-musl", "its os is linux and"),
    ],
)
def test_a_library_for_another_platform_is_refused_and_cubins_are_not(ask, prepare, target, why):
    request, kernels, loader = ask(target)
    request.check_can_compile(kernels)
    for pieces in (loader, [kernels[0].fallback]):
        with pytest.raises(FaCacheError, match=why):
            request.check_can_compile(pieces)
    with pytest.raises(FaCacheError, match=why):
        prepare(request, loader)


def test_an_older_glibc_that_the_libraries_load_with_is_not_refused(ask, demo):
    """The loader needs less than its builder has, and no libstdc++."""
    listed = demo.builder.cli("list").out
    needed = listed.partition("glibc ")[2].split()[0].rstrip(",")
    request, _, loader = ask(f"glibc={needed},glibcxx=3.4,cxxabi=1.3")
    request.check_can_compile(loader)


@pytest.mark.parametrize(
    ("target", "why"),
    [("driver=470", "needs driver 580"), ("glibc=2.12", "has 2.12"), ("driver=580", "")],
)
def test_a_clusters_worker_goes_by_the_same_rule(target, why):
    key = package_recipe().machine_key()
    unfit = worker.why_unfit(worker.Order("flash-attention", SM_80, target_host([target]), key))
    assert why in unfit and bool(why) == bool(unfit)


@pytest.mark.slow
def test_with_no_driver_a_cuda_12_pytorch_picks_cuda_12(ask, prepare, cuda12, monkeypatch, capsys):
    monkeypatch.setenv("CUDA_HOME", str(choose_toolkit("cuda", ()).root))
    monkeypatch.setenv("CUDA_PATH", str(cuda12))
    assert prepare(*ask()[:2])["cuda"].major == 13
    assert prepare(*ask(environment=TORCH_FOR_CUDA_12)[:2]) == {"cuda": (12, 9)}
    assert "warning" not in capsys.readouterr().err


@pytest.mark.slow
def test_a_compiler_with_a_sysroot_builds_a_library_for_an_older_glibc(ask, cuda12, monkeypatch):
    request, kernels, _ = ask("glibc=2.28")
    with pytest.raises(FaCacheError, match=r"and the target setting says 2\.28"):
        request.check_can_compile([kernels[0].fallback])
    monkeypatch.setenv("CUDAHOSTCXX", str(cuda12 / "bin/x86_64-conda-linux-gnu-g++"))
    request, kernels, _ = ask("glibc=2.28")
    request.check_can_compile([kernels[0].fallback])


@pytest.mark.wine
def test_a_cross_compiler_is_not_refused(ask, tmp_path):
    mingw = shutil.which("x86_64-w64-mingw32-g++")
    file = write(tmp_path, {"cross.cmake": "set(CMAKE_SYSTEM_NAME Windows)"}) / "cross.cmake"
    variables = {"CMAKE_CXX_COMPILER": mingw, "CMAKE_TOOLCHAIN_FILE": str(file)}
    request, _, loader = ask("os=windows", variables)
    request.check_can_compile(loader)
    request, _, loader = ask("machine=s390x", variables)
    with pytest.raises(FaCacheError, match="its machine is x86_64"):
        request.check_can_compile(loader)
