"""The `recipe` field of a key: a digest of our own files that decide a piece's binary."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from fa_cache.config.locations import PACKAGE, csrc_dir
from fa_cache.source.content import content_digest
from fa_cache.util import files


class RecipeVersion(NamedTuple):
    key: str  # what manifests store
    digest: str  # of the files as they are today


# A test fails when a recipe's files no longer have the digest that stands here. After an edit that
# cannot change what the binary does, such as to a comment, put in the new digest and keep the key,
# so that stored pieces still hit. After any other edit, put the new digest in both places.
VERSIONS = {
    "cmake project": RecipeVersion("10ea58270e1d5161", "684791cf8597a974"),
    "kernels/cuda": RecipeVersion("ca59f01f1c8488cf", "dd78e2b4fba92106"),
    "loader/cuda": RecipeVersion("721a10e23c5b2697", "799b15763d541fd5"),
    "kernels/rocm": RecipeVersion("7ceb0ea01bf0a1a8", "78f24dbe9ab7589e"),
    "loader/rocm": RecipeVersion("c59808606418dce6", "aa7f5f00edcbb75b"),
    "cubins": RecipeVersion("b830a32c0186c939", "5770f0f38c426b3a"),
    "launcher": RecipeVersion("1ecee4ea97cdd57a", "809a46cbbc2b8477"),
    "binding": RecipeVersion("6060f376a0655916", "bef19716649e8686"),
    "portable": RecipeVersion("a2d46eb17fc1c714", "a2d46eb17fc1c714"),
    "python": RecipeVersion("2bfb0ba1377cca46", "a0088af01c781b90"),
    "extra": RecipeVersion("9bbf7f414c5469e3", "acbbf257a799cc92"),
    "hopper/kernels": RecipeVersion("c5373dddeafa63ba", "032df53891261d64"),
    "hopper/loader": RecipeVersion("89d380122760313c", "778c966b6cb1ae6a"),
    "hopper/binding": RecipeVersion("5b6ce76f35db5f97", "3b6fa9025c5637e4"),
    "hopper/python": RecipeVersion("0d3b52709d0b1211", "0d3b52709d0b1211"),
}
# The module that decides the environment of every compile.
ENVIRONMENT = "target/environment.py"
# The file of csrc/ that every piece of a package is built under.
TOP = "CMakeLists.txt"


def in_folder(folder: str, names: str) -> tuple[str, ...]:
    """The paths of these files, whose names are separated by spaces."""
    return tuple(f"{folder}/{name}" for name in names.split())


@dataclass(frozen=True)
class RecipeFiles:
    """Our files that decide the binary of one kind of piece."""

    name: str
    python: tuple[str, ...]  # the modules that set its variables, relative to the package
    csrc: tuple[str, ...] = ()  # what it compiles from. Its build sees nothing else of csrc/

    @cached_property
    def digest(self) -> str:
        parts = (PACKAGE, self.python), (csrc_dir(), self.csrc)
        return files.digest([content_digest(*part) for part in parts], 16)

    @property
    def key(self) -> str:
        """What manifests store: the listed key, or for files that were edited, their digest."""
        listed = VERSIONS[self.name]
        return listed.key if self.digest == listed.digest else self.digest
