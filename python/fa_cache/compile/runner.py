"""Runs a project's build, and reports its progress and its failures."""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cached_property, partial
from pathlib import Path
from typing import TextIO

from fa_cache.compile import components, leftovers
from fa_cache.compile.failures import failure
from fa_cache.compile.heartbeat import heartbeat
from fa_cache.model.request import Project, Step
from fa_cache.target.budget import Budget
from fa_cache.target.compilers import describe_compiler
from fa_cache.target.environment import COMPILERS, compile_environment
from fa_cache.target.version import Version
from fa_cache.util import files, log
from fa_cache.util.programs import build_tool, running
from fa_cache.util.redaction import redact

_STEP = re.compile(
    r"\[(\d+)/(\d+)\] (?:(?:Building \w+ object|.* -o) (?:.*/)?(.+?)\.o(?:bj)?(?: |$))?"
)
_STAGED = re.compile(r"staged piece (\S+)")
CONFIGURED = "fa-cache-configured"
# Ninja may run this many steps beside the compiles, so that a piece is linked the moment it can be.
_LINK_JOBS = 2
_JOB_VARIABLES = ("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL")  # which a command's own Ninja is run by


def enabled_languages(folder: Path) -> list[str]:
    """The languages of the project that is configured in `folder`, with nvcc's host compiler."""
    paths = folder.glob("CMakeFiles/*/CMake*Compiler.cmake")
    found = sorted({path.stem.removeprefix("CMake").removesuffix("Compiler") for path in paths})
    return [*found, "CUDA_HOST"] if "CUDA" in found else found


def _staged_in(lines: Iterator[str], waiting: list[str]) -> Iterator[str]:
    """Shows Ninja's progress, and takes each label out of `waiting` as its piece is staged."""
    with log.progress("compiling") as show:
        for line in lines:
            if step := _STEP.match(line):
                show(int(step[1]), int(step[2]))
            elif (staged := _STAGED.fullmatch(line)) and staged[1] in waiting:
                waiting.remove(staged[1])
                yield staged[1]


class Build:
    """A build folder. Running it again after a kill compiles only what is left."""

    def __init__(self, project: Project, folder: Path, budget: Budget) -> None:
        self.project, self.folder, self.budget = project, folder, budget
        self.log_file = folder.with_suffix(".log")
        self._env = compile_environment(project.toolchain.pinned, budget.threads)
        self._env |= {"NINJA_STATUS": "[%f/%t] ", leftovers.MARK: str(folder)}
        self._env |= dict.fromkeys(("PWD", "OLDPWD"), str(folder))  # at which a shell looks
        if project.command:
            self._env |= dict.fromkeys(_JOB_VARIABLES, str(budget.jobs))
            self._env |= {"NVCC_THREADS": str(budget.threads)}

    @cached_property
    def _cmake(self) -> str:
        return self.project.toolchain.variables.get("CMAKE_COMMAND") or build_tool("cmake")

    def stage(self, label: str) -> Path:
        """The folder of a finished piece."""
        return self.folder / "stage" / label

    def _lines(self, command: Sequence[str], output: TextIO, doing: str) -> Iterator[str]:
        """Runs `command`, and yields what it prints, which also goes to `output`."""
        printed = []
        with (
            running(command, self._env, cwd=self.folder) as process,
            heartbeat(process.pid, doing) as heard,
        ):
            for data in process.stdout or ():
                line = self.project.observer.sift(data.decode(errors="replace").rstrip())
                if line is None:
                    continue
                printed.append(line)
                print(redact(line), file=output, flush=True)
                if (step := _STEP.match(line)) and step[3]:
                    log.step(f"[{int(step[1]) / int(step[2]):4.0%}] {step[3]}")
                    heard()
                yield line
        if process.returncode != 0:
            raise failure(
                doing,
                list(map(self._in_users_terms, printed)),
                process.returncode,
                budget=self.budget,
                log_file=self.log_file,
                labels=self.project.labels,
            )

    def _observed(self, step: Step, command: Sequence[str], output: TextIO) -> Generator[str]:
        start = partial(self._lines, output=output, doing=step)
        yield from self.project.observer.run(step, command, start)

    def _in_users_terms(self, line: str) -> str:
        """`line` with the files that a user would edit in place of their copies."""
        for copy, original in self.project.copies.items():
            line = line.replace(f"{copy.as_posix()}/", f"{original.as_posix().rstrip('/')}/")
        return line

    def _configure(self, output: TextIO, prefix: Path) -> None:
        marker = self.folder / CONFIGURED
        chosen = self.project.toolchain.arguments()
        chosen += [
            each for each in self.project.arguments if re.search("_(COMPILER|SYSTEM_NAME)=", each)
        ]
        toolkit = {vendor: str(version) for vendor, version in self.project.toolkit.items()}
        tools = files.digest([chosen, toolkit, dict(self.project.toolchain.pinned)])
        # CMake cannot change compilers in place, and keeps the wrong guesses of a failed run.
        if not marker.is_file() or marker.read_text() != tools:
            files.remove(self.folder)
        self.folder.mkdir(exist_ok=True)
        if self.project.components:
            components.ask_for_model(self.folder)
        pools = [
            f"-DCMAKE_JOB_POOLS=fa_cache_compile={self.budget.jobs}",
            "-DCMAKE_JOB_POOL_COMPILE=fa_cache_compile",
        ]
        command = [
            self._cmake,
            *("-S", str(self.project.source_dir), "-B", str(self.folder), "-G", "Ninja"),
            "--no-warn-unused-cli",
            f"-DCMAKE_MAKE_PROGRAM={build_tool('ninja')}",
            *(pools if self.project.labels else ()),  # any other project may have pools of its own
            *self.project.toolchain.arguments(),
            *self.project.arguments,
            f"-DCMAKE_INSTALL_PREFIX={prefix.as_posix()}",
        ]
        for _ in self._observed("configuring", command, output):
            pass
        marker.write_text(tools)

    def run(
        self, labels: Sequence[str], meanwhile: Callable[[], object] = lambda: None
    ) -> Iterator[str]:
        """Configures and builds, and yields each label as soon as its piece is staged.

        `meanwhile` is called once Ninja has started, and what that prints waits in its pipe.
        """
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        waiting = list(labels)
        with self.log_file.open("w", encoding="utf-8") as output:
            if command := self.project.command:
                self.folder.mkdir(exist_ok=True)
                with closing(self._observed("compiling", command, output)) as lines:
                    yield from _staged_in(lines, waiting)
                yield from waiting
                return
            self._configure(output, self.stage(labels[0]))
            # Without pools of our own making, a project's custom compile commands would run free.
            jobs = self.budget.jobs + (_LINK_JOBS if len(labels) > 1 else 0)
            ninja = [build_tool("ninja"), "-C", str(self.folder), f"-j{jobs}"]
            ninja += components.targets_of(self.project.components, self.folder)
            with closing(self._observed("compiling", ninja, output)) as lines:
                next(lines, None)  # which names the folder
                meanwhile()
                yield from _staged_in(lines, waiting)
            for label in waiting:
                self._install(label, output)
                yield label

    def _install(self, label: str, output: TextIO) -> None:
        files.remove(self.stage(label))
        self.stage(label).mkdir(parents=True)
        for options in [["--component", name] for name in self.project.components] or [[]]:
            command = [self._cmake, "--install", str(self.folder), *options]
            for _ in self._observed("installing", command, output):
                pass

    @cached_property
    def is_for_this_cpu_only(self) -> bool:
        """Whether it was compiled with -march=native, which nothing in a binary would show."""
        if self.project.command:  # whose observer sees that
            return False
        toolchain = self.project.toolchain
        languages = filter(COMPILERS.__contains__, enabled_languages(self.folder))
        compilers = filter(None, (describe_compiler(each, toolchain) for each in languages))
        flags = [*toolchain.flags().values(), *(flag for each in compilers for flag in each.flags)]
        rules = (self.folder / "build.ninja").read_text(errors="replace")
        return bool(re.search(r"-m(arch|cpu)=native", " ".join([rules, *flags])))

    def toolkit(self) -> Mapping[str, Version]:
        """The toolkit that CMake really used: a toolchain file may have chosen it."""
        # CMake's File API has only the compiler's version, which for Clang is not the toolkit's.
        for path in self.folder.glob("CMakeFiles/*/CMakeCUDACompiler.cmake"):
            text = path.read_text(errors="replace")
            if match := re.search(r'CMAKE_CUDA_COMPILER_TOOLKIT_VERSION "(\d+\.\d+)', text):
                return {"cuda": Version.parse(match[1])}
        return self.project.toolkit
