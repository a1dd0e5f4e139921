"""What every kind of store must do, each against its own server."""

import hashlib
import itertools
import random
import signal
import time
from functools import partial

import pytest
import requests

from fa_cache.stores import open_store
from fa_cache.stores.base import AbsentError, LoginError, NoPlainUrlError
from fa_cache.stores.names import blob_name
from fa_cache.upkeep.prune import Policy, prune_store
from fa_cache.upkeep.verify import verify_store
from support.kills import PROCESSES, killed_at, start_process
from support.kinds import KINDS
from support.pieces import DataRequest, fetch_all, publish, session_in
from support.servers import AnyMethod

slow = pytest.mark.slow


def kinds_but(*left_out, slow_ones=()):
    names = [name for name in KINDS if name not in left_out]
    params = [pytest.param(name, marks=[slow] * (name in slow_ones)) for name in names]
    return pytest.mark.parametrize("kind", params, indirect=True)


def opened(url):
    return open_store(url, 15, [url])


def read(store, name, offset=0):
    return b"".join(store.read(name, offset))


def names(store, prefix):
    return sorted(entry.name for entry in store.list(prefix))


def report_on(url, folder):
    return verify_store(session_in(folder).open(url), session_in(folder))


def test_an_object_is_absent_until_it_is_written_and_after_it_is_deleted(kind):
    url, name = kind.new(), "v1/index/a/b.json"
    writer = opened(url)

    def assert_absent():
        for store in (writer, opened(url)):
            with pytest.raises(AbsentError):
                read(store, name)
            assert names(store, "v1/") == names(store, name) == []

    assert_absent()
    for data in (b"first", b"the second"):
        writer.write(name, data)
        assert read(opened(url), name) == read(writer, name) == data
        assert [(e.name, e.size) for e in writer.list("v1/")] == [(name, len(data))]
    for _ in range(2):
        writer.delete(name)
        assert_absent()
    writer.write(name, b"again")
    assert read(opened(url), name) == b"again"


def test_a_read_starts_at_any_offset(kind, tmp_path):
    store, data = opened(kind.new()), random.Random(0).randbytes(2_200_000)
    (tmp_path / "file").write_bytes(data)
    for name in (blob_name(hashlib.sha256(data).hexdigest()), "v1/wheels/a-1+b.whl"):
        store.write(name, tmp_path / "file")
        for offset in (0, 1, 1 << 20, len(data) - 1, len(data), len(data) + 1):
            assert read(store, name, offset) == data[offset:], offset
    for size in (0, 1 << 20):
        store.write(f"{size}", data[:size])
        assert read(store, f"{size}") == data[:size]


def test_a_listing_has_all_of_a_folder_and_nothing_beside_it(kind):
    url, long = kind.new(), "x" * 128
    inside = ["v1/a/1.json", "v1/a/b/c/2+3.json", f"v1/a/{long}/{long}/4", f"v1/a/{long}/5"]
    beside = ["v1/a.json", "v1/a_1.json", "v1/ab/1.json", "v1/A/1.json", f"v1/b/{long}y/5"]
    store, other = opened(url), opened(url)
    assert names(other, "v1/a/") == []  # which it must not remember
    for name in inside + beside:
        store.write(name, name.encode())
    entries = list(other.list("v1/a/"))
    assert sorted(entry.name for entry in entries) == sorted(inside)
    for entry in entries:
        assert entry.size == len(entry.name) and abs(entry.modified - time.time()) < 600
        assert entry.md5 in ("", hashlib.md5(entry.name.encode()).hexdigest())
    assert names(other, f"v1/a/{long}/{long}/") == [inside[2]]
    assert names(other, "v1/a.json") == ["v1/a.json"]


@kinds_but(slow_ones=("hf",))
def test_pieces_are_published_found_replaced_and_pruned(kind, tmp_path):
    url, old, new = kind.new(), DataRequest(commit="2" * 40), DataRequest()
    for action in ("sent", "present"):
        assert publish(old, tmp_path / "old", url)[0].action == action
    (outcome,) = publish(new, tmp_path / "new", url)
    session = session_in(tmp_path / "user", stores=url)
    (catalog,) = session.remotes
    catalog.store.delete(blob_name(outcome.manifest.blob.sha256))
    assert publish(new, tmp_path / "new", url)[0].action == "repaired"
    policy = Policy(keep_commits=0, keep=(new.commit,))
    assert len(prune_store(catalog, session, policy, dry_run=False).manifests) == 1
    assert len(names(opened(url), "v1/blobs/")) == 1
    assert [bool(each.fetch(session, tmp_path / "out").hits) for each in (old, new)] == [
        False,
        True,
    ]
    report = report_on(url, tmp_path / "user")
    assert (report.pieces, report.faults, report.notes) == (1, {}, [])


def test_a_plain_url_gives_the_object_or_the_store_says_why_there_is_none(kind):
    store, name = opened(kind.new()), blob_name(hashlib.sha256(b"data").hexdigest())
    store.write(name, b"data")
    if kind.has_plain_urls:
        url = store.public_url(name)
        assert not kind.secret or kind.secret not in url
        assert (
            url.startswith("file:") or requests.get(url, auth=kind.plain_login).content == b"data"
        )
    else:
        with pytest.raises(NoPlainUrlError, match="without a token"):
            store.public_url(name)


@kinds_but("folder", "oci", "apache", "gs")  # those check no login
def test_a_wrong_login_is_called_that_and_is_not_shown(kind, monkeypatch):
    url = (kind.private or kind.new)()
    for name, value in kind.wrong_login.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(LoginError) as caught:
        opened(url).write("a", b"data")
    assert caught.value.fix and "WR0NG" not in str(caught.value)
    with pytest.raises((LoginError, AbsentError)) as caught:
        read(opened(url), "a")
    assert caught.type is LoginError or (url.startswith("oci:") and caught.value.forbidden)


@kinds_but("folder", "oci_like_ghcr", "apache", slow_ones=("gs", "hf"))
@pytest.mark.parametrize("fault", ["5xx", pytest.param("silence", marks=slow)])
def test_a_failure_is_not_absence_and_no_other_stores_secret_is_sent(kind, serve, machine, fault):
    server = serve(machine.root, handler=AnyMethod)
    server.behave = lambda h, _: h.reply(503) if fault == "5xx" else server.closing.wait(60)
    url, env = kind.elsewhere(server.url)
    theirs = {"GITHUB_TOKEN": "0THER", "FA_CACHE_TOKEN": "example.invalid=0THER"}
    machine.set(**kind.env | env | theirs, FA_CACHE_TIMEOUT=0.2)
    said = machine.cli("list", url, expect=1).text
    assert f"error: {url}: " in said and "0THER" not in str(server.log) and server.log
    assert not kind.secret or kind.secret not in said


@kinds_but(slow_ones=("apache", "gs", "hf"))
@pytest.mark.parametrize("kills", [2, pytest.param(25, marks=slow)])
@pytest.mark.parametrize("doing", ["publish", "fetch"])
def test_a_kill_leaves_nothing_that_verify_rejects_or_a_rerun_cannot_finish(
    tmp_path, kind, doing, kills
):
    """`publish` includes packing."""
    request = DataRequest(("a", "b"), size=1_200_000)
    publish(request, tmp_path / "builder", full := kind.new())

    def scene(name):
        cache, store = tmp_path / name, full if doing == "fetch" else kind.new()
        work = publish if doing == "publish" else fetch_all
        return cache, store, partial(work, request, cache, store)

    assert killed_at(-1, scene("count")[2], tmp_path / "steps") == 0
    steps, rng, done = int((tmp_path / "steps").read_text()), random.Random(doing), 0
    for attempt in range(5 * kills):
        cache, store, work = scene(f"try{attempt}")
        done += killed_at(rng.randrange(steps), work) == -signal.SIGKILL
        assert report_on(store, cache).faults == report_on(str(cache), cache).faults == {}
        request.fetch(session_in(cache / "early", stores=store), cache / "a")  # whole, or none
        work()
        assert report_on(store, cache).notes == []
        fetch_all(request, cache / "late", store)
        if done == kills:
            break
    assert done == kills


@kinds_but(slow_ones=("apache", "gs", "hf"))
@pytest.mark.parametrize("count", [3, pytest.param(8, marks=slow)])
def test_racing_publishers_lose_nothing_and_readers_see_no_partial_piece(
    tmp_path, kind, capsys, count
):
    store, start = kind.new(), PROCESSES.Barrier(count)
    requests = [DataRequest(("common", f"a{n}", f"b{n}")) for n in range(count)]
    everything = DataRequest(tuple({name: 0 for each in requests for name in each.names}))

    def read_until_the_end():
        for turn in itertools.count():
            last = not any(each.is_alive() for each in publishers)
            folder = tmp_path / f"reader{turn}"
            plan = everything.fetch(session_in(folder, stores=store), folder / "out")
            if last:
                return plan.missing
            time.sleep(0.1)

    publishers = [
        start_process(start.wait, partial(publish, request, tmp_path / f"builder{n}", store))
        for n, request in enumerate(requests)
    ]
    missing = read_until_the_end()
    assert [each.join() or each.exitcode for each in publishers] == [0] * count
    assert missing == []
    assert "warning" not in capsys.readouterr().err
    report = report_on(store, tmp_path)
    assert (report.pieces, report.faults, report.notes) == (2 * count + 1, {}, [])
