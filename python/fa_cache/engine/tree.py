"""An install folder. It changes only once all its pieces are ready."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from fa_cache.artifact import relocation
from fa_cache.artifact.relocation import Locate
from fa_cache.local.install_record import LOCK, RECORD, STATE, files_in, read_record
from fa_cache.lookup.plan import Installed
from fa_cache.model.manifest import Manifest
from fa_cache.model.manifest_reader import from_document
from fa_cache.model.observations import Observed
from fa_cache.model.piece import Piece
from fa_cache.util import files
from fa_cache.util.errors import DamagedError
from fa_cache.util.locks import locked

_TEXTS = ".texts"  # in place of a piece's label, for the files that belong to no piece


def _stamp(path: Path) -> list[int] | None:
    try:
        stat = path.lstat()
    except OSError:
        return None
    return [stat.st_size, stat.st_mtime_ns]


def _rename(piece: Piece, stage: Path) -> None:
    """Gives a staged piece's files the names that they are installed under."""
    for name in piece.files if piece.tag else ():
        (stage / name).rename(stage / piece.installed_name(name))


class Tree:
    """Pieces are staged beside the folder's files, and `commit` moves them all into place."""

    def __init__(self, root: Path, locate: Locate) -> None:
        self.root, self._locate_outside = root, locate
        self._staging = root / STATE / "staging"
        self._staged: dict[str, dict[str, object]] = {}
        self._installed = read_record(root)
        self._read_manifests()

    def _read_manifests(self) -> None:
        self._manifests: dict[str, Manifest] = {}
        for label, entry in self._installed.items():
            with suppress(DamagedError):
                if isinstance(manifest := from_document(entry.get("manifest")), Manifest):
                    self._manifests[label] = manifest

    def _locate(self, place: str, hint: str) -> Path | None:
        return self.root if place == relocation.INSTALL else self._locate_outside(place, hint)

    def _untouched(self, piece: Piece) -> bool:
        entry = self._installed.get(piece.label)
        paths = ([self.root / f.installed_name(name) for name in f.files] for f in piece.forms)
        is_whole = (all(map(Path.is_file, each)) for each in paths)
        if not entry or not any(is_whole):
            return False
        if any(self._locate(*mark) != Path(folder) for *mark, folder in entry.get("places", ())):
            return False
        return all(_stamp(self.root / name) == stamp for name, stamp in entry["files"].items())

    def held(self, piece: Piece) -> Manifest | None:
        """The manifest of what is installed for `piece`, if no file of it has been touched."""
        return self._manifests.get(piece.label) if self._untouched(piece) else None

    def build_identity(self, piece: Piece) -> str:
        """The identity of the build that put `piece` here, or "" if it has been touched since."""
        return str(self._installed[piece.label].get("build", "")) if self._untouched(piece) else ""

    def observed(self, piece: Piece) -> Observed:
        """What the build of the piece that is installed as `piece` depended on."""
        if manifest := self._manifests.get(piece.label):
            return manifest.observed
        return dict(self._installed.get(piece.label, {}).get("observed", {}))

    def installed(self, pieces: Iterable[Piece]) -> Installed:
        """What the folder holds now, and what the builds of its `pieces` depended on."""
        observed = {asked: found for p in pieces for asked, found in self.observed(p).items()}
        return Installed(files_in(self._installed), observed)

    def manifests(self) -> list[Manifest]:
        return list(self._manifests.values())

    def folder_of(self, piece: Piece) -> Path:
        """Where the files of a piece that is staged or installed can be read."""
        stage = self._staging / piece.label
        return stage if piece.label in self._staged and stage.is_dir() else self.root

    def _fresh_stage(self, piece: Piece) -> Path:
        files.remove(self._staging / piece.label)
        return self._staging / piece.label

    @contextmanager
    def staging(self, piece: Piece, manifest: Manifest) -> Iterator[Path | None]:
        """Stages a hit. Gives the folder to create and fill, or None if it is installed already."""
        held, folder = self.held(piece), self._fresh_stage(piece)
        entry: dict[str, object] = {"manifest": manifest.document, "build": "", "observed": {}}
        if held and held.blob == manifest.blob:
            yield None
        else:
            try:
                yield folder
                piece.require_files(folder)
                _rename(piece, folder)
                entry["places"] = relocation.relocate(folder, self._locate)
            except BaseException:
                files.discard(folder)
                raise
        self._staged[piece.label] = entry

    def keep(self, piece: Piece) -> None:
        """Keeps the installed files of `piece`, in place of any that were staged for it."""
        self._staged.pop(piece.label, None)
        self._fresh_stage(piece)

    def stage_built(
        self,
        piece: Piece,
        manifest: Manifest | None,
        built: Path,
        identity: str,
        observed: Observed,
    ) -> None:
        """Stages a piece that was just built, whether or not it could be cached."""
        stage = self._fresh_stage(piece)
        stage.mkdir(parents=True)
        for name in files.walk(built):
            (stage / name).parent.mkdir(parents=True, exist_ok=True)
            with files.naming(stage / name):
                shutil.copy(built / name, stage / name, follow_symlinks=False)
        _rename(piece, stage)
        places = relocation.relocate(stage, self._locate)
        for name in files.walk(stage):  # an unchanged file keeps its time, and nothing is rebuilt
            old, new = self.root / name, stage / name
            are_files = old.is_file() and not old.is_symlink() and not new.is_symlink()
            if are_files and files.same_bytes(old, new):
                shutil.copystat(old, new)
        self._staged[piece.label] = {
            "manifest": manifest and manifest.document,
            "build": identity,
            "observed": {} if manifest else dict(observed),
            "places": places,
        }

    def commit(self, pieces: Iterable[Piece], texts: Mapping[str, str] | None = None) -> None:
        """Makes the folder hold `pieces`, the files `texts`, and nothing else that we put there."""
        labels = [piece.label for piece in pieces]
        if texts:
            files.remove(self._staging / _TEXTS)
            for name, text in texts.items():
                files.write_if_changed(self._staging / _TEXTS / name, text)
            self._staged[_TEXTS] = {}
            labels.append(_TEXTS)
        record, moves = {}, []
        for label in labels:
            stage = self._staging / label
            record[label] = dict(self._installed.get(label, {}))
            if label in self._staged:
                record[label] |= self._staged[label]
                if stage.is_dir():
                    names = files.walk(stage)
                    record[label]["files"] = {name: _stamp(stage / name) for name in names}
                    moves += [(stage / name, self.root / name) for name in names]
        for name in set(files_in(self._installed)).difference(files_in(record)):
            (self.root / name).unlink(missing_ok=True)
        # Recorded first: a rename keeps a file's stamp, so after a kill `held` sees what is amiss.
        files.write_if_changed(self.root / RECORD, json.dumps(record, sort_keys=True))
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            if target.is_dir() and not files.walk(target):  # any file left in it is the user's
                files.remove(target)
            files.replace(source, target)
        self._installed, self._staged = record, {}
        self._read_manifests()


@contextmanager
def open_tree(root: Path, locate: Locate = lambda _place, _hint: None) -> Iterator[Tree]:
    """Locks the install folder `root`. Whatever is staged and not committed is dropped.

    `locate` finds the folders outside it that a piece refers to.
    """
    with locked(root / LOCK, f"another fa-cache that is filling {root}"):
        try:
            yield Tree(root, locate)
        finally:
            files.discard(root / STATE / "staging")
