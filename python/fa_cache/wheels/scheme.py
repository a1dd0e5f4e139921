"""Where a wheel's scripts, headers and data go, which is outside the folder of its packages."""

from __future__ import annotations

import io
import json
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from fa_cache.util.programs import output
from fa_cache.wheels.wheel import Member, Wheel

_PATHS = """
import json, sys, sysconfig
paths = sysconfig.get_paths()
if paths["platlib"] != sys.argv[1]:
    paths = sysconfig.get_paths(sysconfig.get_preferred_scheme("user"))
print("\\n" + json.dumps([paths["scripts"], paths["data"], sysconfig.get_python_version()]))
"""


def _launchers(wheel: Wheel, python: str) -> Iterator[tuple[str, bytes]]:
    """The name and the text of a script for each of the wheel's entry points that is a command."""
    from installer.scripts import Script
    from installer.utils import parse_entrypoints

    for entry in parse_entrypoints(wheel.info("entry_points.txt")):
        yield Script(*entry).generate(python, "posix")


def _for_this_python(script: Member, python: str) -> bytes:
    from installer.utils import fix_shebang

    data = script if isinstance(script, bytes) else script.read_bytes()
    with fix_shebang(io.BytesIO(data), python) as stream:
        return stream.read()


def spread(wheel: Wheel, python: str, folder: Path) -> Wheel:
    """`wheel` with each member named by its installed path, from the site-packages `folder`."""
    data = wheel.info_folder.removesuffix("dist-info") + "data/"
    inside = {n.removeprefix(data): each for n, each in wheel.members.items() if n.startswith(data)}
    if wheel.info("entry_points.txt"):
        inside |= {f"scripts/{name}": text for name, text in _launchers(wheel, python)}
    if not inside:
        return wheel
    scripts, top, version = json.loads(output([python, "-c", _PATHS, folder]).splitlines()[-1])
    headers = Path(top, "include", "site", f"python{version}", wheel.name)
    places = {"scripts": scripts, "data": top, "headers": headers}
    members = {name: each for name, each in wheel.members.items() if not name.startswith(data)}
    for name, member in inside.items():
        kind, _, rest = name.partition("/")
        path = os.path.relpath(Path(places.get(kind, folder), rest), folder)
        members[path] = _for_this_python(member, python) if kind == "scripts" else member
    return replace(wheel, members=members)
