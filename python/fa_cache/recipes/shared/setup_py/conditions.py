"""What a setup.py's answer depended on. Manifests keep that, so that a hit need not ask again."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from fa_cache.model import keys
from fa_cache.recipes.shared.setup_py.script import Answer, Script
from fa_cache.source.checkout import Scope
from fa_cache.source.content import HEADER_SUFFIXES, content_digest, source_files
from fa_cache.util import files, log
from fa_cache.util.redaction import is_secret, redact, slow_digest

ANYTHING = "*"  # in place of a variable's name: the answer holds for no other run
_HEADERS_IN = "/**"
_LONGEST = 3000  # characters, so that the fact fits in a manifest

# Upstream's variables that only leave features out. A build that has them all serves as well.
_LEAVES_OUT = re.compile(
    r"FLASH_?ATTENTION_DISABLE_(BACKWARD|SPLIT|PAGEDKV|APPENDKV|LOCAL|SOFTCAP|PACKGQA|FP16|FP8"
    r"|VARLEN|CLUSTER|HDIM(DIFF)?\d+|SM80|DROPOUT|ALIBI|UNEVEN_K)"
)
# Variables for what fa-cache decides itself, with the values that a setup.py sees. None is unset.
_DECIDED_BY_US: dict[str, str | None] = {
    **dict.fromkeys(("FLASH_ATTENTION_FORCE_BUILD", "FLASH_ATTENTION_OFFLINE_BUILD"), "TRUE"),
    **dict.fromkeys(("MAX_JOBS", "NVCC_THREADS"), "1"),
    "GPU_ARCHS": "gfx942",
    "OPT_DIM": None,
    **dict.fromkeys(("FLASH_ATTENTION_SKIP_CUDA_BUILD", "FLASH_ATTENTION_FORCE_CXX11_ABI")),
    **dict.fromkeys(("BUILD_TARGET", "FLASH_ATTENTION_TRITON_AMD_ENABLE", "DISTUTILS_USE_SDK")),
    **dict.fromkeys(("FLASH_ATTN_LOCAL_VERSION", "FLASH_ATTN_CUDA_ARCHS", "TORCH_CUDA_ARCH_LIST")),
    **dict.fromkeys(("PYTORCH_NVCC", "TORCH_EXTENSION_SKIP_NVCC_GEN_DEPENDENCIES", "CUDA_HOME")),
    **dict.fromkeys(("CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH", "CPATH", "CXXFLAGS")),
    **dict.fromkeys(("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")),
}


def is_the_users(name: str) -> bool:
    """Whether a setup.py sees this variable as the user has it."""
    return name not in _DECIDED_BY_US and not _LEAVES_OUT.fullmatch(name)


def secrets_among(variables: Mapping[str, str]) -> dict[str, str]:
    """The variables that are named as secrets are, or hold a URL with a password."""
    return {n: v for n, v in variables.items() if v and (is_secret(n) or redact(v) != v)}


@cache
def _warn_once(name: str) -> None:
    log.warn(f"{name} has no effect here: choose what to compile with the setting kernels")


def warn_of_ignored_variables() -> None:
    """Warns of a FLASH_ATTENTION_DISABLE_ variable, whose user expects a short compile."""
    names = (name for name, value in os.environ.items() if value == "TRUE")
    if name := min(filter(_LEAVES_OUT.fullmatch, names), default=""):
        _warn_once(name)


class Machine(NamedTuple):
    """What a setup.py can learn of the machine."""

    cuda: str
    torch: str
    archs: Sequence[int]  # as the user named them
    cpu: str = "x86_64"


USUAL_MACHINE = Machine("13.0", "2.14.0", [80])  # for whatever a request does not say


class Circumstances(NamedTuple):
    """All that a setup.py is asked under, besides the source."""

    machine: Machine = USUAL_MACHINE
    variables: Mapping[str, str] = os.environ

    @property
    def environment(self) -> dict[str, str]:
        """The variables that it sees."""
        theirs = {name: value for name, value in self.variables.items() if is_the_users(name)}
        ours = {name: value for name, value in _DECIDED_BY_US.items() if value}
        archs = self.machine.archs
        ours["FLASH_ATTN_CUDA_ARCHS"] = ";".join(map(str, archs))
        ours["TORCH_CUDA_ARCH_LIST"] = ";".join(f"{arch / 10:.1f}" for arch in archs)
        return theirs | ours


def _state_of(root: Path, name: str) -> object:
    """What is at a path. One that ends in `/` is a folder's entries, and in `/**` its headers."""
    if name.endswith(_HEADERS_IN):
        names = source_files(root / name.removesuffix(_HEADERS_IN))
        return [each for each in names if each.endswith(HEADER_SUFFIXES)]
    if (root / name).is_dir():
        entries = (each.name for each in (root / name).iterdir())
        return sorted(entries) if name.endswith("/") else "folder"
    return content_digest(root, [name])


class Conditions(NamedTuple):
    """The fact `keys.SETUP`. For upstream's own sources, all but the first field are empty."""

    revision: str = ""  # that it was asked of. An older fa-cache may copy facts to another
    variables: Sequence[str] = ()  # that it read
    files: Sequence[str] = ()  # that it read, and for which a checkout's commit does not answer
    machine: bool = False  # whether another CUDA, PyTorch or GPU gave another answer
    state: str = ""  # a digest of how those were; empty if that is only that no variable was set
    nvcc: str = ""  # digests of the flags, if they are not upstream's
    cxx: str = ""

    @classmethod
    def of(cls, answer: Answer, script: Script, scope: Scope) -> Conditions:
        """Those of `answer`, with no `revision` or `state` yet."""
        flags, usual = answer.flags, script.flags
        nvcc = [flags.nvcc, flags.search_path]
        if any(not name.endswith(".cu") for name in set(answer.files) - set(script.api_files)):
            nvcc += [flags.cxx] if flags.cxx else []  # a kernel piece may have such a file
        is_usual = nvcc == [usual.nvcc, usual.search_path]
        # A new header in a folder of the search path may hide the one that was compiled.
        searched = [folder + _HEADERS_IN for folder in flags.folders]
        found = cls(
            variables=list(answer.variables_read),
            files=[name for name in (*answer.files_read, *searched) if not scope.covers(name)],
            machine=answer.depends_on_machine,
            nvcc="" if is_usual else files.digest(nvcc, 12),
            cxx="" if flags.cxx == usual.cxx else files.digest(flags.cxx, 12),
        )
        is_short = len(found.text) < _LONGEST and found.text.isprintable()
        return found if is_short else found._replace(variables=[ANYTHING], files=[])

    @classmethod
    def parse(cls, text: str) -> Conditions | None:
        """None if `text`, which may come from a store, is not what `text` gives."""
        try:
            found = cls(**json.loads(text))
            words = [*found.variables, *found.files, found.revision, found.nvcc, found.cxx]
        except (ValueError, TypeError, RecursionError):
            return None
        are_texts = all(isinstance(word, str) and word.isprintable() for word in words)
        return found if are_texts else None

    @property
    def text(self) -> str:
        return json.dumps({name: value for name, value in self._asdict().items() if value})

    def key(self, *, has_host_code: bool) -> dict[str, str]:
        """The fields that the flags add to a piece's key."""
        fields = {keys.SETUP_NVCC: self.nvcc, keys.SETUP_CXX: self.cxx if has_host_code else ""}
        return {name: digest for name, digest in fields.items() if digest}

    @property
    def are_none(self) -> bool:
        return not (self.variables or self.files or self.machine)

    def values_in(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Those of `variables` that were read, but for secrets."""
        read = {name: variables[name] for name in self.variables if name in variables}
        secrets = secrets_among(read)
        return {name: value for name, value in read.items() if name not in secrets}

    def restored(self, kept: Circumstances) -> Circumstances:
        """`kept`, with this process's secrets, and its variables that were not read."""
        others = {name: value for name, value in os.environ.items() if name not in self.variables}
        return kept._replace(variables={**others, **secrets_among(os.environ), **kept.variables})

    def state_under(self, circumstances: Circumstances, root: Callable[[], Path]) -> str:
        """The `state` here. `root` gives the repository, and is called only if `files` has any."""
        given = circumstances.variables
        values = {name: self.values_in(given).get(name) for name in self.variables if name in given}
        others = [_state_of(root(), name) for name in self.files]
        others += [circumstances.machine] * self.machine
        if values or self.files:
            return slow_digest(json.dumps([values, others]), "setup.py")
        return files.digest(others) if others else ""

    def hold(self, circumstances: Circumstances, root: Callable[[], Path]) -> bool:
        """Whether the setup.py would give the same answer here."""
        is_known = ANYTHING not in self.variables
        return is_known and self.state == self.state_under(circumstances, root)
