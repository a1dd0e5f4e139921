"""What a recipe knows of upstream's setup.py, and what it learns from a source's."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from fa_cache.recipes.shared.setup_py.flags import Flags
from fa_cache.util.errors import UsageError

CONFIG_FILES = ("setup.cfg", "pyproject.toml")  # which setuptools reads beside a setup.py
_ABOUT_MOCKS = "it is run against mocks, within the limits that docs/installing.md lists"


def or_own_build(fix: str, folder: Path) -> str:
    """`fix`, and the other way to build a source whose setup.py, if it has one, is in `folder`."""
    offer = (
        "`fa-cache install --own-build` with this source runs its setup.py, and caches the wheel"
    )
    return f"{fix}; or {offer}" if (folder / "setup.py").is_file() else fix


class Script(NamedTuple):
    """Upstream's setup.py, which a fork's is compared with."""

    path: str  # in the repository
    extension: str  # the module that it builds
    flags: Flags
    api_files: tuple[str, ...]  # the recipe chooses one of these itself, by PyTorch's version
    release_variables: tuple[str, ...] = ()  # the user's that any release's setup.py reads
    hip: str = ""  # for ROCm, the version that it is asked under. `flags.nvcc` is then for hipcc
    ours: str = ""  # a pattern of nvcc's or hipcc's flags that the recipe chooses itself

    def refusal(self, root: Path, reason: str, fix: str = "") -> UsageError:
        """The error for a source in `root` that the recipe cannot build as it builds itself."""
        if (root / "CMakeLists.txt").is_file():
            fix = (
                "it has a CMake project of its own: cache that with fa_cache_external_project, as "
                "docs/cmake.md shows for vLLM's fork"
            )
        return UsageError(
            f"this source cannot be built as {root / self.path} would build it: {reason}",
            or_own_build(fix or _ABOUT_MOCKS, (root / self.path).parent),
        )


class Answer(NamedTuple):
    """What a setup.py would compile. Paths are relative to the repository."""

    files: tuple[str, ...]
    flags: Flags
    modules: tuple[str, ...] = ()  # its `py_modules`
    written: Mapping[str, str] = {}  # the texts that it would write, by path
    stable_torch: str = ""  # the TORCH_TARGET_VERSION that it sets, such as 2.9
    arch_features: tuple[str, ...] = ()  # the archs such as 90a that it compiles for
    variables_read: tuple[str, ...] = ()
    files_read: tuple[str, ...] = ()
    depends_on_machine: bool = False
