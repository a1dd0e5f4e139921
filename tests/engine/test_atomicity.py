"""Kills, full disks and races."""

import itertools
import multiprocessing
import os
import random
import resource
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fa_cache.compile.pack import know, pack_built
from fa_cache.upkeep.prune import Policy, prune_store
from fa_cache.upkeep.publish import Sender
from fa_cache.upkeep.verify import verify_store
from fa_cache.util.errors import FaCacheError
from support.pieces import DataRequest, publish, session_in

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
REQUEST = DataRequest(("a", "b", "c"), size=1_200_000)
# What a process does to the world outside it. A kill between two of these is like any other there.
EFFECTS = {
    "open",
    "write",
    "replace",
    "rename",
    "unlink",
    "mkdir",
    "rmdir",
    "close",
    "sendall",
    "chmod",
}


def in_child(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(120)
    return child.exitcode


def killed_at(step, work, counted=None):
    """Runs `work` in a process that gets SIGKILL at its `step`th effect. Returns its exit code."""

    def run():
        counter = itertools.count()

        def watch(_frame, event, function):
            if event == "c_return" and function.__name__ in EFFECTS and next(counter) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        threading.setprofile(watch)
        sys.setprofile(watch)
        work()
        sys.setprofile(None)
        if counted:
            counted.write_text(str(next(counter)))

    return in_child(run)


def assert_sound(folder, location):
    session = session_in(folder)
    for catalog in (session.local.catalog, session.open(str(location))):
        assert verify_store(catalog, session).faults == {}


@pytest.fixture(params=["folder", "s3"])
def new_store(request, tmp_path, minio, monkeypatch):
    for name, value in minio.env.items():
        monkeypatch.setenv(name, value)
    base = f"s3://{minio.bucket()}" if request.param == "s3" else tmp_path / "stores"
    return lambda name: f"{base}/{name}"


@pytest.mark.parametrize("kills", [5, pytest.param(50, marks=pytest.mark.slow)])
@pytest.mark.parametrize("doing", ["publish", "fetch"])
def test_a_kill_leaves_nothing_that_verify_rejects_or_a_rerun_cannot_finish(
    tmp_path, new_store, doing, kills
):
    """`publish` includes packing."""
    publish(REQUEST, tmp_path / "builder", full := new_store("full"))

    def scene(name):
        cache, store = tmp_path / name, full if doing == "fetch" else new_store(name)

        def work():
            if doing == "publish":
                publish(REQUEST, cache, store)
            else:
                assert not REQUEST.fetch(session_in(cache, stores=store), cache / "out").missing

        return cache, store, work

    assert killed_at(-1, scene("count")[2], tmp_path / "steps") == 0
    steps, rng, done = int((tmp_path / "steps").read_text()), random.Random(doing), 0
    for attempt in range(3 * kills):
        cache, store, work = scene(f"try{attempt}")
        done += killed_at(rng.randrange(steps), work) == -signal.SIGKILL
        assert_sound(cache, store)
        REQUEST.fetch(
            session_in(cache / "early", stores=store), cache / "early-out"
        )  # whole, or none
        work()
        assert verify_store(session_in(cache).open(store), session_in(cache)).notes == []
        assert not REQUEST.fetch(
            session_in(cache / "late", stores=store), cache / "late-out"
        ).missing
        if done == kills:
            break
    assert done == kills


@pytest.mark.parametrize("doing", ["pack", "publish", "fetch"])
@pytest.mark.parametrize("room", [100, 600_000])
def test_a_full_disk_leaves_no_half_entry(tmp_path, doing, room):
    """A limit on file sizes makes writes fail part of the way, as on a full disk."""
    cache, store = tmp_path / "cache", tmp_path / "store"
    session = session_in(cache, stores=store)
    manifests = REQUEST.put_in(session) if doing == "publish" else []
    if doing == "fetch":
        publish(REQUEST, tmp_path / "builder", store)
    (tmp_path / "built").mkdir()
    (tmp_path / "built" / "a.bin").write_bytes(REQUEST.data("a"))

    def work():
        if doing == "pack":
            (piece, *_), root = REQUEST.pieces(), tmp_path / "built"
            return pack_built(REQUEST, piece, root, {}, session.local, know(REQUEST, piece))
        if doing == "publish":
            return Sender(session.remotes[0], session.local.verified).send(manifests)
        return REQUEST.fetch(session, tmp_path / "out").hits

    def with_no_room():
        sys.stderr = sys.stdout = open(os.devnull, "w")  # noqa: PTH123, SIM115
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        try:
            os._exit(1 if work() else 0)
        except (FaCacheError, OSError):
            os._exit(0)

    assert in_child(with_no_room) == 0
    assert_sound(cache, store)
    assert not list(tmp_path.rglob(".tmp-*")) and work()


def test_eight_racing_publishers_lose_nothing_and_readers_see_no_partial_piece(
    tmp_path, new_store, capsys
):
    store, context = new_store("race"), multiprocessing.get_context("fork")
    requests = [DataRequest(("common", *(f"p{n}-{i}" for i in range(3)))) for n in range(8)]
    everything = DataRequest(tuple({name: 0 for each in requests for name in each.names}))
    start = context.Barrier(8)

    def race(number):
        session_in(tmp_path).open(store).check_format()  # the slow imports, before the start
        start.wait()
        publish(requests[number], tmp_path / f"builder{number}", store)

    def read(reader):
        for turn in itertools.count():
            last = not any(each.is_alive() for each in publishers)
            folder = tmp_path / f"reader{reader}-{turn}"
            plan = everything.fetch(session_in(folder, stores=store), folder / "out")
            if last:
                return plan.missing

    publishers = [context.Process(target=race, args=(number,)) for number in range(8)]
    for each in publishers:
        each.start()
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(read, range(2))) == [[], []]
    assert [each.join() or each.exitcode for each in publishers] == [0] * 8
    assert "warning" not in capsys.readouterr().err
    report = verify_store(session_in(tmp_path).open(store), session_in(tmp_path))
    assert (report.pieces, report.faults, report.notes) == (25, {}, [])


def test_a_publisher_that_overwrites_a_newer_index_notices(tmp_path, monkeypatch):
    """The worst interleaving, forced: another publisher runs just before our first index write."""
    store = tmp_path / "store"
    kind, rivals = type(session_in(tmp_path).open(str(store)).store), [DataRequest(("theirs",))]
    write = kind.write

    def delayed(self, name, content):
        if "/index/" in name and rivals:
            publish(rivals.pop(), tmp_path / "rival", store)
        write(self, name, content)

    monkeypatch.setattr(kind, "write", delayed)
    publish(DataRequest(("ours",)), tmp_path / "us", store)
    index = session_in(tmp_path).open(str(store)).read_index(f"data/git-{'1' * 40}")
    assert {each.name for each in index.manifests.values()} == {"ours", "theirs"}


def test_a_prune_beside_a_publish_leaves_its_blob_alone(tmp_path, monkeypatch):
    store, session = tmp_path / "store", session_in(tmp_path / "pruner")
    catalog = session.open(str(store))
    publish(DataRequest(commit="2" * 40), tmp_path / "old", store)
    add = type(catalog).add

    def prune_first(self, *arguments):
        if self == catalog:
            prune_store(catalog, session, Policy(keep_commits=0), dry_run=False)
        add(self, *arguments)

    monkeypatch.setattr(type(catalog), "add", prune_first)
    publish(DataRequest(), tmp_path / "new", store)
    report = verify_store(catalog, session)
    assert (report.pieces, report.faults) == (1, {})
