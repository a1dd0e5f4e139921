"""Archives and manifests, well made and hostile. FA_TEST_FUZZ raises the number of examples."""

import io
import json
import os
import tarfile
import tempfile
from contextlib import suppress
from hashlib import md5, sha256
from pathlib import Path

import pytest
import zstandard
from hypothesis import given, settings

from fa_cache.artifact import archive
from fa_cache.model import match
from fa_cache.model.manifest import Blob, LaterManifest
from fa_cache.model.manifest_reader import MAX_MANIFEST, read_manifest
from fa_cache.model.piece import InstallTree, Piece
from fa_cache.util import files, tarball
from fa_cache.util.errors import DamagedError
from support.fuzzing import EXAMPLES, corrupted, mutated, with_checksums
from support.machine import FIXTURES
from support.pieces import HOST
from support.projects import write

MANIFEST = min(FIXTURES.glob("store-v1/v1/manifests/*/*/*.json")).read_bytes()


def tar_of(*members):
    """Each member is (name, type, link or content)."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as tar:
        for name, kind, payload in members:
            member, content = tarfile.TarInfo(name), None
            member.type = kind
            if kind == tarfile.REGTYPE:
                member.size, content = len(payload), io.BytesIO(payload.encode())
            else:
                member.linkname = payload
            tar.addfile(member, content)
    return data.getvalue()


def blob_of(data):
    return Blob(sha256(data).hexdigest(), md5(data).hexdigest(), len(data), 10_000)


FILE, LINK = tarfile.REGTYPE, tarfile.SYMTYPE
GOOD = tar_of(("lib/a.so.1", FILE, "a" * 700), ("lib/a.so", LINK, "a.so.1"), ("é" * 90, FILE, ""))


def test_files_modes_and_links_survive_and_times_do_not_matter(tmp_path):
    root = write(tmp_path / "in", {"lib/a.so.1": "a", "bin/run": "b", "include/é x.h": ""})
    (root / "lib/a.so").symlink_to("a.so.1")
    (root / "bin/run").chmod(0o700)
    blob = archive.pack(root, tmp_path / "one")
    os.utime(root / "bin/run", (1, 1))
    assert archive.pack(root, tmp_path / "two") == blob
    archive.verify(files.chunks(tmp_path / "one"), blob, out := tmp_path / "out")
    assert files.walk(out) == files.walk(root) and (out / "lib/a.so").readlink() == Path("a.so.1")
    assert [(out / name).stat().st_mode & 0o777 for name in ("bin/run", "lib/a.so")] == [
        0o755,
        0o644,
    ]


@pytest.mark.parametrize(
    "members",
    [
        [("../escaped", FILE, "x")],
        [("a/../../escaped", FILE, "x")],
        [("{outside}/escaped", FILE, "x")],
        [("link", LINK, "{outside}")],
        [("link", LINK, "..")],
        [("link", LINK, "../out")],
        [("link", LINK, ".."), ("link/escaped", FILE, "x")],
        [("here", LINK, "."), ("up", LINK, "here/..")],
        [("hard", tarfile.LNKTYPE, "../x")],
        [("device", tarfile.CHRTYPE, "")],
        [("pipe", tarfile.FIFOTYPE, "")],
        [("twice", FILE, "x"), ("twice", FILE, "y")],
        [("x" * 5_000_000, FILE, "")],
    ],
    ids=lambda members: members[-1][0][:20],
)
def test_what_leaves_the_folder_or_is_no_file_is_refused(tmp_path, members):
    filled = [
        (name.format(outside=tmp_path), kind, text.format(outside=tmp_path))
        for name, kind, text in members
    ]
    with pytest.raises(DamagedError):
        tarball.extract(io.BytesIO(tar_of(*filled)), tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_limits_are_enforced_before_the_bytes_are_written(tmp_path, monkeypatch):
    huge = tarfile.TarInfo("huge")
    huge.size = 10**12
    with pytest.raises(DamagedError, match="more than its limit"):
        tarball.extract(io.BytesIO(huge.tobuf() + bytes(2048)), tmp_path / "a")
    with pytest.raises(DamagedError, match="more than its limit"):
        tarball.extract(io.BytesIO(GOOD), tmp_path / "b", max_size=699)
    assert files.walk(tmp_path) == []
    monkeypatch.setattr(tarball, "MAX_FILES", 2)
    with pytest.raises(DamagedError, match="more than 2 files"):
        tarball.extract(io.BytesIO(GOOD), tmp_path / "c")
    with pytest.raises(DamagedError, match="larger than"):
        read_manifest(MANIFEST + b" " * MAX_MANIFEST)


@pytest.mark.parametrize("cut", [700, 1100, 1536])
def test_a_blob_of_several_frames_unpacks_whole(tmp_path, cut):
    data = zstandard.compress(GOOD[:cut]) + zstandard.compress(GOOD[cut:])
    assert len(archive.verify([data], blob_of(data), tmp_path / "out")) == 3


def test_a_link_out_of_the_tree_is_refused_when_packing_too(tmp_path):
    (write(tmp_path / "in", {"a": ""}) / "link").symlink_to(tmp_path / "in" / "a")
    with pytest.raises(DamagedError, match="leaves its folder"):
        archive.pack(tmp_path / "in", tmp_path / "out")


def test_a_newer_manifest_is_told_from_a_damaged_one():
    assert read_manifest(b'{"format": 2}') == LaterManifest({"format": 2}, None)
    with pytest.raises(DamagedError, match="wrong fields"):
        read_manifest(b'{"format": 1}')
    with pytest.raises(DamagedError, match="levels deep"):
        read_manifest(b'{"format": 2, "x": ' + b"[" * 500 + b"]" * 500 + b"}")


@settings(max_examples=EXAMPLES)
@given(
    corrupted(zstandard.compress(GOOD))
    | corrupted(GOOD[:4096]).map(with_checksums).map(zstandard.compress)
)
def test_a_fuzzed_archive_gives_only_our_error(data):
    with tempfile.TemporaryDirectory() as folder:
        with suppress(DamagedError):
            archive.verify([data], blob_of(data), Path(folder, "out"))
        assert {path.name for path in Path(folder).iterdir()} <= {"out"}


@settings(max_examples=EXAMPLES)
@given(corrupted(MANIFEST) | mutated(json.loads(MANIFEST)).map(lambda d: json.dumps(d).encode()))
def test_a_fuzzed_manifest_is_refused_or_read_whole_and_judged_by_what_it_says(data):
    try:
        manifest = read_manifest(data)
    except DamagedError:
        return
    said = json.loads(data)
    assert json.loads(manifest.encoded) == said  # nothing was dropped, added or altered
    if not isinstance(manifest, LaterManifest):
        key = json.loads(MANIFEST)["key"]
        differing = {
            name for name in {*key, *said["key"]} if key.get(name) != said["key"].get(name)
        }
        if "os" not in said["key"]:  # one mismatch then stands for all of a library's fields
            differing = differing - {"os", "machine", "recipe"} | {match.FORM}
        found = match.mismatches(manifest, Piece(InstallTree("a"), key), HOST)
        assert {each.field for each in found} == differing | said["needs"].keys()
