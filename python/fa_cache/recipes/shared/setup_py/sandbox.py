"""Runs a setup.py on mock machines, and prints a line of JSON for each: what it would compile.

It is a script, for a Python with only the standard library. The setup.py can start no program,
make no connection and change no file. That guards against its habits, not against malice.
"""

from __future__ import annotations

import builtins
import io
import json
import os
import re
import sys
import tempfile
import traceback
from collections.abc import Iterator, Mapping, MutableMapping
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from types import CodeType
from typing import Any, NoReturn

_FORBIDDEN = {
    "starts a program": r"subprocess\.Popen|os\.(system|exec|fork\w*|\w*spawn|kill\w*|startfile.*)",
    "uses the network": r"socket\.(?!gethostname)\w+|urllib\.Request",
    "changes a file": r"os\.(remove|rename|rmdir|\w*link|ch(mod|own)|truncate|utime|\w+exattr)"
    r"|os\.setxattr|sqlite3\.connect",
    "loads a library": r"ctypes\.dlsym",
}
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# The standard library's modules through which a script reads variables and files.
_GO_BETWEENS = re.compile(
    r"os|(posix|nt|generic)path|collections.abc|glob|shutil|pathlib.*|__main__"
)
_ANSWERS = os.fdopen(os.dup(1), "w")


def refuse(reason: str) -> NoReturn:
    """Prints the reason as the last answer, and exits in a way that the setup.py cannot catch."""
    print(json.dumps({"refusal": reason}), file=_ANSWERS, flush=True)
    os._exit(0)


def is_asked_by_the_source(root: str) -> bool:
    """Whether the call under way is for code in `root`, and not for the standard library's own."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_filename.startswith(root):
            return True
        if not _GO_BETWEENS.fullmatch(frame.f_globals.get("__name__", "")):
            return False
    return False


class Variables(MutableMapping[str, str]):
    """An `os.environ` that notes which names are read. Reading them all is noted as `*`."""

    def __init__(self, values: Mapping[str, str], root: str) -> None:
        self.held, self._root = dict(values), root
        self.read: set[str] = set()

    def _note(self, name: str) -> None:
        if is_asked_by_the_source(self._root):
            self.read.add(name)

    def __getitem__(self, name: str) -> str:
        self._note(name)
        return self.held[name]

    def __iter__(self) -> Iterator[str]:
        self._note("*")
        return iter(self.held)

    def __setitem__(self, name: str, value: str) -> None:
        self.held[name] = value

    def __delitem__(self, name: str) -> None:
        del self.held[name]

    def __len__(self) -> int:
        return len(self.held)

    def copy(self) -> Variables:
        copy = Variables(self.held, self._root)
        copy.read = self.read
        return copy


class Draft(io.StringIO):
    """A file that the setup.py writes. It stays in memory."""

    def close(self) -> None:
        pass


class Files:
    """Notes the files that are read, listed or looked for, and keeps any from being written."""

    def __init__(self, root: str, library: str, toolkit: str) -> None:
        """Neither Python's files nor those in `library` are noted. Any in `toolkit` exists."""
        self._toolkit = toolkit
        self.read: set[str] = set()
        self.written: dict[str, Draft] = {}
        self._root, self._open, self._stat = root, io.open, os.stat
        self._pythons = (sys.base_prefix, sys.prefix, library, os.path.abspath(os.devnull))

    def _note(self, path: Any, ending: str = "") -> None:
        if not isinstance(path, int):
            name = os.path.abspath(os.fsdecode(path or "."))
            if name.startswith(self._root) or not name.startswith(self._pythons):
                self.read.add(name + ending)

    def open(self, path: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
        name = "" if isinstance(path, int) else os.path.abspath(os.fsdecode(path))
        if mode in ("w", "wt"):
            self.written[name] = Draft()
            return self.written[name]
        if mode in ("r", "rt") and name in self.written:
            return io.StringIO(self.written[name].getvalue())
        if os.path.basename(name) == "README.md" and not os.path.lexists(name):
            return io.StringIO()  # a vendored copy may lack it
        return self._open(path, mode, *arguments, **options)

    def stat(self, path: Any, **options: Any) -> os.stat_result:
        if is_asked_by_the_source(self._root):
            self._note(path)
        return self._stat(self._root if str(path).startswith(self._toolkit) else path, **options)

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & _WRITES and arguments[0] != os.devnull:
            refuse(f"it writes {arguments[0]}")
        elif event == "open" and not str(arguments[0]).endswith(".pyc"):
            self._note(arguments[0])
        elif event in ("os.listdir", "os.scandir") and is_asked_by_the_source(self._root):
            self._note(arguments[0], "/")
        for reason, events in _FORBIDDEN.items():
            if re.fullmatch(events, event):
                refuse(f"it {reason}, by {event}")

    def install(self) -> None:
        for module in (builtins, io):
            vars(module).update(open=self.open)
        vars(os).update(stat=self.stat, mkdir=lambda *_, **__: None)
        sys.addaudithook(self.audit)


class LastImporter:
    """Refuses the source's import of a missing module, which the user's Python may have."""

    def __init__(self, root: str) -> None:
        self._root = root

    def find_spec(self, name: str, path: object, *_: Any) -> None:
        callers = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(1)))
        caller = next(each for each in callers if "importlib" not in each.removeprefix(self._root))
        if caller.startswith(self._root) and not path and name not in sys.stdlib_module_names:
            refuse(f"it imports {name}")


def load(name: str, path: str) -> Any:
    """Imports a module, and nothing else of the folder that it is in."""
    spec = spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@cache
def code_of(script: str) -> CodeType:
    with open(script, "rb") as file:
        return compile(file.read(), script, "exec", dont_inherit=True)


def answer(script: str, root: str, variables: Mapping[str, str], mocks: Any) -> dict[str, object]:
    """What `script` would compile, and the variables that it read and set."""
    environment = Variables(variables, root)
    vars(os).update(environ=environment)
    os.chdir(os.path.dirname(script))
    sys.argv = [script, "bdist_wheel"]
    try:
        with mocks.installed():
            exec(code_of(script), {"__name__": "__main__", "__file__": script})
            built: dict[str, object] = mocks.build()
    except BaseException as error:
        frames = traceback.walk_tb(error.__traceback__)
        lines = [line for frame, line in frames if frame.f_code.co_filename == script]
        where = f" at line {lines[-1]}" if lines else ""
        refuse(f"it stops{where} with {type(error).__name__}: {error}")
    for name, module in list(sys.modules.items()):  # so that the next run imports them anew
        if str(getattr(module, "__file__", "")).startswith(root):
            del sys.modules[name]
    changed = environment.held.items() - variables.items()
    return built | {"variables read": sorted(environment.read), "variables set": dict(changed)}


def main() -> None:
    question = json.load(sys.stdin)
    script, root = question["script"], question["root"] + os.sep
    os.dup2(2, 1)  # what the script prints is no part of the answer
    (library,) = load("packaging", question["packaging"]).__path__
    module = load("_mocks", os.path.join(os.path.dirname(__file__), "mocks.py"))
    sys.meta_path.append(LastImporter(root))
    sys.path.insert(0, os.path.dirname(script))
    tempfile.tempdir = module.ELSEWHERE  # or finding it would write a file
    files = Files(root, library, f"{module.ELSEWHERE}/cuda")
    files.install()
    for machine, variables in question["runs"]:
        mocks = module.Mocks(question["extension"], *machine, refuse)
        found = answer(script, root, variables, mocks)
        written = {name: draft.getvalue() for name, draft in files.written.items()}
        found |= {"files read": sorted(files.read), "files written": written}
        print(json.dumps(found), file=_ANSWERS, flush=True)
        files.written.clear()
    os._exit(0)  # and wait for no thread of the script's


if __name__ == "__main__":
    main()
