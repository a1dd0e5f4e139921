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
# add the new digest to the end of its row. After any other edit, replace the whole row with it.
SAME_BINARIES: dict[str, tuple[str, ...]] = {
    "cmake project": ("10ea58270e1d5161",),
    "kernels/cuda": (
        "ca59f01f1c8488cf",
        "5a45efef09acbbbf",
        "678e6c6f76075d86",
        "4185bcc744d96e32",
        "06dfa776bcbe8ba7",
    ),
    "loader/cuda": (
        "721a10e23c5b2697",
        "89f702758874a63e",
        "5ce595cef0edaf40",
        "e620cdc45e5517a4",
        "ed9d02780d08c8b5",
        "6b8733faf4dbfc11",
        "dafc8138f69e3a8b",
    ),
    "kernels/rocm": (
        "7ceb0ea01bf0a1a8",
        "40d56fa371987cd2",
        "f5bc394dafaea9d4",
        "4f023a0f6a22606d",
        "b5230aa01bd44058",
    ),
    "loader/rocm": (
        "c59808606418dce6",
        "80ab07daec4dacbd",
        "41877c7ff462170f",
        "520596e6c533ff94",
        "8b3f7daeac836ed5",
        "5a81e5a211263ba7",
        "c0c65e39164bdf1c",
    ),
    "cubins": ("b830a32c0186c939", "3a2fcc0581d89068", "15812e13732dd8b2", "08959b1bfc5489d5"),
    "launcher": ("1ecee4ea97cdd57a", "625f81b4e9ef2d2e", "d5946952c7351aa3"),
    "binding": (
        "6060f376a0655916",
        "94a2a7e3ac5237d0",
        "25699a70686c306f",
        "7bb4a07d7023a5bb",
        "1dd1d8fe1ed48d77",
        "b9a8d510e78f72bd",
    ),
    "python": ("2bfb0ba1377cca46", "f208f92492485f1a", "a0088af01c781b90"),
    "extra": (
        "9bbf7f414c5469e3",
        "6ecd940ebba33280",
    ),
    "hopper/kernels": ("c5373dddeafa63ba", "5c5c623bdd72d0b4"),
    "hopper/loader": ("89d380122760313c",),
    "hopper/binding": ("5b6ce76f35db5f97",),
    "hopper/python": ("0d3b52709d0b1211",),
}
# A wheel from these recipes does what one from the library pieces does, so a store need not have
# both. When one of them gets a new row, put it here to keep those wheels, or else they are remade.
FIRST_CUBIN_RECIPES = ("b830a32c0186c939", "1ecee4ea97cdd57a")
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
        """The digest that manifests store."""
        row = SAME_BINARIES.get(self.name, (self.digest,))
        return row[0] if self.digest in row else self.digest
