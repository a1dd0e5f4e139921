"""Runs a source's setup.py in the sandbox, and makes an `Answer` of what it would do."""

from __future__ import annotations

import json
import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from functools import cache, partial
from importlib.util import find_spec
from itertools import cycle, dropwhile, product
from pathlib import Path
from typing import Any

from fa_cache.recipes.shared.setup_py import mocks
from fa_cache.recipes.shared.setup_py.conditions import (
    ANYTHING,
    Circumstances,
    Machine,
    is_the_users,
    secrets_among,
)
from fa_cache.recipes.shared.setup_py.flags import SOURCE, Flags, effective, options_in
from fa_cache.recipes.shared.setup_py.script import CONFIG_FILES, Answer, Script
from fa_cache.source.content import CODE_SUFFIXES
from fa_cache.util import log
from fa_cache.util.errors import FaCacheError
from fa_cache.util.programs import run

_CUDAS = "12.3 12.4 12.5 12.6 12.8 12.9 13.0 13.1 13.2 13.3 11.8 12.0 12.1 12.2".split()  # noqa: SIM905
_ARCHS = [80, 86, 87, 89, 90, 100, 101, 103, 110, 120, 121]
# If these get the same answer as this machine, any other is taken to. Between them they have each
# CUDA, PyTorch and arch.
_OTHER_MACHINES = [
    Machine("99.0", "99.0.0", _ARCHS),
    *(
        Machine(cuda, f"2.{minor}.0", [arch])
        for minor, cuda, arch in zip(range(1, 18), cycle(_CUDAS), cycle(_ARCHS))
    ),
]
# With any other CUDA, FlashAttention-3's setup.py may insist on downloading a compiler.
_NEEDS_NO_DOWNLOAD = "12.8"
# What the binding's recipes choose for themselves.
_OURS = re.compile(
    r"-O[23]|-std=c\+\+(17|20)|-D(Py_LIMITED_API|TORCH_TARGET_VERSION|TORCH_STABLE_ONLY)\b.*"
)
_SEARCHED = re.compile(r"(?:-I=?|-isystem=?|--include-path=)(.+)")
# Flags that cannot be followed, each with the reason.
_REFUSED = {
    rf"^[^-]|[][;\x00-\x1f]|{mocks.ELSEWHERE}": "cannot be passed on",
    mocks.REVISION: "names the commit, so that no other commit could share its kernels",
    r"^(-optf|--options-file|-specs|--specs)|[=,]@": "names a file of more flags",
}
# A section of setup.cfg or pyproject.toml that gives flags.
_CONFIGURES_FLAGS = re.compile(
    r"(?m)^\[(tool\.distutils\.)?build_ext\][^[]*^(define|undef|include.dirs)"
)
_SECONDS = 60
_SHORTEST_SECRET = 6  # that can be told from other text


@cache
def _name_in(root: Path, script: str, path: str) -> str:
    """A path that `script` gave, from the repository `root`. One far outside it stays whole."""
    whole = Path(os.path.normpath((root / script).parent / path))
    if whole.drive != root.drive:
        return whole.as_posix()
    name = Path(os.path.relpath(whole, root)).as_posix()
    return whole.as_posix() if name.startswith("../../") else name


class _Reader:
    """Reads what the sandbox printed. It raises ValueError, with the reason, to refuse that."""

    def __init__(self, root: Path, script: Script, printed: Mapping[str, Any]) -> None:
        self._root, self._script, self._printed = root, script, printed
        self._name = partial(_name_in, root, script.path)

    def _folder(self, path: str) -> str:
        name = self._name(path)
        return name if Path(name).is_absolute() else f"{SOURCE}/{name}".removesuffix("/.")

    def _added(self, *variables: str) -> list[str]:
        """The flags that the setup.py puts in these variables."""
        return shlex.split(" ".join(self._printed["variables set"].get(v, "") for v in variables))

    def _options(self, *, of_nvcc: bool) -> list[str]:
        """The options of one compiler. Each of its files must get the same."""
        before = self._added("NVCC_PREPEND_FLAGS" if of_nvcc else "CXXFLAGS")
        command = self._added("PYTORCH_NVCC" if of_nvcc else "CXX")
        before = [*dropwhile(lambda word: word[:1] != "-", command), *before]
        after = self._added("NVCC_APPEND_FLAGS") if of_nvcc else []
        given = {
            tuple(words)
            for name, words in self._printed["files"].items()
            if name.endswith(".cu") == of_nvcc
        }
        found = {effective(options_in([*before, *each, *after])) for each in given}
        if len(found) > 1:
            raise ValueError("it gives its files different flags")
        return list(*found)

    def _portable(self, options: Sequence[str]) -> tuple[str, ...]:
        """`options` with no search path, and with no path of this machine's to the source."""
        root = self._root
        kept = [o.replace(str(root), SOURCE).replace(root.as_posix(), SOURCE) for o in options]
        kept = [each for each in kept if not _SEARCHED.fullmatch(each)]
        for flag, (pattern, reason) in product(kept, _REFUSED.items()):
            if re.search(pattern, flag):
                raise ValueError(f"its flag {flag!r} {reason}")
        return tuple(kept)

    def _flags(self) -> Flags:
        nvcc, cxx = self._options(of_nvcc=True), self._options(of_nvcc=False)
        nvcc += [] if any(each.startswith("-std=") for each in nvcc) else ["-std=c++17"]
        paths = [*self._printed["search path"]]
        system_last = sorted([*nvcc, *cxx], key=lambda each: each.startswith("-isystem"))
        paths += [found[1] for found in map(_SEARCHED.fullmatch, system_last) if found]
        for variable in ("CPATH", "CPLUS_INCLUDE_PATH"):
            paths += self._printed["variables set"].get(variable, "").split(os.pathsep)
        folders = [self._folder(each) for each in paths if each and mocks.ELSEWHERE not in each]
        own = self._portable([each for each in nvcc if not re.fullmatch(self._script.ours, each)])
        usual = self._script.flags.nvcc
        return Flags(
            usual if set(own) == set(usual) else own,
            self._portable([each for each in cxx if not _OURS.fullmatch(each)]),
            tuple(dict.fromkeys(folders)),
        )

    def _written(self) -> dict[str, str]:
        """What the setup.py would write. Code must be there already, since that is compiled."""
        written = {self._name(path): text for path, text in self._printed["files written"].items()}
        for name, text in written.items():
            path = self._root / name
            is_there = path.is_file() and path.read_text(errors="replace") == text
            if name.endswith(CODE_SUFFIXES) and not is_there:
                raise ValueError(f"it writes {name}, which is not there yet with that text")
        return written

    def _files_read(self) -> list[str]:
        paths = [*self._printed["files read"]]
        paths += [each for each in self._printed["files written"] if each.endswith(CODE_SUFFIXES)]
        names = {self._name(each) + "/" * each.endswith("/") for each in paths}
        names -= {".", ".git", "build", "build/"}  # upstream asks after these, to no effect here
        return sorted(name for name in names if mocks.ELSEWHERE not in name)

    def answer(self) -> Answer:
        printed = self._printed
        words = " ".join(word for each in printed["files"].values() for word in each)
        stable = re.search(r"TORCH_TARGET_VERSION=0x([0-9a-fA-F]{2})([0-9a-fA-F]{2})", words)
        return Answer(
            files=tuple(dict.fromkeys(map(self._name, printed["files"]))),
            flags=self._flags(),
            modules=tuple(printed["modules"]),
            written=self._written(),
            stable_torch=f"{int(stable[1], 16)}.{int(stable[2], 16)}" if stable else "",
            arch_features=tuple(sorted(set(re.findall(r"=(?:compute|sm)_(\d+[af])\b", words)))),
            variables_read=tuple(filter(is_the_users, printed["variables read"])),
            files_read=tuple(self._files_read()),
            depends_on_machine=printed["asked of hardware"],
        )


def _run(root: Path, script: Script, asked: Sequence[Circumstances]) -> list[dict[str, Any]]:
    """What the sandbox prints for each of `asked`, up to the first refusal."""
    machines = (
        [cuda, script.hip, torch, max(archs), cpu] for (cuda, torch, archs, cpu), _ in asked
    )
    question = {
        "root": str(root),
        "script": str(root / script.path),
        "extension": script.extension,
        "runs": list(zip(machines, (each.environment for each in asked), strict=True)),
        "packaging": getattr(find_spec("packaging"), "origin", ""),
    }
    command = [sys.executable, "-ISB", "-Xutf8", str(Path(__file__).with_name("sandbox.py"))]
    try:
        done = run(command, stdin=json.dumps(question).encode(), seconds=_SECONDS)
    except FaCacheError as error:
        raise ValueError(error.cause) from None
    printed = [json.loads(line) for line in done.stdout.splitlines()]
    return printed or [{"refusal": f"it ends Python, with the status {done.status}"}]


def _printed(root: Path, script: Script, circumstances: Circumstances) -> list[dict[str, Any]]:
    """What the sandbox prints for this machine, and then for the others that it does not refuse."""
    machines, answers = [circumstances.machine, *_OTHER_MACHINES], []
    while machines:
        *printed, last = _run(root, script, [circumstances._replace(machine=m) for m in machines])
        answers += printed
        current, *machines = machines[len(printed) :]
        if "third_party/nvidia" in last.get("refusal", "") and current.cuda != _NEEDS_NO_DOWNLOAD:
            machines = [each._replace(cuda=_NEEDS_NO_DOWNLOAD) for each in (current, *machines)]
        elif "refusal" not in last:
            answers.append(last)
        elif not answers:
            raise ValueError(last["refusal"])
    return answers


def _with_no_secret(answer: Answer, variables: Mapping[str, str]) -> Answer:
    """`answer`, marked as holding for no other run if a secret's value may have decided it."""
    names = variables if ANYTHING in answer.variables_read else answer.variables_read
    secrets = secrets_among({name: variables[name] for name in names if name in variables})
    for name, value in secrets.items():
        if len(value) >= _SHORTEST_SECRET and value in repr((answer.flags, answer.written)):
            raise ValueError(f"it would compile in {name}, which is taken for a secret")
    if ANYTHING in answer.variables_read:  # then the other names are just this user's variables
        return answer._replace(variables_read=(ANYTHING,))
    return answer._replace(variables_read=(ANYTHING, *names)) if secrets else answer


def _merged(answer: Answer, others: Sequence[Answer], script: Script) -> Answer:
    """This machine's `answer`, with what those for `others` add to it."""
    every = [answer, *others]
    outcomes = {(frozenset(each.files).difference(script.api_files), each.flags) for each in every}
    api_files = {name for each in others for name in each.files if name in script.api_files}
    return answer._replace(
        files=tuple(sorted(api_files.union(answer.files))),
        stable_torch=max(each.stable_torch for each in every),
        variables_read=tuple(sorted({name for each in every for name in each.variables_read})),
        files_read=tuple(sorted({name for each in every for name in each.files_read})),
        depends_on_machine=answer.depends_on_machine or len(outcomes) > 1,
    )


def ask(root: Path, script: Script, circumstances: Circumstances) -> Answer:
    """What the setup.py of the repository `root` would compile. It raises UsageError if unknown."""
    root = root.resolve()
    if not (root / script.path).is_file():
        raise script.refusal(root, "there is no such file", "put the source's own setup.py back")
    for path in map((root / script.path).with_name, CONFIG_FILES):
        if path.is_file() and _CONFIGURES_FLAGS.search(path.read_text(errors="replace")):
            reason = f"{path.name} gives build_ext flags"
            raise script.refusal(root, reason, "move them to setup.py")
    try:
        printed = _printed(root, script, circumstances)
        answer, *others = (_Reader(root, script, each).answer() for each in printed)
        answer = _with_no_secret(_merged(answer, others, script), circumstances.variables)
    except ValueError as error:
        reason = str(error)
        for name, value in secrets_among(circumstances.variables).items():
            reason = reason.replace(value, f"${name}") if len(value) >= _SHORTEST_SECRET else reason
        raise script.refusal(root, reason) from None
    if script.api_files and set(script.api_files).isdisjoint(answer.files):
        raise script.refusal(root, f"it does not compile {script.api_files[0]}")
    if names := printed[0]["other extensions"]:
        log.warn(f"{script.path} also builds {', '.join(names)}, which fa-cache does not")
    return answer
