"""The mirrors that conda, mamba and pixi can be given. Nothing is contacted."""

import pytest
from rattler import Channel

from fa_cache.conda.settings import channel_url, route
from fa_cache.util.errors import DamagedError
from fa_cache.util.web import Route
from support.projects import write

ITS_OWN, SITE = Channel("conda-forge").base_url.rstrip("/"), "https://mirror.invalid/conda"


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in ("CONDARC", "MAMBARC", "CONDA_PREFIX", "CONDA_EXE", "MAMBA_ROOT_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SITE", SITE)
    return tmp_path


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".condarc", f"channel_alias: {SITE}/"),
        (".condarc", "channel_alias: ${SITE}"),
        (".condarc", f"channel_alias: https://a.invalid\ncustom_channels:\n  conda-forge: {SITE}"),
        (".condarc", f"custom_channels:\n  conda-forge: {SITE}/conda-forge"),
        (".conda/condarc.d/a.yaml", f"channels:\n  - defaults\n  - {SITE}/conda-forge/"),
        (".mambarc", f"mirrored_channels:\n  conda-forge:\n    - {SITE}/conda-forge"),
        (".pixi/config.toml", f'[mirrors]\n"{ITS_OWN}" = ["{SITE}/conda-forge"]'),
    ],
)
def test_a_mirror_is_used(home, name, text):
    assert channel_url("conda-forge") == ITS_OWN
    write(home, {name: text})
    assert channel_url("conda-forge") == f"{SITE}/conda-forge"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        "channels: [conda-forge]",
        "channels:\ncustom_channels: 3",
        "channel_alias:",
        "x: 2024-13-45",
        "mirrored_channels: {conda-forge: [conda-forge]}",
    ],
)
def test_other_settings_change_nothing(home, text):
    write(home, {".condarc": text})
    assert channel_url("conda-forge") == ITS_OWN


def test_a_broken_file_is_named_and_not_quoted(home):
    write(home, {".condarc": "channel_alias: [https://me:hunter2@a.invalid"})
    with pytest.raises(DamagedError, match="condarc is not valid YAML") as error:
        channel_url("conda-forge")
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", Route()),
        ("ssl_verify: False", Route(False)),
        ("ssl_verify: truststore", Route()),
        ("verify_ssl: /etc/ours.pem", Route("/etc/ours.pem")),
        ("ssl_verify: [1]\nproxy_servers: 3", Route()),
        ("ssl_verify: none", Route(False)),
        ("ssl_verify: null\nproxy_servers: {http: ~}", Route(True, (("http", ""),))),
        ("proxy_servers:\n  https: ${SITE}\n  http:", Route(True, (("http", ""), ("https", SITE)))),
    ],
)
def test_the_route_is_condas(home, text, expected):
    write(home, {".condarc": text})
    assert route() == expected
