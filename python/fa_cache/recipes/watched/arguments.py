"""The CMake arguments of a call: which of them count, and how their paths are left out."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from fa_cache.engine.call import split_arguments
from fa_cache.recipes.watched.secrets import Secrets
from fa_cache.target.environment import SEARCH_PATHS
from fa_cache.target.toolchain import TOOL_VARIABLES

# How many steps run at once, and what they print. cmake/detail/lock_fit.cmake has the same.
_SCHEDULING = re.compile(
    r"CMAKE_(JOB_POOL\w+|BUILD_PARALLEL_LEVEL|VERBOSE_MAKEFILE|EXPORT_COMPILE_COMMANDS)"
    r"|MAX_JOBS|NVCC_THREADS"
)
_KEYED_ELSEWHERE = ("CMAKE_BUILD_TYPE", "CMAKE_TOOLCHAIN_FILE", "CMAKE_INSTALL_PREFIX")
_PYTHON_VARIABLES = ("Python_EXECUTABLE", "Python3_EXECUTABLE", "PYTHON_EXECUTABLE")
OTHERS = "CMAKE_ARGS"  # the name of all the arguments that define no variable
# An absolute path: the whole item of a list, or a word among flags.
_PATH = re.compile(
    r"(?:^|(?<=;)|(?<=^-C)|(?<=;-C))/(?:(?! +[-/])[^;])*"
    r"|(?:(?<![\w.:/~})>])|(?<=-[BIL])|(?<=-isystem))/[^\s;:,\"']+"
)
_SEARCH_FLAG = re.compile(
    r"-([IL]|isystem|idirafter|iquote|rpath(-link)?|f\w+-prefix-map)[\s,=\"]*\Z"
)


def paths_in(text: str) -> list[str]:
    return _PATH.findall(text)


def paths_not_searched(text: str) -> Iterator[str]:
    """The paths in `text` that are not simply folders for a compiler to look in or to hide."""
    found = _PATH.finditer(text)
    return (path[0] for path in found if not _SEARCH_FLAG.search(text, 0, path.start()))


def is_a_search_path(name: str) -> bool:
    """Whether `-DNAME` or `$NAME` is a list such as CMAKE_PREFIX_PATH."""
    return name.removeprefix("-D").removeprefix("$") in (*SEARCH_PATHS, "PYTHONPATH")


def replace_folder(text: str, folder: str, new: str) -> str:
    return re.sub(re.escape(folder) + r"(?![\w.-])", lambda _: new, text)


@dataclass(frozen=True)
class Arguments:
    """A build that no CMake call has asked for has none."""

    keyed: Sequence[str] = ()  # CMAKE_ARGS
    unkeyed: Sequence[str] = ()  # UNKEYED_ARGS
    folders: Mapping[str, str] = field(default_factory=dict)  # `source`, `project` and `build`

    @cached_property
    def secrets(self) -> Secrets:
        return Secrets({**os.environ, **self.passed})

    def with_folder_names(self, text: str) -> str:
        """`text` with `<project>` and so on for the call's own folders."""
        for name, path in sorted(self.folders.items(), key=lambda item: -len(item[1])):
            text = replace_folder(text, path, f"<{name}>")
        return text

    def without_paths(self, text: str) -> str:
        """The same, with `<path>` for any other. A hit checks what was found at it instead."""
        return _PATH.sub("<path>", self.with_folder_names(text))

    def keyed_text(self, name: str) -> str:
        """What the key has of one of `counting`. How many folders are searched does not count."""
        text = self.without_paths(self.counting[name])
        text = re.sub(r"(<path>;)+<path>", "<path>", text) if is_a_search_path(name) else text
        return self.secrets.for_digest(text, name.removeprefix("-D"))

    def keyed_flag(self, word: str) -> str:
        """What the key has of one word of a variable such as CFLAGS."""
        return self.secrets.for_digest(self.without_paths(word))

    @cached_property
    def python(self) -> str:
        """The interpreter that CMAKE_ARGS names, or ""."""
        definitions = split_arguments(self.keyed)[0]
        return next(filter(None, map(definitions.get, _PYTHON_VARIABLES)), "")

    @cached_property
    def counting(self) -> dict[str, str]:
        """The text of each argument that can change the result, as `-DNAME` or under `OTHERS`."""
        return _by_name(self.keyed)

    @cached_property
    def passed(self) -> dict[str, str]:
        """The same with UNKEYED_ARGS, which may still lead a build to its dependencies."""
        return _by_name([*self.keyed, *self.unkeyed])


def _by_name(arguments: Sequence[str]) -> dict[str, str]:
    definitions, others = split_arguments(arguments)
    texts = {
        f"-D{name}": value
        for name, value in definitions.items()
        if not (TOOL_VARIABLES.fullmatch(name) or _SCHEDULING.fullmatch(name))
        and name not in _KEYED_ELSEWHERE
    }
    return texts | ({OTHERS: ";".join(others)} if others else {})
