"""The conditions of a lock file, which cmake/detail/lock_environment.cmake checks.

It can check a project that took nothing from outside its source but its toolchain.
"""

from __future__ import annotations

from collections import defaultdict

from fa_cache.model.observations import ARCHS, Observed, Question
from fa_cache.recipes.compiler_question import COMPILER, adds_flags
from fa_cache.recipes.watched import environment, source_files
from fa_cache.recipes.watched import questions as ask
from fa_cache.recipes.watched.offers import HEADER
from fa_cache.target.environment import FLAGS

# A lock is for one commit, and CMake compares that.
_SETTLED = (ARCHS, ask.TREE, ask.WATCHED, source_files.TABLE)


def lock_conditions(answers: ask.Answers, observed: Observed, build_type: str) -> dict[str, object]:
    places = answers.places
    named = [*places.arguments.counting, *(f"${name}" for name in FLAGS)]
    compilers = {}
    lists: dict[str, list[str]] = defaultdict(list, {"unset": []})
    doubts = ["its Python"] if places.python else []
    doubts += [f"the paths in {each}" for each in named if places.folders(each)]
    for text, answer in observed.items():
        kind, subject = Question.parse(text)
        if kind == COMPILER and not adds_flags(answer):
            compilers[subject] = answer
        elif kind == environment.VARIABLES:
            lists["set"] += answer.split()
            lists["unset"] += [name for name in subject.split() if name not in answer.split()]
        elif kind == environment.PATHS:
            lists[kind] += subject.split()
        elif kind in (HEADER, ask.IGNORED, ask.LINE_ENDINGS) and not answer:
            lists[kind].append(subject)
        elif kind == ask.IGNORED_IN and not answer:
            lists[ask.IGNORED].append(subject)
        elif kind == ask.NOT_INSTALLED and subject.startswith(f"{HEADER} "):
            lists[f"{HEADER} {kind}"].append(subject.partition(" ")[2])
        elif kind == ask.OFF_THEIR_PINS and not answer:
            pass  # CMake takes only a clean checkout
        elif kind not in _SETTLED:
            doubts.append(f"its {text.replace('|', ' ')}")
    if doubts:
        return {"engine": f"only the engine can check {doubts[0]}"}
    plain = {"build type": build_type, "exact archs": ARCHS in observed, "compilers": compilers}
    return {**plain, **lists}
