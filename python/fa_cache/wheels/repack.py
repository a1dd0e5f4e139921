"""Makes a wheel again of the files that a package's own backend put in one."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from packaging.requirements import Requirement

from fa_cache.artifact import binary
from fa_cache.lookup.plan import Plan
from fa_cache.recipes.base import WHEEL_FOLDER, OwnBuildRequest
from fa_cache.target.arch import left_without_code, spell
from fa_cache.target.archs import parse_archs
from fa_cache.util import files, log
from fa_cache.util.errors import DamagedError
from fa_cache.wheels.assemble import Packing, local_label, platform_tag
from fa_cache.wheels.wheel import Member, Wheel

_INFO = re.compile(r"([\w.]+)-(\d[\w.!+]*)\.dist-info/WHEEL", re.ASCII)
_TAG = re.compile(rb"(?m)^Tag: (\w+)-(\w+)-([\w.]+)\r?$")
_REQUIRES_TORCH = re.compile(rb"(?im)^Requires-Dist: torch(?![\w.-])(?!.*\bextra\b).*\n")


def _joined(parts: Iterable[bytes]) -> str:
    """One part of several tags, as a wheel's name has it: `py2.py3`."""
    return b".".join(sorted(set(parts))).decode()


def _metadata(text: bytes, version: str, torch: str) -> bytes:
    """METADATA with this version, and with `torch` in place of the PyTorch that it asks for."""
    head, gap, description = re.sub(rb"\n*\Z", b"\n", text, count=1).partition(b"\n\n")
    head = _REQUIRES_TORCH.sub(b"", head + gap[:1])
    head = re.sub(rb"(?m)^Version: .*", f"Version: {version}".encode(), head, count=1)
    return head + f"Requires-Dist: torch{torch}\n".encode() + gap[1:] + description


def _warn_of_another_torch(package: str, metadata: bytes, torch: str) -> None:
    for line in _REQUIRES_TORCH.findall(metadata):
        with suppress(ValueError):
            asked = Requirement(line.decode().partition(":")[2].strip())
            if not asked.marker and not asked.specifier.contains(torch, prereleases=True):
                log.warn(f"{package} asks for {asked}, and is built for your {torch} all the same")


def _warn_of_lacking_archs(request: OwnBuildRequest, found: binary.Binaries) -> None:
    if held := set().union(*found.archs.values()):
        code = parse_archs(" ".join(held))
        if lacking := left_without_code(request.archs, code):
            log.warn(
                f"{request.package} chose its own archs, and has no code that runs on "
                f"{spell(lacking)}: it holds {spell(code)}"
            )


def repack(root: Path, request: OwnBuildRequest, plan: Plan, packing: Packing) -> Wheel:
    """The wheel of the piece in `root`, which now says what PyTorch and what glibc it needs."""
    folder, interpreter = root / WHEEL_FOLDER, request.interpreter
    assert interpreter
    names = files.walk(folder)
    info = next(filter(None, map(_INFO.fullmatch, names)), None)
    tags = _TAG.findall((folder / info[0]).read_bytes()) if info else []
    if not info or not tags:
        raise DamagedError(f"the wheel of {request.package} has no valid .dist-info")
    _warn_of_lacking_archs(request, found := binary.inspect(folder))

    oldest = request.oldest_torch(plan.manifests)
    label = local_label(interpreter) if packing.label is None and not oldest else packing.label
    version = info[2] + (f"{'.' if '+' in info[2] else '+'}{label}" if label else "")
    pythons, abis, platforms = map(_joined, zip(*tags, strict=True))
    platforms = platform_tag(found.minimums, request.host) if found.systems else platforms
    old, new = f"{info[1]}-{info[2]}.", f"{info[1]}-{version}."
    members: dict[str, Member] = {
        (new + name.removeprefix(old) if name.startswith(old) else name): folder / name
        for name in sorted(names, key=lambda name: name.startswith(f"{old}dist-info/"))
    }
    torch = f">={oldest}" if oldest else f"=={interpreter.torch_requirement}"
    metadata = (folder / f"{old}dist-info/METADATA").read_bytes()
    _warn_of_another_torch(request.package, metadata, interpreter.torch_requirement)
    members[f"{new}dist-info/METADATA"] = _metadata(metadata, version, torch)
    members[f"{new}dist-info/WHEEL"] = _TAG.sub(
        rb"Tag: \1-\2-" + platforms.encode(), (folder / info[0]).read_bytes()
    )
    return Wheel(f"{info[1]}-{version}-{pythons}-{abis}-{platforms}.whl", members)
