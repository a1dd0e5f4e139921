"""The engine's side of the Importer interface, with one that is not Paddle's."""

from dataclasses import dataclass, replace

import pytest

from fa_cache.artifact.signature import create_key
from fa_cache.local import stats
from fa_cache.lookup import explain
from fa_cache.lookup.search import find
from fa_cache.model.request import Imported, Offer
from fa_cache.target.host import Host
from fa_cache.target.version import Version
from fa_cache.util import files
from fa_cache.util.errors import DamagedError
from support.pieces import DataRequest, session_in


@dataclass(frozen=True)
class Shelf:
    """Has the pieces `names`, built with CUDA 13, and then raises `fault` if there is one."""

    names: str
    fault: Exception | None = None
    name = "the shelf"

    def offer(self, pieces, request):
        return Offer(pieces)

    def unpack(self, pieces, request, scratch):
        return lambda _first: self._finish(pieces, request, scratch)

    def _finish(self, pieces, request, scratch):
        for piece in (each for each in pieces if each.name in self.names):
            (folder := scratch / piece.name).mkdir()
            (folder / f"{piece.name}.bin").write_bytes(request.data(piece.name))
            yield Imported(piece, folder, {"cuda": Version(13, 0)}, {}, is_publishable=True)
        if self.fault:
            raise self.fault


class RuntimeRequest(DataRequest):
    def pieces(self, facts=None):
        return [replace(piece, links_runtime=True) for piece in super().pieces()]


@pytest.fixture
def session(tmp_path):
    return session_in(tmp_path / "cache")


def stores(plan):
    return {piece.name: hit.store for piece, hit in plan.hits.items()}


def test_importers_are_asked_in_turn_and_a_fault_keeps_what_came_before(session, tmp_path, capsys):
    importers = Shelf("a", DamagedError("it is rotten")), Shelf("ab")
    plan = DataRequest(("a", "b", "c"), importers=importers).fetch(session, tmp_path / "out")
    assert stores(plan) == {"a": "the shelf", "b": "the shelf"}
    assert "from the shelf: it is rotten" in capsys.readouterr().err
    again = DataRequest(("a", "b")).fetch(session, tmp_path / "again")
    assert set(stores(again).values()) == {"the local cache"}


def test_what_is_imported_is_matched_like_any_piece(session, tmp_path):
    host = Host("linux", "x86_64", {"cuda": Version(12, 4)})
    plan = RuntimeRequest(host=host, importers=[Shelf("a")]).fetch(session, tmp_path / "out")
    assert plan.missing and "it needs driver 580" in explain.describe_miss(plan, session)


def test_with_trusted_keys_no_importer_is_asked(tmp_path):
    session = session_in(tmp_path / "cache", trusted_keys=create_key("team", tmp_path / "key"))
    plan = DataRequest(importers=[Shelf("a")]).fetch(session, tmp_path / "out")
    assert plan.missing and "has no signatures" in explain.describe_miss(plan, session)


def test_a_lookup_alone_says_that_a_build_would_ask_it(session):
    plan = find(DataRequest(importers=[Shelf("a")]), session)
    assert "a build would try the shelf" in explain.describe_miss(plan, session)
    assert not files.walk(session.local.root)


@pytest.mark.parametrize("publishing", [False, True])
def test_what_is_imported_is_counted_and_under_publish_is_sent(tmp_path, publishing):
    session = session_in(tmp_path / "cache", stores=tmp_path / "store", publish=publishing)
    plan = DataRequest(("a", "b"), importers=[Shelf("ab")]).fetch(session, tmp_path / "out")
    assert [plan.origin(piece) for piece in plan.pieces] == ["import"] * 2
    size = sum(map(plan.size, plan.pieces))
    assert stats.read(session.local).totals == {("imported", "the shelf"): (2, size, 0)}
    assert len(session.remotes[0].scan().manifests) == 2 * publishing
