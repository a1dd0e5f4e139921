"""Turns a build's activity into the questions that its manifest will ask."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fa_cache.model.observations import Question
from fa_cache.recipes.watched import environment, tools
from fa_cache.recipes.watched import places as where
from fa_cache.recipes.watched import questions as ask
from fa_cache.recipes.watched.hardware import HARDWARE
from fa_cache.recipes.watched.offers import HEADER, PACKAGE, package_name
from fa_cache.recipes.watched.outside import Outside
from fa_cache.recipes.watched.questions import Answers
from fa_cache.recipes.watched.source_files import ENTRIES, EXISTS, FILE, HEADERS, TOP_ENTRIES
from fa_cache.source import private_git
from fa_cache.source.checkout import HARMLESS
from fa_cache.target.environment import CLEARED, COMPILERS, OPTIONS, PINNED
from fa_cache.target.system_files import is_gpu_runtime
from fa_cache.util.errors import FaCacheError
from fa_cache.watching import programs

# Any other language's compiler and flags are named by these, or else as ASM and ASMFLAGS are.
_LANGUAGE_VARIABLES = {"Fortran": ("FC", "FFLAGS"), "Swift": ("SWIFTC",)}


@dataclass(frozen=True)
class Asking:
    outside: Outside
    answers: Answers
    modules: Iterable[str]  # of Python, that the scripts import
    has_inputs: bool  # the call vouches that nothing else of its repository matters

    def _about_variables(self, exact_places: set[str]) -> Iterator[Question]:
        toolchain, names = self.answers.places.toolchain, set(self.outside.activity.variables)
        for language in set(self.outside.languages) - COMPILERS.keys():
            names.update(_LANGUAGE_VARIABLES.get(language, (language, f"{language}FLAGS")))
        names = names - {*PINNED, *CLEARED, *toolchain.pinned} | set(OPTIONS)
        used = {place[1:] for place in self.outside.used_places if place.startswith("$")}
        exact = {place[1:] for place in exact_places if place.startswith("$")}
        return environment.questions(names, toolchain.environment, used - set(OPTIONS), exact)

    def _about_searches(self) -> Iterator[Question]:
        found = self.outside.activity
        sought = [(HEADER, name, is_optional) for name, is_optional in found.headers.items()]
        sought += [
            (PACKAGE, package_name(name), is_optional)
            for name, is_optional in found.packages.items()
            if not is_gpu_runtime(f"lib{package_name(name)}.a")
        ]
        is_for_this_system = self.answers.host.libraries is not None
        for kind, name, is_optional in (each for each in sought if each[1]):
            yield Question(kind, name)
            absent = Question(ask.NOT_INSTALLED, f"{kind} {name}")
            if is_optional and is_for_this_system and not self.answers.answer(absent):
                yield absent
        for name, was_run in found.programs.items():
            if programs.role_by_name(name) == programs.PROGRAM:
                yield Question(ask.PROGRAM if was_run else ask.ON_PATH, name)
        yield from (Question(ask.MODULE, name) for name in self.modules)

    def _about_tools(self) -> Iterator[Question]:
        found, languages = self.outside.activity, self.outside.languages
        for asked in found.versions:
            tool = (subject := tools.as_subject(asked)).partition(" ")[0]
            is_keyed = tool.upper().startswith("PYTHON") and self.answers.keyed_folders
            is_unused = asked == subject and tool in COMPILERS and tool not in {*languages, "CUDA"}
            is_known = tool.isupper() or programs.role_by_name(tool) != programs.PROGRAM
            if is_known and not is_keyed and not is_unused:
                yield Question(ask.VERSION, subject)
        yield from (Question(HARDWARE, each) for each in found.hardware)
        if found.updates_submodules:
            yield Question(ask.OFF_THEIR_PINS)
        for fact, folder in found.git:
            is_in_mirror = found.around.is_in_mirror(folder)
            if not (self.has_inputs if is_in_mirror else found.around.is_own(folder)):
                top = private_git.repository_of(folder) or folder
                for subject in self.outside.subjects_for(top if is_in_mirror else folder):
                    yield Question(ask.GIT, f"{fact} {subject}")

    def _about_ignored_files(self) -> Iterator[Question]:
        """What to ask of any checkout, since those of one commit may differ in such files."""
        source = self.answers.source_files
        root, by_scripts = self.outside.workspace.root, self.outside.activity.looked_for
        for kind, name in self.outside.in_source:
            if kind == ENTRIES:
                yield Question(ask.IGNORED_IN, name)
            elif kind == TOP_ENTRIES:
                yield Question(ask.IGNORED_BINARIES, name)
            elif kind == FILE and name in source.ignored:
                yield Question(ask.IGNORED, name)
            elif kind in (EXISTS, ask.LISTING) and name != "." and ".git" not in name.split("/"):
                is_a_folder = not Path(name).suffix and (
                    kind != EXISTS or root / name in by_scripts
                )
                may_be = HARMLESS.search(name) or name.endswith("*") or is_a_folder
                if may_be and not source.answer(EXISTS, name):
                    yield Question(ask.IGNORED, name.replace("**/", "*"))
        yield Question(ask.LINE_ENDINGS, self.answers.top_file)

    def _about_filtered_files(self) -> Iterator[Question]:
        space, found = self.outside.workspace, self.outside.activity
        if not self.answers.places.source.revision:
            return
        with suppress(FaCacheError):
            for path in filter(Path.is_file, private_git.filtered_files(space.root)):
                name = path.relative_to(space.root).as_posix()
                if found.why_unwatched or (FILE, name) in self.outside.in_source:
                    yield Question(FILE, where.subject(where.SOURCE, name))

    def _used_submodules(self) -> Iterator[tuple[str, bool]]:
        """Each submodule in which the build may have looked, and whether it had its files."""
        for name, had_files in self.outside.workspace.has_submodules().items():
            inside = (f"{each}/".startswith(f"{name}/") for _, each in self.outside.in_source)
            if self.outside.activity.why_unwatched or any(inside):
                yield name, had_files

    def about_submodules(self) -> dict[str, str]:
        """Whether the build had each submodule that another checkout or run may not get."""
        return {
            str(Question(ask.SUBMODULE, name)): ask.PRESENT if had_files else ""
            for name, had_files in self._used_submodules()
            if not (had_files and self.outside.workspace.choice.wants(name))
        }

    def unfetched_submodules(self) -> Iterator[str]:
        """A reason not to cache the build for each submodule that the next may be able to fetch."""
        absent = (name for name, had_files in self._used_submodules() if not had_files)
        for name in filter(self.outside.workspace.choice.wants, absent):
            yield (
                f"it was built without the submodule {name}; "
                "make that available and configure again, or rule it out with GIT_SUBMODULES"
            )

    def questions(self, exact_places: set[str]) -> set[Question]:
        """All but those about the source's own files. The paths in `exact_places` count."""
        return {
            *self.outside.questions,
            *(Question(ask.TEXT, place) for place in exact_places if not place.startswith("$")),
            *self._about_variables(exact_places),
            *self._about_searches(),
            *self._about_tools(),
            *self._about_ignored_files(),
            *self._about_filtered_files(),
        }

    @property
    def uses_torch(self) -> bool:
        """Whether the build may have read a file of the PyTorch that its call names."""
        found = self.outside.activity
        theirs = (path for path in found.read | found.linked if "torch" in path.parts)
        return bool(found.why_unwatched) or any(map(found.around.is_pythons, theirs))

    def source_rows(self) -> Iterator[tuple[str, str]]:
        """What the build used of its source's own files."""
        for kind, name in self.outside.in_source:
            if kind != ask.LISTING:  # a pattern, whose calls are here too
                yield (ENTRIES if kind == ask.GLOBBED else kind), name
        if self.outside.activity.has_unseen_compiles:
            yield HEADERS, "."
