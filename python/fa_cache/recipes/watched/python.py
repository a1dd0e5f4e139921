"""The Python that a project is built for."""

from __future__ import annotations

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from fa_cache.pytorch.interpreter import PYTHON, Interpreter, describe_python
from fa_cache.util.errors import FaCacheError
from fa_cache.util.programs import output_or_none

_TORCH_ROCM = "torch's ROCm"  # a stored name: see model/keys.py
_PRINT_FOLDERS = (
    "import json, sys, sysconfig; print(json.dumps([sysconfig.get_path('include'), *sys.path]))"
)


@dataclass(frozen=True)
class ProjectPython:
    executable: str = ""
    is_keyword: bool = False  # PYTHON names it, and not one of CMAKE_ARGS
    key: Mapping[str, str] = field(default_factory=dict)
    keyed_folders: tuple[Path, ...] = ()  # the key answers for what is in these
    watched: tuple[Path, ...] = ()  # these change when its PyTorch does


def with_pytorch(interpreter: Interpreter) -> ProjectPython:
    rocm = {_TORCH_ROCM: ".".join(interpreter.hip.split(".")[:2])} if interpreter.hip else {}
    torch = Path(interpreter.torch_dir)
    folders, watched = (Path(interpreter.python_include), torch), tuple(torch.glob("version.py"))
    return ProjectPython(interpreter.executable, False, interpreter.key | rocm, folders, watched)


def project_python(python: str, *, is_keyword: bool) -> ProjectPython:
    """What an interpreter adds to a key: its ABI, and its PyTorch if it has one."""
    try:
        executable, found = describe_python(python)
    except FaCacheError:
        if is_keyword:
            raise
        return ProjectPython()  # then it is an argument like any other
    if "error" in found:
        abi = "cp" if found["implementation"] == "cpython" else found["implementation"]
        key = {PYTHON: abi + found["python"] + found["abi_flags"]}
        return ProjectPython(executable, is_keyword, key, (Path(found["python_include"]),))
    return replace(with_pytorch(Interpreter(executable=executable, **found)), is_keyword=is_keyword)


def package_folders(executable: str) -> list[Path]:
    """Where an interpreter has its headers and packages: by default, the one that is active."""
    python = executable or shutil.which("python3") or "python"
    if not (printed := output_or_none([python, "-c", _PRINT_FOLDERS])):
        return []
    headers, *folders = map(Path, filter(None, json.loads(printed.splitlines()[-1])))
    packages = (f for f in folders if f.name.endswith("-packages") or (f / "torch").is_dir())
    return [headers, *packages]
