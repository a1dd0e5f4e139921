"""`prebuilt=pinned`: every kernel out of conda-forge's real package."""

import time

import pytest

from fa_cache.artifact import cubin
from fa_cache.config import pins
from fa_cache.recipes.flash_attention.kernel_sets import select
from fa_cache.recipes.flash_attention.kinds import KERNEL_LIST
from fa_cache.recipes.flash_attention.layout import Layout
from fa_cache.recipes.flash_attention.units import SRC
from support.cubins import machine_code
from support.machine import REPOSITORY
from support.projects import append, write

PIN = pins.prebuilt("flash-attn")
PINNED = "conda-forge's flash-attn 2.8.3"


@pytest.fixture
def user(user):
    return user.set(FA_CACHE_PREBUILT="pinned")


@pytest.fixture
def mirror(user, imported, demo, serve, tmp_path):
    """A conda mirror on loopback that `user` has configured. Its store has only a loader for 90."""
    (tmp_path / "www/conda-forge/linux-64").mkdir(parents=True)
    (tmp_path / "www/conda-forge" / PIN.path).symlink_to(imported.package)
    server = serve(tmp_path / "www")
    user.set(CONDA_CHANNEL_ALIAS=server.url, FA_CACHE_STORES=demo.store, FA_CACHE_ARCHS=90)
    return server


def test_pip_installs_every_kernel_that_the_launcher_can_ask_for(imported):
    assert f"taking 36 pieces from {PINNED}" in imported.log and "197 MB" in imported.log
    assert ".cu" not in imported.log.partition("meanwhile, for loader")[2].partition("is ready")[0]
    cubins = list(imported.prefix.glob("lib/fa_kernels/*-sm90/*.cubin"))
    held = {name for path in cubins for name in cubin.kernels_in(path.read_bytes())}
    assert (len(cubins), len(held)) == (72, 2540)
    split = sorted(imported.prefix.glob("lib/fa_kernels/split-hdim64-fp16-sm90/*.cubin"))
    assert [len(cubin.kernels_in(path.read_bytes())) for path in split] == [42, 66]  # causal first
    assert held == set((imported.prefix / KERNEL_LIST).read_text().split()[2:])


def test_the_pin_says_what_its_release_has(sources):
    layout = Layout(sources(PIN.release))
    kernels = select("all", layout.head_dims)
    assert PIN.contents == [layout.content(each).digest for each in kernels]


def test_imports_are_signed_copied_and_locked_and_say_where_they_are_from(user, imported):
    key = user.cli("keygen", "team").out.strip()
    user.cli("copy", imported.store, "signed", "--signing-key", "team.key")
    user.set(FA_CACHE_TRUSTED_KEYS=key, FA_CACHE_STORES=user.root / "signed")
    lock = user.cli("lock", "--archs", "90", "--kernels", "128", "--json").json
    assert (len(lock["pieces"]), lock["needs"]["driver"], lock["signed by"]) == (7, "580", [key])
    assert user.cli("list", "signed", "-v").out.count(f"from {imported.package.name}") == 36
    (listed,) = user.cli("list", "signed", "--json").json["stores"]
    origins = {piece["source"]["facts"].get("prebuilt") for piece in listed["pieces"]}
    assert origins == {None, f"{imported.package.name} sha256:{PIN.sha256}"}


def origins(user, *flags, command="status"):
    """Where each family would come from, and the notes."""
    found = user.cli(command, "--archs", "90", *flags, "--json").json
    kernels = [piece for piece in found["pieces"] if piece["name"] != "loader"]
    assert all((piece["state"] == "hit") == bool(piece["store"]) for piece in kernels)
    return {(p["name"].partition("-")[0], p["store"]) for p in kernels}, " ".join(found["notes"])


@pytest.mark.parametrize(
    ("version", "bwd"), [("2.8.2", PINNED), ("2.8.3.post1", PINNED), ("2.8.3.post2", None)]
)
def test_it_serves_other_releases_by_content_and_status_downloads_nothing(
    user, serve, version, bwd
):
    server = serve(user.root)
    found, notes = origins(user.set(CONDA_CHANNEL_ALIAS=server.url), "--source", version)
    assert found == {("fwd", PINNED), ("split", PINNED), ("bwd", bwd)} and not server.log
    assert ("add `upstream`" in notes) == (not bwd)
    assert ("no import of bwd (12 pieces), because this source's files differ" in notes) == (
        not bwd
    )


@pytest.mark.parametrize(
    ("flags", "env", "why"),
    [
        ("--archs 87", {}, "and not sm_87"),
        (
            "--target driver=550",
            {},
            "driver 550 (CUDA 12.4) upstream's wheel: not asked; add `upstream` to prebuilt",
        ),
        ("", {"NVCC_APPEND_FLAGS": "-DX"}, "NVCC_APPEND_FLAGS would change the code"),
    ],
)
def test_where_it_would_be_wrong_nothing_is_imported_and_explain_says_why(user, flags, env, why):
    said = user.set(**env).cli("explain", "--archs", "90", *flags.split()).text
    assert "hit" not in said and why in said


def test_an_edited_header_imports_nothing(user, tree):
    assert {store for _, store in origins(user, "--source", tree)[0]} == {PINNED}
    append(tree / SRC / "softmax.h", "#define CHANGED\n")
    found, notes = origins(user, "--source", tree, command="explain")
    assert {store for _, store in found} == {None} and "files differ from 2.8.3's" in notes


def configure(user, *options):
    """What CMake says when it is asked for `demo`, which leaves any compile for later."""
    lists = "cmake_minimum_required(VERSION 3.25)\nproject(p NONE)\nfind_package(FaCache)\n"
    write(user.root, {"p/CMakeLists.txt": f"{lists}fa_cache_flash_attention(KERNELS demo)"})
    module = f"-DFaCache_DIR={REPOSITORY}/cmake"
    return user.run("cmake", "-S", "p", "-B", "build", module, *options).text


@pytest.mark.parametrize("setting", ["MODE=rebuild", "MODE=off", "PREBUILT=none", "TRUSTED_KEYS"])
def test_these_settings_never_import(user, mirror, setting):
    if setting == "TRUSTED_KEYS":
        setting += "=" + user.cli("keygen", "team").out.strip()
    assert "compiling" in configure(user, f"-DFA_CACHE_{setting}") and not mirror.log


@pytest.mark.parametrize(
    ("behave", "warning", "requests"),
    [
        (lambda h, data: h.reply(503), "outage of", 3),
        (lambda h, data: h.server.closing.wait(), "no answer in time", 3),
        (lambda h, data: h.reply(404), ".conda is missing", 1),
        (lambda h, data: h.serve(b"another file"), f"and should have {PIN.sha256}", 1),
    ],
)
def test_a_fault_ends_in_one_warning_and_the_compile(user, mirror, behave, warning, requests):
    (mirror.root / "conda-forge" / PIN.path).unlink()  # or each request would read it
    mirror.behave = behave
    said = configure(user, "-DFA_CACHE_TIMEOUT=0.3s")
    assert said.count("warning:") == 1 and warning in said and "compiling 2 files" in said
    assert len(mirror.log) == requests and not list(user.cache.glob("tmp/*"))[1:]


def test_a_killed_download_resumes_and_serves_every_arch_with_our_own_machine_code(
    user, mirror, demo
):
    def stall(handler, data):
        handler.reply(200, data, cut_at=50_000_000)
        handler.server.closing.wait()

    mirror.behave, normally = stall, mirror.behave
    user.cli("copy", demo.store, "part")
    for manifest in user.root.glob("part/v1/manifests/*/*/*.json"):
        if "fwd-hdim64" in manifest.read_text():
            manifest.unlink()
    flags = ["--archs", "80;100;120", "--kernels", "demo:fwd,split:64", "--stores", "part"]
    with user.set(FA_CACHE_TOKEN="for-stores-alone").start("fetch", *flags) as first:
        while sum(p.stat().st_size for p in user.cache.glob("tmp/.tmp-*")) < 40_000_000:
            assert first.poll() is None, first.stdout.read()
            time.sleep(0.05)
        first.kill()
    mirror.behave = normally
    found = user.cli("fetch", *flags, "--out", "out", "--json").json
    assert [piece["store"] for piece in found["pieces"]].count(PINNED) == 6
    (_, at_first, _), (_, later, _) = mirror.log
    assert int(later["Range"][6:-1]) >= 39_000_000 and "Authorization" not in at_first

    for compiled in demo.builder.root.glob("venv/lib/*/*/fa_cache/lib/fa_kernels/*/*.cubin"):
        theirs = user.root / "out/lib/fa_kernels" / compiled.parent.name / compiled.name
        assert machine_code(compiled).items() < machine_code(theirs).items()
    assert compiled.parent.name == "fwd-hdim64-fp16-sm80"
