"""`prebuilt` with a package that the user names, or with upstream's wheel."""

import hashlib
import shutil
import struct
from dataclasses import replace

import pytest

from fa_cache.artifact import binary
from fa_cache.local.cache import LocalCache
from fa_cache.model.piece import Piece
from fa_cache.pytorch.environment import Environment
from fa_cache.recipes.flash_attention.extraction import sort_cubins
from fa_cache.recipes.flash_attention.kernel_names import Switches
from fa_cache.recipes.flash_attention.kinds import Cubins
from fa_cache.recipes.flash_attention.prebuilt.upstream import wheel_paths
from fa_cache.recipes.flash_attention.units import SRC
from fa_cache.target.arch import Arch
from support.cubins import wheel_of
from support.forks import with_flags
from support.machine import REPOSITORY, part, run
from support.projects import append, commit, write
from support.upstream_wheel import OLD_KERNELS, upstream_wheel

NAME = "flash_attn-2.8.3+cu12torch2.6cxx11abiFALSE-cp312-cp312-linux_x86_64.whl"
PIECE = "fwd-hdim64-fp16-sm90"


@pytest.fixture
def cubins(imported, tmp_path):
    folder = shutil.copytree(imported.prefix / "lib/fa_kernels" / PIECE, tmp_path / "cubins")
    return sorted(folder.glob("*.cubin"))


@pytest.fixture
def fetch(user, demo):
    """Fetches `demo` for 90, of which the store has only the loader."""

    def run(prebuilt, *flags, expect=0):
        asked = [*demo.flags, "--archs", "90", "--prebuilt", prebuilt, "--out", "out"]
        return user.cli("fetch", *asked, *flags, expect=expect).text

    return run


def features(user, piece=PIECE):
    return (user.root / "out/lib/fa_kernels" / piece / "features.txt").read_text().split()


def replace_in(paths, old, new):
    for path in paths:
        assert old in path.read_bytes()
        path.write_bytes(path.read_bytes().replace(old, new))


def first_parameter(size):
    return struct.pack("<BBHIHHI", 4, 0x17, 12, 0, 0, 0, size << 18 | 0x1F000)


def test_a_file_is_imported_with_all_that_it_has_and_published(user, fetch, cubins):
    wheel_of(cubins, user.root / "a b#c" / NAME)
    assert "1 piece from " + str(user.root / "a b#c" / NAME) in fetch(f"a b#c/{NAME}")
    assert features(user) == ["alibi", "dropout", "local", "softcap"]
    for path in cubins:
        assert (
            user.root / "out/lib/fa_kernels" / PIECE / path.name
        ).read_bytes() == path.read_bytes()
    assert "2 pieces from the local cache" in fetch(f"a b#c/{NAME}", "--kernels", "fwd:64:fp16")
    assert f"from {NAME}" in user.cli("publish", "--to", "store", "-v").out


def test_a_named_package_serves_only_those_who_name_it(user, machines, fetch, cubins, demo):
    wheel = wheel_of(cubins, user.root / NAME)
    fetch(wheel)
    user.cli("publish", "--to", "team")
    assert "that prebuilt does not name" in fetch("none", expect=3)

    other = machines("other")
    flags = ["fetch", *demo.flags, "--archs=90", f"--stores={demo.store},{user.root / 'team'}"]
    assert "that prebuilt does not name" in other.cli(*flags, expect=3).text
    namesake = wheel_of(cubins[:1], other.root / NAME)
    assert "that prebuilt does not name" in other.cli(*flags, "--prebuilt", namesake, expect=3).text
    shutil.copy(wheel, namesake)
    assert f"1 piece from {user.root / 'team'}" in other.cli(*flags, "--prebuilt", namesake).text


def test_nor_does_it_keep_a_real_build_out_of_the_store_or_reach_pip(
    user, fetch, cubins, imported, built
):
    flags = [*built.flags, "--archs=90", "--prebuilt", wheel_of(cubins, user.root / NAME)]
    user.cli("copy", built.flags[-1], "team")
    said = user.cli("wheel", *flags, "--stores=team", "--publish", expect=2).text
    assert "the wheel is not published" in said and not list(user.root.glob("team/v1/wheels"))
    user.cli("copy", imported.store, "team")
    assert "hit for" in fetch("none", "--stores=team")


def test_one_that_an_earlier_release_imported_is_known_by_its_name_or_its_hash(user, fetch, cubins):
    wheel = wheel_of(cubins, user.root / NAME)
    fetch(wheel)
    local = LocalCache(user.cache)
    (manifest,) = (each for each in local.catalog.scan().manifests.values() if each.observed)
    local.forget(manifest)
    local.add(replace(manifest, observed={}))
    assert "that prebuilt does not name" in fetch("none", expect=3)
    assert "2 pieces from the local cache" in fetch(wheel)


@pytest.mark.parametrize("name", ["flash_attn-2.8.3+mine-cp312-cp312-linux_x86_64.whl", NAME])
def test_a_label_that_is_not_upstreams_needs_a_commit(user, fetch, cubins, name):
    wheel_of(cubins, user.root / name, "2.8.3+mine")
    assert "append #commit=" in fetch(name, expect=3)
    assert "fwd-" not in user.cli("list", "-v").out


def test_a_release_does_not_serve_a_fork_with_other_flags(user, fetch, cubins, tree):
    flags = ["--source", with_flags(tree, '"-DUNFUSE_FMA"'), "--stores=none"]
    said = user.cli(
        "explain", "--archs=90", *flags, "--prebuilt", wheel_of(cubins, user.root / NAME)
    )
    assert "does not give 2.8.3's flags" in said.text


def test_a_commits_package_is_keyed_by_a_header_that_only_nvcc_finds(user, fetch, cubins, tree):
    append(tree / SRC / "softmax.h", '\n/**/ #include "../../../common/tiles.h"\n')
    named = f"{wheel_of(cubins, user.root / NAME)}#commit={commit(tree, {'common/tiles.h': ''})}"
    assert "hit for" in fetch(named, "--source", tree)
    write(tree, {"common/tiles.h": "#define UNFUSE_FMA"})
    said = fetch(named, "--source", tree, expect=3)
    assert "compiled with another common/tiles.h" in said and "common/tiles.h has changed" in said


def test_what_was_imported_is_not_trusted_as_a_local_build_is(user, fetch, cubins):
    fetch(wheel_of(cubins, user.root / NAME))
    key = user.cli("keygen", "team").out.strip()
    said = fetch(NAME, "--trusted-keys", key, expect=3)
    assert "0 of 2 pieces" in said and "was not asked: it has no signatures" in said


def test_a_url_keeps_its_secrets_and_may_state_its_hash(user, fetch, cubins, serve):
    wheel = wheel_of(cubins, user.root / "www" / NAME)
    server, right = serve(wheel.parent), hashlib.sha256(wheel.read_bytes()).hexdigest()
    url = server.url.replace("//", "//me:hunter2@") + f"/{NAME.replace('+', '%2B')}?sig=hunter2"
    said = fetch(f"{url}#sha256={'0' * 64}", expect=3) + fetch(f"{url}#sha256={right}")
    assert f"the SHA-256 {right}, and should have 000" in said and "hit for" in said
    assert all(path.endswith("?sig=hunter2") for _, _, path in server.log)
    assert "hunter2" not in said + user.cli("list", "--json").text


def test_upstreams_wheel_is_found_in_a_few_requests(user, fetch, cubins, serve):
    server = serve(user.root / "www")
    said = fetch("upstream", "--upstream-url", server.url, expect=3)
    assert "has no wheel of 2.8.3" in said and "warning" not in said and len(server.log) == 6
    wheel_of(cubins, user.root / "www/v2.8.3" / NAME)
    assert "1 piece from upstream's wheel" in fetch("upstream", "--upstream-url", server.url)
    assert "2 pieces from the local cache" in fetch("none")  # it rests on nobody's word


@pytest.mark.parametrize(
    ("release", "label", "python"),
    [
        ("2.5.8", "cu122torch2.3", "cp311"),
        ("2.5.9.post1", "cu122torch2.3", "cp312"),
        ("2.6.0.post1", "cu122torch2.3", "cp312"),
        ("2.6.3", "cu123torch2.4", "cp312"),
        ("2.7.0.post2", "cu12torch2.5", "cp312"),
        ("2.7.4.post1", "cu12torch2.6", "cp312"),
        ("2.8.2", "cu12torch2.7", "cp312"),
        ("2.8.3.post1", "cu12torch2.8", "cp312"),
        ("2.9.0", "cu12torch2.10", "cp312"),
    ],
)
def test_the_first_name_is_one_that_the_releases_workflow_gave(release, label, python):
    name = f"flash_attn-{release}+{label}cxx11abiTRUE-{python}-{python}-linux_x86_64.whl"
    assert wheel_paths(release)[0] == f"v{release}/{name}"


@pytest.mark.parametrize(
    ("release", "cuda", "label"),
    [("2.6.3", "11.8", "cu118"), ("2.6.3", "12.1", "cu123"), ("2.8.3", "13.0", "cu13")],
)
def test_a_mirror_may_have_only_the_environments_own_wheel(release, cuda, label):
    python = {"executable": "", "implementation": "cpython", "python": "310", "abi_flags": ""}
    environment = Environment(**python, torch="2.1.2", cuda=cuda, hip="")
    assert f"+{label}torch2.1cxx11abiFALSE-cp310-cp310-" in wheel_paths(release, environment)[-1]


@pytest.mark.nvcc
@pytest.mark.parametrize(
    ("held", "wanted", "serves"), [("100f", 100, True), ("90a", 90, True), ("100a", 100, False)]
)
def test_code_for_a_family_serves_its_first_arch(tmp_path, held, wanted, serves):
    """Code for 100a would not run on 10.3, as a piece for sm_100 must."""
    kernel = "template <int> struct Flash_fwd_kernel_traits {};\n"
    kernel += "__global__ void flash_fwd_kernel(Flash_fwd_kernel_traits<64>) {}"
    write(tmp_path, {"a.cu": kernel})
    code = f"arch=compute_{held},code=sm_{held.removesuffix('f')}"  # as upstream spells it
    run(part("nvcc"), "-c", "-gencode", code, "a.cu", cwd=tmp_path)
    piece = Piece(Cubins("fwd", 64, "fp16"), {}, frozenset([Arch.cuda(wanted)]), files=("a/b",))
    (found,) = sort_cubins(tmp_path / "a.o", [piece], Switches(tmp_path), tmp_path)
    assert bool(found.kernels) == serves
    assert set(binary.inspect(tmp_path / piece.label).cubins.values()) <= {f"sm_{wanted}"}


def test_a_build_with_no_features_serves_only_a_set_with_none(user, fetch, demo, imported):
    """It also lacks the tile shapes that only dropout uses."""
    compiled = demo.builder.root.glob("venv/lib/*/*/fa_cache/lib/fa_kernels/*/*.cubin")
    wheel_of(compiled, user.root / NAME, arch=80)
    flags = ["--archs", "80", "--stores", imported.store]
    said = fetch(NAME, *flags, "--kernels", "inference:fwd:64:fp16", expect=3)
    assert "it was built without alibi, local, softcap" in said
    assert "hit for" in fetch(NAME, *flags) and features(user, "fwd-hdim64-fp16-sm80") == []


def test_a_saved_request_keeps_what_was_stated_and_no_secret(user, serve):
    lists = "cmake_minimum_required(VERSION 3.25)\nproject(p NONE)\nfind_package(FaCache)\n"
    write(user.root, {"p/CMakeLists.txt": lists + "fa_cache_flash_attention(ARCHS 90)"})
    url = f"{serve(user.root).url}/t/hunter2-hunter2/{NAME}?sig=hunter2#commit={'1' * 40}"
    user.set(FA_CACHE_PREBUILT=url)
    said = user.run("cmake", "-S", "p", "-B", "b", f"-DFaCache_DIR={REPOSITORY}/cmake").text
    saved = user.root / "b/fa-cache/flash_attention"
    again = user.set(FA_CACHE_PREBUILT="").cli("explain", "--request", saved).text
    assert "is not the commit 1111" in said and "is not the commit 1111" in again
    assert "hunter2" not in said + (saved / "request.json").read_text()


def test_a_url_that_cannot_be_parsed_is_a_warning(fetch):
    assert "warning: rejected" in fetch(f"https://[::1/{NAME}", expect=3)


def test_the_old_dropout_state_is_noted_for_the_launcher(user, fetch, cubins):
    replace_in(cubins, first_parameter(472), first_parameter(464))
    fetch(wheel_of(cubins, user.root / NAME))
    assert features(user)[-1] == "short-philox"


@pytest.mark.parametrize(
    ("spoil", "flags", "why"),
    [
        (list.pop, "", "it lacks kernels that the launcher would ask for"),
        (
            lambda c: replace_in(c, b"Li128ELi128E", b"Li128ELi256E"),
            "",
            "that this source does not",
        ),
        (lambda c: replace_in(c, first_parameter(472), first_parameter(480)), "", "the 472 bytes"),
        (lambda c: replace_in(c[:1], first_parameter(472), first_parameter(464)), "", "472 bytes"),
        (len, "--archs 100", "it has no such kernels"),
        (len, "--target driver=550", "it needs driver 580"),
    ],
)
def test_what_is_not_as_the_launcher_expects_is_left(user, fetch, cubins, spoil, flags, why):
    spoil(cubins)
    assert why in fetch(wheel_of(cubins, user.root / NAME), *flags.split(), expect=3)
    assert "fwd-" not in user.cli("list", "-v").out


def test_it_stands_for_its_release_unless_a_commit_is_stated(user, fetch, cubins, tree):
    wheel_of(cubins, user.root / NAME)
    append(tree / SRC / "softmax.h", "#define CHANGED\n")
    ours, source = commit(tree), ["--source", tree]
    assert "files differ from 2.8.3's" in fetch(NAME, *source, expect=3)
    assert "is not the commit 1111" in fetch(f"{NAME}#commit={'1' * 40}", *source, expect=3)
    assert "hit for" in fetch(f"{NAME}#commit={ours}", *source)


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        (NAME, lambda path: None, ".whl does not exist"),
        (NAME, lambda path: path.write_text("<html>"), "not a whole zip file"),
        (NAME, lambda path: wheel_of([], path, "2.8.2"), "named for 2.8.3, but holds 2.8.2"),
        ("other.whl", lambda path: path.touch(), "does not say which release"),
        ("flash-attn-2.8.3-0.conda", lambda path: wheel_of([], path), "cannot be unpacked"),
        ("flash-attn-2.8.3-0.tar.bz2", lambda path: path.write_text("x"), "Invalid data stream"),
    ],
)
def test_a_bad_package_is_a_warning(user, fetch, name, make, message):
    make(user.root / name)
    said = fetch(name, expect=3)
    assert "warning" in said and message in said


@pytest.mark.parametrize("typed", ["pined", "folder/", f"{NAME}#sha256=12"])
def test_a_mistyped_setting_is_an_error(fetch, typed):
    assert "use pinned, conda-forge, upstream, none, or the path or URL" in fetch(typed, expect=2)


@pytest.mark.slow
def test_a_wheel_from_upstreams_setup_py_serves_an_old_driver(user, fetch, shared, serve):
    """CUDA 12, LZ4, PyTorch's old dropout state, three features compiled out, and four files."""
    (user.root / "www/v2.8.3").mkdir(parents=True)
    shutil.copy(upstream_wheel(shared), user.root / "www/v2.8.3" / NAME)
    flags = ["--upstream-url", serve(user.root / "www").url, "--target", "driver=550"]
    said = fetch("pinned,upstream", *flags, "--kernels", "fwd:64", expect=3)
    assert "built without alibi, local, softcap" in said and "it has no such kernels" in said
    assert "2 pieces from upstream's" in fetch("pinned,upstream", *flags, "--kernels", OLD_KERNELS)
    assert features(user) == features(user, "bwd-hdim64-fp16-sm90") == ["dropout", "short-philox"]
    assert user.cli("list", "-v").out.count("cuda 12.9") == 2
