"""Lock files: pinned pieces that CMake gets by itself."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings

from support.certificates import self_signed
from support.fuzzing import EXAMPLES, mutated
from support.machine import part
from support.projects import (
    FIND,
    HOST_ONLY,
    Parent,
    commit,
    edit_answer,
    tiny_call,
    without_python,
    write,
)


@pytest.fixture
def locked(machines, tiny, store, serve, tmp_path):
    """A web store, and a call whose lock file pins its piece."""
    server, lock = serve(store), tmp_path / "tiny.lock"
    maintainer = machines("maintainer", FA_CACHE_STORES=server.url)
    parent = Parent(maintainer, tiny_call(tiny))
    parent.configure()
    maintainer.cli("lock", "--request", parent.request, "--out", lock)
    server.log.clear()
    return server, lock, f'LOCK_FILE "{lock}" {HOST_ONLY}'


@pytest.mark.tools
def test_it_hits_with_no_python_and_downloads_once(machine, tiny, locked):
    server, _, extra = locked
    parent = Parent(machine, tiny_call(tiny, extra, "8.0"), **without_python(machine))
    assert (parent.make(), parent.hit, len(server.log)) == (42, True, 1)
    assert parent.hits() and len(server.log) == 1

    edit_answer(tiny, 7)
    said = parent.build(expect=False).text
    assert "has uncommitted changes" in said and "needs Python 3.10 or newer" in said


def test_flash_attention_hits_with_no_python(machines, demo, serve):
    machine = machines("user")
    machine.cli("lock", *demo.flags, "--stores", serve(demo.store).url)
    lists = f"""cmake_minimum_required(VERSION 3.25)
        project(parent LANGUAGES NONE)
        {FIND}
        fa_cache_flash_attention(ARCHS ${{archs}} KERNELS ${{kernels}} LOCK_FILE fa-cache.lock)"""
    write(machine.root, {"CMakeLists.txt": lists})
    configure = [without_python(machine)["cmake"], "-S", ".", "-B", "build", "-Werror=dev"]
    machine.run(*configure, "-Darchs=8.6;sm_89", "-Dkernels=demo")
    assert list(machine.root.glob("build/fa-cache/*/install/lib/fa_kernels/fwd-*-sm80/plain.cubin"))
    assert "and not 90" in machine.run(*configure, "-Darchs=90", expect=False).text
    said = machine.run(*configure, "-Darchs=80", "-Dkernels=all", expect=False).text
    assert "it is for the kernels demo" in said

    # Only the engine knows a GPU's name. It gets the pieces from the lock's store.
    other = machines("other", FA_CACHE_MODE="require")
    ran = other.run("cmake", "-S", machine.root, "-B", "build", "-Darchs=A100", "-Dkernels=demo")
    assert "2 pieces from http://127.0.0.1" in ran.text


def edit(change):
    def apply(lock):
        document = json.loads(lock.read_text())
        change(document)
        lock.write_text(json.dumps(document))

    return apply


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (edit(lambda d: d["pieces"][0].update(md5="0" * 32)), "its MD5 is"),
        (edit(lambda d: d["pieces"][0].update(sha256="0" * 64)), "its SHA-256 is"),
        (
            edit(lambda d: d["pieces"][0].update(urls=["http://127.0.0.1:1/x"])),
            "cannot be downloaded",
        ),
        (
            edit(lambda d: d["needs"].update(glibc="9.9")),
            "it needs glibc 9.9, and this host has 2.",
        ),
        (edit(lambda d: d["needs"].update(glibcxx="3.4.99")), "this host has 3.4."),
        (edit(lambda d: d["needs"].update(machine="s390x")), "its machine is s390x"),
        (
            edit(lambda d: d["needs"].update(libraries=["libnope.so.1"])),
            "libnope.so.1, which this host lacks",
        ),
        (edit(lambda d: d["request"].update(archs=["90"])), "it serves the archs 90, and not 80"),
        (edit(lambda d: d.pop("observed")), "it has no record of what its build read"),
        (edit(lambda d: d["observed"].pop("unset")), "no record of what"),  # as 0.1 wrote it
        (edit(lambda d: d["observed"]["set"].append("NOPE")), "can check the variable NOPE"),
        (edit(lambda d: d["observed"]["unset"].append("AWS_*")), "the variable AWS_"),
        (edit(lambda d: d.update(format=2)), "needs a newer fa-cache"),
        (lambda lock: lock.write_text("<<<<<<< HEAD"), "it is not a lock file"),
        (lambda lock: lock.unlink(), "it does not exist"),
    ],
)
def test_a_lock_that_cannot_serve_says_why_and_falls_back(
    machine, tiny, store, locked, damage, message
):
    _, lock, extra = locked
    damage(lock)
    parent = Parent(machine.set(FA_CACHE_STORES=store), tiny_call(tiny, extra))
    assert message in parent.configure().text and parent.hit


@pytest.mark.quick
def test_another_commit_or_argument_is_compiled(machine, tiny, locked):
    parent = Parent(machine, tiny_call(tiny, locked[2]))
    assert parent.make() == 42
    parent.rewrite(tiny_call(tiny, f"{locked[2]} -DTINY_OFFSET=1"))
    assert "it is for other arguments" in parent.configure().text and parent.answer() == 43
    commit(tiny)
    assert "for another commit" in parent.rewrite(tiny_call(tiny, locked[2])).configure().text


def test_a_piece_that_read_outside_its_source_is_left_to_the_engine(machines, tiny, tmp_path):
    commit(tiny, {"src/answer.c": '#include "../../n.h"\nint tiny_answer(void) { return N; }'})
    write(tmp_path, {"n.h": "#define N 1"})
    call = tiny_call(tiny, f"LOCK_FILE {tmp_path}/tiny.lock {HOST_ONLY}")
    builder = Parent(machines("builder", FA_CACHE_STORES=tmp_path / "store"), call)
    builder.make()
    builder.machine.cli("publish")
    ran = builder.machine.cli("lock", "--request", builder.request, "--out", tmp_path / "tiny.lock")
    assert "only the engine can check its file: source ../n.h" in ran.text

    user = Parent(machines("user"), call)  # which names no store
    assert "Warning" not in user.configure().text and user.hit
    ran = user.machine.cli("status", "--request", user.request, "--dir", "empty", "--json")
    assert [piece["store"] for piece in ran.json["pieces"]] == [f"{tmp_path}/store"]

    # The lock's store serves nothing but the tarball that the lock pins.
    write(tmp_path, {"n.h": "#define N 2"})
    assert builder.answer() == 2
    builder.machine.cli("publish")
    assert (user.answer(), user.machine.builds) == (2, 1)


def test_a_piece_from_a_wrapper_is_not_for_a_machine_with_no_compiler(machines, tiny, tmp_path):
    call = tiny_call(tiny, f"LOCK_FILE {tmp_path}/tiny.lock {HOST_ONLY}")
    builder = Parent(machines("builder", FA_CACHE_STORES=tmp_path / "store", CC="gcc -O1"), call)
    builder.make()
    builder.machine.cli("publish")
    builder.machine.cli("lock", "--request", builder.request, "--out", tmp_path / "tiny.lock")
    user = machines("user", CC="/nowhere/cc", FA_CACHE_PYTHON="nowhere")
    head = f"cmake_minimum_required(VERSION 3.25)\nproject(parent NONE)\n{FIND}\n"
    write(user.root, {"CMakeLists.txt": head + call})
    said = user.run("cmake", "-S", ".", "-B", "build", expect=False).text
    assert "only the engine can check its compiler: C" in said and "needs Python" in said


@pytest.mark.tools
def test_tls_is_verified_even_by_the_oldest_cmake(machine, tiny, store, serve, locked):
    server, lock, extra = locked
    certificate, context = self_signed(machine.root)
    lock.write_text(lock.read_text().replace(server.url, serve(store, tls=context).url))
    parent = Parent(machine, tiny_call(tiny, extra), cmake=part("FA_TEST_OLDEST_CMAKE"))
    assert not parent.hits()
    machine.set(SSL_CERT_FILE=certificate)
    assert parent.hits()


def test_with_trusted_keys_an_unchecked_lock_is_not_used(machine, tiny, locked):
    machine.set(FA_CACHE_TRUSTED_KEYS=machine.cli("keygen", "team").out.strip())
    parent = Parent(machine, tiny_call(tiny, locked[2]))
    assert "not checked against these trusted keys" in parent.configure().text and not parent.hit


def test_only_what_is_published_can_be_locked(machine, demo):
    flags = [*demo.flags, "--dir", demo.builder.cache, "--stores", machine.root / "empty"]
    assert "publish them first" in machine.cli("lock", *flags, expect=3).text


def deciding_fields(lock):
    """What a lock file cannot get wrong and still be used."""
    request, needs, (piece,) = lock["request"], lock["needs"], lock["pieces"]
    hashes, platform = (piece["md5"], piece["sha256"]), (needs["os"], needs["machine"])
    return lock["package"], request["git object"], request["call"], platform, hashes, piece["urls"]


def test_a_fuzzed_lock_file_never_stops_cmake_and_installs_only_the_right_bytes(
    machine, tiny, locked
):
    """Each call would fall back on the engine, so the reader is called by itself."""
    original, documents = json.loads(locked[1].read_text()), []

    @settings(max_examples=EXAMPLES // 2)
    @given(mutated(original))
    def collect(document):
        with suppress(LookupError, TypeError):  # no mutation may send a download anywhere else
            if document["pieces"][0]["urls"] != original["pieces"][0]["urls"]:
                document["pieces"][0]["urls"] = ["file:///nowhere"]
        documents.append(document)

    collect()
    documents.append(original)
    head = ["cmake_minimum_required(VERSION 3.25)", "project(parent LANGUAGES NONE)", FIND]
    lines, said = [], ""
    for number, document in enumerate(documents):
        write(machine.root, {f"{number}.lock": json.dumps(document)})
        call = {"SOURCE_DIR": tiny, "ARCHS": 80, "LIBRARIES": "lib/libtiny.so"}
        call = {f"arg_{k}": str(v) for k, v in {**call, "LOCK_FILE": f"{number}.lock"}.items()}
        given_call = f"[==[{json.dumps(call)}]==] {original['request']['call']}"
        lines.append(f"_fa_cache_try_lock(hit tiny {machine.root}/out{number} {given_call})")
    for start in range(0, len(lines), 500):  # a long run would outlast one command's time limit
        write(machine.root, {"CMakeLists.txt": "\n".join(head + lines[start : start + 500])})
        said += machine.run("cmake", "-S", ".", "-B", "build", "-Werror=dev").text

    def library(number):
        path = machine.root / f"out{number}/install/lib/libtiny.so"
        return path.read_bytes() if path.exists() else None

    assert (right := library(len(documents) - 1))
    for number, document in enumerate(documents):
        refused = f"not using {machine.root}/{number}.lock" in said
        assert library(number) == (None if refused else right), document
        assert refused or deciding_fields(document) == deciding_fields(original), document


def test_flags_that_were_remembered_keep_a_lock_from_fitting(machine, tiny, locked):
    parent = Parent(machine.set(CFLAGS="-DOTHER"), tiny_call(tiny, locked[2]))
    assert not parent.hits()
    del machine.env["CFLAGS"]
    assert not parent.hits()


def test_an_ignored_file_in_the_source_does_too(machine, tiny, locked):
    write(tiny, {".git/info/exclude": "*.inc", "src/local.inc": ""})
    assert "uncommitted changes" in Parent(machine, tiny_call(tiny, locked[2])).configure().text
