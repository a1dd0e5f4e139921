import codecs

import pytest

from fa_cache.config.kept import settings_to_write
from fa_cache.config.load import load_settings
from fa_cache.config.settings import Kept
from fa_cache.engine.call import Call, saved_call
from fa_cache.recipes import request_for
from fa_cache.session import open_session
from fa_cache.target.archs import parse_archs
from fa_cache.util.errors import UsageError
from support.projects import write

TEXT = 'archs = "8.0;12.0"\nstores = "s3://a, near"\n'


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("fa-cache.toml", TEXT.encode()),
        ("fa-cache.toml", TEXT.replace("\n", "\r\n").encode("utf-8-sig")),
        ("fa-cache.toml", TEXT.encode("utf-16")),
        ("fa-cache.toml", codecs.BOM_UTF16_BE + TEXT.replace("\n", "\r").encode("utf-16-be")),
        ("pyproject.toml", ("[tool.fa-cache]\n" + TEXT).encode("utf-16")),
        ("fa-cache.toml", b'archs = [8.0, 120]\nstores = ["s3://a", "near"]'),
        ("fa-cache.toml", b"[tool.fa-cache]\n" + TEXT.encode()),
        ("pyproject.toml", b"[project]\nname = 'x'\n[tool.fa-cache]\n" + TEXT.encode()),
        ("pyproject.toml", ("[tool.fa_cache]\n" + TEXT).encode("utf-8-sig")),
    ],
)
def test_files_are_read_as_people_save_them(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    found = load_settings(folder=write(tmp_path, {"deep/er/x": ""}) / "deep" / "er")
    assert parse_archs(found.archs) == parse_archs("80 120")
    assert found.stores == ("s3://a", str(tmp_path / "near"))
    assert name in found.origins["archs"]


@pytest.mark.parametrize(
    ("text", "prebuilt"),
    [
        ("upstream-wheels = true", ("pinned", "conda-forge", "upstream")),
        ('upstream_wheels = "on"\nprebuilt = "none"', ("upstream",)),
        ('upstream-wheels = true\nprebuilt = ["upstream", "pinned"]', ("upstream", "pinned")),
        ("upstream-wheels = false", ("pinned", "conda-forge")),
    ],
)
def test_a_file_that_has_upstream_wheels_still_opens(tmp_path, monkeypatch, capsys, text, prebuilt):
    monkeypatch.delenv("FA_CACHE_PREBUILT")
    assert load_settings(folder=write(tmp_path, {"fa-cache.toml": text})).prebuilt == prebuilt
    assert ("put `upstream` in `prebuilt`" in capsys.readouterr().err) == ("upstream" in prebuilt)


def test_a_number_is_kept_as_typed(tmp_path):
    found = load_settings(folder=write(tmp_path, {"fa-cache.toml": "archs = 8.0\nmax_size = 0"}))
    assert (found.archs, found.max_size) == ("8.0", 0)


def test_a_flag_beats_the_environment_which_beats_the_project_which_beats_the_user(
    tmp_path, monkeypatch
):
    personal = 'archs = 1\nsource = "1.0"\nkernels = "user"\nmode = "off"'
    write(tmp_path, {"config/fa-cache/fa-cache.toml": personal})
    write(tmp_path, {"fa-cache.toml": 'archs = 2\nsource = "2.0"\nkernels = "project"'})
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("FA_CACHE_ARCHS", "3")
    monkeypatch.setenv("FA_CACHE_SOURCE", "3.0")
    found = load_settings({"archs": "4"}, folder=tmp_path)
    assert (found.archs, found.source, found.kernels, found.mode) == ("4", "3.0", "project", "off")
    assert (found.origins["archs"], found.origins["source"]) == ("--archs", "FA_CACHE_SOURCE")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("store = 'x'", r"unknown setting `store` in .*fa-cache.toml\n  did you mean stores\?"),
        ("mode = 'requre'", r"`mode` in .* cannot be 'requre'\n  did you mean require\?"),
        ("archs = 80;90", "is not valid TOML.*line 1"),
        ("[stores]\nurl = 'x'", "must be text, a number or a list"),
        ("max-size = 'big'", "such as 500MB"),
    ],
)
def test_a_mistake_is_named_with_its_fix(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        load_settings(folder=write(tmp_path, {"fa-cache.toml": text}))


def test_someone_elses_broken_pyproject_is_not_our_error(tmp_path):
    (tmp_path / "pyproject.toml").write_bytes(b"[[[ \xe9")
    assert load_settings(folder=tmp_path).mode == "auto"


def test_a_file_in_another_encoding_is_refused_and_not_guessed_at(tmp_path):
    (tmp_path / "fa-cache.toml").write_text("dir = 'café'", encoding="cp1252")
    with pytest.raises(UsageError, match="is not UTF-8"):
        load_settings(folder=tmp_path)


def saved(tmp_path, **variables):
    """The settings of a CMake call with these variables, as its build step reads them."""
    folders = dict.fromkeys(["CMAKE_SOURCE_DIR", "CMAKE_CURRENT_SOURCE_DIR"], str(tmp_path))
    call = Call({"package": "flash-attention", "arg_ARCHS": "80", **folders, **variables})
    settings = call.settings()
    call.pin(settings, request_for(call, open_session(settings))).save(tmp_path)
    return saved_call(tmp_path).settings()


def test_a_configured_call_keeps_its_settings(tmp_path):
    found = saved(tmp_path, FA_CACHE_TIMEOUT="90", FA_CACHE_MAX_SIZE="1234567B")
    assert (found.timeout, found.max_size, found.prebuilt) == (90, 1234567, ())


def test_the_defaults_of_a_configured_call_are_not_frozen_into_its_install(tmp_path):
    kept = settings_to_write(saved(tmp_path, FA_CACHE_TIMEOUT="90"), Kept.INSTALL)
    assert kept.keys() == {"timeout", "dir", "prebuilt"}  # every test chooses the last two


def test_the_build_steps_environment_changes_nothing_that_was_left_empty(tmp_path, monkeypatch):
    saved(tmp_path)
    monkeypatch.setenv("FA_CACHE_TARGET", "machine=aarch64")
    monkeypatch.setenv("FA_CACHE_TRUSTED_KEYS", "another")
    found = saved_call(tmp_path).settings()
    assert (found.target, found.trusted_keys) == ((), ())
