"""Every way a store can fail or lie, through the command line and through CMake."""

import json
import shutil
from dataclasses import replace

import pytest

from fa_cache.stores.catalog import Catalog
from fa_cache.stores.directory import DirectoryStore
from support.pieces import DataRequest, fetch_all, publish
from support.projects import Parent, tiny_call
from support.servers import free_port


def flipped(data):
    return data[:99] + bytes([data[99] ^ 1]) + data[100:]


def always(behave):
    return lambda server: setattr(server, "behave", behave)


def on_blobs(behave):
    return lambda server: server.on_blobs(behave)


def stall_in_body(handler, data):
    handler.reply(200, data, cut_at=0)
    handler.server.closing.wait(30)


def wrong_md5(server):
    catalog = Catalog(DirectoryStore(server.root))
    for manifest in catalog.scan().manifests.values():
        catalog.remove(manifest)
        catalog.add(replace(manifest, blob=replace(manifest.blob, md5="0" * 32)))
    catalog.reindex(catalog.stored_indexes())


def newer_format(server):
    shutil.move(server.root / "v1", server.root / "v2")
    (server.root / "fa-cache-store.json").write_text(json.dumps({"formats": [2]}))


FAULTS = {
    "refused": (
        lambda server: setattr(server, "url", f"http://127.0.0.1:{free_port()}"),
        "outage of",
    ),
    "stall": (always(lambda h, _: h.server.closing.wait(30)), "no answer in time"),
    "stall in a body": (on_blobs(stall_in_body), "no answer in time"),
    "5xx": (always(lambda h, _: h.reply(503)), "HTTP 503; going on without it"),
    "401": (always(lambda h, _: h.reply(401)), "FA_CACHE_TOKEN"),
    "403": (always(lambda h, _: h.reply(403)), "lack the permissions"),
    "redirect loop": (
        always(lambda h, _: h.reply(302, headers={"Location": h.path})),
        "too many redirects",
    ),
    "login page": (always(lambda h, _: h.reply(200, b"<html>Log in</html>")), "is not JSON"),
    "altered index": (
        always(lambda h, d: h.serve(d and d.replace(b"sm_80", b"sm_90"))),
        "its own SHA-256",
    ),
    "flipped byte": (on_blobs(lambda h, d: h.serve(flipped(d))), "its MD5 is"),
    "wrong MD5": (wrong_md5, "its manifest says 0000"),
    "cut off": (on_blobs(lambda h, d: h.reply(200, d, cut_at=50)), "the connection was cut"),
    "short": (on_blobs(lambda h, d: h.reply(200, d[:50])), "its size is 50"),
    "endless": (on_blobs(lambda h, d: h.reply(200, d * 3)), "it is longer than"),
    "missing blob": (on_blobs(lambda h, _: h.reply(404)), "tar.zst is missing"),
    "newer format": (newer_format, "upgrade fa-cache"),
}


@pytest.fixture(params=FAULTS)
def faulty(request, store, serve, tmp_path, machine):
    """The URL of a faulty copy of `store`, and what the user must be told."""
    server = serve(shutil.copytree(store, tmp_path / "faulty"))
    damage, message = FAULTS[request.param]
    damage(server)
    machine.set(FA_CACHE_TIMEOUT=0.3 if "stall" in request.param else 15)
    return server.url, message


def test_a_fault_ends_in_a_clear_error_the_next_store_or_a_correct_build(
    machine, tiny, store, faulty
):
    url, message = faulty
    parent = Parent(machine.set(FA_CACHE_STORES=url), tiny_call(tiny))
    assert message in parent.configure("-DFA_CACHE_MODE=require", expect=False).text
    assert not (parent.request / "install" / "lib").exists()

    fetch = ["fetch", "--request", parent.request, "--dir", "other-cache", "--out", "out"]
    assert message in machine.cli(*fetch, expect=3).text
    assert not (machine.root / "out" / "lib").exists()
    (piece,) = machine.cli(*fetch, "--stores", f"{url},{store}", "--json").json["pieces"]
    assert piece["store"] == str(store) and (machine.root / "out/lib/libtiny.so").is_file()

    assert message in parent.configure("-DFA_CACHE_MODE=auto").text
    assert (parent.answer(), machine.builds) == (42, 1)


@pytest.mark.parametrize(
    "damage",
    [
        flipped,
        *(pytest.param(each, marks=pytest.mark.slow) for each in (lambda data: data[:50], None)),
    ],
    ids=["flipped", "short", "gone"],
)
def test_a_damaged_piece_in_minio_is_rejected_and_repaired_by_publishing(
    machines, tiny, store, minio, damage
):
    bucket = minio.bucket()
    first, second = (machines(name, **minio.env, FA_CACHE_STORES=f"s3://{bucket}") for name in "ab")
    first.cli("copy", store, f"s3://{bucket}")
    (key,) = (key for key in minio.keys(bucket) if "/blobs/" in key)
    minio.client.delete_object(Bucket=bucket, Key=key)
    if damage:
        minio.client.put_object(Bucket=bucket, Key=key, Body=damage((store / key).read_bytes()))
    assert "1 fault" in first.cli("verify", f"s3://{bucket}", expect=1).out

    parent = Parent(first, tiny_call(tiny))
    assert "warning: rejected tiny-sm80" in parent.configure().text and parent.answer() == 42
    assert "repaired" in first.cli("publish").out
    assert "0 faults" in first.cli("verify", f"s3://{bucket}").out
    assert Parent(second, tiny_call(tiny)).hits()


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({}, "lack the permissions"),
        ({"AWS_ACCESS_KEY_ID": "x", "AWS_SECRET_ACCESS_KEY": "hunter2"}, "cannot log in to s3://"),
        ({"AWS_ENDPOINT_URL": "http://127.0.0.1:1"}, "outage of s3://"),
        ({"AWS_PROFILE": "nobody"}, "nobody"),
    ],
)
def test_a_bucket_that_cannot_be_read_does_not_break_the_build(machine, tiny, minio, env, message):
    machine.set(FA_CACHE_STORES=f"s3://{minio.bucket()}", **minio.anonymous | env)
    parent = Parent(machine, tiny_call(tiny))
    said = parent.configure().text
    assert message in said and "hunter2" not in said and parent.answer() == 42
    assert ("outage" in said) == ("outage" in message)


@pytest.mark.parametrize("part", ["blobs/*", "manifests/*/*/*"])
def test_a_damaged_local_entry_is_evicted_and_fetched_again(machine, tiny, store, part):
    assert Parent(machine.set(FA_CACHE_STORES=store), tiny_call(tiny)).hits()
    paths = list(machine.cache.glob(f"v1/{part}"))  # a manifest is filed by commit and by content
    (whole,) = {path.read_bytes() for path in paths}
    for path in paths:
        path.write_bytes(flipped(whole))
    parent = Parent(machine, tiny_call(tiny), name="second")
    assert "warning" in parent.configure().text
    assert (parent.hit, parent.answer()) == (True, 42)
    assert {path.read_bytes() for path in paths} == {whole}


def test_an_index_that_is_read_while_it_is_replaced_is_read_again(serve, tmp_path, capsys):
    publish(DataRequest(), tmp_path / "builder", tmp_path / "www")
    server, cuts = serve(tmp_path / "www"), [20]
    server.behave = lambda handler, data: handler.serve(data[: cuts.pop()] if cuts else data)
    fetch_all(DataRequest(), tmp_path / "user", server.url)
    assert not cuts and "warning" not in capsys.readouterr().err
