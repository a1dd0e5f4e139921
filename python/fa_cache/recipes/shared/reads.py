"""Holds the compiler's record of what it read against the files that a piece is keyed by."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from fa_cache.model.match import Mismatch
from fa_cache.model.observations import Question
from fa_cache.source.content import content_digest

# An observation, whose subject is a path from the repository. Stores hold this word.
SOURCE_FILE = "source's file"

_WORD = re.compile(r"(?:\\[ #]|\S)+")


def named_in(depfile: str, folders: Iterable[Path]) -> set[str]:
    """The files in a Makefile's rules. A relative one is looked for in each of `folders`."""
    words = {re.sub(r"\\([ #])|(\$)\$", r"\1\2", word) for word in _WORD.findall(depfile)}
    paths = {os.path.join(folder, word) for folder in folders for word in words}  # noqa: PTH118
    return set(filter(os.path.isfile, paths))


def unkeyed(
    read: Iterable[str],
    *,
    root: Path,
    copy: Path,
    outside: Iterable[str],
    is_keyed: Callable[[str], bool],
) -> list[str]:
    """The source's files that were `read` and are not keyed, by their paths from `root`.

    The compiler saw the repository `root` at `copy`. Any other file is the toolchain's, unless it
    is one of `outside`, which are the files and folders that the source itself leads to.
    """
    tops = {f"{top.as_posix()}/" for top in (copy, root, copy.resolve(), root.resolve())}
    named = tuple(f"{name}/" for name in outside)
    found = set()
    for path in (Path(each).as_posix() for each in read):
        if top := max((each for each in tops if path.startswith(each)), key=len, default=""):
            name = path.removeprefix(top)
        elif f"{path}/".startswith(named):
            name = path
        else:
            continue
        # After a link to a folder, `..` does not lead back.
        plain = Path(os.path.normpath(name)).as_posix()
        is_plain = plain == name or (root / plain).resolve() == (root / name).resolve()
        if not (is_plain and is_keyed(plain)):
            found.add(plain if is_plain else name)
    return sorted(found)


def observe(root: Path, names: Iterable[str]) -> dict[str, str]:
    """The observations that key a piece by these files too."""
    return {str(Question(SOURCE_FILE, name)): content_digest(root, [name]) for name in names}


def difference(question: Question, built: str, root: Path) -> Iterator[Mismatch]:
    if content_digest(root, [question.subject]) != built:
        yield Mismatch(SOURCE_FILE, f"it was compiled with another {question.subject}")
