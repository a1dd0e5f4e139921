"""Paddle's cache format, made and read with its own tools."""

import pytest

from support.projects import HOST_ONLY, Parent, append, commit, git, tiny_call, write

FORK = "ARCHS_VARIABLE NVCC_ARCH_BIN ARCHS_SEPARATOR - HEADERS_ARGS -DSKIP_BUILD_FA=ON"
MAKE_TARBALL = """
set -e; mkdir -p "$1" work/fa_libs "work/$2"; cd work
cmake -E tar xf "$3"/v1/blobs/*; cp lib/*.so fa_libs; eval "$4"
tar cf "$2/fa_libs.tar" fa_libs; md5sum "$2/fa_libs.tar" | cut -d' ' -f1 > "$2/MD5.txt"; eval "$5"
tar cf "$1/$2.tar" "$2"
"""
PADDLES_STEPS = """
file(DOWNLOAD "${url}/${name}.tar" got.tar)
execute_process(COMMAND ${CMAKE_COMMAND} -E tar xf got.tar)
file(READ ${name}/MD5.txt expected)
file(MD5 ${name}/fa_libs.tar found)
if(NOT found STREQUAL expected)
  message(FATAL_ERROR "MD5")
endif()
execute_process(COMMAND ${CMAKE_COMMAND} -E tar xf ${name}/fa_libs.tar)
"""


@pytest.fixture
def bucket(machine, tiny, cuda_store, serve):
    def fill(folder, libraries="", afterwards=""):
        name = f"flashattn_libs_{git(tiny, 'rev-parse', 'HEAD')}"
        target = machine.root / "bucket" / folder
        machine.run("sh", "-c", MAKE_TARBALL, "-", target, name, cuda_store, libraries, afterwards)
        server = serve(machine.root / "bucket")
        machine.set(FA_CACHE_STORES=f"paddle+{server.url}")
        return server

    return fill


def test_a_tarball_from_tar_and_md5sum_is_a_hit_with_the_forks_headers(machine, tiny, bucket):
    server = bucket("cu90-80")
    parent = Parent(machine, tiny_call(tiny, FORK, "90 80"))
    assert (parent.make(), parent.hit, machine.builds) == (42, True, 0)
    assert (
        Parent(machine, tiny_call(tiny, FORK, "80 90"), name="again").hits()
        and len(server.log) == 1
    )
    # It says nothing of its arguments, so it is believed only while the user names that store.
    assert not Parent(machine, tiny_call(tiny, FORK, "80 90"), name="other").hits(
        "-DFA_CACHE_STORES=none"
    )


@pytest.mark.parametrize(
    "compression",
    ["gzip", "zstd", *(pytest.param(n, marks=pytest.mark.slow) for n in ("bzip2", "xz"))],
)
def test_it_is_read_in_any_compression_and_at_any_depth(machine, tiny, bucket, compression):
    options = {"gzip": "czf", "bzip2": "cjf", "xz": "cJf", "zstd": 'cf "$T" --zstd'}[compression]
    tar = "cmake -E tar " + (options if compression == "zstd" else f'{options} "$T"')
    inner = (
        f'T="$2/fa_libs.tar"; {tar} fa_libs; (printf " "; md5sum <"$T" | cut -c-32) >"$2/MD5.txt"'
    )
    outer = f'T="$1/$2.tar"; {tar} "$2"; exit'
    bucket("cu75-80-90", "mkdir fa_libs/lib; mv fa_libs/*.so fa_libs/lib", f"{inner}; {outer}")
    assert Parent(machine, tiny_call(tiny, FORK, "75 80 90")).hits()


def test_a_patched_source_is_not_its_commits_tarball(machine, tiny, bucket):
    server = bucket("cu80-90")
    assert not Parent(machine, tiny_call(tiny, f"PATCHES main.c {FORK}", "80 90")).hits()
    assert not server.log


@pytest.mark.parametrize(
    ("folder", "libraries", "afterwards", "target", "message"),
    [
        ("cu80", "", 'echo 0 > "$2/MD5.txt"', "", "its MD5 is"),
        ("cu100", "", "", "", "should hold sm_100, but holds sm_80, sm_90"),
        ("cu80", "echo text > fa_libs/libtiny.so", "", "", "it has no library libtiny.so"),
        ("cu80", "", "", "machine=aarch64", "its machine should be aarch64, but is x86_64"),
        ("cu80", "", "", "driver=550", "it needs driver 580"),
    ],
)
def test_its_binaries_are_inspected(
    machine, tiny, bucket, folder, libraries, afterwards, target, message
):
    bucket(folder, libraries, afterwards)
    parent = Parent(machine.set(FA_CACHE_TARGET=target), tiny_call(tiny, FORK, folder[2:]))
    assert message in parent.configure().text and not parent.hit


def test_what_we_publish_passes_paddles_steps(machine, tiny, serve):
    parent = Parent(machine, tiny_call(tiny, FORK, "90 80"))
    parent.make()
    assert "sent" in machine.cli("publish", "--to", "paddle+bucket").out
    assert "present" in machine.cli("publish", "--to", "paddle+bucket").out
    write(machine.root, {"steps.cmake": PADDLES_STEPS})
    where = [f"-Durl={serve(machine.root / 'bucket').url}/cu90-80"]
    machine.run(
        "cmake",
        *where,
        f"-Dname=flashattn_libs_{git(tiny, 'rev-parse', 'HEAD')}",
        "-P",
        "steps.cmake",
    )
    built = parent.request / "install/lib/libtiny.so"
    assert (machine.root / "fa_libs/libtiny.so").read_bytes() == built.read_bytes()


def test_a_tarball_that_lacks_a_library_is_completed_unless_it_would_lose_one(
    machines, tiny, tmp_path
):
    lists = "foreach(name ${MORE})\nadd_library(${name} SHARED more.c)\n"
    append(tiny / "CMakeLists.txt", lists + "install(TARGETS ${name})\nendforeach()")
    commit(tiny, {"more.c": "int more;"})

    def publish(more, expect=0):
        machine = machines(f"with {more}")
        Parent(machine, tiny_call(tiny, f"{HOST_ONLY} -DMORE={more}")).make()
        return machine.cli("publish", "--to", f"paddle+{tmp_path}/bucket", expect=expect).text

    assert "sent" in publish("") and "repaired" in publish("a")
    assert "lacks libb.so, and this build lacks its liba.so" in publish("b", expect=False)
    (tarball,) = tmp_path.glob("bucket/cu80/*.tar")
    assert (
        b"fa_libs/liba.so" in tarball.read_bytes()
        and b"fa_libs/libb.so" not in tarball.read_bytes()
    )
