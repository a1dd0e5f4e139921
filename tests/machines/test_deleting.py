"""Nothing is deleted that is live, or that is not ours."""

import itertools
import json
import os
import shutil
import sys

import pytest

from fa_cache.local import stats
from fa_cache.local.cache import LocalCache
from fa_cache.local.evict import evict
from fa_cache.stores import open_store
from fa_cache.stores.catalog import Catalog
from fa_cache.stores.listing import Listing
from fa_cache.upkeep.prune import Policy, prune_store
from fa_cache.util import files
from fa_cache.wheels.index import write_indexes
from support.pieces import DataRequest, fetch_all, publish, session_in
from support.projects import write


def age(folder):
    for path in folder.rglob("*"):
        os.utime(path, (1e9, 1e9))


@pytest.mark.parametrize("fault", ["closed", "a link", "a broken link"])
def test_prune_takes_no_folder_that_it_cannot_list_for_an_empty_one(machine, fault):
    publish(DataRequest(), machine.root / "builder", store := machine.root / "store")
    age(store)
    folder, blobs = store / "v1/manifests/data", list(store.glob("v1/blobs/*"))
    if fault == "closed":
        folder.chmod(0)
    else:
        shutil.move(folder, machine.root / "moved")
        folder.symlink_to(machine.root / ("moved" if fault == "a link" else "unmounted"))
    ran = machine.unprivileged().cli("prune", store, "--keep-commits", "9", expect=None)
    assert ran.status == 0 if fault == "a link" else ran.status == 1 and str(folder) in ran.err
    assert list(store.glob("v1/blobs/*")) == blobs


@pytest.mark.parametrize("bad", [0, 1, 2])
def test_no_single_listing_that_leaves_all_out_costs_a_blob(tmp_path, monkeypatch, bad):
    publish(request := DataRequest(), tmp_path / "builder", store := tmp_path / "store")
    age(store)
    session, scan, turns = session_in(tmp_path / "user"), Catalog.scan, itertools.count()
    monkeypatch.setattr(Catalog, "scan", lambda *a: Listing() if next(turns) == bad else scan(*a))
    prune_store(session.open(str(store)), session, Policy(keep_commits=9), dry_run=False)
    assert next(turns) == 3
    fetch_all(request, tmp_path / "reader", store)


def test_a_manifest_that_is_a_broken_link_costs_no_other_hit_and_no_blob(machine):
    publish(
        request := DataRequest(("a", "b")), machine.root / "builder", store := machine.root / "s"
    )
    age(store)
    (manifest := min(store.glob("v1/manifests/*/*/*"))).unlink()
    manifest.symlink_to("unmounted")
    assert len(request.fetch(session_in(machine.cache, stores=store), machine.root / "o").hits) == 1
    machine.cli("prune", store, "--keep-commits", "9")
    assert len(list(store.glob("v1/blobs/*"))) == 2


def test_a_blob_that_may_not_be_read_is_not_pruned_as_damaged(machine, minio):
    bucket = minio.bucket()
    publish(DataRequest(), machine.root / "builder", machine.root / "store")
    machine.set(**minio.env).cli("copy", "store", f"s3://{bucket}")
    objects = f"arn:aws:s3:::{bucket}/"
    rules = [
        ("Allow", "s3:ListBucket", objects[:-1]),
        ("Allow", "s3:*", f"{objects}*"),
        ("Deny", "s3:GetObject", f"{objects}v1/blobs/*"),
    ]
    statements = [{"Effect": e, "Principal": "*", "Action": a, "Resource": r} for e, a, r in rules]
    policy = {"Version": "2012-10-17", "Statement": statements}
    minio.client.put_bucket_policy(Bucket=bucket, Policy=json.dumps(policy))
    before = minio.keys(bucket)
    ran = machine.cli("prune", f"s3://{bucket}?anonymous=true", "--damaged", expect=1)
    assert "allow reading it" in ran.err and minio.keys(bucket) == before


def test_other_files_in_a_cache_or_a_store_are_left(machine):
    theirs = ["builds/release/a", "sources/git-tools/a", "spares/a/b", "v1/blobs/.tmp-notes"]
    theirs += ["sources/toolkit-cuda-notes/a", "installs/backup-202601011200/a", "tmp/a"]
    write(machine.cache, dict.fromkeys([*theirs, "simple/numpy/index.html"], "text"))
    DataRequest().put_in(session := session_in(machine.cache))
    age(machine.cache)
    evict(session.local, 1)
    del session
    machine.cli("prune", "--older-than", "1d")
    machine.cli("clean")
    write_indexes(open_store(str(machine.cache), 1))
    assert files.walk(machine.cache) == sorted([*theirs, "simple/numpy/index.html"])


def test_a_users_folder_is_not_deleted_for_a_file_of_its_name(tmp_path):
    DataRequest().put_in(session := session_in(tmp_path / "cache"))
    write(tmp_path / "out", {"a.bin/notes.txt": "text"})
    with pytest.raises(IsADirectoryError):
        DataRequest().install(session, tmp_path / "out")
    assert (tmp_path / "out/a.bin/notes.txt").exists()


def test_a_folder_with_a_closed_one_in_it_is_removed(machine):
    write(machine.root, {"tree/closed/file": ""})
    (machine.root / "tree/closed").chmod(0)
    script = "from fa_cache.util.files import *; remove(Path('tree'))"
    machine.unprivileged().run(sys.executable, "-c", script)
    assert not (machine.root / "tree").exists()


def test_prune_frees_the_downloads_that_this_user_can_and_counts_no_others(machine):
    mine, theirs = (f"sources/git-{letter * 16}" for letter in "ab")
    write(machine.cache, {f"{folder}/file": "x" * 2_000_000 for folder in (mine, theirs)})
    write(machine.cache, {f"{folder}.lock": "" for folder in (mine, theirs)})
    (machine.cache / theirs).chmod(0o555)
    age(machine.cache)
    assert "2.0 MB" in machine.unprivileged().cli("prune", "--max-size", "1kB").out
    assert [*machine.cache.glob("sources/*/file")] == [machine.cache / theirs / "file"]


@pytest.mark.parametrize("name", ["stats.json", "stats.json/run1", "locks/stats"])
def test_a_users_file_with_the_name_of_the_totals_is_kept(tmp_path, name, capsys):
    write(tmp_path, {name: '{"val_loss": 0.25}'})
    local, key = LocalCache(tmp_path), (stats.HIT, "")
    stats.reset(local)
    for _ in range(2):
        stats.add(local, {key: stats.Total(1, 2, 3)})
    assert stats.read(local).totals == {key: (2, 4, 6)}
    stats.reset(local)
    assert (tmp_path / name).read_text() == '{"val_loss": 0.25}' and not stats.read(local).totals
    assert capsys.readouterr().err.count("stats.json is kept") == name.startswith("stats")


def test_a_web_sites_files_with_the_names_of_a_stores_are_kept_and_named(machine):
    store, pair = machine.root / "www", "cu130-torch2.14.1"
    pages = ["index.html", f"simple/{pair}/flash-attn/index.html", "simple/cu1-torch1/index.html"]
    theirs = dict.fromkeys(pages, '<a href="ours.whl">ours.whl</a>')
    theirs |= {f"simple/{pair}/fa-cache/index.html": "ours", "v1/contents.json": '{"users": []}'}
    wheel = f"v1/wheels/{pair}/{'0' * 16}-{'0' * 64}/flash_attn-1-py3-none-any.whl"
    write(store, {**theirs, wheel: ""})
    publish(request := DataRequest(), machine.root / "builder", store)
    ran = machine.cli("index", store)
    assert {name: (store / name).read_text() for name in theirs} == theirs
    assert all(f"{store}/{name} is kept" in ran.err for name in theirs)
    assert ran.out == f"{store}/fa-cache-store.html: 1 piece\n"
    fetch_all(request, machine.root / "reader", store)


@pytest.mark.parametrize(
    "text",
    ['// ours\n{"a": 1}', '{"a": 1}\n{"a": 2}', "[]", "{}", '{"format": 1, "a": 1}', "notes"],
    ids=["a comment", "two lines", "a list", "an object", "a format", "plain text"],
)
def test_so_is_a_file_in_any_other_form(machine, text):
    indexes = ["api/users", "fa-cache/notes", f"api/{'d' * 32}"]
    theirs = dict.fromkeys(["v1/contents.json", *(f"v1/index/{n}.json" for n in indexes)], text)
    publish(DataRequest(), machine.root / "builder", store := write(machine.root / "www", theirs))
    assert f"{store}/v1/contents.json is kept" in machine.cli("prune", store, "--damaged").err
    assert {name: (store / name).read_text() for name in theirs} == theirs
    report = machine.cli("verify", store, "--json").json
    assert not report["faults"] and "so it cannot be listed by its URL" in report["notes"][0]


def test_the_pages_and_totals_of_earlier_releases_are_updated(machine):
    """Never regenerate these texts."""
    page = (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n<meta name="viewport" '
        'content="width=device-width, initial-scale=1">\n<title>fa-cache store</title>\n<style>'
    )
    links = '<!doctype html>\n<html><body>\n<a href="{}">a</a><br>\n</body></html>\n'
    old = {
        "index.html": page,
        "simple/cu1-torch1/index.html": links.format("flash-attn/"),
        "simple/cu1-torch1/flash-attn/index.html": links.format("../../../v1/wheels/a#sha256=0"),
        "stats.json": '{"since": 1.5, "totals": [["hit", "", 1, 2, 3.0]]}',
    }
    write(machine.cache, old)
    assert not machine.cli("index", "local").err and not files.walk(machine.cache / "simple")
    assert "FA_CACHE_STORES" in (machine.cache / "index.html").read_text()
    stats.add(LocalCache(machine.cache), {(stats.HIT, ""): stats.Total(1, 2, 3)})
    counted = json.loads((machine.cache / "stats.json").read_text())
    assert counted == {"since": 1.5, "totals": [["hit", "", 2, 4, 6]]}
