"""A source distribution, on the disk, at a URL or on the package index."""

from __future__ import annotations

import gzip
import os
import re
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from fa_cache.source.download import Download
from fa_cache.source.revision import Revision
from fa_cache.util import files
from fa_cache.util.errors import DamagedError, UsageError

# By default Windows allows a path 259 characters. These come near it, and are of no use there.
_TOO_DEEP_FOR_WINDOWS = re.compile(r"[^/]+/csrc/(composable_kernel|cutlass/examples)/.{100}")


def _unpack(archive: Path, sha256: str, name: str, folder: Path, fix: str) -> None:
    from fa_cache.util import tarball

    found = files.checksum(archive)
    if found != sha256:
        raise DamagedError(f"{name} has the SHA-256 {found}, not {sha256}", fix)
    with files.temporary(folder.parent) as unpacked:
        try:
            with gzip.open(archive) as stream:
                tarball.extract(
                    stream, unpacked, left_out=_TOO_DEEP_FOR_WINDOWS if os.name == "nt" else None
                )
        except (gzip.BadGzipFile, zlib.error, DamagedError) as error:
            raise UsageError(f"{name} is not an sdist: {error}", "name a whole .tar.gz") from None
        top = list(unpacked.iterdir())
        files.replace(top[0] if len(top) == 1 and top[0].is_dir() else unpacked, folder)


def _source(
    label: str, sha256: str, commit: str | None, sources: Path, fetch: Callable[[Path], None]
) -> Download:
    revision = Revision("git", commit) if commit else Revision("sdist", sha256)
    return Download(label, revision, sources / f"sdist-{sha256[:16]}", fetch)


def file_source(archive: Path, commits: Callable[[str], str | None], sources: Path) -> Download:
    """The sdist at `archive`. `commits` gives the commit of an sdist with a known SHA-256."""
    sha256 = files.checksum(archive)

    def fetch(folder: Path) -> None:
        _unpack(archive, sha256, str(archive), folder, "it changed meanwhile: run this again")

    return replace(_source(archive.name, sha256, commits(sha256), sources, fetch), archive=archive)


def url_source(text: str, commits: Callable[[str], str | None], sources: Path) -> Download:
    """The sdist at a URL. Its file may be replaced, so with no `#sha256=` it is read every time."""
    url, _, sha256 = text.partition("#sha256=")
    name = unquote(urlsplit(url).path.rpartition("/")[2])

    def download(archive: Path) -> Path:
        from fa_cache.pypi import package_index

        package_index.download(package_index.link_to(name, url), archive)
        return archive

    def fetch(folder: Path) -> None:
        with files.temporary(sources) as archive:
            _unpack(download(archive), sha256, url, folder, "check the URL and its #sha256=")

    if not sha256:
        with files.temporary(sources) as archive:
            sha256 = files.checksum(download(archive))
    return _source(name, sha256, commits(sha256), sources, fetch)


def published_sha256(project: str, version: str, sources: Path) -> str:
    """The SHA-256 of a release's sdist. A release never changes, so the index is asked once."""
    from fa_cache.pypi import package_index

    memo = sources / "refs" / files.digest([project, version])
    if not memo.is_file():
        link = package_index.find_sdist(project, version)
        with files.temporary(sources) as archive:
            if not link.sha256:
                package_index.download(link, archive)
            sha256 = link.sha256 or files.checksum(archive)
        files.write_if_changed(memo, sha256)
    return memo.read_text()


def release_source(
    project: str, version: str, sha256: str | None, commit: str | None, sources: Path
) -> Download:
    """A release on the package index. Knowing its SHA-256 saves asking."""
    expected = sha256 or published_sha256(project, version, sources)

    def fetch(folder: Path) -> None:
        from fa_cache.pypi import package_index

        with files.temporary(sources) as archive:
            link = package_index.find_sdist(project, version, is_hash_known=True)
            package_index.download(link, archive)
            fix = "the index or a proxy served another file: check pip's or uv's index"
            _unpack(archive, expected, f"the sdist of {project} {version}", folder, fix)

    return _source(version, expected, commit, sources, fetch)
