"""How a value or a path is handed to CMake, and through it to Ninja and the compilers."""

from __future__ import annotations

import os
import re
from pathlib import Path

# No quoting gets these through CMake's lists and globs, Ninja's file and nvcc's options. The last
# range is how Python holds bytes that are not UTF-8.
_ODD = re.compile(r"""[][;\\|#$"'`,:*?<>&\x00-\x1f\udc80-\udcff]""")


def odd_character(path: Path) -> str:
    """The first character of `path` that a build cannot be told of, or "" if there is none."""
    text = os.fsencode(path.as_posix()[len(path.drive) :]).decode(errors="surrogateescape")
    return found[0] if (found := _ODD.search(text)) else ""


def _quote(value: object) -> str:
    """`value` as one CMake argument that means itself."""
    text = value.as_posix() if isinstance(value, Path) else str(value)
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("$", "\\$")
    return '"' + escaped.replace("\n", "\\n") + '"'


def cmake_set(name: str, value: object) -> str:
    """A line of CMake that sets `name`. A Python list becomes a CMake list."""
    # An argument for each item: CMake takes quadratic time to read a long one.
    items = (value or [""]) if isinstance(value, list | tuple) else [value]
    return f"set({name} {' '.join(map(_quote, items))})\n"
