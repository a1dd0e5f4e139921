"""Pieces of plain files, for the tests of stores, where what is in a piece does not matter."""

import random
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from fa_cache.compile.pack import know, pack_built
from fa_cache.config.load import load_settings
from fa_cache.engine.fetch import fetch_hits
from fa_cache.engine.importing import import_missing
from fa_cache.engine.job import Job
from fa_cache.engine.tree import open_tree
from fa_cache.lookup.plan import Plan
from fa_cache.model.keys import platform_key
from fa_cache.model.piece import InstallTree, Piece
from fa_cache.model.request import Request
from fa_cache.session import open_session
from fa_cache.source.download import Download
from fa_cache.source.revision import Revision
from fa_cache.target.archs import parse_archs
from fa_cache.target.host import Host
from fa_cache.upkeep.publish import Sender, signing_key
from fa_cache.util import files

HOST = Host("linux", "x86_64")


def session_in(folder, **settings):
    given = {name.replace("_", "-"): str(value) for name, value in settings.items()}
    return open_session(load_settings({"dir": str(folder), **given}))


@dataclass(frozen=True)
class DataRequest:
    names: tuple = ("a",)
    commit: str = "1" * 40
    size: int = 2000
    package: str = "data"
    host: Host = HOST
    archs: tuple = field(default=parse_archs("80"))
    importers: tuple = ()
    is_partial = False
    is_of_this_revision = Request.is_of_this_revision
    lacks_a_compiler = Request.lacks_a_compiler

    @property
    def source(self):
        return Download(self.commit[:7], Revision("git", self.commit), Path("/nowhere"), fetch=None)

    def facts(self):
        return {}

    def pieces(self, facts=None):
        key = platform_key(self.host)
        return [Piece(InstallTree(name), key, files=(f"{name}.bin",)) for name in self.names]

    def content(self, piece):
        return None

    def observe(self, piece):
        return {}

    def objections(self, manifest):
        return ()

    def can_build(self, piece):
        return True

    def fallback(self, pieces, lacking):
        return []

    def data(self, name):
        return random.Random(f"{self.commit} {name}").randbytes(self.size)

    def put_in(self, session):
        """As if it had been built there."""
        manifests = []
        for piece in self.pieces():
            with files.temporary(session.local.scratch) as root:
                root.mkdir()
                (root / f"{piece.name}.bin").write_bytes(self.data(piece.name))
                manifests.append(
                    pack_built(self, piece, root, {}, session.local, know(self, piece))
                )
        return manifests

    def install(self, session, out):
        with open_tree(out) as tree:
            job = Job(Plan(self), session, tree)
            fetch_hits(job)
            import_missing(job)
            tree.commit(job.plan.hits)
        return job.plan

    def check(self, plan, out):
        expected = {f"{piece.name}.bin": self.data(piece.name) for piece in plan.hits}
        assert {path.name: path.read_bytes() for path in out.glob("*.bin")} == expected

    def fetch(self, session, out):
        """Installs what is found, checks that it is right, and returns the plan."""
        plan = self.install(session, out)
        self.check(plan, out)
        return plan


def publish(request, folder, location, **settings):
    """Builds `request` in the local cache `folder`, and sends it."""
    session = session_in(folder, **settings)
    sender = Sender(session.open(str(location)), session.local.verified, signing_key(session))
    return sender.send(request.put_in(session))


def fetch_all(request, folder, location):
    """Installs all of `request` from a store, with the local cache `folder`."""
    assert not request.fetch(session_in(folder, stores=location), folder / "out").missing


def without_loader(store, copy):
    for manifest in shutil.copytree(store, copy).glob("v1/manifests/*/*/*.json"):
        if '"name":"loader"' in manifest.read_text():
            manifest.unlink()
    return copy
