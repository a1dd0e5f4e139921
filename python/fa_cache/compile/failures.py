"""Turns the output of a failed build into an error that quotes it, and says what to do."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path

from fa_cache.target.budget import Budget
from fa_cache.util import wording
from fa_cache.util.errors import CompileError, FaCacheError

_FAILED_STEP = re.compile(r"FAILED: (?:\[code=\d+\] )?(\w+)/")
_NEXT_STEP = re.compile(r"\[\d+/\d+\] ")
# A compiler's own verdict, and not the word in a flag or in a line of source that it quotes.
_ERROR = re.compile(r"(?i)^(?!\s)(?:.*[\s:])?(?:error|fatal)(?: #?[\w-]+)?\s*:|^CMake Error")
# How the shell, Ninja, GCC, Clang, nvcc and their children say it, each in a line of its own.
_OUT_OF_MEMORY = re.compile(
    r"^(\S+: )*(line \d+: +\d+ )?Killed\b|^FAILED: \[code=137\]"
    r"|^\S+: (fatal error|internal compiler error): Killed|^\S+: error: unable to execute.*: Killed"
    r"|^nvcc error +: .* (died due to signal 9|died with status 0x89)"
    r"|^\S+: out of memory allocating|^(\S+: )?(virtual )?memory exhausted"
    r"|^LLVM ERROR: out of memory"
    r"|^(?!\s).*(?i:catastrophic error): out of memory|^ptxas fatal +: Memory allocation failure"
    r"|^terminate called after throwing an instance of 'std::bad_alloc'"
)
_UNSUPPORTED_HOST = re.compile(r"unsupported (GNU|clang|Microsoft Visual Studio) version!.*")
_NO_CXX = re.compile(r"No CMAKE_CXX_COMPILER could be found|^\s*gcc: No such file or directory")
_LINES, _WIDTH = 30, 1000  # of what is quoted


def _from_the_failure(printed: Sequence[str]) -> Sequence[str]:
    starts = (i for i, line in enumerate(printed) if line.startswith(("FAILED:", "CMake Error")))
    return printed[next(starts, -_LINES) :]


def _excerpt(lines: Sequence[str]) -> str:
    """The failed step's first error, which CUTLASS's warnings can bury, or else its last lines."""
    if lines and lines[0].startswith("FAILED:"):
        lines = [*takewhile(lambda line: not _NEXT_STEP.match(line), lines)]
    first = next((i for i, line in enumerate(lines) if _ERROR.search(line)), None)
    shown = lines[-_LINES:] if first is None else lines[max(0, first - 2) :][:_LINES]
    if first is not None and lines[first].startswith("CMake Error"):
        # It quotes a failed test of the compiler, with the compiler's own error far down.
        later = [line for line in lines[first + _LINES - 2 :] if _ERROR.search(line.strip())]
        shown = [*shown, *later[:3]]
    return "".join(f"\n    {line[:_WIDTH]}" for line in shown)


def failure(
    doing: str,
    printed: Sequence[str],
    status: int,
    *,
    budget: Budget,
    log_file: Path,
    labels: Mapping[str, str],
) -> FaCacheError:
    """The error for a step that `printed` this. `labels` names the piece of each subfolder."""
    lines = _from_the_failure(printed)
    cause, whole = f"{doing} failed:{_excerpt(lines)}", f"the whole output is in {log_file}"
    if status == -9 or any(map(_OUT_OF_MEMORY.search, lines)):
        return FaCacheError(
            f"{cause}\n  the compiler was killed, most likely for lack of memory: {budget.jobs} at "
            f"once want {wording.size(budget.jobs * budget.per_compile)}, and "
            f"{wording.size(budget.memory)} was free",
            f"run again with MAX_JOBS={max(1, budget.jobs // 2)} or with more memory; {whole}",
        )
    if unsupported := _UNSUPPORTED_HOST.search("\n".join(lines)):
        return FaCacheError(
            f"nvcc does not support this host compiler: {unsupported[0]}",
            f"name an older one with CUDAHOSTCXX, or use a newer CUDA toolkit; {whole}",
        )
    if any(map(_NO_CXX.search, lines)):
        return FaCacheError(
            "compiling needs a C++ compiler, and none was found",
            "install g++, or with no root, run `conda install -c conda-forge gxx`; or name a store "
            "that has the pieces",
        )
    step = _FAILED_STEP.match(lines[0]) if lines else None
    return CompileError(cause, whole, labels.get(step[1], "") if step else "")
