"""The flags that a setup.py gives the compilers, less those that cannot change the code."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import filterfalse
from typing import NamedTuple

SOURCE = "{source}"  # stands for the top of the repository in a flag or a search path

# Options whose value is the next word, even if that starts with a dash.
_FORWARDING = re.compile(r"-X\w+|--\w+-options|-mllvm")
_JOINED = re.compile(r"-[DUIO]")
_SYNONYMS = {
    "--ptxas-options": "-Xptxas",
    "--compiler-options": "-Xcompiler",
    "--generate-code": "-gencode",
    "--pre-include": "-include",
    "--std": "-std",
    "-use_fast_math": "--use_fast_math",
}
# The archs, which the `archs` setting chooses; threads; compression; warnings; and reports.
_NO_EFFECT = re.compile(
    r"(-gencode|-arch|-code|--gpu-(architecture|code)|--threads|-ccbin)=.*|-t=?\d+"
    r"|(-Xfatbin|--?compress-mode)=.*|--?no-compress"
    r"|-w|-W(?!p,).*|--disable-warnings|(-Xcudafe|--?diag-\w+|--?ftemplate-backtrace-limit)=.*"
    r"|--?allow-unsupported-compiler|-Xcompiler=((-w|-W(?!p,)[\w=-]+|-fPIC),?)+"
    r"|-lineinfo|--generate-line-info|--resource-usage|-res-usage|--?keep"
    r"|-Xptxas=((-v|--verbose|--?warn-[\w-]+),?)+"
)
_FOR_THE_PREPROCESSOR = re.compile(r"-[DU].+|-include=.+")
# These change nvcc's host code, or keep a file's machine code from running by itself.
_NOT_FOR_CUBINS = re.compile(
    r"(-Xcompiler|--?default-stream|-rdc|--relocatable-device-code)=.*"
    r"|-dc|-dlto|-G|--device-debug"
)


def options_in(words: Iterable[str]) -> Iterator[str]:
    """Each option as one word, in one spelling: `--ptxas-options -O2` gives `-Xptxas=-O2`."""
    joined: list[str] = []
    for word in filter(None, map(str.strip, words)):
        if joined and (not word.startswith("-") or _FORWARDING.fullmatch(joined[-1])):
            joined[-1] += word if _JOINED.fullmatch(joined[-1]) else f"={word}"
        else:
            joined.append(word)
    for name, sign, value in (each.partition("=") for each in joined):
        yield _SYNONYMS.get(name, name) + sign + value


def effective(options: Iterable[str]) -> tuple[str, ...]:
    """The options that can change the code, each once. A macro keeps its last -D or -U."""
    last: dict[str, str] = {}
    for option in filterfalse(_NO_EFFECT.fullmatch, options):
        subject = option[2:].partition("=")[0] if option.startswith(("-D", "-U")) else option
        last.pop(subject, None)
        last[subject] = option
    return tuple(last.values())


class Flags(NamedTuple):
    nvcc: tuple[str, ...]
    cxx: tuple[str, ...]  # those besides the optimisation level and the standard
    search_path: tuple[str, ...]

    @property
    def for_host_code(self) -> tuple[str, ...]:
        """Those of nvcc's flags that a C++ compiler needs, to read a `.cu` file as nvcc does."""
        return tuple(filter(_FOR_THE_PREPROCESSOR.fullmatch, self.nvcc))

    @property
    def against_cubins(self) -> str:
        """A flag under which the kernels must be libraries, if there is one."""
        return next(filter(_NOT_FOR_CUBINS.fullmatch, self.nvcc), "")

    @property
    def folders(self) -> list[str]:
        """The search path, relative to the repository where it is in that."""
        return [each.replace(SOURCE, ".", 1).removeprefix("./") for each in self.search_path]

    @property
    def forced_headers(self) -> list[str]:
        """The headers that `-include` names, as an `#include` line would."""
        found = (each.partition("=") for each in (*self.nvcc, *self.cxx))
        return [
            name.removeprefix(f"{SOURCE}/") for option, _, name in found if option == "-include"
        ]

    @property
    def whole_paths(self) -> list[str]:
        """The absolute paths in any flag, as in `-DCONFIG="/a/b.h"` or `-Xcompiler=-I/a`."""
        return re.findall(r'(?:-I|-isystem|[="<,])(/[^\n",>]+)', "\n".join((*self.nvcc, *self.cxx)))

    def defines(self, macro: str) -> bool:
        """Whether nvcc starts with `macro` defined."""
        return any(each.partition("=")[0] == f"-D{macro}" for each in self.nvcc)
