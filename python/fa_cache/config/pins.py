"""Reads pins.json: the version and SHA-256 of each file that fa-cache knows how to download.

It is JSON because a hit reads it, and loading a TOML parser would slow that down.
"""

from __future__ import annotations

import json
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple


class PinnedRelease(NamedTuple):
    sha256: str  # of its sdist
    commit: str | None  # None if no commit is known to hold the same files
    groups: list[str]  # the content groups of its kernel pieces


class PinnedWheel(NamedTuple):
    project: str
    version: str
    machine: str  # of a Linux wheel; or a whole platform tag, such as `any` or `win_amd64`
    sha256: str

    @property
    def pattern(self) -> str:
        """A glob of its file's name."""
        return f"{self.project.replace('-', '_')}-{self.version}-*{self.machine}*.whl"


class PinnedCondaFile(NamedTuple):
    path: str  # in conda-forge
    sha256: str

    @property
    def pattern(self) -> str:
        return self.path.rpartition("/")[2]


PinnedFile = PinnedWheel | PinnedCondaFile


class PinnedNvcc(NamedTuple):
    """The files that make up one CUDA version's compiler, for one kind of machine."""

    cuda: str
    newest_glibc: str | None  # whose headers it compiles with; None if none is known to fail
    megabytes: int
    capabilities: list[int]  # that it compiles for
    files: list[PinnedFile]


class PinnedPackage(NamedTuple):
    """A conda package that was built from a release, unchanged and with upstream's flags."""

    path: str  # in conda-forge
    size: int
    sha256: str
    release: str
    cuda: str
    archs: list[str]  # those that it holds and that a piece can be for
    contents: list[str]  # the content digests of that release's kernel pieces


@cache
def _pins() -> Any:
    return json.loads(Path(__file__).with_suffix(".json").read_bytes())


def releases(project: str) -> dict[str, PinnedRelease]:
    """The known releases of a project on the package index, by version."""
    return {name: PinnedRelease(**pin) for name, pin in _pins()["releases"][project].items()}


def sdist_of(commit: str) -> str:
    """The SHA-256 of the known sdist that has the files of `commit`."""
    known = (pin for project in _pins()["releases"] for pin in releases(project).values())
    return next(pin.sha256 for pin in known if pin.commit == commit)


def prebuilt(project: str) -> PinnedPackage:
    """The public build of a project that `prebuilt=pinned` means."""
    return PinnedPackage(**_pins()["prebuilt"][project])


def is_pinned(project: str) -> bool:
    """Whether `requirement` knows it."""
    return project in _pins()["requirements"]


def requirement(project: str) -> PinnedWheel:
    """The wheel that a bundle has of a package's requirement."""
    return PinnedWheel(project, machine="any", **_pins()["requirements"][project])


def zig(machine: str) -> PinnedWheel | None:
    """The wheel of the C++ compiler that runs on `machine`, if there is one."""
    pin = _pins()["zig"]
    sha256 = pin["sha256"].get(machine)
    return PinnedWheel("ziglang", pin["version"], machine, sha256) if sha256 else None


def prebuilt_hashes() -> list[str]:
    return [pin["sha256"] for pin in _pins()["prebuilt"].values()]


def nvccs(machine: str) -> list[PinnedNvcc]:
    """The compilers that can be downloaded for such a Linux machine, the first choice first."""
    found = []
    for pin in _pins()["nvcc"]:
        files: list[PinnedFile] = [
            PinnedWheel(project, each["version"], machine, each["sha256"][machine])
            for project, each in pin.get("wheels", {}).items()
            if machine in each["sha256"]
        ]
        files += map(PinnedCondaFile._make, pin.get("conda", {}).get(machine, {}).items())
        about = [pin[name] for name in ("cuda", "newest_glibc", "megabytes", "capabilities")]
        found += [PinnedNvcc._make([*about, files])] if files else []
    return found
