"""Reads from a script's text what no tracer can see: its variables, imports and version tests."""

from __future__ import annotations

import re
from collections.abc import Iterator

# A name that ends in * is a prefix, to which the script adds the rest.
_CMAKE_VARIABLE = re.compile(r"\bENV(?:\{|\s+)(\w+)(\$?)")
_IN_A_TEMPLATE = re.compile(r"\$ENV\{(\w+)")
_EXPANDED = re.compile(r"\$[{(]?!?([A-Za-z_]\w*)")
_CAPITALS = re.compile(r"\b[A-Z][A-Z0-9_]*\b")
_QUOTED = re.compile(r"""["']([A-Za-z_]\w*)["'{]""")
_USES_THE_ENVIRONMENT = re.compile(r"environ|getenv|ENV")
_HAS_AN_ENVIRONMENT = re.compile(r"environ|[gG]etenv|\bENV\b|\benv[.(\[]")
_GETENV = re.compile(r"""(?:getenv\s*\(|environ(?:\.get\(|\[))\s*["'](\w+)["']""")
_CONSTANT = re.compile(r"(?<=\0)[A-Z][A-Z0-9_]{2,}(?=\0)")
_OF_A_LOGIN = re.compile(r"HOME|USER|LOGNAME|HOSTNAME|\w*TERM|LANG(UAGE)?|(LC|XDG)_\w+|TZ|DISPLAY")
_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_IMPORT = re.compile(
    r"(?:^|[;:])[ \t]*(?:from[ \t]+(\w+)[\w.]*[ \t]+import\b|import[ \t]+([\w., \t]+))"
    r"""|(?:import_module|__import__|find_spec|metadata\.version|get_distribution)\(\s*["'](\w+)""",
    re.MULTILINE,
)
_VERSION_VARIABLE = re.compile(
    r"(?:\bCMAKE_|\$<)(C|CXX|CUDA|HIP)_COMPILER_VERSION\b"
    r"|\b(CUDA)(?:Toolkit)?_VERSION(_\w+)?\b|\b(CMAKE)_(MAJOR_|MINOR_|PATCH_)?VERSION\b"
    r"|\b(Python|PYTHON)3?_VERSION(_\w+)?\b"
)
_COMPARISON = re.compile(
    r'\}?"?\s+((?:VERSION_)?(?:LESS|GREATER|EQUAL)(?:_EQUAL)?)\s+"?(\d+(?:\.\d+)*)"?[\s)]'
)
_CHANGES_NO_BINARY = re.compile(
    r'(?is)\b(message|cmake_minimum_required|cmake_policy)\s*\((?:[^()"]|"(?:[^"\\]|\\.)*")*\)'
)


def _as_names(words: list[str]) -> set[str]:
    return {f"{word}*" if word.endswith("_") else word for word in words if word.strip("_")}


def variables_in_command(text: str) -> set[str]:
    """The variables that a script on a command line names. Its other words may be values."""
    quoted = _QUOTED.findall(text) if _USES_THE_ENVIRONMENT.search(text) else []
    return _as_names([*_EXPANDED.findall(text), *quoted])


def without_comments(text: str) -> str:
    """A script less its lines that start with `#`."""
    return _COMMENT.sub("", text)


def variables_in_script(text: str) -> set[str]:
    """Each word of a script, in any language, that may be a variable's name."""
    code = without_comments(text)
    return variables_in_command(code) | _as_names(_CAPITALS.findall(code))


def variables_in_cmake(text: str) -> set[str]:
    return {f"{name}*" if goes_on else name for name, goes_on in _CMAKE_VARIABLE.findall(text)}


def variables_in_template(text: str) -> set[str]:
    """The variables that `configure_file` would expand."""
    return set(_IN_A_TEMPLATE.findall(text))


def variables_in_input(text: str) -> set[str]:
    """The variables in a file that an unknown program read, if it is a script, as of Ruby."""
    is_a_script = "\0" not in text and _HAS_AN_ENVIRONMENT.search(text)
    names = variables_in_script(text) if is_a_script else ()
    return {name for name in names if not _OF_A_LOGIN.fullmatch(name)}


def computes_a_name(cmake_text: str) -> bool:
    """Whether it has `$ENV{${name}}`, so that any word of the project may be a variable's name."""
    return "ENV{${" in cmake_text


def variables_in_code(text: str) -> set[str]:
    """The variables that C, C++ or Python asks for by name."""
    return set(_GETENV.findall(text))


def variables_in_binary(text: str) -> set[str]:
    """The texts in a program that may be variables' names, less those that nearly any one has."""
    names = _CONSTANT.findall(text) if "getenv" in text else []
    return {name for name in names if not _OF_A_LOGIN.fullmatch(name)}


def modules_in(python: str) -> set[str]:
    """The top-level modules that Python code imports, or tries to."""
    names = set()
    for source, listed, by_call in _IMPORT.findall(python):
        names |= {source, by_call, *re.findall(r"(?:^|,)\s*(\w+)", listed)}
    return names - {""}


def version_tests(cmake_text: str) -> Iterator[str]:
    """What a CMake file asks about the versions of tools, other than to print them.

    That is `CUDA VERSION_LESS 12.8` for a comparison with a number, and `CUDA` for any other use.
    """
    code = _CHANGES_NO_BINARY.sub("", without_comments(cmake_text))
    code = code.replace("CMAKE_MAJOR_VERSION}.${CMAKE_MINOR_VERSION}", "CMAKE_VERSION}")
    for found in _VERSION_VARIABLE.finditer(code):
        tool = (found[1] or found[2] or found[4] or found[6]).upper()
        is_whole = not (found[3] or found[5] or found[7])
        comparison = _COMPARISON.match(code, found.end()) if is_whole else None
        yield " ".join([tool, *comparison.groups()]) if comparison else tool
