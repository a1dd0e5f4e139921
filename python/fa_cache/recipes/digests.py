"""The `recipe` field of a key: a digest of our own files that decide a piece's binary."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from fa_cache.config.locations import PACKAGE, csrc_dir
from fa_cache.source.content import content_digest
from fa_cache.util import files

# Any edit of a recipe's files gives it a new digest, which would void every piece in every store.
# Each row lists digests whose pieces are interchangeable, and manifests store its first.
#
# After an edit that cannot change what the binary does, such as to a comment or a file's place,
# add the new digest to the end of its row. After any other edit, make it the row's only one.
SAME_BINARIES = {
    "cmake project": ("1", "d1e8469c26923cec"),
    "kernels/cuda": ("ca59f01f1c8488cf", "b8732f14b9b47c15"),
    "loader/cuda": ("721a10e23c5b2697", "593d226a38a666d2"),
    "kernels/rocm": ("7ceb0ea01bf0a1a8", "a982a25760d3bef2"),
    "loader/rocm": ("c59808606418dce6", "ba058343fa24063d"),
    "binding": ("6060f376a0655916", "66836b45d5ba5277"),
    "python": ("2bfb0ba1377cca46", "82c1fd56a317b9e5"),
}


@dataclass(frozen=True)
class RecipeFiles:
    """Our files that decide the binary of one kind of piece."""

    name: str
    python: tuple[str, ...]  # the modules that set its CMake variables, relative to recipes/
    csrc: tuple[str, ...] = ()  # what it compiles from. Its build sees nothing else of csrc/

    @cached_property
    def digest(self) -> str:
        parts = (PACKAGE / "recipes", self.python), (csrc_dir(), self.csrc)
        return files.digest([content_digest(*part) for part in parts], 16)

    @property
    def key(self) -> str:
        """The digest that manifests store."""
        row = SAME_BINARIES[self.name]
        return row[0] if self.digest in row else self.digest
