"""A credential goes to its own host alone, and into no log or file."""

import pytest

from fa_cache.config.values import parse_stores
from fa_cache.engine.call import saved_call
from fa_cache.stores.base import AbsentError
from fa_cache.stores.http import token_for
from support.pieces import session_in
from support.projects import Parent, tiny_call

SECRET_URLS = [
    "http://u:1,S3CR3T@{host}/x",
    "http://u:a;b,S3CR3T@{host}/y",
    "http://me@corp.example:a,S3CR3T@{host}/w",
    "http://{host}/x?a=1,2&sig=S3CR3T",
    "http://{host}/x?rscd=attachment;f&sig=S3CR3T",
    "HTTP://S3CR3T@{host}/z?sig=S3CR3T",
]


def test_a_comma_or_a_semicolon_in_a_secret_leaks_none_of_it(machine, tiny, serve):
    server = serve(machine.root / "empty")
    stores = ",".join(SECRET_URLS).format(host=server.url.removeprefix("http://"))
    said = Parent(machine.set(FA_CACHE_STORES=stores), tiny_call(tiny)).configure().text
    assert any(path.endswith("?a=1,2&sig=S3CR3T") for _, _, path in server.log)
    assert "S3CR3T" not in said
    machine.run("grep", "-r", "S3CR3T", ".", expect=1)


@pytest.mark.parametrize(
    "second", ["/a", "./a", "../a", "~/a", "there", "paddle+a", "s3://a", "https://u:p@b"]
)
@pytest.mark.parametrize("first", ["https://host", "https://host/x?sig=1"])
def test_a_store_after_a_url_is_still_one_of_its_own(tmp_path, first, second):
    (tmp_path / "there").mkdir()
    assert parse_stores(f"{first},{second}", tmp_path) == (first, *parse_stores(second, tmp_path))


@pytest.mark.parametrize("is_a_stores_host", [False, True])
def test_a_bare_token_is_not_for_upstreams_site(serve, tmp_path, monkeypatch, is_a_stores_host):
    monkeypatch.setenv("FA_CACHE_TOKEN", "t")
    site = serve(tmp_path)
    session = session_in(tmp_path, stores=f"{site.url}/fa" if is_a_stores_host else tmp_path)
    with pytest.raises(AbsentError):
        next(session.open_site(f"{site.url}/releases").read("a.whl"))
    assert ("Authorization" in site.log[0][1]) == is_a_stores_host


def test_a_baretoken_for_a_store_with_tls_is_never_sent_without(monkeypatch):
    monkeypatch.setenv("FA_CACHE_TOKEN", "t")
    stores = ["https://host/a", "http://host/b"]
    assert [token_for(url, stores) for url in stores] == ["t", ""]


@pytest.mark.parametrize(
    "url", ["az://c/fa?sv=1&sig=S3CR3T", "gs://b?anonymous=true&token=S3CR3T", "oci://S3CR3T@h/fa"]
)
def test_a_key_in_the_address_of_a_store_that_takes_none_is_saved_nowhere(machine, tiny, url):
    parent = Parent(machine, tiny_call(tiny))
    said = parent.configure(f"-DFA_CACHE_STORES={url}", expect=False).text
    machine.set(FA_CACHE_STORES=url, FA_CACHE_MODE="off")
    assert "holds a secret" in said and "S3CR3T" not in said + parent.configure().text
    machine.run("grep", "-r", "S3CR3T", ".", expect=1)


def test_a_public_stores_option_is_no_secret(machine, tiny, store):
    stores = f"{store},az://c@a.dfs.core.windows.net/fa?anonymous=true,hf://datasets/a/b@main"
    parent = Parent(machine, tiny_call(tiny))
    assert parent.hits(f"-DFA_CACHE_STORES={stores}")
    assert ",".join(saved_call(parent.request).pinned["stores"]) == stores
