"""Paddle's cache format, as the store `paddle+<url>`.

It has one tarball for each commit and arch list, and records nothing else: no platform, no
toolkit, no arguments and no headers. So its binaries are inspected, and then kept as an ordinary
piece that is used only while such a store is named.
"""

from __future__ import annotations

import re
import shutil
import tarfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fa_cache.artifact import binary
from fa_cache.compile.pack import pack
from fa_cache.compile.runner import Build
from fa_cache.engine.tree import Tree
from fa_cache.local.cache import LocalCache
from fa_cache.lookup.search import Plan, resolve
from fa_cache.model.manifest import Manifest
from fa_cache.recipes.cmake_project.request import ARCHS_AS_GIVEN, ProjectRequest
from fa_cache.session import PADDLE, Session
from fa_cache.stores.base import AbsentError, Store, StoreError
from fa_cache.stores.transfer import stream
from fa_cache.target.budget import job_budget
from fa_cache.upkeep.publish import Action, Outcome
from fa_cache.util import console, files, tarball
from fa_cache.util.errors import DamagedError, FaCacheError, describe_os_error

_SHARED = re.compile(r".+\.so(\.\d+)*")


def _stem(revision: str | None) -> str | None:
    match = re.fullmatch(r"git-([0-9a-f]+)", revision or "")
    return f"flashattn_libs_{match[1]}" if match else None


def _download(store: Store, name: str, stem: str, work: Path) -> Path:
    """The folder `fa_libs` of a tarball whose MD5 is right."""
    with (work / "outer.tar").open("w+b") as file:
        file.writelines(stream(store, name, tarball.MAX_UNPACKED))
        file.seek(0)
        tarball.extract(file, work / "outer")
    listed, inner = work / "outer" / stem / "MD5.txt", work / "outer" / stem / "fa_libs.tar"
    if not listed.is_file() or not inner.is_file():
        raise DamagedError(f"it lacks {stem}/MD5.txt or {stem}/fa_libs.tar")
    with listed.open(errors="replace") as text:
        expected = text.read(32).lower()
    if (found := files.checksum(inner, "md5")) != expected:
        raise DamagedError(f"its MD5 is {found}, and its MD5.txt says {expected}")
    with inner.open("rb") as libraries:
        tarball.extract(libraries, work / "inner")
    return work / "inner" / "fa_libs"


def _check_libraries(request: ProjectRequest, folder: Path) -> None:
    for name in request.libraries:
        path = folder / Path(name).name
        if not path.is_file() or not binary.is_elf(path):
            raise DamagedError(f"it has no library {path.name}")
    if not any(binary.inspect(folder).archs.values()):
        raise DamagedError("it has no GPU code")


def _install_tree(request: ProjectRequest, libraries: Path, work: Path) -> Path:
    root = work / "tree"
    if request.headers_arguments:
        console.say(f"installing the headers of {request.package}")
        project = request.project([request.piece], work)
        project = replace(project, arguments=[*project.arguments, *request.headers_arguments])
        build = Build(project, work / "build", job_budget())
        (root,) = map(build.stage, build.run([request.piece.label]))
    places = {Path(name).name: name for name in request.libraries}
    for library in libraries.iterdir():
        target = root / places.get(library.name, f"lib/{library.name}")
        target.parent.mkdir(parents=True, exist_ok=True)
        library.replace(target)
    return root


def _import(request: ProjectRequest, store: Store, stem: str, local: LocalCache) -> None:
    in_order = "-".join(dict.fromkeys(arch.bare for arch in sorted(request.archs)))
    for archs in dict.fromkeys([request.facts()[ARCHS_AS_GIVEN], in_order]):
        with files.temporary(local.scratch) as work, suppress(AbsentError):
            work.mkdir()
            libraries = _download(store, f"cu{archs}/{stem}.tar", stem, work)
            _check_libraries(request, libraries)
            pack(request, request.piece, _install_tree(request, libraries, work), None, local)
            return
    raise AbsentError(f"cu{in_order}/{stem}.tar")


def fill(plan: Plan, session: Session, tree: Tree) -> None:
    """Tries each Paddle store for what the others lacked."""
    request = plan.request
    stem = _stem(request.source.revision)
    if not isinstance(request, ProjectRequest) or not stem or request.archs[0].vendor != "cuda":
        return
    for store in session.paddles:
        if not plan.missing:
            break
        name = PADDLE + store.url
        if session.keys:
            plan.notes[name] = (
                f"{name} was not asked: it has no signatures, and trusted-keys is set"
            )
            continue
        try:
            _import(request, store, stem, session.local)
        except AbsentError as error:
            plan.notes[name] = f"{name}: {error.cause}"
        except (FaCacheError, OSError) as error:
            cause = describe_os_error(error) if isinstance(error, OSError) else error.cause
            outage = isinstance(error, StoreError)
            plan.notes[name] = (
                f"outage of {cause}" if outage else f"rejected {stem} from {name}: {cause}"
            )
            console.warn(plan.notes[name])
        else:
            found = resolve(request, session.offline(), tree, may_compile=True)
            plan.hits |= {piece: replace(hit, store=name) for piece, hit in found.hits.items()}
            plan.cache_grew = True


def _tar(path: Path, folder: Path) -> None:
    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = member.mtime = 0
        member.uname = member.gname = ""
        return member

    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as tar:
        tar.add(folder, folder.name, filter=anonymous)


def _make_tarball(manifest: Manifest, stem: str, local: LocalCache, work: Path) -> Path:
    local.verified(manifest.blob, unpack_to=work / "tree")
    (work / "fa_libs").mkdir()
    (work / stem).mkdir()
    for path in map((work / "tree").joinpath, files.walk(work / "tree")):
        if _SHARED.fullmatch(path.name):
            shutil.copy(path, work / "fa_libs", follow_symlinks=False)
    if not any((work / "fa_libs").iterdir()):
        raise DamagedError("it has no shared library")
    _tar(work / stem / "fa_libs.tar", work / "fa_libs")
    md5 = files.checksum(work / stem / "fa_libs.tar", "md5")
    (work / stem / "MD5.txt").write_text(md5)
    _tar(work / "outer.tar", work / stem)
    return work / "outer.tar"


def _state(store: Store, name: str, stem: str, local: LocalCache) -> Action:
    with files.temporary(local.scratch) as work:
        work.mkdir()
        try:
            _download(store, name, stem, work)
        except AbsentError:
            return "sent"
        except DamagedError:
            return "repaired"
    return "present"


def publish(
    manifests: Sequence[Manifest], local: LocalCache, store: Store, *, dry_run: bool, force: bool
) -> list[Outcome]:
    """Only an external project that was built from a commit has a name in this format."""
    outcomes = []
    for manifest in manifests:
        stem, archs = _stem(manifest.source.revision), manifest.source.facts.get(ARCHS_AS_GIVEN, "")
        if not stem or not re.fullmatch(r"[0-9af-]+", archs):
            continue
        name = f"cu{archs}/{stem}.tar"
        action = "sent" if force else _state(store, name, stem, local)
        try:
            if action != "present" and not dry_run:
                with files.temporary(local.scratch) as work:
                    store.write(name, _make_tarball(manifest, stem, local, work))
        except DamagedError as error:
            console.warn(f"cannot send {manifest.label}: {error.cause}")
            action = "failed"
        outcomes.append(Outcome(manifest, action))
    return outcomes
