"""Wheels in a store. docs/internals.md has their paths."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from fa_cache.config.settings import Settings
from fa_cache.lookup.plan import Plan
from fa_cache.pytorch.interpreter import Environment
from fa_cache.recipes.base import OwnBuildRequest, PackageRequest, WheelRequest
from fa_cache.stores.base import Entry, Store
from fa_cache.stores.names import PREFIX
from fa_cache.stores.transfer import read_whole, stream
from fa_cache.util import files
from fa_cache.util.errors import DamagedError, FaCacheError, UsageError

WHEELS = f"{PREFIX}wheels/"
_PATH = re.compile(rf"{WHEELS}(\w[\w.-]*)/([0-9a-f]{{16}})-([0-9a-f]{{64}})/([\w.+-]+)")
_KERNELS, _LINK = "kernels.json", "link"
_CUDA_MAJORS = range(11, 20)


@dataclass(frozen=True)
class StoredWheel:
    path: str
    sha256: str
    file: Entry  # by its own name
    groups: frozenset[str]  # a PyTorch's, such as cu130-torch2.14.1, or its archs', as in sm80-sm90
    kernels: frozenset[str]  # see `_kernels_of`

    @property
    def project(self) -> str:
        return parse_wheel_filename(self.file.name)[0]

    @property
    def is_for_any_torch(self) -> bool:
        return any(group.startswith("sm") for group in self.groups)


def identity(request: WheelRequest, settings: Settings, abi: str, torch: str, cuda: str) -> str:
    """A name for one environment's wheel, which is known before that environment is made."""
    return files.digest([*request.wheel_identity(), settings.binding, abi, torch, cuda], 16)


def _listed(store: Store) -> Iterator[tuple[Entry, re.Match[str]]]:
    for entry in sorted(store.list(WHEELS), key=lambda entry: (entry.modified, entry.name)):
        if match := _PATH.fullmatch(entry.name):
            yield entry, match


def identities(store: Store) -> set[str]:
    """The `identity` of each environment that `store` has a wheel for."""
    listed = [match for _, match in _listed(store)]
    whole = {match[3] for match in listed if match[4].endswith(".whl")}
    return {match[2] for match in listed if match[3] in whole}


def stored(store: Store) -> Iterator[StoredWheel]:
    """The wheels in `store`, oldest first."""
    listed = list(_listed(store))
    for entry, match in listed:
        with suppress(InvalidWheelFilename):  # a note, or a file that is still being written
            parse_wheel_filename(match[4])
            alike = [each for _, each in listed if each[3] == match[3]]
            notes = [each[0] for each in alike if each[4] == _KERNELS]
            yield StoredWheel(
                entry.name,
                match[3],
                Entry(match[4], entry.size, entry.modified),
                frozenset(each[1] for each in alike),
                _read_kernels(store, notes[0]) if notes else _pieces_inside(store, entry),
            )


def _read_kernels(store: Store, name: str) -> frozenset[str]:
    with suppress(DamagedError, ValueError, TypeError):
        return frozenset(map(str, json.loads(read_whole(store, name, 1 << 20))))
    return frozenset()


def _pieces_inside(store: Store, wheel: Entry) -> frozenset[str]:
    """The kernel pieces of a wheel with no note. A zip file ends with the list of its files."""
    end = b"".join(stream(store, wheel.name, wheel.size, max(0, wheel.size - (1 << 20))))
    return frozenset(map(bytes.decode, re.findall(rb"/fa_kernels/([\w-]+-sm\d+a?)\b", end)))


def _kernels_of(plan: Plan) -> list[str]:
    """What a wheel can run: each piece, each feature of one, and on the drivers of which CUDAs."""
    pieces = [piece for piece in plan.pieces if piece.archs and not piece.tag]
    names = [f"{p.name}-{arch}".replace("sm_", "sm") for p in pieces for arch in p.archs]
    names += [piece.label for piece in plan.pieces if piece.tag]
    names += [f"{piece.label} with {feature}" for piece in pieces for feature in piece.features]
    needed = max(
        (each.needs["cuda"].major for each in plan.manifests if "cuda" in each.needs), default=0
    )
    names += [f"a driver for CUDA {major}" for major in _CUDA_MAJORS if 0 < needed <= major]
    return sorted(names + ["on-demand"] * ("on-demand" in plan.request.kernels))


def send_wheel(
    store: Store, wheel: Path, plan: Plan, environment: Environment, settings: Settings
) -> None:
    """Sends the wheel of `plan`, unless `store` has it, and files it under the PyTorch too."""
    request = plan.request
    assert isinstance(request, WheelRequest)
    if isinstance(request, OwnBuildRequest) and (why := request.why_not_for_pip(plan.manifests)):
        raise FaCacheError(f"the wheel is not published, because {why}")
    if package := next(filter(None, (m.source.vouched_package for m in plan.manifests)), None):
        raise UsageError(
            f"the wheel is not published: it has kernels from {package[0]}, and pip would give "
            "them to people who never named that file",
            "its pieces are, so others can set prebuilt as you did and run `fa-cache install`",
        )
    is_ours = "wheel" not in plan.notes  # and not upstream's
    interpreter, sha256 = request.interpreter, files.checksum(wheel)
    torch = interpreter.torch_requirement if interpreter else environment.torch.partition("+")[0]
    torch += f"-{interpreter.custom_build}" if interpreter and interpreter.custom_build else ""
    wanted = identity(request, settings, environment.abi, torch, environment.cuda)
    own = f"{WHEELS}cu{environment.cuda.replace('.', '')}-torch{torch}/{wanted}-{sha256}"
    folder = own
    if (
        is_ours
        and isinstance(request, PackageRequest)
        and request.binding_fit(plan.facts()).oldest_torch
    ):
        archs = "-".join(f"sm{arch.bare}" for arch in request.archs)
        folder = f"{WHEELS}{archs}/{identity(request, settings, '', '', '')}-{sha256}"
    if [entry.size for entry in store.list(f"{folder}/{wheel.name}")] != [wheel.stat().st_size]:
        store.write(f"{folder}/{_KERNELS}", json.dumps(_kernels_of(plan)).encode())
        store.write(f"{folder}/{wheel.name}", wheel)
    if folder != own and environment.cuda:
        store.write(f"{own}/{_LINK}", f"{folder}/{wheel.name}".encode())
