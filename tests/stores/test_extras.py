"""The stores that need a library of their own."""

import sys

import pytest

from fa_cache.stores import SCHEMES, open_store
from fa_cache.stores.services import SERVICES
from fa_cache.util.errors import UsageError
from fa_cache.util.toml_file import read_toml
from support.machine import REPOSITORY
from support.pieces import DataRequest, fetch_all, publish
from support.projects import Parent, commit_copy_of_fa_cache, tiny_call, write
from support.servers import AnyMethod

LIBRARIES = ("fsspec", "adlfs", "gcsfs", "huggingface_hub", "webdav4", "boto3")


def test_each_has_an_extra_with_its_requirements():
    project = read_toml(REPOSITORY / "pyproject.toml")["project"]
    for extra, service in SERVICES.items():
        needed = list(SCHEMES[extra.replace("webdav", "webdav+https")].requirements)
        assert project["optional-dependencies"][extra] == needed
        assert needed[0].partition(">=")[0] == service.file_system.partition(".")[0]
    assert set(SCHEMES["s3"].requirements) < set(project["dependencies"])


def test_a_missing_extra_is_named_with_its_command_and_the_next_store_serves(machine, tiny, store):
    absent = write(machine.root / "hidden", {f"{name}.py": "import absent" for name in LIBRARIES})
    stores = f"gs://a/b,az://a/b,hf://datasets/a/b,{store}"
    write(absent, {"gcsfs.py": "raise TypeError('another protobuf')"})
    parent = Parent(machine.set(PYTHONPATH=absent, FA_CACHE_STORES=stores), tiny_call(tiny))
    said = parent.configure().text
    assert parent.hit and said.count("warning: cannot use") == 3 and "(another protobuf)" in said
    assert f"[az]; going on without it (run `{sys.executable}" in said
    assert "-m pip install 'adlfs>=" in machine.cli("list", "az://a", expect=1).text


def test_no_library_is_imported_for_a_store_that_is_not_asked(machine, tiny, store):
    stores = f"{store},gs://a,az://a,hf://datasets/a/b,webdav+http://127.0.0.1:1,s3://a"
    parent = Parent(machine.set(FA_CACHE_STORES=stores), tiny_call(tiny))
    machine.set(PYTHONPROFILEIMPORTTIME=1)
    imports = parent.configure().err
    assert parent.hit and "fa_cache.stores.file_system" in imports
    assert not [name for name in (*LIBRARIES, "requests") if f" {name}\n" in imports]


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ("'fa.stores': 'az://a,oci://a/b'", {"adlfs"}),
        (
            "'fa.stores': 's3://a', 'fa.publish': '1', 'fa.signing-key': 'k'",
            {"boto3", "cryptography"},
        ),
    ],
)
def test_pip_gets_what_the_named_stores_need(machine, settings, wanted):
    call = f"get_requires_for_build_wheel({{'fa.archs': '80', {settings}}})"
    script = f"import os, fa_cache_backend as b; os.chdir({str(REPOSITORY)!r}); print(*b.{call})"
    printed = machine.set(PYTHONPATH=REPOSITORY / "python").run(sys.executable, "-c", script).out
    assert {each.partition(">")[0] for each in printed.split()} & {
        *LIBRARIES,
        "cryptography",
    } == wanted


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["az"], indirect=True)
def test_a_vendored_copy_gets_a_stores_library_and_nothing_more(kind, machine, tiny, store):
    machine.cli("copy", store, url := kind.new())
    copy = commit_copy_of_fa_cache(machine.root / "vendored")
    machine.run(sys.executable, "-m", "venv", "bare")
    machine.set(FA_CACHE_STORES=url, FA_CACHE_PYTHON=machine.root / "bare/bin/python")
    assert Parent(machine, tiny_call(tiny), adopt=f'add_subdirectory("{copy}" fa)').hits()
    assert list(machine.cache.glob("engine-*/adlfs")) and not list(machine.cache.glob("*/rattler"))


@pytest.mark.parametrize(
    "url",
    ["az://a?sig=S3CR3T", "gs://me:S3CR3T@a", "hf://S3CR3T@datasets/a/b", "webdav+http://a?S3CR3T"],
)
def test_a_key_in_an_address_is_refused_and_not_shown(url):
    with pytest.raises(UsageError, match="no key or option") as caught:
        open_store(url, 15)
    assert "S3CR3T" not in str(caught.value)


def test_azure_with_no_account_says_what_to_set(machine):
    assert "set AZURE_STORAGE_CONNECTION_STRING" in machine.cli("list", "az://a", expect=1).text


@pytest.mark.parametrize("how", ["token", "url"])
def test_a_webdav_login_reaches_its_host_and_follows_no_redirect(serve, tmp_path, monkeypatch, how):
    front, back = (serve(tmp_path, handler=AnyMethod) for _ in range(2))
    front.behave = lambda h, _: h.reply(307, headers={"Location": back.url + h.path})
    url, expected = f"webdav+{front.url}/fa", "Bearer t"
    monkeypatch.setenv("FA_CACHE_TOKEN", "t")
    if how == "url":
        url, expected = url.replace("://", "://u:p%2F@"), "Basic dTpwLw=="
    assert list(open_store(url, 15, [url]).list("v1/")) == []
    logins = [[headers.get("Authorization") for _, headers, _ in s.log] for s in (front, back)]
    assert logins == [[expected], [None]]


@pytest.mark.parametrize("kind", ["az", "gs", "hf", "webdav"], indirect=True)
@pytest.mark.slow
def test_cmake_alone_uses_a_lock_of_such_a_store(kind, machine, tiny, store):
    machine.cli("copy", store, url := kind.new())
    parent = Parent(machine.set(FA_CACHE_STORES=url), tiny_call(tiny))
    assert parent.hits()
    assert "warning" not in machine.cli("lock", "--request", parent.request).err
    call = tiny_call(tiny).replace("LIBRARIES", f"LOCK_FILE {machine.root}/fa-cache.lock LIBRARIES")
    machine.set(FA_CACHE_STORES="none", FA_CACHE_DIR=machine.root / "empty")
    assert (Parent(machine, call, name="locked").make(), machine.builds) == (42, 0)


def test_webdav_is_read_as_any_web_server_is(serve, tmp_path):
    """Its library would take a server that ignores Range, or cuts a download, for damage."""
    request, cuts = DataRequest(size=1_200_000), iter([70_000, None])
    publish(request, tmp_path / "builder", tmp_path / "www")
    server = serve(tmp_path / "www")
    server.on_blobs(lambda h, data: h.serve(data, ranges=False, cut_after=next(cuts)))
    fetch_all(request, tmp_path / "user", f"webdav+{server.url}")
