"""A request for the wheel that a package's own backend builds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fa_cache.model import keys
from fa_cache.model.manifest import Manifest
from fa_cache.model.observations import Question
from fa_cache.model.piece import Piece
from fa_cache.model.request import Facts
from fa_cache.pytorch.interpreter import TORCH, Interpreter
from fa_cache.recipes.base import OwnBuildRequest
from fa_cache.recipes.digests import ENVIRONMENT, RecipeFiles
from fa_cache.recipes.watched.hardware import HARDWARE
from fa_cache.recipes.watched.questions import OWN_ARCHS
from fa_cache.recipes.watched.request import TORCH_LIBRARIES, ProjectTree, WatchedRequest
from fa_cache.recipes.watched.stable_abi import STABLE
from fa_cache.target.arch import Arch, left_without_code
from fa_cache.target.archs import named_archs
from fa_cache.util import files
from fa_cache.watching.events import CPU

RECIPE_FILES = RecipeFiles(
    "python package",
    ("recipes/python_package/variables.py", "recipes/watched/variables.py", ENVIRONMENT),
)


def nvidia_files(interpreter: Interpreter, pattern: str) -> list[Path]:
    """The files that match `pattern` in NVIDIA's packages, which PyTorch's wheels depend on."""
    return sorted(Path(interpreter.torch_dir).parent.glob(f"nvidia/*/{pattern}"))


@dataclass(frozen=True)
class BuiltWheel(ProjectTree):
    """The files of a wheel, less its RECORD."""

    keeps_its_build = False

    @property
    def name(self) -> str:
        return "wheel"

    def serves_other_archs(self, manifest: Manifest, archs: frozenset[Arch]) -> bool:
        return not left_without_code(archs, named_archs(manifest.observed.get(OWN_ARCHS, "")))


@dataclass(frozen=True, kw_only=True)
class BackendRequest(WatchedRequest, OwnBuildRequest):
    distribution: str  # the package's name on an index
    release: str = ""  # its version, if it is from the package index

    @property
    def top_file(self) -> str:
        return Path(self.subdir, "setup.py").as_posix()

    def content_digest(self) -> str:
        """The same for all its sources, so that a miss can name any file that differs."""
        return files.digest(self.package)

    def facts(self) -> Facts:
        return {keys.VERSION: self.release} if self.release else {}

    @property
    def _key_of_any_pytorch(self) -> Mapping[str, str]:
        subdir = Path(self.subdir).parts
        return {
            **keys.platform_key(self.host),
            **self.toolchain.key(self.arguments.keyed_flag),
            **({keys.SOURCE_SUBDIR: files.digest(subdir, 16)} if subdir else {}),
            keys.GPU: "cuda",
            keys.RECIPE: RECIPE_FILES.key,
        }

    def all_pieces(self, facts: Facts) -> list[Piece]:
        loaded = nvidia_files(self.interpreter, "lib/*.so*") if self.interpreter else []
        return [
            Piece(
                BuiltWheel(self.package),
                {**self._key_of_any_pytorch, **self.python.key},
                frozenset(self.archs),
                keyed_libraries=(*TORCH_LIBRARIES, *(path.name for path in loaded)),
            )
        ]

    def wheel_identity(self) -> list[object]:
        source = self.source.revision or self.answers.source_files.digest()
        return [self.package, str(source), self._key_of_any_pytorch, list(map(str, self.archs))]

    def oldest_torch(self, manifests: Sequence[Manifest]) -> str:
        stable = (each for each in manifests if str(Question(STABLE, TORCH)) in each.observed)
        return next((each.key.get(TORCH, "").partition(" ")[0] for each in stable), "")

    def why_not_for_pip(self, manifests: Sequence[Manifest]) -> str:
        if not manifests:
            return "its build could not be cached"
        is_native = any(str(Question(HARDWARE, CPU)) in each.observed for each in manifests)
        return "it is for this kind of CPU alone, as with -march=native" if is_native else ""
