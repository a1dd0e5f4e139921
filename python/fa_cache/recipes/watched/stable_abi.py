"""Lets a module that needs only stable interfaces serve later versions of PyTorch and Python."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from fa_cache.model.manifest import Manifest
from fa_cache.model.observations import Question
from fa_cache.pytorch.interpreter import PYBIND_PREFIX, PYTHON, TORCH, TORCH_BUILD
from fa_cache.util import files

STABLE = "stable ABI"  # a kind of question, about TORCH or PYTHON. Stores hold this name

_TORCH_C = re.compile(r"(aoti_)?torch_")
_TORCH_CXX = re.compile(r"_Z.*(N[KVRO]*(2at|3c10|5torch|6caffe2)\d|THP)|THP")
_PYTHON_C = re.compile(r"_?Py")
_FOR_ONE_PYTHON = re.compile(r"cpython-\d|\.cp\d+|python\d\.\d|\.pyc$")


def stable_in(stage: Path, compiled: Iterable[Path], uses_torch: bool) -> Iterator[Question]:
    """Says of which of the two the binaries in `stage` need only the stable ABI."""
    from fa_cache.artifact import binary

    names, found = files.walk(stage), binary.inspect(stage)
    if found.has_objects or found.systems != {"linux"}:  # whose needs are not written down
        return
    imports = {n: binary.imported_symbols(stage / n) for n in names if (stage / n).is_file()}
    symbols = {symbol for each in imports.values() for symbol in each}
    has_shim = any(map(_TORCH_C.match, symbols))
    modules = [name for name, each in imports.items() if any(map(_PYTHON_C.match, each))]
    if (has_shim or (modules and not uses_torch)) and not any(map(_TORCH_CXX.match, symbols)):
        yield Question(STABLE, TORCH)
    # The full API's macros leave no symbol, but cannot be had without this header.
    is_limited = not any(path.match("cpython/object.h") for path in compiled)
    are_abi3 = is_limited and all(".abi3." in name for name in modules)
    is_for_one = any(map(_FOR_ONE_PYTHON.search, [*names, *found.libraries]))
    if (are_abi3 if modules else has_shim) and not is_for_one:
        yield Question(STABLE, PYTHON)


def _is_later_torch(built: str, wanted: str) -> bool:
    """Whether `wanted` is that release or a later one. A nightly comes before its release."""
    first, second = (re.match(r"(\d+)\.(\d+)\.(\d+)(.*)", each) for each in (built, wanted))
    if not first or not second:
        return False
    then, now = ([*map(int, each.groups()[:3]), not each[4]] for each in (first, second))
    return now > then or (now == then and not first[4])


def _is_later_python(built: str, wanted: str) -> bool:
    """Whether `wanted`, such as cp313, is no older. A free-threaded one has no stable ABI."""
    then, now = (re.fullmatch(r"cp3(\d+)", each) for each in (built, wanted))
    return bool(then and now and int(now[1]) >= int(then[1]))


def waived_fields(manifest: Manifest, key: Mapping[str, str]) -> set[str]:
    """The fields in which `manifest` may differ from `key`, since its binaries do not mind."""
    waived = set()
    for name, is_later in ((TORCH, _is_later_torch), (PYTHON, _is_later_python)):
        is_stable = str(Question(STABLE, name)) in manifest.observed
        if is_stable and is_later(manifest.key.get(name, ""), key.get(name, "")):
            waived.add(name)
    if TORCH in waived:
        waived |= {TORCH_BUILD, *(n for n in {*key, *manifest.key} if n.startswith(PYBIND_PREFIX))}
    return waived
