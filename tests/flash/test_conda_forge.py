"""The default `prebuilt` where the pin does not serve: any fitting build that the channel lists."""

import shutil
from types import SimpleNamespace

import pytest

from fa_cache.artifact import cubin
from fa_cache.recipes.flash_attention.layout import Layout
from fa_cache.recipes.flash_attention.units import SRC
from fa_cache.recipes.shared.sources import RELEASES
from support.certificates import self_signed
from support.channels import OLD, Channel, edited, old_module, recipe_for
from support.cubins import fatbins_of, module_of
from support.projects import append, write

META = "meta.yaml"
GOOD = "conda-forge's flash-attn-2.7.4-py312h1234567_0"


@pytest.fixture
def channel(user, serve, tmp_path):
    """An empty channel on loopback, which `user` has for a mirror."""
    made = Channel(tmp_path / "www")
    made.server = serve(tmp_path / "www")
    user.set(CONDA_CHANNEL_ALIAS=made.server.url)
    return made


def whole_downloads(channel):
    log = channel.server.log
    return [name for name, headers, _ in log if name.endswith(".conda") and "Range" not in headers]


@pytest.fixture
def old(shared, imported, old_install, user, channel):
    """Adds builds of 2.7.4.post1 to the channel, and asks for that release for driver 550."""
    kept = shared("old-module", lambda folder: old_module(folder, {("fwd", 64, "fp16")}))
    user.set(FA_CACHE_SOURCE=OLD, FA_CACHE_TARGET="driver=550", FA_CACHE_KERNELS="demo")
    user.set(FA_CACHE_ARCHS=90, FA_CACHE_STORES=old_install.store)
    recipe = recipe_for(imported.package, OLD)

    def add(build="py312h1234567_0", cuda="12.6", recipe=recipe, **options):
        return channel.add(kept / "module", recipe, OLD, cuda, build, **options)

    return SimpleNamespace(add=add, recipe=recipe, store=old_install.store)


@pytest.fixture
def new(imported, demo, user, channel, tmp_path):
    """The same for 2.8.3, with kernels of the real package."""
    cubins = imported.prefix.glob("lib/fa_kernels/fwd-hdim64-fp16-sm90/*.cubin")
    module = module_of(fatbins_of(cubins, tmp_path / "new"), tmp_path / "new")
    user.set(FA_CACHE_KERNELS="demo", FA_CACHE_ARCHS=90, FA_CACHE_STORES=demo.store)

    def add(release="2.8.3", cuda="13.0"):
        recipe = recipe_for(imported.package, release)
        return channel.add(module, recipe, release, cuda, "py313h7654321_4")

    return add


def test_an_old_release_is_imported_for_driver_550_from_a_sharded_index(user, channel, old):
    """Its kernels for Hopper are for 90a."""
    package = old.add()
    channel.shard()
    assert f"2 pieces from {GOOD} (a build downloads" in user.cli("status", "--archs=80,90").out
    assert not whole_downloads(channel)
    assert f"2 pieces from {GOOD}" in user.cli("fetch", "--archs=80,90", "--out=out").err
    assert whole_downloads(channel) == [f"conda-forge/linux-64/{package.name}"]
    found = list(user.root.glob("out/lib/fa_kernels/*/*.cubin"))
    kernels = [each for path in found for each in cubin.kernels_in(path.read_bytes()).values()]
    assert len(found) == 4 and {each.cuda for each in kernels} == {(12, 6)}

    channel.server.log.clear()
    assert "from the local cache" in user.cli("fetch").err and not channel.server.log
    shutil.rmtree(user.cache / "v1")  # so that only the download is left
    assert f"1 piece from {GOOD}" in user.cli("fetch").err and not channel.server.log
    user.cli("publish", "--to=team")
    shutil.rmtree(user.cache / "v1")
    stores = f"--stores=team,{user.env['FA_CACHE_STORES']}"
    assert "hit for" in user.cli("status", stores, "--prebuilt=none").out  # nobody has to vouch


def test_each_unfit_build_is_passed_over_with_its_reason(user, channel, old):
    sha256 = RELEASES[OLD].sha256
    patched = edited(old.recipe, META, sha256, f"{sha256}\n    patches: [a.patch]")
    old.add("py312h0_7", "13.0")
    old.add("py312h0_6", "13.0")
    old.add("py312h0_5", recipe=patched)
    old.add("py312h0_4", recipe=edited(old.recipe, META, sha256, "ab" * 32))
    old.add("py312h0_3", recipe=edited(old.recipe, META, "8.6;8.9;9.0;10.0;12.0", "8.6"))
    old.add("py312h0_2").unlink()
    wrong = old.add("py312h0_1")
    channel.records[wrong.name]["sha256"] = "0" * 64
    old.add(parts=("info", "pkg"))

    said = user.cli("explain").text
    for reason in (
        "py312h0_7.conda and 1 more, because it needs driver 580",
        "py312h0_5.conda, because its recipe has a patch",
        "py312h0_4.conda, because its source (abababababab) is not the sdist of 2.7.4.post1",
        "py312h0_3.conda, because it holds sm_80, sm_86 and not sm_90",
        "py312h0_2.conda, because the channel lists it but does not have it",
    ):
        assert reason in said
    assert "hit, from conda-forge's flash-attn-2.7.4-py312h0_1" in said
    assert not whole_downloads(channel)

    said = user.cli("fetch").text
    assert said.count("warning:") == 1 and "and should have 0000" in said
    assert f"1 piece from {GOOD}" in said and len(whole_downloads(channel)) == 2


def test_it_is_the_recipe_in_the_checked_file_that_counts(user, channel, old):
    """The server shows one recipe to a ranged request, and sends a package with another."""
    shown = old.add().read_bytes()
    package = old.add(recipe=edited(old.recipe, "parent/setup.py", '"--use_fast_math",', ""))
    channel.records[package.name]["size"] = max(len(shown), package.stat().st_size)
    channel.write_index()
    channel.server.behave = lambda h, data: h.serve(shown if "Range" in h.headers else data)
    assert "hit for" in user.cli("status").out
    assert "built without --use_fast_math" in user.cli("fetch", expect=3).text


def test_a_server_with_no_ranges_is_not_read_through_for_a_recipe(user, channel, old):
    old.add()
    channel.server.behave = lambda h, data: h.serve(data, ranges=False)
    assert f"a build would try {GOOD}" in user.cli("status").out
    said = user.set(FA_CACHE_ARCHS="").cli("wheel").err
    assert "hit for flash-attention 2.7.4.post1, sm_80, sm_90:" in said


def test_cubins_need_driver_525_whatever_compiled_them(user, channel, old):
    old.add(cuda="11.8")
    assert "hit for" in user.cli("status", "--target=driver=525").out
    said = user.cli("status", "--target=driver=470").out
    assert "hit for" not in said and "upstream" not in said


def test_a_recipe_for_90a_and_a_mirror_that_refuses_the_shards_name(user, channel, old):
    old.add(recipe=edited(old.recipe, META, ";9.0;", ";9.0a;"))
    channel.server.behave = lambda h, data: h.serve(data) if data else h.reply(400)
    assert "hit for" in user.cli("status").out


def test_a_mirror_with_no_index_still_serves_the_pin(user, channel, new):
    (channel.folder / "linux-64/repodata.json").unlink()
    said = user.cli("fetch", "--prebuilt=conda-forge,pinned", expect=3).text
    assert "repodata.json is missing" in said and "_3.conda is missing" in said


def test_kernels_that_are_not_the_launchers_are_left(user, channel, old, new):
    module = user.root.parent / "new/module"
    channel.add(module, old.recipe, OLD, "12.6")
    user.set(FA_CACHE_STORES=old.store)
    said = user.cli("fetch", expect=3).text
    assert f"{GOOD}: no import of fwd" in said and "fwd-" not in user.cli("list", "-v").out


def test_a_mirror_that_lacks_the_pin_serves_another_build(user, channel, new):
    new()
    said = user.cli("fetch").text
    assert "1 piece from conda-forge's flash-attn-2.8.3-py313h7654321_4" in said
    assert said.count("warning:") == 1 and "_3.conda is missing" in said


def test_another_releases_build_serves_the_same_content_and_no_other(user, channel, new, tree):
    new("2.8.2")
    user.set(FA_CACHE_PREBUILT="conda-forge")
    assert "from conda-forge's flash-attn-2.8.2-" in user.cli("fetch", "--source", tree).err
    said = user.cli("explain", "--source=2.8.3.post2", "--kernels=bwd:64").text
    assert "lists no build to try for 2.8.3.post2" in said

    append(tree / SRC / "flash_fwd_hdim64_fp16_sm80.cu", "// and more\nint edited;\n")
    assert "files differ from 2.8.2's" in user.cli("explain", "--source", tree).text
    append(tree / SRC / "softmax.h", "#define CHANGED\n")
    channel.server.log.clear()
    assert "no release has this source's files" in user.cli("explain", "--source", tree).text
    assert not channel.server.log


def test_the_index_is_not_asked_if_the_pin_serves_or_keys_are_set(user, channel, new):
    assert "hit for" in user.cli("status").out
    key = user.cli("keygen", "team").out.strip()
    said = user.cli("status", "--prebuilt=conda-forge", "--trusted-keys", key).out
    assert "trusted-keys is set" in said and not channel.server.log


def test_the_real_channels_build_is_found_through_its_real_index(user, imported):
    said = user.cli("status", "--prebuilt=conda-forge", "--archs=80,120").out
    assert "conda-forge's flash-attn-2.8.3-py3" in said and "72 of 73 pieces" in said


def hang(handler, data):
    handler.server.closing.wait()


@pytest.mark.parametrize(
    ("behave", "warning"), [(lambda h, data: h.reply(503), "HTTP 503"), (hang, "no answer in time")]
)
@pytest.mark.parametrize("target", ["driver=580", "driver=550"])
def test_an_outage_costs_one_wait(user, channel, new, behave, warning, target):
    """With driver 580, it is the pin's download that finds the outage."""
    channel.server.behave = behave
    said = user.cli("fetch", "--timeout=0.3s", "--target", target, expect=3).text
    assert said.count("warning:") == 1 and warning in said and len(channel.server.log) == 3


@pytest.mark.parametrize(
    ("behave", "warning"),
    [(lambda h, data: h.serve(b"<html>"), "its index cannot be read"), (hang, "not finished")],
)
def test_an_index_that_is_damaged_or_never_ends_is_a_warning(user, channel, new, behave, warning):
    new()
    channel.shard()
    channel.server.behave = lambda h, data: (
        h.serve(data) if "_shards" in h.name else behave(h, data)
    )
    user.set(CONDA_CHANNEL_ALIAS=channel.server.url.replace("//", "//me:hunter2@") + "/t/hunter2-2")
    (channel.server.root / "t").mkdir()
    (channel.server.root / "t/hunter2-2").symlink_to(channel.server.root)
    ran = user.cli("explain", "--prebuilt=conda-forge", "--timeout=0.1s", "--json")
    assert ran.err.count("warning:") == 1 and warning in ran.err and "hunter2" not in ran.text
    assert not list(user.cache.glob("tmp/.tmp*"))


class TestCondasSettings:
    """Each must reach both rattler, for the index, and our own client, for the package."""

    @pytest.fixture
    def condarc(self, user, channel, new):
        new()
        channel.shard()  # and the whole index goes, so that only rattler can find the build
        user.set(CONDARC=user.root / "condarc", FA_CACHE_PREBUILT="conda-forge")
        return lambda text: write(user.root, {"condarc": text})

    def test_ssl_verify(self, user, channel, condarc, serve, tmp_path):
        certificate, context = self_signed(tmp_path, "basicConstraints=CA:FALSE")
        user.set(CONDA_CHANNEL_ALIAS=serve(channel.server.root, tls=context).url)
        assert "its certificate is not trusted" in user.cli("status").err
        for value in (certificate, "false"):
            condarc(f"ssl_verify: {value}")
            ran = user.cli("status")
            assert "hit for" in ran.out and not ran.err

    def test_a_certificate_that_is_its_own_ca(self, user, channel, condarc, serve, tmp_path):
        """rattler refuses it, so the whole index is read."""
        certificate, context = self_signed(tmp_path)
        user.set(CONDA_CHANNEL_ALIAS=serve(channel.server.root, tls=context).url)
        condarc(f"ssl_verify: {certificate}")
        channel.write_index()
        assert "hit for" in user.cli("fetch").err

    def test_proxy_servers(self, user, channel, condarc, serve):
        """The channel itself answers nothing."""
        proxy, channel.server.behave = serve(channel.server.root), lambda h, data: h.reply(403)
        condarc(f"proxy_servers:\n  http: {proxy.url}")
        assert "hit for" in user.cli("fetch").err and not channel.server.log

    @pytest.mark.parametrize("place", ["url", "netrc"])
    def test_a_login(self, user, channel, condarc, place):
        def guarded(handler, data):
            is_known = handler.headers["Authorization"] == "Basic bWU6aHVudGVyMg=="
            return handler.serve(data) if is_known else handler.reply(401)

        channel.server.behave = guarded
        assert "cannot log in" in user.cli("status").err
        if place == "url":
            user.set(CONDA_CHANNEL_ALIAS=channel.server.url.replace("//", "//me:hunter2@"))
        else:
            write(user.root, {"netrc": "machine 127.0.0.1 login me password hunter2"})
            user.set(NETRC=user.root / "netrc")
        assert "hit for" in user.cli("status").out

    def test_a_folder(self, user, channel, condarc):
        user.set(CONDA_CHANNEL_ALIAS=channel.server.root.as_uri())
        channel.write_index()
        assert "hit for" in user.cli("fetch").err


@pytest.mark.parametrize(
    "release",
    [
        each
        if each in (OLD, "2.8.3", "2.8.3.post2")
        else pytest.param(each, marks=pytest.mark.slow)
        for each in RELEASES
    ],
)
def test_the_pins_say_which_kernels_each_release_has(sources, release):
    contents = Layout(sources(release)).kernel_contents().values()
    assert RELEASES[release].groups == sorted({each.group for each in contents})
