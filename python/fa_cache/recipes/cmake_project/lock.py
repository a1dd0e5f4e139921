"""Restates what a build observed as conditions that CMake can check with no engine."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from fa_cache.model.observations import ARCHS, Observed, Question
from fa_cache.recipes.cmake_project import places as where
from fa_cache.recipes.cmake_project import questions as ask
from fa_cache.recipes.cmake_project.offers import HEADER, PACKAGE, offered
from fa_cache.recipes.cmake_project.questions import Answers
from fa_cache.recipes.compiler_question import COMPILER, adds_flags
from fa_cache.target.environment import FLAGS
from fa_cache.util import files

# What a file may be in place of a SHA-256.
_ANY, _ABSENT = "any", "absent"


class _Conditions:
    def __init__(self, answers: Answers) -> None:
        self.places = answers.places
        self.tables: dict[str, dict[str, str]] = {"variables": {}, "files": {}, "compilers": {}}
        searched = filter(self._is_in_the_call, self.places.searched())
        self._folders = [folder for place in searched for folder in self.places.folders(place)]
        self.lists = {
            "folders": [self._spell(path) for path in self._folders if not path.is_file()]
        }

    def _is_in_the_call(self, place: str) -> bool:
        """Whether the digest of the call, which has its paths, says where `place` leads."""
        return place in self.places.arguments.counting or place.removeprefix("$") in FLAGS

    def _spell(self, path: Path) -> str:
        return self.places.arguments.with_folder_names(path.as_posix())

    def _list(self, name: str, *items: str) -> None:
        self.lists.setdefault(name, []).extend(items)

    def add_file(self, path: Path) -> None:
        self.tables["files"][self._spell(path)] = files.checksum(path)

    def _add_files(self, question: Question) -> bool:
        place, name = where.parse_subject(question.subject)
        if place and place not in self.places.arguments.folders and not self._is_in_the_call(place):
            return False
        if question.kind == ask.LISTING and set(name) & set("*?["):
            return False
        if question.kind == ask.SHARED_LIBRARY and ask.is_of_the_system(question):
            return True  # the lock's `needs` has its SONAME
        for path in (folder / name for folder in self.places.folders(place)):
            if question.kind != ask.LISTING and path.is_file():
                self.add_file(path)
            elif not ask.is_of_the_system(question):
                self.tables["files"][self._spell(path)] = _ANY if path.exists() else _ABSENT
        return True

    def add(self, question: Question, answer: str) -> bool:
        """Adds what stands for one observation, and says whether anything can."""
        kind, subject = question
        if kind in (ask.FILE, ask.SHARED_LIBRARY, ask.LISTING):
            return self._add_files(question)
        if kind in (HEADER, PACKAGE):
            self._list(kind, subject)
            paths = (path for folder in self._folders for path in offered(folder, kind, subject))
            self._list("offered", *map(self._spell, paths))
            return all(map(self._is_in_the_call, answer.split()[:-1]))
        if kind == ask.NOT_INSTALLED:
            sought, _, name = subject.partition(" ")
            self._list(f"{sought} not installed", name)
            return True
        if kind == ask.IGNORED:
            self._list(kind, subject)
            return not answer
        if kind == COMPILER:
            self.tables["compilers"][subject] = answer
            return not adds_flags(answer)
        if kind == ask.VARIABLE or (subject.startswith("$") and not self._is_in_the_call(subject)):
            self.tables["variables"][subject.removeprefix("$")] = answer
            return not subject.endswith("*")
        return kind in (ARCHS, ask.TREE, ask.COMMIT) or self._is_in_the_call(subject)


def conditions(
    observed: Observed, answers: Answers, build_type: str, python_files: Sequence[Path]
) -> dict[str, object]:
    """The lock file's `observed`. The `python_files` stand for the call's Python and PyTorch."""
    found = _Conditions(answers)
    unchecked = [text for text in observed if not found.add(Question.parse(text), observed[text])]
    if unchecked:
        return {"engine": f"only the engine can check its {unchecked[0].replace('|', ' ')}"}
    for path in python_files:
        found.add_file(path)
    lists = {name: ";".join(items) for name, items in found.lists.items() if items}
    return {"build type": build_type, "exact archs": ARCHS in observed, **found.tables, **lists}
