"""Reads pins.json: the version and SHA-256 of each file that fa-cache knows how to download.

It is JSON because a hit reads it, and loading a TOML parser would slow that down.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple


class PinnedRelease(NamedTuple):
    sha256: str  # of its sdist
    commit: str | None  # None if no commit is known to hold the same files


class PinnedWheel(NamedTuple):
    version: str
    sha256: Mapping[str, str]  # by machine, or `any`


class PinnedNvcc(NamedTuple):
    """NVIDIA's compiler wheels that make up one CUDA version."""

    cuda: str
    newest_glibc: str | None  # whose headers it compiles with; None if none is known to fail
    megabytes: int
    wheels: Mapping[str, PinnedWheel]  # by project


class PinnedPackage(NamedTuple):
    """A conda package that was built from a release, unchanged and with upstream's flags."""

    channel: str
    path: str  # in the channel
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


def requirement(project: str) -> PinnedWheel:
    """The wheel that a bundle has of a package's requirement."""
    return PinnedWheel(**_pins()["requirements"][project])


def prebuilt_hashes() -> list[str]:
    return [pin["sha256"] for pin in _pins()["prebuilt"].values()]


def nvccs() -> list[PinnedNvcc]:
    """The compilers that can be downloaded, oldest first."""
    return [
        PinnedNvcc(
            **pin | {"wheels": {name: PinnedWheel(**w) for name, w in pin["wheels"].items()}}
        )
        for pin in _pins()["nvcc"]
    ]
