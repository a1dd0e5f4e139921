"""Adds to an environment what a wheel requires, and changes no package that it has."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from fa_cache.compile.pinned_files import bundled
from fa_cache.config import pins
from fa_cache.pypi.installer import has_module, require_installer
from fa_cache.util import log
from fa_cache.util.errors import FaCacheError
from fa_cache.util.programs import output
from fa_cache.wheels.wheel import Wheel

_LIST = """
import sys
del sys.path[0]
import importlib.metadata, json, platform
every = [each.metadata for each in importlib.metadata.distributions()]
found = {each["Name"]: each["Version"] for each in reversed(every) if each and "Name" in each}
print("\\n" + json.dumps([platform.python_version(), found]))
"""


def _installed(python: str) -> tuple[str, dict[str, Version]]:
    """The version of `python`, and that of each of its packages."""
    own, found = json.loads(output([python, "-c", _LIST]).splitlines()[-1])
    versions: dict[str, Version] = {}
    for name, text in found.items():
        with suppress(InvalidVersion, TypeError):
            versions[canonicalize_name(name)] = Version(text)
    return own, versions


def _absent(wheel: Wheel, python: str, own: str, versions: Mapping[str, Version]) -> list[str]:
    """The requirements, but for PyTorch, that `python` lacks. It warns of one that does not fit."""
    markers = {"python_full_version": own, "python_version": own.rpartition(".")[0], "extra": ""}
    absent = []
    for each in map(Requirement, wheel.metadata.get_all("Requires-Dist", [])):
        name = canonicalize_name(each.name)
        if name == "torch" or (each.marker and not each.marker.evaluate(markers)):
            continue
        if name in versions and not each.specifier.contains(versions[name], prereleases=True):
            log.warn(f"{wheel.name} asks for {each}, and the installed {versions[name]} is kept")
        elif name not in versions and not has_module(python, name.replace("-", "_")):
            absent.append(str(each))
    return absent


def meet_requirements(
    wheel: Wheel, python: str, bundles: Sequence[Path], *, adds_any: bool
) -> None:
    """Raises an error if `wheel` is not for this Python, or what it lacks cannot be added."""
    own, versions = _installed(python)
    pythons = SpecifierSet(wheel.metadata.get("Requires-Python", ""))
    if not pythons.contains(own.removesuffix("+"), prereleases=True):
        cause = f"{wheel.name} {wheel.version} needs Python {pythons}, and {python} is {own}"
        raise FaCacheError(cause, "name another release, or another environment with --python")
    if not adds_any or not (absent := _absent(wheel, python, own, versions)):
        return
    named = ", ".join(absent)
    installer = require_installer(python, f"get {named}")
    fix = f"{wheel.name} needs {named}: install that first, or add --no-deps"
    pinned = [bundled(pins.requirement(name), bundles) for name in absent if pins.is_pinned(name)]
    if len(at_hand := list(filter(None, pinned))) == len(absent):
        installer.install("--no-deps", "--no-index", *at_hand, fix=fix)
        return
    log.say(f"installing {named}")
    if "torch" not in versions and has_module(python, "torch"):  # pip would take it to be absent
        versions["torch"] = Version("0")
    with TemporaryDirectory() as folder:
        constraints = Path(folder, "constraints.txt")
        constraints.write_text("".join(f"{n}=={v}\n" for n, v in versions.items()), "utf-8")
        fix += " (no installed package is changed, so the version of one may be in the way)"
        installer.install("--constraint", constraints, *absent, fix=fix)
