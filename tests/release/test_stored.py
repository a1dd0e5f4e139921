"""What a release stored opens whole. Its kernels hit, and all of the latest's flash-attention.

Its external projects were not watched as they were built, so they miss, and say so.
"""

import json
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from support.machine import REPOSITORY, part
from support.projects import (
    FIND,
    commit,
    git,
    without_python,
    write,
)
from support.release import DEMO, check_out, still_offered

NAMES = ("flash_attention", "tiny", "cloned", "patched")
NO_RECORD = "with no usable record of what its build read"


def configure(release, machine, *options, locks="nowhere"):
    """Checks that flash-attention hits, and that the projects do not."""
    options = (f"-Dlocks={locks}", "-DFA_CACHE_MODE=auto", *options)
    ran = release.configure(machine, REPOSITORY / "cmake", *options)
    assert re.fullmatch(r"TRUE 1 (FALSE \d )+", (machine.root / "build/results").read_text())
    return ran.text


def installed_answer(machine):
    machine.run("cmake", "--build", "build")
    machine.run("cmake", "--install", "build", "--prefix", "prefix", "--component", "runtime")
    shutil.rmtree(machine.root / "build")
    return machine.run("prefix/programs/app").out


def from_pieces(path):
    """The files of a wheel, less its RECORD, the import check and flash-attn-4's folder."""
    with zipfile.ZipFile(path) as archive:
        names = (
            n
            for n in archive.namelist()
            if not re.search("^flash_attn(_2_cuda|/cute)/|/RECORD$", n)
        )
        return Path(path).name, {name: archive.read(name) for name in names}


def wheel(machine):
    ran = machine.cli("wheel", *DEMO, "--python", part("FA_TEST_TORCH_PYTHON"), "--json")
    assert ran.json["hit"]
    return from_pieces(ran.json["wheel"])


def released_wheel(release):
    (path,) = release.dist.glob("*.whl")
    return from_pieces(path)


def listed(machine, *place):
    (store,) = machine.cli("list", *place, "--json").json["stores"]
    return sorted((piece["name"], piece["blob"]["sha256"]) for piece in store["pieces"])


def test_its_store_lists_verifies_copies_and_prunes(release, user):
    user.set(FA_CACHE_TRUSTED_KEYS=release.public_key)
    (then,) = release.cli(user, "list", release.store, "--json").json["stores"]
    user.cli("copy", release.store, "mirror")
    for store in (release.store, "mirror"):
        report = user.cli("verify", store, "--json").json
        assert (report["pieces"], report["faults"], report["notes"]) == (
            len(then["pieces"]),
            {},
            [],
        )
    assert listed(user, "mirror") == listed(user, release.store) != []
    shutil.copytree(release.store, user.root / "store")
    user.cli("prune", "store", "--keep-commits", "0")
    assert listed(user, "store") == []


def test_its_local_cache_lists_verifies_publishes_and_prunes(release, user):
    shutil.copytree(release.cache, user.cache, symlinks=True)
    assert set(listed(user)) >= set(listed(user, release.store))
    assert user.cli("verify", "--json").json["faults"] == {}
    user.cli("publish", "--to", "store")
    assert listed(user, "store") == listed(user, release.store)
    user.cli("prune", "--keep-commits", "0")
    assert listed(user) == []


@pytest.mark.parametrize("place", ["store", "cache", "store, by content"])
def test_its_kernels_hit(release, user, sources, place):
    if place == "cache":
        shutil.copytree(release.cache, user.cache, symlinks=True)
    else:
        user.set(FA_CACHE_STORES=release.store, FA_CACHE_TRUSTED_KEYS=release.public_key)
    source = ["--source", sources("2.8.3")] if "content" in place else []
    pieces = user.cli("status", *DEMO, *source, "--json").json["pieces"]
    assert [piece["state"] for piece in pieces if piece["name"].startswith("fwd-")] == ["hit"]


@pytest.mark.parametrize("over", ["folder", "http"])
def test_its_signed_store_serves_cmake_and_a_wheel(latest, user, serve, over):
    store = latest.store if over == "folder" else serve(latest.store).url
    user.set(FA_CACHE_STORES=store, FA_CACHE_TRUSTED_KEYS=latest.public_key)
    assert configure(latest, user).count(NO_RECORD) == 3
    assert wheel(user) == released_wheel(latest)


def test_its_store_serves_other_commits_by_content(latest, user, sources):
    user.set(FA_CACHE_STORES=latest.store)
    torch = ["--python", part("FA_TEST_TORCH_PYTHON"), "--binding", "native"]
    found = user.cli("status", *DEMO, *torch, "--source", sources("2.8.3"), "--json").json
    assert (found["revision"], found["hit"], len(found["pieces"])) == (None, True, 4)


def test_its_framework_still_builds(latest, machine):
    configure(latest, machine.set(FA_CACHE_STORES=latest.store))
    assert installed_answer(machine) == "43"


def test_its_projects_lock_files_say_why_they_miss(release, user):
    said = configure(release, user.set(FA_CACHE_STORES=release.store), locks=release.locks)
    assert "cloned.lock: it has no record of what its build read" in said
    assert said.count(NO_RECORD) >= 2


def test_its_local_cache_serves_with_no_store(latest, user):
    shutil.copytree(latest.cache, user.cache, symlinks=True)
    assert "warning:" not in configure(latest, user)
    assert wheel(user) == released_wheel(latest)
    # This needs the source that it downloaded.
    missed = user.cli("status", *DEMO, "--archs", "90", "--json").json
    assert (missed["hit"], missed["notes"]) == (False, [])


def import_from_paddle(release, machine, stores, expect=0):
    options = [f"-DFaCache_DIR={REPOSITORY}/cmake", f"-DFA_CACHE_STORES={stores}"]
    return machine.run("cmake", "-S", release.importer, "-B", "build", *options, expect=expect)


def test_what_it_sent_to_a_paddle_store_still_hits(release, machine):
    """Also beside the piece that it took from there, which for the first release misses."""
    shutil.copytree(release.cache, machine.cache, symlinks=True)
    machine.set(FA_CACHE_MODE="require")
    import_from_paddle(release, machine, f"paddle+{release.paddle}")
    assert (machine.root / "build/fa-cache/tiny/install/lib/libtiny.so").is_file()


def test_what_it_took_from_a_paddle_store_hits_while_one_is_named(latest, user):
    shutil.copytree(latest.cache, user.cache, symlinks=True)
    import_from_paddle(latest, user, "paddle+empty")
    assert "came from a paddle+ store" in import_from_paddle(latest, user, "none", False).text


def test_its_lock_file_for_flash_attention_hits_with_no_python(latest, user):
    lists = (latest.framework / "CMakeLists.txt").read_text()
    head = ["cmake_minimum_required(VERSION 3.25)", "project(parent C)", FIND]
    call = re.findall(r"^fa_cache_flash_attention.*", lists, re.MULTILINE)
    write(user.root, {"CMakeLists.txt": "\n".join(head + call)})
    user.set(FA_CACHE_TRUSTED_KEYS=latest.public_key)
    given = ["-GUnix Makefiles", f"-Dlocks={latest.locks}"]
    user.run(without_python(user)["cmake"], "-S", ".", "-B", "build", *given)
    assert (user.root / "build/fa-cache/flash_attention/install/lib/libfa_kernels.so").is_file()


def test_that_lock_file_still_pins_what_one_written_now_does(latest, user):
    configure(latest, user.set(FA_CACHE_STORES=latest.store))
    flags = ["--request", "build/fa-cache/flash_attention", "--trusted-keys", latest.public_key]
    then = json.loads((latest.locks / "flash.lock").read_text())
    assert {**user.cli("lock", *flags, "--json").json, "observed": None} == {
        **then,
        "observed": None,
    }


def test_a_folder_that_it_configured_goes_on(latest, user):
    user.set(FA_CACHE_STORES=latest.store)
    latest.configure(user, latest.package / "cmake", "-Dlocks=nowhere")
    for name in NAMES:
        found = user.cli("status", "--request", f"build/fa-cache/{name}", "--json").json
        assert found["hit"] == (name == "flash_attention")
    shutil.rmtree(user.cache)
    configure(latest, user, "-DFA_CACHE_STORES=none")


def test_a_matrix_has_no_kernel_to_compile_for_its_wheel(latest, user, serve):
    abi = "cp{}{}".format(*sys.version_info)
    name = f"torch-2.14.1+cu130-{abi}-{abi}-manylinux_2_28_x86_64.whl"
    matrix = 'python = "{}.{}"\n'.format(*sys.version_info)
    matrix += 'torch = 2.14\ncuda = 13.0\narchs = 80\nkernels = "demo"'
    write(user.root, {"m.toml": matrix, "www/torch/index.html": f'<a href="{name}">{name}</a>'})
    flags = ["--stores", latest.store, "--torch-index", serve(user.root / "www").url]
    plan = user.cli("matrix", "m.toml", *flags, "--json").json
    # The wheel is assembled once more, as its name in the store now covers every recipe.
    assert (len(plan["wheels"]), plan["kernels"]) == (1, [])


def test_a_settings_file_means_what_it_meant(release, user):
    shutil.copy(release.root / "settings.toml", user.root / "fa-cache.toml")
    then = release.cli(user, "doctor", "--json", expect=None).json["settings"]
    now = user.cli("doctor", "--json", expect=None).json["settings"]
    assert then["max-size"]["value"] == "5.0 GB"
    kept = still_offered(then)
    assert {name: now[name] for name in kept} == {name: then[name] for name in kept}


def test_a_copy_with_no_history_is_told_how_to_get_it(tiny, tmp_path):
    old = git(tiny, "rev-parse", "HEAD")
    commit(tiny)
    git(tmp_path, "clone", "--quiet", "--depth=1", f"file://{tiny}", "shallow")
    with pytest.raises(AssertionError, match="git fetch --unshallow"):
        check_out(old, tmp_path / "out", tmp_path / "shallow")
