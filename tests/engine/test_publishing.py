"""The setting `publish`."""

import re
from types import SimpleNamespace

import pytest

from fa_cache.stores.base import StoreError
from fa_cache.stores.directory import DirectoryStore
from fa_cache.upkeep import publisher
from support.pieces import DataRequest, publish, session_in
from support.projects import Parent, tiny_call, write
from support.servers import AnyMethod, free_port


def test_a_miss_under_cmake_is_a_signed_hit_on_the_next_machine(machines, tiny, guarded_registry):
    url, builder = guarded_registry.repository(), machines("builder")
    key = builder.cli("keygen", "team").out.strip()
    builder.set(**guarded_registry.logged_in(builder.root / "docker"))
    parent = Parent(builder, tiny_call(tiny))
    settings = f"STORES={url}", "PUBLISH=ON", f"SIGNING_KEY={builder.root}/team.key"
    assert not parent.hits(*(f"-DFA_CACHE_{each}" for each in settings))
    assert f"published tiny-sm80 to {url}" in parent.build().text
    builder.run("grep", "-rE", "S3CR3T|Bearer", parent.folder, builder.cache, expect=1)

    user = machines("user", FA_CACHE_STORES=url, FA_CACHE_TRUSTED_KEYS=key, FA_CACHE_PUBLISH=1)
    parent = Parent(user, tiny_call(tiny))
    assert "warning" not in parent.configure().text
    assert (parent.hit, parent.answer(), user.builds) == (True, 42, 0)


@pytest.mark.parametrize(
    ("fault", "warning"),
    [
        ("no login", "not published: oci://.* refuses writing"),
        ("no server", "not published: .*connection refused"),
        ("no store", "nothing will be published: there is no store to publish to"),
        ("no key", "nothing will be published: .*absent.key"),
    ],
)
def test_a_failure_to_publish_is_a_warning_and_can_be_made_up_for(
    machine, tiny, guarded_registry, fault, warning
):
    settings = {
        "no login": {"FA_CACHE_STORES": guarded_registry.repository()},
        "no server": {"FA_CACHE_STORES": f"oci://127.0.0.1:{free_port()}/fa"},
        "no store": {},
        "no key": {"FA_CACHE_STORES": "store", "FA_CACHE_SIGNING_KEY": "absent.key"},
    }
    parent = Parent(machine.set(**settings[fault], FA_CACHE_PUBLISH="true"), tiny_call(tiny))
    parent.configure()
    assert re.search(f"warning: {warning}", parent.build().text) and parent.answer() == 42
    assert not (parent.source / "store").exists()
    assert "1 sent" in machine.set(FA_CACHE_SIGNING_KEY="").cli("publish", "--to", "store").out


def test_the_build_step_has_the_login_that_configuring_did_not_save(machine, tiny, serve):
    server = serve(machine.root / "empty", handler=AnyMethod)
    url = f"webdav+{server.url}/fa".replace("://", "://u:p@")
    parent = Parent(machine, tiny_call(tiny))
    write(parent.source, {"fa-cache.toml": f"publish = true\nstores = '{url}'"})
    parent.configure()
    server.log.clear()
    assert parent.answer() == 42
    assert {headers.get("Authorization") for _, headers, _ in server.log} == {"Basic dTpw"}


@pytest.mark.parametrize(("seconds_to_fail", "tries"), [(0, 3), (48, 1)])
def test_what_a_store_refused_goes_with_a_later_piece_and_a_silent_one_is_left_a_while(
    tmp_path, monkeypatch, capsys, seconds_to_fail, tries
):
    session, now, failures = session_in(tmp_path, stores=tmp_path / "store"), [0], []
    monkeypatch.setattr(publisher, "time", SimpleNamespace(monotonic=lambda: now[0]))
    write_to = DirectoryStore.write

    def write_unless_down(self, name, content):
        if self.folder.name == "store" and now[0] < 1000:
            failures.append(len(used))
            now[0] += seconds_to_fail
            raise StoreError("it is down")
        write_to(self, name, content)

    monkeypatch.setattr(DirectoryStore, "write", write_unless_down)
    sender, used = publisher.BestEffortPublisher(session), []
    for name, seconds in (("a", 60), ("b", 60), ("c", 60), ("d", 1000)):
        now[0] += seconds
        sender.send(used := used + DataRequest((name,)).put_in(session))
    said = capsys.readouterr().err
    assert len(set(failures)) == tries and said.count("warning") == 1
    assert "published 4 pieces" in said and len(session.remotes[0].scan().manifests) == 4


def test_a_store_that_the_lookup_found_down_is_not_waited_for_again(tmp_path, serve, capsys):
    server = serve(tmp_path, handler=AnyMethod)
    session = session_in(tmp_path, stores=(url := f"webdav+{server.url}"))
    session.outages[url] = "it is silent"
    for name in "ab":
        publisher.BestEffortPublisher(session).send(DataRequest((name,)).put_in(session))
    assert capsys.readouterr().err.count("not published: it is silent") == 1 and not server.log


@pytest.mark.parametrize("first", ["http://127.0.0.1:1", "az://a?anonymous=true", "paddle+old"])
def test_a_store_that_is_only_for_reading_is_passed_over_and_a_piece_is_sent_once(
    tmp_path, first, capsys
):
    session = session_in(tmp_path, stores=f"{first},{tmp_path}/store", mode="rebuild")
    built = DataRequest().put_in(session)
    for kind in (publisher.BestEffortPublisher, publisher.Publisher):
        kind(session).send(built)
    assert capsys.readouterr().err == f"fa-cache: published a to {tmp_path}/store\n"


@pytest.mark.parametrize(("owner", "goes_on"), [("public", True), ("private", False)])
def test_someone_elses_store_is_passed_over_but_not_one_whose_login_has_expired(
    machine, guarded_registry, monkeypatch, owner, goes_on
):
    theirs = guarded_registry.repository(owner)
    monkeypatch.setenv("DOCKER_CONFIG", *guarded_registry.logged_in(machine.root).values())
    publish(DataRequest(("theirs",)), machine.root / "their-cache", theirs)
    guarded_registry.logged_in(machine.root, "expired")
    session = session_in(machine.cache, stores=f"{theirs},{machine.root}/ours")
    publisher.BestEffortPublisher(session).send(DataRequest().put_in(session))
    assert (machine.root / "ours").exists() == goes_on
    machine.set(DOCKER_CONFIG=machine.root)
    ran = machine.cli("publish", "--stores", f"{theirs},later", expect=0 if goes_on else 1)
    assert ("later: 1 sent" if goes_on else "refuses reading") in ran.text
