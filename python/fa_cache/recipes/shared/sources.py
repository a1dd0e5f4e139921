"""The `source` setting: a release, an sdist, a checkout or a git URL."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from urllib.parse import unquote

from fa_cache.config import pins
from fa_cache.source import git, sdist
from fa_cache.source.base import Source
from fa_cache.source.content import HEADER_SUFFIXES, source_files
from fa_cache.util.errors import UsageError

PROJECT = "flash-attn"
REPOSITORY = "https://github.com/Dao-AILab/flash-attention"
CUTLASS = "csrc/cutlass/include"
# Any other release works too: the index is asked for its hash, and it is keyed by that.
RELEASES = pins.releases(PROJECT)


def is_a_known_release(source: Source) -> bool:
    commit = source.revision and source.revision.commit
    return any(commit == each.commit for each in RELEASES.values() if each.commit)


def open_location(
    text: str,
    sources: Path,
    *,
    left_out: Collection[str],
    commit_of: Callable[[str], str | None],
    open_folder: Callable[[Path], Source],
) -> Source:
    """Identifies any source but a release. Its files are fetched, into `sources`, when needed.

    `left_out` are submodules not to fetch, and `commit_of` knows sdists by their SHA-256.
    """
    if text.startswith("git+"):
        url, ref = git.split_url(text)
        return git.git_source(url, unquote(ref), sources, git.SubmoduleChoice(left_out))
    if "://" in text:
        return sdist.url_source(text, commit_of, sources)
    path = Path(text)
    if path.is_file():
        return sdist.file_source(path, commit_of, sources)
    if path.is_dir():
        return open_folder(path)
    raise UsageError(
        f"the source {text} does not exist",
        "name a release such as 2.8.3, a checkout, an sdist, or git+URL@ref",
    )


def version_in(paths: Iterable[Path]) -> str:
    """The first `__version__` that these Python files set, or "0"."""
    text = "\n".join(path.read_text(errors="replace") for path in paths if path.is_file())
    match = re.search(r"""^\s*__version__\s*=\s*["']([\w.+]+)["']""", text, re.MULTILINE)
    return match[1] if match else "0"


def check_has_cutlass(root: Path) -> None:
    if not (root / CUTLASS / "cutlass" / "cutlass.h").is_file():
        raise UsageError(
            f"{root} has no CUTLASS in csrc/cutlass",
            "run `git submodule update --init csrc/cutlass` there",
        )


def cutlass_files(root: Path, but: tuple[str, ...] = ()) -> list[str]:
    """CUTLASS's headers, but for those with these endings."""
    check_has_cutlass(root)
    return [name for name in source_files(root, [CUTLASS]) if not name.endswith(but)]


def is_outside(name: str) -> bool:
    """Whether a path that starts at the repository leads out of it."""
    return f"{name}/".startswith("../") or Path(name).is_absolute()


def headers_in(root: Path, folders: Iterable[str]) -> set[str]:
    """The headers right inside `folders`. On a search path, one may hide a system's header."""
    paths = (path for folder in folders for path in (root / folder).glob("*") if path.is_file())
    headers = (path for path in paths if path.suffix in HEADER_SUFFIXES)
    return {Path(os.path.relpath(path, root)).as_posix() for path in headers}
