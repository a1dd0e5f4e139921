"""Paddle's cache format, as the store `paddle+<url>`.

It has one tarball for each commit and arch list, and records nothing else: no platform, no
toolkit, no arguments and no headers. So what comes from it is used only while such a store is
named.
"""

from __future__ import annotations

import bz2
import gzip
import lzma
import re
import shutil
import tarfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fa_cache.artifact import archive, binary, relocation
from fa_cache.compile.runner import Build
from fa_cache.model import keys
from fa_cache.model.manifest import Manifest
from fa_cache.model.piece import InstallTree, Piece
from fa_cache.model.request import Finish, Imported, Offer, Request
from fa_cache.session import Session
from fa_cache.source.revision import Revision
from fa_cache.stores.base import AbsentError, Store
from fa_cache.stores.transfer import stream
from fa_cache.target.arch import spell
from fa_cache.target.archs import parse_archs
from fa_cache.target.budget import job_budget
from fa_cache.target.system_files import is_shared_library
from fa_cache.target.version import Version
from fa_cache.upkeep.publish import Action, Outcome
from fa_cache.util import files, log, tarball
from fa_cache.util.errors import DamagedError


def _stem(revision: Revision | None) -> str:
    """The name of a commit's tarball and of the folder in it; "" if the source is no commit."""
    return f"flashattn_libs_{revision.commit}" if revision and revision.commit else ""


def _is_the_commit(key: Mapping[str, str]) -> bool:
    """Whether a piece is all of its commit and nothing else, as this format's name claims."""
    return not key.keys() & {keys.PATCHES, keys.COMPONENTS}


def _unpack(path: Path, folder: Path) -> None:
    """Unpacks a tar in any of the compressions that Paddle's `cmake -E tar` takes for one."""
    import zstandard

    with path.open("rb") as file:
        start = file.read(8)
    openers: dict[bytes, Callable[..., Any]] = {
        b"\x1f\x8b": gzip.open,
        b"BZh": bz2.open,
        b"\xfd7zXZ": lzma.open,
        b"\x28\xb5\x2f\xfd": zstandard.open,
    }
    opener = next((each for magic, each in openers.items() if start.startswith(magic)), open)
    with opener(path, "rb") as tar:
        tarball.extract(tar, folder)


def _download(store: Store, archs: str, stem: str, scratch: Path) -> Path:
    """Unpacks a tarball whose MD5 is right, and returns a folder with just its libraries."""
    outer, libraries = scratch / "outer", scratch / "libraries"
    with (scratch / "outer.tar").open("wb") as file:
        file.writelines(stream(store, f"cu{archs}/{stem}.tar", tarball.MAX_UNPACKED))
    _unpack(scratch / "outer.tar", outer)
    listed, inner = outer / stem / "MD5.txt", outer / stem / "fa_libs.tar"
    if not listed.is_file() or not inner.is_file():
        raise DamagedError(f"it lacks {stem}/MD5.txt or {stem}/fa_libs.tar")
    with listed.open(errors="replace") as text:
        expected = text.read(256).strip()[:32].lower()
    if (found := files.checksum(inner, "md5")) != expected:
        raise DamagedError(f"its MD5 is {found}, and its MD5.txt says {expected}")
    _unpack(inner, scratch / "inner")
    libraries.mkdir()
    for name in files.walk(scratch / "inner" / "fa_libs"):  # at any depth, as Paddle looks
        if is_shared_library(Path(name)):
            (scratch / "inner" / "fa_libs" / name).replace(libraries / Path(name).name)
    return libraries


def _check_libraries(piece: Piece, folder: Path) -> Version:
    """Raises DamagedError unless `folder` has the piece's libraries. Returns their CUDA."""
    for name in piece.files:
        path = folder / Path(name).name
        if not path.is_file() or not binary.is_elf(path):
            raise DamagedError(f"it has no library {path.name}")
    found = binary.inspect(folder)
    if not any(found.archs.values()):
        raise DamagedError("it has no GPU code")
    # A fork may skip the archs that are too old for it, and have a library for one arch alone.
    held = sorted(parse_archs(" ".join(set.union(*found.archs.values()))))
    wanted = [arch for arch in sorted(piece.archs) if arch.number >= held[0].number]
    for arch in wanted or piece.archs:
        if not any(code.runs_on(arch) for code in held):
            raise DamagedError(f"it should hold {arch}, but holds {spell(held)}")
    return Version(found.cuda_major, 0)


def _install_tree(request: Request, piece: Piece, libraries: Path, scratch: Path) -> Path:
    """Puts the libraries where the project would have, beside the headers that it installs."""
    root = scratch / "tree"
    if isinstance(piece.kind, InstallTree) and piece.kind.headers_arguments:
        log.say(f"installing the headers of {request.package}")
        project = request.project([piece], scratch.resolve() / "headers")
        project = replace(project, arguments=[*project.arguments, *piece.kind.headers_arguments])
        build = Build(project, scratch.resolve() / "headers" / "build", job_budget())
        (root,) = map(build.stage, build.run([piece.label]))
        project.observer.finish(root)
    places = {Path(name).name: name for name in piece.files}
    for library in libraries.iterdir():
        target = root / places.get(library.name, f"lib/{library.name}")
        target.parent.mkdir(parents=True, exist_ok=True)
        library.replace(target)
    return root


def _tar(path: Path, folder: Path) -> None:
    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = member.mtime = 0
        member.uname = member.gname = ""
        return member

    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as tar:
        tar.add(folder, folder.name, filter=anonymous)


def _libraries_of(manifest: Manifest, session: Session, scratch: Path) -> dict[str, Path]:
    """Unpacks a piece, and returns its shared libraries by their names."""
    tree = scratch / "tree"
    archive.verify(files.chunks(session.verified(manifest.blob)), manifest.blob, tree)
    if relocation.has_marked_run_paths(tree):
        raise DamagedError("its run paths lead outside it, and this format cannot change them")
    paths = list(filter(is_shared_library, map(tree.joinpath, files.walk(tree))))
    if not paths:
        raise DamagedError("it has no shared library")
    return {path.name: path for path in paths}


def _make_tarball(libraries: Iterable[Path], stem: str, scratch: Path) -> Path:
    inner, outer = scratch / "fa_libs", scratch / stem
    inner.mkdir()
    outer.mkdir()
    for path in libraries:
        shutil.copy(path, inner, follow_symlinks=False)
    _tar(outer / "fa_libs.tar", inner)
    (outer / "MD5.txt").write_text(files.checksum(outer / "fa_libs.tar", "md5"))
    _tar(scratch / "sent.tar", outer)
    return scratch / "sent.tar"


@dataclass(frozen=True)
class PaddleStore:
    store: Store
    kind = "paddle"

    @property
    def name(self) -> str:
        return f"{self.kind}+{self.store.url}"

    def offer(self, pieces: Sequence[Piece], request: Request) -> Offer:
        is_possible = _stem(request.source.revision) and request.archs[0].vendor == "cuda"
        return Offer([piece for piece in pieces if is_possible and _is_the_commit(piece.key)])

    def unpack(self, pieces: Sequence[Piece], request: Request, scratch: Path) -> Finish:
        (piece,), stem = pieces, _stem(request.source.revision)
        in_order = "-".join(dict.fromkeys(arch.bare for arch in sorted(request.archs)))
        for archs in dict.fromkeys([request.facts()[keys.ARCHS_AS_GIVEN], in_order]):
            with suppress(AbsentError):
                libraries = _download(self.store, archs, stem, scratch)
                break
        else:
            raise AbsentError(f"cu{in_order}/{stem}.tar")
        cuda = _check_libraries(piece, libraries)
        tree = _install_tree(request, piece, libraries, scratch)
        return lambda _: [Imported(piece, tree, {"cuda": cuda}, {keys.IMPORTED: self.kind})]

    def _send(
        self,
        ours: Mapping[str, Path],
        archs: str,
        stem: str,
        scratch: Path,
        *,
        dry_run: bool,
        force: bool,
    ) -> Action:
        """Writes the commit's tarball, unless the store's has all of our libraries already.

        One that lacks some, as from a build with an option off, is replaced if it has no others.
        """
        action: Action = "sent"
        theirs: set[str] = set()
        try:
            if not force:
                theirs = {
                    path.name for path in _download(self.store, archs, stem, scratch).iterdir()
                }
                action = "present" if theirs >= ours.keys() else "repaired"
        except AbsentError:
            pass
        except DamagedError:
            action = "repaired"
        if action != "present" and (lost := theirs - ours.keys()):
            raise DamagedError(
                f"the store's tarball lacks {min(ours.keys() - theirs)}, and this build lacks its "
                f"{min(lost)}; publish a build that has both, or replace it with --force"
            )
        if action != "present" and not dry_run:
            self.store.write(f"cu{archs}/{stem}.tar", _make_tarball(ours.values(), stem, scratch))
        return action

    def publish(
        self, manifests: Sequence[Manifest], session: Session, *, dry_run: bool, force: bool
    ) -> list[Outcome]:
        """Sends the CMake projects that were built from a commit for NVIDIA's GPUs."""
        outcomes = []
        for manifest in manifests:
            stem = _stem(manifest.source.revision)
            archs = manifest.source.facts.get(keys.ARCHS_AS_GIVEN, "")
            if (
                not stem
                or not _is_the_commit(manifest.key)
                or not re.fullmatch(r"[0-9af-]+", archs)
            ):
                continue
            try:
                with files.temporary(session.local.scratch) as scratch:
                    ours = _libraries_of(manifest, session, scratch)
                    action = self._send(ours, archs, stem, scratch, dry_run=dry_run, force=force)
            except DamagedError as error:
                log.warn(f"cannot send {manifest.label}: {error.cause}")
                action = "failed"
            outcomes.append(Outcome(manifest, action))
        return outcomes
