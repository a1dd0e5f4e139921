"""Wheels and conda packages, well made and damaged. FA_TEST_FUZZ raises the number of examples."""

import bz2
import io
import re
import struct
import tarfile
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from fa_cache.artifact.package_reader import extract_extension, unpack_wheel
from fa_cache.util import files, tarball
from fa_cache.util.errors import DamagedError
from support.faults import failing
from support.fuzzing import EXAMPLES, corrupted, with_checksums, with_odd_fields, within_bounds

MODULE, CODE = "lib/ext.cpython-312-x86_64-linux-gnu.so", bytes(range(256)) * 3
FILES = {"lib/p-1.2.dist-info/METADATA": b"Name: p", "é" * 90: b"", MODULE: CODE}


def zip_of(members, method=zipfile.ZIP_DEFLATED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return data.getvalue()


def zip64_of(members):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 3)
        return zip_of(members)


def header(name, size, kind=tarfile.REGTYPE, form=tarfile.GNU_FORMAT):
    member = tarfile.TarInfo(name)
    member.size, member.type = size, kind
    return member.tobuf(form)


def tar_of(members, form=tarfile.PAX_FORMAT):
    return b"".join(
        header(name, len(content), form=form) + content + bytes(-len(content) % 512)
        for name, content in members.items()
    ) + bytes(1024)


def conda_of(tar):
    return zip_of({"pkg-p.tar.zst": zstandard.compress(tar)}, zipfile.ZIP_STORED)


def replaced(data, signature, offset, layout, value):
    """A zip file with a field of its last such record replaced."""
    data = bytearray(data)
    struct.pack_into(layout, data, data.rindex(signature) + offset, value)
    return bytes(data)


TAR, WHEEL = tar_of(FILES), zip_of(FILES)
GOOD = {"p.whl": WHEEL, "p.conda": conda_of(TAR), "p.tar.bz2": bz2.compress(TAR)}
ENTRY, END = b"PK\1\2", b"PK\5\6"


def extract(folder, name, data):
    (folder / name).write_bytes(data)
    with within_bounds():
        version = extract_extension(folder / name, "p", "ext", folder / "out")
    return version, (folder / "out").read_bytes()


def unpack(folder, data):
    (folder / "p.whl").write_bytes(data)
    with within_bounds():
        unpack_wheel(folder / "p.whl", folder / "out")


@pytest.mark.parametrize("name", GOOD)
def test_a_good_package_is_read_and_a_full_disk_is_not_called_damage(tmp_path, name):
    assert extract(tmp_path, name, GOOD[name]) == ("1.2", CODE)
    with pytest.raises(OSError, match="No space left"), failing(tmp_path, "write"):
        extract_extension(tmp_path / name, "p", "ext", tmp_path / "again")


def test_a_good_wheel_is_unpacked_and_a_full_disk_is_not_called_damage(tmp_path):
    unpack(tmp_path, WHEEL)
    assert files.walk(tmp_path / "out") == sorted(FILES)
    with pytest.raises(OSError, match="No space left"), failing(tmp_path, "write"):
        unpack_wheel(tmp_path / "p.whl", tmp_path / "again")


BAD_WHEELS = {
    "points outside itself": lambda: replaced(WHEEL, END, 16, "<I", 1 << 30),
    "is encrypted": lambda: replaced(WHEEL, ENTRY, 8, "<H", 1),
    "can't decode": lambda: WHEEL.replace("é".encode(), b"\xff\xff"),
    "another method than deflate": lambda: zip_of(FILES, zipfile.ZIP_BZIP2),
    "more than a real package": lambda: replaced(WHEEL, ENTRY, 24, "<I", 1 << 31),
    "files overlap": lambda: replaced(WHEEL, ENTRY, 20, "<I", len(WHEEL)),
    "folders deep": lambda: zip_of({"a/" * 1500 + "a": b""}),
    "list of files is too long": lambda: bytes(17 << 20) + replaced(WHEEL, END, 12, "<I", 17 << 20),
}


@pytest.mark.parametrize("cause", BAD_WHEELS)
def test_a_bad_wheel_is_refused(tmp_path, cause):
    with pytest.raises(DamagedError, match=cause):
        unpack(tmp_path, data := BAD_WHEELS[cause]())
    with pytest.raises(DamagedError, match=cause):
        extract(tmp_path, "p.whl", data)


@pytest.mark.parametrize("names", [["../up"], ["a", "a/b"], ["a/b", "a"], ["x" * 300]])
def test_a_wheel_with_impossible_paths_is_refused(tmp_path, names):
    with pytest.raises(DamagedError, match=r"leaves its folder|impossible paths"):
        unpack(tmp_path, zip_of(dict.fromkeys(names, b"")))


def test_a_long_name_is_matched_quickly(tmp_path):
    long_names = {f"p-{digit * 65_000}": b"" for digit in "0123456789"}
    assert extract(tmp_path, "p.whl", zip_of(long_names | FILES))[0] == "1.2"


@pytest.mark.parametrize(
    ("tar", "cause"),
    [
        (header("skipped", 1 << 60), "more than a real package"),
        (header(MODULE, 1 << 30), "more than a real package"),
        (header("negative", -512), "negative size|invalid"),
        (header("name", 1 << 40, tarfile.GNUTYPE_LONGNAME), "oversized header"),
        (header("pax", 1 << 20, tarfile.XHDTYPE) + b"1" * (1 << 20), "oversized header"),
        (header("unknown", 1 << 25, b"?"), "oversized header"),
    ],
    ids=["skipped", "extension", "negative", "long name", "pax", "unknown type"],
)
def test_a_conda_package_with_an_impossible_size_is_refused(tmp_path, tar, cause):
    with pytest.raises(DamagedError, match=cause):
        extract(tmp_path, "p.conda", conda_of(TAR[:-1024] + tar + bytes(1024)))


def test_a_conda_package_of_too_many_parts_is_refused(tmp_path, monkeypatch):
    with pytest.raises(DamagedError, match=r"one pkg-\*\.tar\.zst"):
        extract(tmp_path, "p.conda", zip_of({"pkg-p.tar.zst": b"", "pkg-p.tar.gz": b""}))
    monkeypatch.setattr(tarball, "MAX_FILES", 2)
    with pytest.raises(DamagedError, match="more than 2 files"):
        extract(tmp_path, "p.conda", GOOD["p.conda"])


def test_the_checksum_after_the_tars_end_is_checked(tmp_path):
    data = bytearray(bz2.compress(TAR + bytes(100_000)))
    data[10] ^= 1  # the block's CRC
    with pytest.raises(DamagedError, match="Invalid data stream"):
        extract(tmp_path, "p.tar.bz2", data)


def damaged(data):
    """Anywhere, or in the records of a zip file."""
    records = [
        (found.start(), 56) for found in re.finditer(rb"PK[\1\3\5\6]|\x01\0[\x10\x18]\0", data)
    ]
    return corrupted(data) | with_odd_fields(data, records or [(0, len(data))])


@st.composite
def damaged_tars(draw):
    tar = tar_of(FILES, draw(st.sampled_from([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])))
    starts = [found.start() - 257 for found in re.finditer(b"ustar", tar)]
    fields = [(at + offset, 12) for at in starts for offset in (0, 124, 156, 512)]
    tar = bytearray(draw(corrupted(tar) | with_odd_fields(tar, fields) | st.just(tar)))
    at = draw(st.sampled_from(starts))
    if at + 512 <= len(tar) and draw(st.booleans()):  # sizes and types that tarfile can parse
        size = draw(st.sampled_from([0, 1, 513, -1, -512, 1 << 20, 1 << 33, 1 << 80]))
        tar[at + 124 : at + 136] = header("", size)[124:136]
        tar[at + 156] = draw(st.sampled_from(b"0125LKSxg?"))
    return with_checksums(tar)


def packages(name, data):
    return st.tuples(st.just(name), data)


@settings(max_examples=EXAMPLES // 2)
@given(st.one_of(packages(name, damaged(data)) for name, data in GOOD.items()))
def test_a_fuzzed_package_is_refused_or_gives_the_same_extension(package):
    with tempfile.TemporaryDirectory() as folder, suppress(DamagedError):
        assert extract(Path(folder), *package)[1] == CODE


@settings(max_examples=EXAMPLES // 2)
@given(
    packages("p.conda", damaged_tars().map(conda_of))
    | packages("p.tar.bz2", damaged_tars().map(bz2.compress))
    | packages(
        "p.conda", damaged(zstandard.compress(TAR)).map(lambda z: zip_of({"pkg-p.tar.zst": z}))
    )
)
def test_a_conda_package_of_a_fuzzed_tar_gives_only_our_error(package):
    with tempfile.TemporaryDirectory() as folder:
        with suppress(DamagedError):
            extract(Path(folder), *package)
        assert set(files.walk(Path(folder))) <= {package[0], "out"}


names = st.lists(st.sampled_from(["a", "/", "/", ".", "..", "\\", "é" * 200]), min_size=1)


@settings(max_examples=EXAMPLES // 2)
@given(
    damaged(WHEEL)
    | damaged(zip64_of(FILES))
    | st.dictionaries(names.map("".join), st.just(b""), max_size=3).map(zip_of)
)
def test_a_fuzzed_wheel_gives_only_our_error_and_stays_in_its_folder(data):
    with tempfile.TemporaryDirectory() as folder:
        with suppress(DamagedError):
            unpack(Path(folder), data)
        assert {path.name for path in Path(folder).iterdir()} <= {"p.whl", "out"}
