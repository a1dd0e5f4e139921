"""The questions about environment variables. No answer shows a value, or lets one be looked up."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from textwrap import wrap

from fa_cache.model.observations import Question
from fa_cache.util.redaction import is_secret, slow_digest

# Kinds of question, each about a list of names. Stores hold these words.
VARIABLES = "variables"  # which of them are set. A name that ends in * is a pattern
PATHS = "paths"  # which of them hold no path. What was found at each is checked by itself
VALUES = "values"  # a salt, and one slow digest of all their values
KINDS = (VARIABLES, PATHS, VALUES)

# These say where a toolchain is or how it runs, or are set by the shell.
_UNCHECKED = re.compile(
    r"(LD_LIBRARY_|PYTHON)?PATH|TMPDIR|TE?MP|VERBOSE|MAX_JOBS|NVCC_THREADS|NINJA_STATUS"
    r"|CMAKE_BUILD_PARALLEL_LEVEL|(CUDA|ROCM|HIP)_(HOME|PATH|ROOT)|CUDA(Toolkit|TOOLKIT)_(ROOT|DIR)"
    r"|VIRTUAL_ENV|_?FA_CACHE_\w+|S?CCACHE_\w+|(OLD)?PWD|SHLVL|SHELL|ORIGIN|(?i:\w+_proxy)"
)
_LONGEST_LIST = 2000  # characters, so that a question fits in a manifest


def is_checked(name: str) -> bool:
    """Whether a hit must have this variable as a project that reads it had it."""
    return not _UNCHECKED.fullmatch(name)


def set_among(names: Iterable[str], environment: Mapping[str, str]) -> list[str]:
    """The variables of `environment` that are one of `names`, or match one that ends in *."""
    names = set(names)
    patterns = [name for name in names if name.endswith("*")]
    matching = {name for each in patterns for name in environment if fnmatchcase(name, each)}
    return sorted((names & environment.keys()).union(filter(is_checked, matching)))


def answer(
    question: Question, values: Mapping[str, str], spell: Callable[[str], str], salt: str
) -> str:
    """The answer in the environment `values`. `spell` takes the call's own folders out of one."""
    names = question.subject.split()
    if question.kind == VARIABLES:
        return " ".join(set_among(names, values))
    if question.kind == PATHS:
        return " ".join(name for name in names if not values.get(name, "").startswith("/"))
    texts = [spell(values.get(name, "")) for name in names]
    return f"{salt}:{slow_digest(json.dumps(texts), salt)}"


def questions(
    named: Collection[str],
    environment: Mapping[str, str],
    only_paths: Collection[str],
    exact: Collection[str],
) -> Iterator[Question]:
    """What to ask about the variables that a build has `named`.

    Those in `only_paths` served just to lead to files. The values of those in `exact` count.
    """
    present = [name for name in set_among(named, environment) if not is_secret(name)]
    exact = [name for name in exact if not is_secret(name)]
    paths = [name for name in present if name in only_paths and name not in exact]
    paths = [name for name in paths if environment[name].startswith("/")]
    for kind, names in (
        (VARIABLES, named),
        (PATHS, paths),
        (VALUES, {*present, *exact} - {*paths}),
    ):
        lines = wrap(
            " ".join(sorted(names)), _LONGEST_LIST, break_long_words=False, break_on_hyphens=False
        )
        yield from (Question(kind, line) for line in lines)


def reason(question: Question, built: str, here: str) -> str:
    if question.kind == VARIABLES:
        name = min(set(built.split()) ^ set(here.split()), default="")
        return f"it was built {'with' if name in built.split() else 'without'} {name}"
    names = (here if question.kind == PATHS else question.subject).split()
    return f"its {' or '.join(names)} differs"
