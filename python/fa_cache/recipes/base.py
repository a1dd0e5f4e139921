"""The interface of a recipe. The code above knows a package through it alone."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from fa_cache.config.settings import Settings
from fa_cache.engine.call import Call
from fa_cache.model import keys
from fa_cache.model.manifest import Manifest
from fa_cache.model.request import Facts, Request
from fa_cache.pytorch.interpreter import (
    PYTHON,
    TORCH,
    WORDINGS,
    Environment,
    Interpreter,
    is_at_least,
)
from fa_cache.recipes.digests import RecipeFiles
from fa_cache.session import Session
from fa_cache.source.base import Source
from fa_cache.target.arch import Arch
from fa_cache.target.budget import MEMORY_PER_COMPILE
from fa_cache.target.version import Version
from fa_cache.util.errors import UsageError


class Recipe(ABC):
    """Makes requests for one kind of project, and presents its pieces to people."""

    files: ClassVar[Sequence[RecipeFiles]]  # for each kind of piece

    @abstractmethod
    def request(self, session: Session, call: Call) -> Request:
        """The request that the session's settings and a call of a CMake function describe."""

    def requirements(self, manifest: Manifest) -> list[str]:
        """The piece's main requirements, as `fa-cache list` shows them, such as `cuda 13.0`."""
        key, needs = manifest.key, manifest.needs
        return [
            *["one kernel only"] * (keys.PART in key),
            *(f"{WORDINGS[name].words} {key[name]}" for name in (TORCH, PYTHON) if name in key),
            *(f"{name} {needs[name]}" for name in ("cuda", "rocm", "glibc") if name in needs),
        ]


class NoArchError(UsageError):
    """No arch was named, and those that were taken by default would need a compile."""

    def __init__(self) -> None:
        super().__init__(
            "no arch was given and no GPU was found, and every arch would need a compile",
            "set archs, or FA_CACHE_ARCHS, to your GPU or its arch, such as H100, RTX4090 or 80",
        )


class WheelFormat(NamedTuple):
    """How a package's pieces make a wheel: their `python/` is its root, and `lib/` goes beside."""

    name: str  # of the distribution, and of the Python package
    extension: str  # the binding's module
    interface: str  # the module that users import
    requirements: tuple[str, ...]  # besides PyTorch
    metadata: str  # the lines of METADATA that never change
    texts: str  # the pieces' folder with the README and the licences
    binding_seconds: int  # a guess at the native binding's compile
    # Upstream's folders that now belong to another package. A wheel leaves them out.
    ceded: tuple[str, ...] = ()

    @property
    def extension_path(self) -> str:
        """The binding's file in the wheel, less its suffix."""
        return self.extension.replace(".", "/")

    @property
    def libraries(self) -> str:
        """The wheel's folder for the pieces' `lib/`. The binding looks there."""
        return f"{self.extension_path}.libs"


class BindingFit(NamedTuple):
    """The Pythons and PyTorches that a binding works with."""

    suffix: str  # of its file
    tag: str  # its wheel's, less the platform, such as cp311-cp311
    oldest_torch: str = ""  # if it works with every later one. Else it is for one build alone

    @classmethod
    def exactly(cls, interpreter: Interpreter) -> BindingFit:
        return cls(interpreter.suffix, f"cp{interpreter.python}-{interpreter.abi}")

    @property
    def key(self) -> dict[str, str]:
        """The fields that a binding for every later PyTorch adds to its key."""
        return {TORCH: f"{self.oldest_torch} or later", PYTHON: self.tag.partition("-")[2]}

    def why_not_for(self, abi: str, torch: str) -> str:
        """Why this abi3 binding does not serve a Python, such as cp313t, or its PyTorch."""
        if abi.endswith("t"):
            return "free-threaded Python has no stable ABI"
        if int(re.sub(r"\D", "", abi)) < int(self.tag[2:].partition("-")[0]):
            return f"Python is older than 3.{self.tag[3:].partition('-')[0]}"
        if torch and not is_at_least(torch, self.oldest_torch):
            return f"torch {torch} is older than {self.oldest_torch}"
        return ""


@dataclass(frozen=True, kw_only=True)
class WheelRequest(Request):
    """A request that settings alone describe, and whose pieces can make a wheel."""

    # Adds the pieces of a wheel: for one PyTorch if it is an `Interpreter`, else portable ones.
    environment: Environment | None = None
    has_default_archs: bool = False  # they were taken only because they need no compile

    @property
    def interpreter(self) -> Interpreter | None:
        """The Python and the PyTorch that it is compiled against."""
        return self.environment if isinstance(self.environment, Interpreter) else None

    @property
    def is_portable(self) -> bool:
        return bool(self.environment and not self.interpreter)

    def binding_to_try(self) -> PackageRequest | None:
        """The request for the portable binding alone, unless the source is known to allow one."""
        return None

    @abstractmethod
    def wheel_identity(self) -> list[object]:
        """All that decides the wheel but its environment. Stores name wheels by a digest of it."""


WHEEL_FOLDER = "wheel"  # in the piece of an `OwnBuildRequest`


@dataclass(frozen=True, kw_only=True)
class OwnBuildRequest(WheelRequest):
    """A request for one piece, with the files of the wheel that a package's own backend builds."""

    @abstractmethod
    def oldest_torch(self, manifests: Sequence[Manifest]) -> str:
        """The PyTorch that the piece was built with, if it serves every later one; else ""."""

    @abstractmethod
    def why_not_for_pip(self, manifests: Sequence[Manifest]) -> str:
        """Why its wheel must not be in an index, where no hit is checked; "" if it may be."""


@dataclass(frozen=True, kw_only=True)
class PackageRequest(WheelRequest):
    """A request for a package that has a recipe, so that other machines can build parts of it."""

    wheel: WheelFormat

    @property
    @abstractmethod
    def is_on_demand(self) -> bool:
        """Whether its install gets the kernels that it lacks at their first call."""

    @abstractmethod
    def binding_fit(self, facts: Facts) -> BindingFit:
        """The Pythons and PyTorches that the wheel's binding works with."""

    @abstractmethod
    def source_files(self) -> dict[str, Path]:
        """The files that make another copy of the source, by their names in it."""

    @abstractmethod
    def share_uses(self, other: PackageRequest, folder: Path) -> None:
        """Records in `folder` what `kernels=used` means here, for the source of `other`."""


class FirstCall(NamedTuple):
    """A running program's request for a kernel that its install does not have."""

    folder: Path  # of the install's `OnDemandRecord`
    record: Mapping[str, Any]  # and its document
    piece: str  # the label of the piece that would have the kernel, with the GPU's own arch
    features: frozenset[str]  # that the call uses
    needed: str  # the kernel's mangled name, or the name of the function that launches it
    others: Sequence[str]  # those of all that the call launches


class MachineCode(NamedTuple):
    """The answer to a `FirstCall`."""

    kind: str  # see `Answer` in csrc/loader/common/helper.h
    parts: list[bytes]


class WheelRecipe(Recipe):
    """The recipe of a Python package, whose requests need no CMake call."""

    portable_fit: ClassVar[BindingFit | None] = None  # if it has a portable binding
    gpu_archs: ClassVar[Sequence[Arch]] = ()  # all that its NVIDIA kernels are built for, if known
    oldest_cuda: ClassVar[Version] = Version()  # that can compile any of its pieces

    @property
    def wheel_seconds(self) -> int:
        """A guess at the time of one core to compile what is for one PyTorch."""
        return 600

    @abstractmethod
    def request(
        self, session: Session, call: Call | None = None, environment: Environment | None = None
    ) -> WheelRequest:
        """The request that the settings describe, with a CMake `call` if there is one."""


class PackageRecipe(WheelRecipe):
    """The recipe of a named package, which builds it in many pieces."""

    wheel: ClassVar[WheelFormat]
    has_c_api: ClassVar[bool] = False  # so that pip and CMake can get it, with no PyTorch
    memory_per_compile: ClassVar[int] = MEMORY_PER_COMPILE  # for a typical file of its kernels

    @property
    def wheel_seconds(self) -> int:
        return self.wheel.binding_seconds

    @abstractmethod
    def request(
        self, session: Session, call: Call | None = None, environment: Environment | None = None
    ) -> PackageRequest: ...

    @abstractmethod
    def open_source(self, session: Session) -> Source:
        """The source that the settings name."""

    @abstractmethod
    def version_of(self, source: Source) -> str:
        """The version of the Python package in `source`. This may fetch it."""

    @abstractmethod
    def kernel_archs(self, gpus: Sequence[Arch]) -> Sequence[Arch]:
        """The archs that its kernels are built for, to run on `gpus`."""

    @abstractmethod
    def wants_pieces(self, settings: Settings) -> bool:
        """Whether the settings ask for anything. pip asks this before the engine is installed."""

    @abstractmethod
    def machine_key(self) -> dict[str, str]:
        """What this installation and environment put in keys. A cluster's workers must agree."""

    @abstractmethod
    def first_call(self, call: FirstCall, session: Session) -> MachineCode:
        """Gets a kernel for an install that has an `on_demand_record`."""

    @abstractmethod
    def check_first_calls(self, record: Mapping[str, Any], session: Session) -> None:
        """Raises an error if a first call of the install with this record could not compile."""

    @abstractmethod
    def try_out(self, libraries: Path, python: str) -> str:
        """Runs a kernel from an installed `lib/` on the first GPU, and says how that went.

        With no C API, that takes the interpreter `python`, which has the package.
        """

    @abstractmethod
    def archs_lacking(self, libraries: Path, gpus: Sequence[Arch]) -> list[Arch]:
        """The archs that `gpus` need, and for which an installed `lib/` has no kernels."""
