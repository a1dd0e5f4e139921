"""A later release's manifest is skipped by readers, and kept by all that writes to a store."""

import json
import os
from hashlib import sha256

import pytest

from fa_cache.artifact.signature import create_key, read_secret_key
from fa_cache.model.manifest_reader import from_document
from fa_cache.util import files
from support.pieces import DataRequest, publish, session_in

LATER, OURS = DataRequest(("later",)), DataRequest(("ours",))
INDEX = f"data/git-{LATER.commit}"
CHANGES = {
    "top level": lambda document: document.update(expires="2030"),
    "source": lambda document: document["source"].update(patches=["a"]),
    "blob": lambda document: document["blob"].update(blake3="b"),
}


def rewrite(store, change):
    """Puts a changed manifest in place of the store's only one, and returns its file."""
    (path,) = store.glob("v1/manifests/*/*/*.json")
    change(document := json.loads(path.read_bytes()))
    path.unlink()
    data = files.canonical_json(document)
    path = path.with_stem(sha256(data).hexdigest())
    path.write_bytes(data)
    return path


@pytest.fixture(params=CHANGES)
def later(request, tmp_path, machine):
    """The file of a later release's manifest, in the folder store `store`."""
    publish(LATER, tmp_path / "builder", machine.root / "store")
    path = rewrite(machine.root / "store", CHANGES[request.param])
    machine.cli("index", "store")
    return path


def assert_kept(store, later):
    document = json.loads(later.read_bytes())
    assert (store / f"v1/manifests/{INDEX}/{later.name}").read_bytes() == later.read_bytes()
    index = json.loads((store / f"v1/index/{INDEX}.json").read_bytes())
    assert index["manifests"][later.stem] == document
    assert INDEX in json.loads((store / "v1/contents.json").read_bytes())["indexes"]
    blob = store / f"v1/blobs/{document['blob']['sha256']}.tar.zst"
    assert files.checksum(blob) == document["blob"]["sha256"]


def test_readers_skip_it_and_publishing_beside_it_keeps_it(machine, later, serve, tmp_path, capsys):
    publish(OURS, tmp_path / "other builder", store := machine.root / "store")
    assert_kept(store, later)
    for number, location in enumerate((store, serve(store).url)):
        session = session_in(tmp_path / f"reader{number}", stores=location)
        plan = DataRequest(("later", "ours")).fetch(session, tmp_path / f"out{number}")
        assert [piece.name for piece in plan.hits] == ["ours"]
        assert "skipping 1 piece of a later release (upgrade fa-cache" in capsys.readouterr().err
        report = machine.cli("verify", location, "--json").json
        assert (report["pieces"], report["faults"], len(report["notes"])) == (1, {}, 1)


def test_prune_keeps_it_and_a_blob_that_it_shares_with_a_pruned_piece(machine, later, tmp_path):
    publish(LATER, tmp_path / "builder", store := machine.root / "store")
    publish(OURS, tmp_path / "builder", store)
    for path in store.glob("v1/blobs/*"):
        os.utime(path, (1, 1))
    assert "deleted 2 pieces" in machine.cli("prune", store, "--damaged", "--keep-commits", "0").out
    assert_kept(store, later)
    assert len(list(store.glob("v1/blobs/*"))) == 1


def test_copy_takes_it_along_through_a_web_server_and_a_bucket(machine, later, serve, minio):
    bucket, web = f"s3://{minio.bucket()}", serve(machine.root / "store").url
    machine.set(**minio.env)
    assert "1 would be sent" in machine.cli("copy", web, bucket, "--dry-run").out
    assert "1 sent" in machine.cli("copy", web, bucket).out
    assert "1 present" in machine.cli("copy", web, bucket).out
    assert "has no such piece" in machine.cli("copy", bucket, "x", "--commit", "22", expect=2).err
    machine.cli("copy", bucket, "mirror", "--commit", "11")
    assert_kept(machine.root / "mirror", later)


def test_copy_checks_its_signature_and_never_adds_one(machine, tmp_path):
    public, other = (str(create_key(name, tmp_path / name)) for name in ("team", "other"))
    publish(LATER, tmp_path / "builder", machine.root / "store")

    def add_a_field_and_sign(document):
        document["expires"] = "2030"
        signature = read_secret_key(tmp_path / "team").signature(from_document(document))
        document["signatures"] = {"team": signature}

    later = rewrite(machine.root / "store", add_a_field_and_sign)
    said = machine.cli("copy", "store", "mirror", "--trusted-keys", other, expect=1).err
    assert "is trusted" in said and not (machine.root / "mirror").exists()
    signing = ["--signing-key", tmp_path / "other"]
    machine.cli("copy", "store", "mirror", "--trusted-keys", public, *signing)
    assert_kept(machine.root / "mirror", later)
    assert len(list(machine.root.glob("mirror/v1/manifests/*/*/*"))) == 1


def test_a_blob_that_only_a_new_field_names_is_kept_and_copied(machine, tmp_path):
    publish(LATER, tmp_path / "builder", store := machine.root / "store")
    extra = f"v1/blobs/{sha256(b'more').hexdigest()}.tar.zst"
    (store / extra).write_bytes(b"more")
    os.utime(store / extra, (1, 1))
    hashes = [sha256(data).hexdigest() for data in (b"more", b"no blob")]
    rewrite(store, lambda document: document.update(more=hashes))
    machine.cli("prune", store, "--keep-commits", "0")
    machine.cli("copy", store, "mirror")
    assert (machine.root / "mirror" / extra).read_bytes() == b"more"


def test_a_lookup_leaves_it_in_a_local_cache_that_a_later_release_shares(tmp_path):
    session = session_in(tmp_path / "cache")
    LATER.put_in(session)
    later = rewrite(tmp_path / "cache", CHANGES["top level"])
    assert LATER.fetch(session, tmp_path / "out").missing and later.exists()


def test_one_of_a_later_format_is_kept_though_it_cannot_be_copied(machine, tmp_path):
    publish(LATER, tmp_path / "builder", store := machine.root / "store")
    later = rewrite(store, lambda document: document.update(format=2))
    publish(OURS, tmp_path / "builder", store)
    assert "only a later fa-cache can copy" in machine.cli("copy", store, "mirror").err
    machine.cli("prune", store, "--damaged", "--keep-commits", "0")
    assert_kept(store, later)


def test_damage_that_looks_like_a_new_field_is_still_damage(machine, tmp_path):
    publish(OURS, tmp_path / "builder", store := machine.root / "store")
    (path,) = store.glob("v1/manifests/*/*/*.json")
    path.write_text(path.read_text().replace("features", "featuret"))
    assert "does not match its own SHA-256" in machine.cli("verify", store, expect=1).out
    machine.cli("prune", store, "--damaged")
    assert not path.exists()
