"""Assembles a package's wheel from pieces: the same bytes from the same pieces."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from fa_cache.artifact import binary
from fa_cache.config.locations import PACKAGE
from fa_cache.engine import on_demand
from fa_cache.lookup.plan import Plan
from fa_cache.model import keys
from fa_cache.model.request import Facts
from fa_cache.pytorch.interpreter import Interpreter
from fa_cache.recipes.base import BindingFit, PackageRequest, WheelFormat
from fa_cache.target.host import Host
from fa_cache.target.version import Version
from fa_cache.util import files
from fa_cache.wheels.own_copy import ENGINE_FOLDER, copy_of_fa_cache
from fa_cache.wheels.wheel import Member, Wheel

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
_PIXIS_GLIBC = (2, 28)  # by default it refuses a later manylinux, even one that it has just built
BUILT_FOR = "built-for.json"  # beside the import check, which reads it
_WHEEL = "Wheel-Version: 1.0\nGenerator: fa-cache\nRoot-Is-Purelib: false\nTag: {tag}\n"
_RUN_THE_COPY = f"""\
#!/bin/sh
exec "$_FA_CACHE_PYTHON" "${{0%/*}}/../{ENGINE_FOLDER}/engine.py" "$@"
"""


class Packing(NamedTuple):
    """What may differ between wheels of the same pieces."""

    stays_here: bool = False  # it is about to be installed, so it may name this machine's folders
    label: str | None = None  # of its version, in place of `local_label`; "" for none
    is_locked: bool = False  # it is built from a project's sdist, on the machine that installs it


def platform_tag(minimums: Mapping[str, Version], host: Host, *, is_locked: bool = False) -> str:
    """For Linux, the oldest manylinux that the binaries load on, or plain `linux` if none does."""
    if host.os == "windows":
        return host.platform.in_wheel_tags
    minor = max(17, minimums.get("glibc", (2, 17))[1])
    for name, table in _GLIBC_WITH.items():
        minor = max(
            minor, min((g for v, g in table.items() if v >= minimums.get(name, ())), default=999)
        )
    # A conda environment can have a newer libstdc++ than its glibc promises, and pip would refuse.
    newest = min(host.versions.get("glibc", (2, 998)), _PIXIS_GLIBC if is_locked else (2, 998))
    if host.os != "linux" or (2, minor) > newest:
        return f"linux_{host.machine}"
    return f"manylinux_2_{minor}_{host.machine}"


def local_label(interpreter: Interpreter) -> str:
    """The part of the wheel's version after the `+`, such as `cu130torch2.14`."""
    nightly = re.search(r"\.dev\d+", interpreter.torch)
    label = f"cu{interpreter.cuda.replace('.', '')}torch{interpreter.torch_minor}"
    label += (nightly[0] if nightly else "") + ("" if interpreter.cxx11_abi else "cxx11abifalse")
    return label + (f".b{interpreter.custom_build}" if interpreter.custom_build else "")


def _cuda_label(plan: Plan, interpreter: Interpreter) -> str:
    """The label of a wheel for any PyTorch, such as `cu13`: the CUDA that a driver must support."""
    needed = [each.needs["cuda"] for each in plan.manifests if "cuda" in each.needs]
    return f"cu{max(needed, default=Version.parse(interpreter.cuda)).major}"


def labelled(version: str, label: str) -> str:
    """`version`, with `label` in place of its own."""
    return version.partition("+")[0] + (f"+{label}" if label else "")


def _version_in(facts: Facts) -> str:
    """The package's version. A store's facts could say anything, and it goes into a file's name."""
    version = facts.get(keys.VERSION, "")
    return version if re.fullmatch(r"[\w.+]+", version) else "0"


def requirements(wheel: WheelFormat, torch: str) -> list[str]:
    """`torch` is a version, or a range such as `>=2.9`."""
    return [f"torch{'==' * torch[:1].isdigit()}{torch}", *wheel.requirements]


def metadata(wheel: WheelFormat, version: str, torch: str, licences: Sequence[str] = ()) -> str:
    """The text of METADATA, up to its description."""
    lines = [f"License-File: {name}\n" for name in licences]
    lines += [f"Requires-Dist: {each}\n" for each in requirements(wheel, torch)]
    head = f"Metadata-Version: 2.4\nName: {wheel.name}\nVersion: {version}\n"
    return "".join([head, wheel.metadata, *lines, "\n"])


def _import_check(
    request: PackageRequest,
    fit: BindingFit,
    packing: Packing,
    install: Mapping[str, str],
    programs: str,
) -> dict[str, Member]:
    """The package that stands in front of the binding: see pytorch/import_check.py."""
    wheel, interpreter = request.wheel, request.interpreter
    record = {
        "name": wheel.name,
        "file": Path(wheel.extension_path).name + fit.suffix,
        "torch": interpreter.identity if interpreter and not fit.oldest_torch else None,
        "oldest torch": fit.oldest_torch,
        "install": install,
        "is_locked": packing.is_locked,
        "programs": programs.removeprefix(f"{wheel.extension_path.rpartition('/')[0]}/"),
    }
    scripts = {"__init__.py": "import_check.py", "probe.py": "probe.py"}
    held = {name: (PACKAGE / "pytorch" / ours).read_bytes() for name, ours in scripts.items()}
    held[BUILT_FOR] = json.dumps(record, indent=1).encode()
    return {f"{wheel.extension_path}/{name}": data for name, data in sorted(held.items())}


def _members(
    root: Path, wheel: WheelFormat, version: str, tag: str, torch: str
) -> dict[str, Member]:
    """The files of the pieces, and then those of the `.dist-info` but its RECORD."""
    places = {"python/": "", "lib/": f"{wheel.libraries}/"}
    members: dict[str, Member] = {
        place + name.removeprefix(folder): root / name
        for name in files.walk(root)
        for folder, place in places.items()
        if name.startswith(folder) and not name.removeprefix(folder).startswith(wheel.ceded)
    }
    modules = {re.split(r"[./]", name)[0] for name in members}
    info, texts = f"{wheel.name}-{version}.dist-info", root / wheel.texts
    licences = [name for name in ("LICENSE", "AUTHORS") if (texts / name).is_file()]
    readme = (texts / "README.md").read_bytes() if (texts / "README.md").is_file() else b""
    return {
        **dict(sorted(members.items())),
        **{f"{info}/licenses/{name}": texts / name for name in licences},
        f"{info}/METADATA": metadata(wheel, version, torch, licences).encode() + readme,
        f"{info}/WHEEL": _WHEEL.format(tag=tag).encode(),
        f"{info}/top_level.txt": "".join(f"{name}\n" for name in sorted(modules)).encode(),
    }


def _for_first_calls(folder: str) -> dict[str, Member]:
    """A copy of fa-cache in the wheel's `folder`, for a machine that has none installed."""
    copy = {**copy_of_fa_cache(), "bin/fa-cache": _RUN_THE_COPY.encode()}
    return {f"{folder}/{name}": data for name, data in copy.items()}


def _torch_and_label(
    request: PackageRequest, plan: Plan, fit: BindingFit, packing: Packing
) -> tuple[str, str]:
    """The versions of PyTorch that the wheel requires, and the label that says so."""
    if not (interpreter := request.interpreter):
        return f">={fit.oldest_torch}", ""
    if fit.oldest_torch and not packing.is_locked:
        return f">={fit.oldest_torch}", _cuda_label(plan, interpreter)
    return interpreter.torch_requirement, local_label(interpreter)


def assemble(
    root: Path, request: PackageRequest, plan: Plan, packing: Packing, install: Mapping[str, str]
) -> Wheel:
    """The wheel of the pieces in `root`.

    `install` is the flags with which `fa-cache install` gets the same for another PyTorch.
    """
    wheel, facts = request.wheel, plan.facts()
    fit = request.binding_fit(facts)
    torch, label = _torch_and_label(request, plan, fit, packing)
    version = labelled(_version_in(facts), label if packing.label is None else packing.label)
    minimums = binary.inspect(root).minimums
    tag = f"{fit.tag}-{platform_tag(minimums, request.host, is_locked=packing.is_locked)}"
    members = _members(root, wheel, version, tag, torch)
    record = f"{wheel.libraries}/{on_demand.FOLDER}"
    has_a_copy = f"{record}/request.json" in members and not packing.stays_here
    copy = _for_first_calls(record) if has_a_copy else {}
    check = _import_check(request, fit, packing, install, f"{record}/bin" if has_a_copy else "")
    return Wheel(
        f"{wheel.name}-{version}-{tag}.whl", check | copy | members, is_portable=request.is_portable
    )
