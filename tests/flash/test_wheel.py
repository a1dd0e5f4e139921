"""`import flash_attn`, against a real CUDA PyTorch. tests/gpu runs the kernels."""

import shutil
import sys
import zipfile
from dataclasses import replace
from email import message_from_bytes
from pathlib import Path

import pytest
from installer.sources import WheelFile
from packaging.utils import parse_wheel_filename

from fa_cache.target.host import Host
from fa_cache.target.version import Version
from fa_cache.wheels.assemble import platform_tag
from packaging import tags
from support.projects import write

KERNEL = "fa_kernels/fwd-hdim64-fp16-sm80/plain.cubin"


def test_only_the_binding_compiles_and_the_kernels_are_the_stores(built, demo):
    assert "'binding': 'built', 'fwd-hdim64-fp16-sm80': 'hit', 'loader': 'hit'" in built.states
    (original,) = demo.builder.root.glob(f"venv/lib/*/*/fa_cache/lib/{KERNEL}")
    assert (
        zipfile.ZipFile(built.wheel).read(f"flash_attn_2_cuda.libs/{KERNEL}")
        == original.read_bytes()
    )


def test_the_wheel_is_standard_and_for_every_pytorch_and_python(built):
    _, version, _, (tag,) = parse_wheel_filename(built.wheel.name)
    assert (str(version), str(tag)) == ("2.8.3", "cp310-abi3-manylinux_2_17_x86_64")
    assert tag in set(tags.sys_tags())
    wheel, info = zipfile.ZipFile(built.wheel), f"flash_attn-{version}.dist-info"
    metadata = message_from_bytes(wheel.read(f"{info}/METADATA"))
    assert metadata.get_all("Requires-Dist") == ["torch>=2.1", "einops"]
    assert b"BSD 3-Clause" in wheel.read(f"{info}/licenses/LICENSE")
    recorded = [line.split(",")[0] for line in wheel.read(f"{info}/RECORD").decode().splitlines()]
    assert recorded == wheel.namelist() and "flash_attn/layers/rotary.py" in recorded
    assert not [name for name in recorded if "/cute/" in name]  # which is flash-attn-4's
    WheelFile(wheel).validate_record()


def test_a_native_wheel_names_and_requires_its_pytorch(native, torch):
    assert native.wheel.name.startswith(f"flash_attn-2.8.3+cu130torch2.14-{torch.abi}-{torch.abi}-")
    metadata = zipfile.ZipFile(native.wheel).read(
        "flash_attn-2.8.3+cu130torch2.14.dist-info/METADATA"
    )
    assert message_from_bytes(metadata).get_all("Requires-Dist") == ["torch==2.14.1", "einops"]


def test_another_machine_makes_the_same_wheel_with_no_compiler_or_source(machine, built, torch):
    machine.without_compiler().set(PATH="/nowhere")
    path = machine.cli("wheel", *built.flags, "--python", torch.executable).out.strip()
    assert Path(path).read_bytes() == built.wheel.read_bytes()
    assert not (machine.cache / "sources").exists()


def test_install_needs_no_compiler_and_leaves_torch_alone(machine, built):
    python, packages = machine.environment_with_torch()
    machine.without_any_compiler().cli("install", *built.flags, "--python", "venv")
    assert {path.name.split("-")[0] for path in packages.glob("*.dist-info")} == {"flash_attn"}
    shutil.rmtree(machine.cache)
    code = "import flash_attn; print(flash_attn.__version__, *open('/proc/self/maps'))"
    printed = machine.run(python, "-c", code).out
    assert printed.startswith("2.8.3") and "flash_attn_2_cuda.libs/libfa_kernels.so" in printed
    frozen = machine.run(sys.executable, "-m", "pip", "--python", python, "freeze").out
    assert "flash_attn==2.8.3" in frozen.split()  # with no label, and no path


@pytest.mark.parametrize(
    ("python", "message"),
    [
        (sys.executable, "cannot import torch"),
        ("/nowhere", "there is no Python"),
        ("true", "not a Python"),
    ],
)
def test_with_no_torch_for_a_native_binding_the_error_has_the_fix(machine, python, message):
    flags = ["--archs", "80", "--binding", "native", "--python", python]
    assert message in machine.cli("install", *flags, expect=False).text


def test_an_environment_wins_over_a_program_of_its_name(machine):
    machine.run(sys.executable, "-m", "venv", "--without-pip", "env")
    said = machine.cli(
        "install", "--archs=80", "--binding=native", "--python", "env", expect=1
    ).text
    assert "env/bin/python cannot import torch" in said


@pytest.mark.torch
def test_a_cpu_only_torch_is_refused(machine):
    python, packages = machine.environment_with_torch()
    write(
        packages, {"torch/__init__.py": "", "torch/version.py": "__version__, cuda = '2.9.1', None"}
    )
    said = machine.cli("install", "--archs", "80", "--python", python, expect=1).text
    assert "CPU-only" in said and "install a CUDA build" in said


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"torch": "2.13.0+cu130"}, "torch"),
        ({"cuda": "12.8"}, "torch's CUDA"),
        ({"cxx11_abi": False}, "C++11 ABI"),
        ({"python": "399"}, "python"),
        ({"abi_flags": "t"}, "python"),
    ],
)
def test_what_a_binding_is_keyed_on(torch, change, field):
    other = replace(torch, **change)
    assert [name for name in torch.key if torch.key[name] != other.key[name]] == [field]


def test_an_older_cuda_in_torch_does_not_rule_out_what_this_host_builds(torch):
    host = replace(torch, cuda="12.8").as_host(Host("linux", "x86_64", toolkit=Version(13, 0)))
    assert host.toolkit == (13, 0)


@pytest.mark.parametrize(
    ("minimums", "tag"),
    [
        ({"glibc": (2, 2, 5)}, "manylinux_2_17_x86_64"),
        ({"glibc": (2, 34)}, "manylinux_2_34_x86_64"),
        ({"glibc": (2, 17), "glibcxx": (3, 4, 30)}, "manylinux_2_35_x86_64"),
        ({"glibc": (2, 17), "glibcxx": (3, 4, 32)}, "linux_x86_64"),
    ],
)
def test_the_platform_tag_covers_libstdcxx_too(minimums, tag):
    assert platform_tag(minimums, Host("linux", "x86_64", {"glibc": (2, 36)})) == tag


@pytest.mark.parametrize(("minor", "tag"), [(28, "manylinux_2_28_x86_64"), (34, "linux_x86_64")])
def test_a_projects_own_wheel_has_a_tag_that_pixi_takes(minor, tag):
    assert platform_tag({"glibc": (2, minor)}, Host("linux", "x86_64"), is_locked=True) == tag
