"""Assembles the `flash_attn` wheel from pieces: the same bytes from the same pieces."""

from __future__ import annotations

import base64
import hashlib
import re
import zipfile
from dataclasses import replace
from pathlib import Path

from fa_cache.artifact import binary
from fa_cache.engine import provide
from fa_cache.engine.tree import open_tree
from fa_cache.lookup.search import Plan
from fa_cache.recipes.flash_attention.layout import package_version
from fa_cache.recipes.flash_attention.request import FlashRequest
from fa_cache.session import Session
from fa_cache.target.driver import Version
from fa_cache.target.host import Host
from fa_cache.util import files
from fa_cache.wheels import upstream
from fa_cache.wheels.interpreter import Interpreter

# Where each folder of the pieces goes. binding.cpp looks for the loader there.
_PLACES = {"python/": "", "lib/": "flash_attn_2_cuda.libs/"}
# A manylinux tag promises a libstdc++ too: the oldest glibc whose distributions all have each.
_GLIBC_WITH = {
    "glibcxx": {
        (3, 4, 19): 17,
        (3, 4, 24): 28,
        (3, 4, 28): 31,
        (3, 4, 29): 34,
        (3, 4, 30): 35,
        (3, 4, 33): 39,
    },
    "cxxabi": {(1, 3, 7): 17, (1, 3, 11): 28, (1, 3, 12): 31, (1, 3, 13): 34, (1, 3, 15): 39},
}
_ADVICE = "--upstream-wheels would first try the wheel that upstream may have for this environment"

_METADATA = """\
Metadata-Version: 2.4
Name: flash_attn
Version: {version}
Summary: Flash Attention: Fast and Memory-Efficient Exact Attention
Home-page: https://github.com/Dao-AILab/flash-attention
Author: Tri Dao
Author-email: tri@tridao.me
Classifier: Programming Language :: Python :: 3
Classifier: License :: OSI Approved :: BSD License
Classifier: Operating System :: Unix
Requires-Python: >=3.9
Description-Content-Type: text/markdown
{licences}Requires-Dist: torch=={torch}
Requires-Dist: einops

"""
_WHEEL = "Wheel-Version: 1.0\nGenerator: fa-cache\nRoot-Is-Purelib: false\nTag: {tag}\n"


def platform_tag(floors: dict[str, Version], host: Host) -> str:
    """The oldest manylinux that the binaries load on, or plain `linux` if none says it."""
    minor = max(17, floors.get("glibc", (2, 17))[1])
    for name, table in _GLIBC_WITH.items():
        minor = max(
            minor, min((g for v, g in table.items() if v >= floors.get(name, ())), default=999)
        )
    # A conda environment can have a newer libstdc++ than its glibc promises, and pip would refuse.
    if host.os != "linux" or minor == 999 or (2, minor) > host.versions.get("glibc", (2, minor)):
        return f"linux_{host.machine}"
    return f"manylinux_2_{minor}_{host.machine}"


def local_label(interpreter: Interpreter) -> str:
    nightly = re.search(r"\.dev\d+", interpreter.torch)
    label = f"cu{interpreter.cuda.replace('.', '')}torch{interpreter.torch_minor}"
    return (
        label + (nightly[0] if nightly else "") + ("" if interpreter.cxx11_abi else "cxx11abifalse")
    )


def _members(root: Path, version: str, tag: str, torch: str) -> dict[str, Path | bytes]:
    members: dict[str, Path | bytes] = {
        place + name.removeprefix(folder): root / name
        for name in files.walk(root)
        for folder, place in _PLACES.items()
        if name.startswith(folder)
    }
    info, texts = f"flash_attn-{version}.dist-info", root / "share" / "flash-attention"
    licences = [name for name in ("LICENSE", "AUTHORS") if (texts / name).is_file()]
    head = _METADATA.format(
        version=version, torch=torch, licences="".join(f"License-File: {n}\n" for n in licences)
    )
    readme = (texts / "README.md").read_bytes() if (texts / "README.md").is_file() else b""
    return {
        **dict(sorted(members.items())),
        **{f"{info}/licenses/{name}": texts / name for name in licences},
        f"{info}/METADATA": head.encode() + readme,
        f"{info}/WHEEL": _WHEEL.format(tag=tag).encode(),
        f"{info}/top_level.txt": b"flash_attn\nflash_attn_2_cuda\n",
    }


def _write(path: Path, members: dict[str, Path | bytes], record: str, *, compress: bool) -> None:
    def add(wheel: zipfile.ZipFile, name: str, data: bytes) -> str:
        entry = zipfile.ZipInfo(name, (1980, 1, 1, 0, 0, 0))
        entry.create_system = 3
        entry.external_attr = (0o100755 if name.endswith(".so") else 0o100644) << 16
        wheel.writestr(entry, data, zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED)
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        return f"{name},sha256={digest},{len(data)}\n"

    with files.atomic_write(path) as file, zipfile.ZipFile(file, "w") as wheel:
        lines = [
            add(wheel, name, content if isinstance(content, bytes) else content.read_bytes())
            for name, content in members.items()
        ]
        add(wheel, record, "".join([*lines, f"{record},,\n"]).encode())


def assemble(
    root: Path, interpreter: Interpreter, host: Host, out: Path, *, compress: bool
) -> Path:
    public = package_version(root / "python").partition("+")[0]
    version = f"{public}+{local_label(interpreter)}"
    platform = platform_tag(binary.inspect(root).floors, host)
    tag = f"cp{interpreter.python}-{interpreter.abi}-{platform}"
    # With no local label, because the same torch is 2.9.1 on PyPI and 2.9.1+cu128 elsewhere.
    members = _members(root, version, tag, interpreter.distribution.partition("+")[0])
    path = out / f"flash_attn-{version}-{tag}.whl"
    _write(path, members, f"flash_attn-{version}.dist-info/RECORD", compress=compress)
    return path


def obtain_wheel(
    request: FlashRequest, session: Session, out: Path, *, compress: bool = True
) -> tuple[Path, Plan]:
    interpreter, settings = request.interpreter, session.settings
    assert interpreter
    with files.temporary(session.local.scratch) as root:
        with open_tree(root) as tree:
            plan = provide.look_up(request, session, tree)
            ask = plan.missing and settings.upstream_wheels and settings.mode in ("auto", "require")
            if ask and (theirs := upstream.try_wheel(request, interpreter, session, out)):
                return theirs, replace(plan, notes={**plan.notes, "wheel": "upstream's wheel"})
            provide.complete(plan, session, tree, "" if settings.upstream_wheels else _ADVICE)
        return assemble(root, interpreter, request.host, out, compress=compress), plan
