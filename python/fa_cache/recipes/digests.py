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
    "cmake project": RecipeVersion("10ea58270e1d5161", "3b4a74eddf2d125c"),
    "python package": RecipeVersion("589274c0e71aa468", "586081f33ee55f38"),
    "kernels/cuda": RecipeVersion("ca59f01f1c8488cf", "df749d92f20fe9ba"),
    "loader/cuda": RecipeVersion("721a10e23c5b2697", "9d2af8ca6b6d8bed"),
    "kernels/rocm": RecipeVersion("7ceb0ea01bf0a1a8", "90b38d391308c404"),
    "loader/rocm": RecipeVersion("c59808606418dce6", "ca9391dde4579e0d"),
    "cubins": RecipeVersion("b830a32c0186c939", "2614753f95ba707f"),
    "launcher": RecipeVersion("1ecee4ea97cdd57a", "a6cabf6cc327c6eb"),
    "binding": RecipeVersion("6060f376a0655916", "bb1a6adc73e2c3cc"),
    "portable": RecipeVersion("a2d46eb17fc1c714", "632bc03f09eff4b8"),
    "python": RecipeVersion("2bfb0ba1377cca46", "a0088af01c781b90"),
    "extra": RecipeVersion("9bbf7f414c5469e3", "4bd2a1cd65ea5f5b"),
    "hopper/kernels": RecipeVersion("c5373dddeafa63ba", "fb5fac06618f41f1"),
    "hopper/loader": RecipeVersion("89d380122760313c", "603ad7682a073a15"),
    "hopper/binding": RecipeVersion("5b6ce76f35db5f97", "b5384fbaae9af519"),
    "hopper/python": RecipeVersion("0d3b52709d0b1211", "de6f025237313582"),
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
