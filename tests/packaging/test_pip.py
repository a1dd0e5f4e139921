"""The main job on real flash-attention, as people install it."""

import fcntl
import os
import pty
import re
import shutil
import struct
import subprocess
import sys
import termios
import zipfile
from contextlib import suppress
from pathlib import Path

import pyte
import pytest

from fa_cache.artifact import binary
from fa_cache.util.toml_file import read_toml
from support.machine import REPOSITORY
from support.projects import commit_copy_of_fa_cache
from support.registry import running_registry

DEMO = ["-C", "fa.archs=80", "-C", "fa.kernels=demo"]
KERNEL = "lib/fa_kernels/fwd-hdim64-fp16-sm80/plain.cubin"
PRINT_FOLDERS = "import fa_cache; print(fa_cache.library_dir(), fa_cache.include_dir())"


def pip_wheel(machine, *options, expect=0):
    command = ["wheel", "-v", "--no-deps", "--no-build-isolation", "--wheel-dir", "dist"]
    return machine.run(sys.executable, "-m", "pip", *command, REPOSITORY, *options, expect=expect)


def test_a_miss_compiles_and_installs_the_libraries(demo):
    assert "miss for flash-attention 2.8.3, sm_80: 0 of 2 pieces cached" in demo.log
    assert re.search(r"compiling 4 files with \d+ jobs?, about \d+ min", demo.log)
    library, include = demo.builder.run(demo.python, "-c", PRINT_FOLDERS).out.split()
    assert "site-packages" in library and Path(include, "fa_kernels.h").is_file()
    found = binary.inspect(Path(library).parent)
    assert found.cubins == {KERNEL: "sm_80", KERNEL.replace("plain", "causal"): "sm_80"}
    assert not [name for name in found.libraries if re.match("lib(cuda|stdc|torch)", name)]


@pytest.mark.parametrize("scheme", ["s3", pytest.param("http", marks=pytest.mark.slow)])
def test_after_publishing_the_same_install_hits_with_no_compiler(demo, minio, machines, scheme):
    bucket = minio.bucket(public=True)
    publish = [demo.python, "-m", "fa_cache", "publish", "--to", f"s3://{bucket}/fa", "--json"]
    publisher = machines("publisher", **minio.env, FA_CACHE_DIR=demo.builder.cache)
    assert {piece["action"] for piece in publisher.run(*publish).json["pieces"]} == {"sent"}

    store = f"s3://{bucket}/fa" if scheme == "s3" else f"{minio.endpoint}/{bucket}/fa"
    assert_hit_with_no_compiler(machines("user", **minio.anonymous), store, demo)


def test_what_a_miss_published_to_a_registry_is_a_hit_on_the_next_machine(demo, machine):
    assert re.search(r"built (\S+) \(1 of 2\).*published \1 to oci://.*built \S+ \(2 of", demo.log)
    with running_registry(shutil.copytree(demo.registry, machine.root / "registry")) as registry:
        assert_hit_with_no_compiler(machine, f"oci://{registry.host}/demo", demo)


def assert_hit_with_no_compiler(user, store, demo):
    user.without_compiler()
    install = [*user.pip(), "install", "-v", "--no-deps", REPOSITORY, *DEMO]
    said = user.run(*install, "-C", f"fa.stores={store}").text
    assert f"hit for flash-attention 2.8.3, sm_80: 2 pieces from {store}" in said
    (theirs,), (ours,) = (
        m.root.glob(f"venv/**/python*/*/fa_cache/{KERNEL}") for m in (user, demo.builder)
    )
    assert theirs.read_bytes() == ours.read_bytes()
    assert not (user.cache / "sources").exists()


@pytest.mark.parametrize("options", [[], ["-C", "fa.kernels=none", "-C", "fa.archs=80"]])
@pytest.mark.integration
def test_with_no_arch_or_no_kernels_the_tool_is_installed_alone(machine, options):
    said = pip_wheel(machine.set(CUDA_VISIBLE_DEVICES="").without_compiler(), *options).text
    (wheel,) = machine.root.glob("dist/*-py3-none-any.whl")
    assert ("for kernels, add -C fa.archs=" in said) == (not options)
    assert {"fa_cache/cmake/FaCacheConfig.cmake", "fa_cache/csrc/CMakeLists.txt"} < set(
        zipfile.ZipFile(wheel).namelist()
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-C", "fa.arch=80"], "unknown setting -C fa.arch did you mean archs?"),
        (["-C", "fa.archs=7.5"], "flash-attention does not support sm_75"),
        (
            ["-C", "fa.archs=80;90", "-C", "fa.mode=require", "-C", "fa.kernels=demo"],
            "sm_80, sm_90: 2 of 3",
        ),
    ],
)
def test_pip_fails_with_the_cause(machine, demo, sources, options, message):
    machine.set(FA_CACHE_STORES=demo.store, FA_CACHE_DIR=machine.cache)
    assert message in pip_wheel(machine, *options, expect=False).text


@pytest.mark.parametrize(
    "command",
    [["pip", "wheel"], ["uv", "pip", "install", "--no-cache", "--python=python", "--target=site"]],
    ids=["pip", "uv"],
)
def test_the_terminal_is_told_even_when_the_installer_hides_the_output(machine, demo, command):
    """What counts is what is left on the screen, as uv draws over its last rows."""
    main, terminal = pty.openpty()
    screen = pyte.Screen(200, 100)
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", screen.lines, screen.columns, 0, 0))
    command = ["setsid", "--ctty", "--wait", *command, "--no-deps", "--no-build-isolation"]
    command += [REPOSITORY, *DEMO, "-C", f"fa.stores={demo.store}"]
    streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    env = machine.set(TERM="xterm").env
    with subprocess.Popen(command, env=env, cwd=machine.root, **streams) as installer:
        os.close(terminal)
        emulator = pyte.ByteStream(screen)
        with suppress(OSError):
            while chunk := os.read(main, 4096):
                emulator.feed(chunk)
    os.close(main)
    shown = "\n".join(screen.display)
    assert installer.returncode == 0, shown
    assert shown.count("hit for flash-attention") == 1 and "downloading" in shown


@pytest.mark.parametrize(
    "origin", ["wheel from the sdist", pytest.param("git URL", marks=pytest.mark.slow)]
)
def test_installed_outside_the_checkout_it_does_the_main_job(machine, demo, origin):
    copy = commit_copy_of_fa_cache(machine.root / "checkout")
    if origin == "git URL":
        requirement = f"git+file://{copy}"
    else:
        machine.run(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", copy)
        (requirement,) = machine.root.glob("dist/*.whl")
    machine.set(CUDA_VISIBLE_DEVICES="").run(*machine.pip(), "install", "--no-compile", requirement)
    machine.run("diff", "-r", copy / "csrc", *machine.root.glob("venv/lib/*/*/fa_cache/csrc"))
    shutil.rmtree(copy)

    ran = machine.run("venv/bin/fa-cache", "wheel", *demo.flags, "--json")
    states = {each["name"]: each["state"] for each in ran.json["pieces"]}
    assert (states["fwd-hdim64-fp16-sm80"], states["binding"]) == ("hit", "built")
    ran = machine.run("venv/bin/fa-cache", "build", *demo.flags, "--json")
    folders = machine.run("venv/bin/python", "-c", PRINT_FOLDERS).out.split()
    assert folders == [f"{ran.json['path']}/lib", f"{ran.json['path']}/include"]


def test_the_vendored_requirements_are_the_packages():
    declared = read_toml(REPOSITORY / "pyproject.toml")["project"]["dependencies"]
    assert (REPOSITORY / "cmake/detail/requirements.txt").read_text().splitlines() == declared
