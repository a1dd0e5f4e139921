"""Which nvcc compiles, and what happens when there is none or it will not do."""

import shutil

import pytest

from fa_cache.compile.toolkits import ToolkitNeed, require_toolkit
from fa_cache.target import toolkit as toolkits
from fa_cache.target.archs import parse_archs
from fa_cache.target.host import Host, normal_machine
from fa_cache.target.toolchain import Toolchain
from fa_cache.target.toolkit import Downloads
from fa_cache.target.version import Version
from fa_cache.util.errors import FaCacheError
from support.machine import REPOSITORY
from support.projects import Parent, tiny_call, write

DEMO = ["--archs", "80", "--kernels", "demo"]


def need(downloads, **versions):
    host = Host("linux", "x86_64", versions)
    return ToolkitNeed(
        "cuda", parse_archs("80"), host, Toolchain(), downloads and Downloads(downloads, 15)
    )


def test_nvidias_wheels_are_announced_fetched_once_and_compile(
    machine, tiny, none_installed, capsys
):
    sources = machine.cache / "sources"
    found = require_toolkit(need(sources))
    assert "download-toolkit=false forbids that" in capsys.readouterr().err
    assert require_toolkit(need(sources)) == found and capsys.readouterr().err == ""
    assert found.root.is_relative_to(sources)
    assert Parent(machine.set(CUDACXX=found.compiler), tiny_call(tiny, "")).make() == 42


@pytest.mark.parametrize(
    ("versions", "allowed", "message"),
    [
        ({}, False, "download-toolkit is false"),
        ({"cuda": Version(11, 8)}, True, "13.0: it needs driver 580.*12.9: it needs driver 525"),
    ],
)
def test_they_are_not_fetched_if_forbidden_or_useless(
    tmp_path, none_installed, versions, allowed, message
):
    with pytest.raises(FaCacheError, match=message):
        require_toolkit(need(tmp_path if allowed else None, **versions))
    assert not list(tmp_path.iterdir())


def test_an_arch_that_the_toolkit_lacks_is_reported_before_the_build(machine, sources):
    said = machine.cli(
        "build", *DEMO, "--archs", "190", "--source", sources("2.8.3"), expect=1
    ).text
    assert "cannot compile for sm_190" in said


def test_an_unsupported_host_compiler_is_reported_before_the_build(machine, sources):
    """The real g++, claiming a version from the future."""
    script = (
        write(machine.root, {"g++": '#!/bin/sh\nexec g++ -U__GNUC__ -D__GNUC__=99 "$@"\n'}) / "g++"
    )
    script.chmod(0o755)
    said = (
        machine.set(CUDAHOSTCXX=script)
        .cli("build", *DEMO, "--source", sources("2.8.3"), expect=1)
        .text
    )
    assert "does not support this host compiler" in said and "CUDAHOSTCXX" in said


def test_machines_have_one_name_each():
    assert [normal_machine(name) for name in ("AMD64", "arm64", "aarch64")] == [
        "x86_64",
        "aarch64",
        "aarch64",
    ]


@pytest.mark.slow
def test_with_no_nvcc_on_the_machine_the_first_command_succeeds(machine):
    """In a mount namespace in which the toolkits are hidden."""
    hide = [
        f"mount -t tmpfs none {each.root}"
        for each in toolkits.installed_toolkits()
        if each.vendor == "cuda"
    ]
    script = "; ".join([*hide, "! nvcc --version", 'exec "$@"'])
    install = [
        *machine.pip(),
        "install",
        "-v",
        REPOSITORY,
        "-C",
        "fa.archs=80",
        "-C",
        "fa.kernels=demo",
    ]
    said = machine.run(
        "unshare", "--map-root-user", "--mount", "sh", "-ec", script, "-", *install
    ).text
    assert "NVIDIA's CUDA 13.0 compiler" in said
    assert list(
        machine.root.glob("venv/lib/*/*/fa_cache/lib/fa_kernels/fwd-hdim64-fp16-sm80/*.cubin")
    )


@pytest.mark.slow
def test_cuda_12_and_13_builds_share_a_store_and_the_driver_picks(machines, demo, cuda12, tmp_path):
    """CUDA 12.9 is the last choice: the driver must select it."""
    builder, store = machines("builder"), shutil.copytree(demo.store, tmp_path / "store")
    newer = toolkits.choose_toolkit("cuda", ())
    assert newer.version >= (13,)
    builder.set(CUDA_HOME=newer.root, CUDA_PATH=cuda12)
    assert (
        "needs driver 580"
        in builder.cli("build", *DEMO, "--stores", store, "--target", "driver=550").err
    )
    builder.cli("publish", "--to", store)
    for driver, cuda in (("550", "cuda 12.9"), ("580", "cuda 13.0")):
        user = machines(driver).without_compiler()
        user.cli("fetch", *DEMO, "--stores", store, "--target", f"driver={driver}")
        assert user.cli("list", "-v").out.count(cuda) == 1  # the launcher serves both
