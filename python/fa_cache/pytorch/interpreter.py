"""The Python and the PyTorch that a binding, or any extension, is for."""

from __future__ import annotations

import json
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from fa_cache.model import keys
from fa_cache.source.content import content_digest, source_files
from fa_cache.target.host import Host, libstdcxx_versions
from fa_cache.target.version import Version
from fa_cache.util import files
from fa_cache.util.errors import UsageError
from fa_cache.util.programs import output

# The stored names of a binding's fields, and their words: see model/keys.py.
TORCH = "torch"
TORCH_BUILD = "torch's build"
TORCH_CUDA = "torch's CUDA"
PYTHON = "python"
PYBIND_PREFIX = "pybind11 "  # and the name of a part of its ABI
WORDINGS = {
    TORCH: keys.Wording("torch"),
    TORCH_BUILD: keys.Wording("torch's build"),
    TORCH_CUDA: keys.Wording("torch's CUDA"),
    PYTHON: keys.Wording("python"),
}
_TORCH_HEADERS = ("ATen", "c10", "pybind11", "torch")  # in an include folder that others may share


def is_at_least(torch: str, oldest: str) -> bool:
    """Whether a PyTorch is `oldest`, such as 2.1, or later. No prerelease of that version is."""
    own, needed = Version.parse(".".join(torch.split(".")[:2])), Version.parse(oldest)
    return own > needed or (own == needed and _is_release(torch))


def _is_release(torch: str) -> bool:
    return bool(re.fullmatch(r"[\d.]+", torch.partition("+")[0]))


@dataclass(frozen=True, kw_only=True)
class Environment:
    """A Python, and the version of its PyTorch. A portable binding depends on no more."""

    executable: str
    implementation: str
    python: str  # "313"
    abi_flags: str  # "t" when free-threaded
    torch: str  # "2.14.1+cu130", or "" if it has none
    cuda: str
    hip: str
    variables: Mapping[str, str] | None = field(default=None, repr=False)  # to run it with

    @property
    def abi(self) -> str:
        return f"cp{self.python}{self.abi_flags}"

    @property
    def torch_minor(self) -> str:
        return ".".join(self.torch.split(".")[:2])

    def as_host(self, host: Host) -> Host:
        """`host`, with PyTorch's CUDA for a guess at its driver."""
        if not self.cuda:
            return host
        # Never below the local toolkit, or what is built here could not hit here.
        toolkit = max(Version.parse(self.cuda).major_minor, host.toolkit or Version())
        return replace(host, toolkit=toolkit)


@dataclass(frozen=True, kw_only=True)
class Interpreter(Environment):
    """An environment with all that a native binding is compiled against."""

    suffix: str
    python_include: str
    distribution: str  # the version that pip knows PyTorch by, which may lack the label
    identity: Mapping[str, str]  # see `identify` in probe.py
    cxx11_abi: bool
    pybind: Mapping[str, str | None]
    torch_dir: str
    torch_includes: Sequence[str]
    torch_libraries: Mapping[str, str]
    cudart: str
    libstdcxx: str

    @property
    def torch_requirement(self) -> str:
        """The version with no label: the same torch is 2.9.1 on PyPI and 2.9.1+cu128 elsewhere."""
        return self.distribution.partition("+")[0]

    @cached_property
    def custom_build(self) -> str:
        """A digest of this build of PyTorch, or "" if it is one of PyTorch's own wheels."""
        if not self.identity["fingerprint"]:
            return ""
        headers = [
            content_digest(folder, names)
            for folder in dict.fromkeys(Path(each).resolve() for each in self.torch_includes)
            if (names := source_files(folder, _TORCH_HEADERS))
        ]
        return files.digest([self.identity, headers], 12)

    @property
    def key(self) -> dict[str, str]:
        """The fields that this adds to a binding's key. PyTorch keeps no C++ ABI between builds."""
        public, commit = self.torch.partition("+")[0], self.identity["commit"][:12]
        return {
            TORCH: f"{public} ({commit})" if commit and not _is_release(public) else public,
            TORCH_BUILD: self.custom_build or commit,
            TORCH_CUDA: self.cuda.partition(".")[0],
            keys.CXX11_ABI: str(int(self.cxx11_abi)),
            PYTHON: self.abi,
            **{PYBIND_PREFIX + name: value for name, value in self.pybind.items() if value},
        }

    def as_host(self, host: Host) -> Host:
        """`host` as this Python sees it, which may be with a libstdc++ of its own."""
        versions = {**host.versions, **libstdcxx_versions(self.libstdcxx)}
        return replace(super().as_host(host), versions=versions)


def find_executable(python: str | None) -> str:
    """The interpreter that `python` names. A link is not followed out of its environment."""
    if python is None:
        return sys.executable
    inside = [str(Path(python, folder, "python")) for folder in ("bin", "Scripts")]
    found = next(filter(None, map(shutil.which, [*inside, python])), None)  # `env` is a program too
    if found is None:
        raise UsageError(
            f"there is no Python at {python}", "name an interpreter or its environment"
        )
    return str(Path(found).absolute())


def describe_python(
    python: str | None, env: Mapping[str, str] | None = None, script: str = "probe.py"
) -> tuple[str, dict[str, Any]]:
    """The interpreter that `python` names, and what it says of itself and of its PyTorch.

    With the default `script`, that is the rest of an `Interpreter`'s fields, or if PyTorch cannot
    be imported, Python's own and `error`.
    """
    executable = find_executable(python)
    printed = output(
        [executable, Path(__file__).with_name(script)], env, fix="is it Python 3.9 or newer?"
    )
    try:
        line = next(line for line in reversed(printed.splitlines()) if line[:1] == "{")
        return executable, json.loads(line)
    except (StopIteration, ValueError):
        raise UsageError(f"{executable} is not a Python", "name an interpreter") from None
