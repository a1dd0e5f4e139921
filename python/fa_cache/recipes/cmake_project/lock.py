"""Restates what a build observed as conditions that CMake can check with no engine."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from fa_cache.model.observations import ARCHS, Observed, Question
from fa_cache.recipes.cmake_project import places as where
from fa_cache.recipes.cmake_project import questions as ask
from fa_cache.recipes.cmake_project.offers import HEADER, PACKAGE
from fa_cache.recipes.cmake_project.questions import Answers
from fa_cache.recipes.compiler_question import COMPILER, adds_flags
from fa_cache.target.environment import FLAGS
from fa_cache.util import files

# What a file may be in place of a SHA-256.
_ANY, _ABSENT = "any", "absent"


class _Conditions:
    def __init__(self, answers: Answers) -> None:
        self.answers, self.places = answers, answers.places
        self.tables: dict[str, dict[str, str]] = {"variables": {}, "files": {}, "compilers": {}}
        self.lists: dict[str, list[str]] = {}

    def is_in_the_call(self, place: str) -> bool:
        """Whether the digest of the call, which has its paths, says where `place` leads."""
        return place in self.places.arguments.counting or place[1:] in FLAGS

    def add_file(self, path: Path, content: str) -> None:
        self.tables["files"][self.places.arguments.with_folder_names(path.as_posix())] = content

    def _add_files(self, question: Question) -> bool:
        place, name = where.parse_subject(question.subject)
        if place and place not in self.places.arguments.folders and not self.is_in_the_call(place):
            return False
        if question.kind == ask.LISTING and set(name) & set("*?["):
            return False
        for path in (folder / name for folder in self.places.folders(place)):
            if question.kind == ask.FILE and path.is_file():
                self.add_file(path, files.checksum(path))
            elif not ask.is_of_the_system(question):
                self.add_file(path, _ANY if path.exists() else _ABSENT)
        return True

    def add(self, question: Question, answer: str) -> bool:
        """Adds what stands for one observation, and says whether anything can."""
        kind, subject = question
        if kind in (ask.FILE, ask.SHARED_LIBRARY, ask.LISTING):
            return self._add_files(question)
        if kind in (HEADER, PACKAGE):
            self.lists.setdefault(kind, []).append(subject)
            return all(map(self.is_in_the_call, answer.split()[:-1]))
        if kind in (ask.NOT_INSTALLED, ask.IGNORED):
            name = subject.rpartition(" ")[2] if kind == ask.NOT_INSTALLED else subject
            listing = subject.replace(f" {name}", " not installed") if kind != ask.IGNORED else kind
            self.lists.setdefault(listing, []).append(name)
            return not answer
        if kind == COMPILER:
            self.tables["compilers"][subject] = answer
            return not adds_flags(answer)
        if kind == ask.VARIABLE or (subject.startswith("$") and not self.is_in_the_call(subject)):
            self.tables["variables"][subject.removeprefix("$")] = answer
            return True
        return kind in (ARCHS, ask.TREE, ask.COMMIT) or self.is_in_the_call(subject)


def conditions(
    observed: Observed, answers: Answers, build_type: str, watched: Sequence[Path]
) -> dict[str, object]:
    """The lock file's `observed`. The files `watched` stand for the call's PYTHON."""
    found = _Conditions(answers)
    unchecked = [text for text in observed if not found.add(Question.parse(text), observed[text])]
    if unchecked:
        return {"engine": f"only the engine can check its {unchecked[0].replace('|', ' ')}"}
    for path in watched:
        found.add_file(path, files.checksum(path))
    lists = {name: ";".join(items) for name, items in found.lists.items()}
    return {"build type": build_type, "exact archs": ARCHS in observed, **found.tables, **lists}
