"""Sorts the files that a source compiles by the piece that each goes into."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import NamedTuple

from fa_cache.recipes.flash_attention import cxx
from fa_cache.recipes.flash_attention.kinds import DTYPES, Place
from fa_cache.source.content import Includes

API, SRC, CUTLASS = "csrc/flash_attn", "csrc/flash_attn/src", "csrc/cutlass/include"
API_FILE = f"{API}/flash_api.cpp"
LAUNCH_TEMPLATES = ("flash_fwd_launch_template.h", "flash_bwd_launch_template.h")

# The function that runs each family, and the word that its files start with.
_FUNCTIONS = {"fwd": "run_mha_fwd_", "split": "run_mha_fwd_splitkv_dispatch", "bwd": "run_mha_bwd_"}
_FAMILIES = {"fwd_split": "split", "fwd": "fwd", "bwd": "bwd"}
_KERNEL_FILE = re.compile(
    rf"{SRC}/flash_(?P<stem>{'|'.join(_FAMILIES)})(?P<variant>_\w+)??"
    rf"_hdim(?P<dim>[0-9]{{1,4}})_(?P<dtype>{'|'.join(DTYPES)})(?P<causal>_causal)?_sm\d+\.cu"
)
_TYPES = {"fp16": "cutlass::half_t", "bf16": "cutlass::bfloat16_t"}
# What csrc/common/standins/ does not provide.
_USES_PYTORCH = re.compile(
    r"\b(?:torch|c10|pybind11)::|\bTORCH_|<torch/(?!csrc/stable/macros)|<ATen/ATen"
    r"|\bat::(?!Philox|cuda::philox|cuda::getCurrentDeviceProperties)"
)


class Entry(NamedTuple):
    """An instance of the function that runs a family, and the calls that it is for."""

    place: Place
    serves_plain: bool
    serves_causal: bool
    function: str


def _place(match: re.Match[str]) -> Place:
    return Place(_FAMILIES[match["stem"]], int(match["dim"]), match["dtype"])


class Units:
    """Every `.cu` and `.cpp` file of a source, but those that are dead, included, or programs.

    kernels     each kernel piece's files: the plain one, the causal one, then any that they call
    helpers     other files that the launch templates call, so that every kernel piece needs them
    of_binding  those of the rest that need PyTorch, and every `.cpp` but flash_api.cpp
    extra       all that is left, such as a family that only a fork has
    """

    def __init__(self, root: Path, names: Sequence[str], includes: Includes) -> None:
        self._root, self._includes = root, includes
        self._header = self._code(f"{SRC}/flash.h")
        self.namespace = cxx.namespace_of("Flash_fwd_params", self._header)
        self.kernels: dict[Place, list[str]] = {}
        self.helpers: list[str] = []
        self.of_binding: list[str] = []
        self.extra: list[str] = []

        units = [name for name in names if name.endswith((".cu", ".cpp"))]
        matches = [match for match in map(_KERNEL_FILE.fullmatch, units) if match]
        usual = [match for match in matches if not match["variant"]]
        self.head_dims = self._live_head_dims({int(match["dim"]) for match in usual}, units)
        dead = {match[0] for match in usual if int(match["dim"]) not in self.head_dims}
        for match in sorted(usual, key=lambda match: bool(match["causal"])):
            if match[0] not in dead and _place(match).family in self._takes_causal:
                self.kernels.setdefault(_place(match), []).append(match[0])
        placed = {API_FILE, *dead, *(name for each in self.kernels.values() for name in each)}
        if others := [name for name in units if name not in placed]:
            self._place_others(set(others) - includes.included(names))

    def _code(self, name: str) -> str:
        return cxx.code_of(self._root / name) if (self._root / name).is_file() else ""

    def _live_head_dims(self, with_files: set[int], units: Sequence[str]) -> list[int]:
        """Those that a call can reach. Some releases keep the files of one that none can."""
        if not (switch := self._code(f"{SRC}/static_switch.h")) or "HEADDIM_SWITCH" not in switch:
            return sorted(with_files)
        callers = switch + "".join(self._code(name) for name in units if name.endswith(".cpp"))
        return sorted(with_files & set(map(int, re.findall(r"\b[0-9]{1,4}\b", callers))))

    @cached_property
    def _takes_causal(self) -> dict[str, bool]:
        """Whether each family's function has a template parameter for that.

        A family is left out if the loader could not call its function.
        """
        found = {f: cxx.template_shapes(name, self._header) for f, name in _FUNCTIONS.items()}
        return {
            family: (3, 2) in shapes or not shapes
            for family, shapes in found.items()
            if not shapes or shapes & {(2, 2), (3, 2)}
        }

    def _place_others(self, others: set[str]) -> None:
        usual = [name for each in self.kernels.values() for name in each]
        callers = [*usual, *(f"{SRC}/{name}" for name in LAUNCH_TEMPLATES)]
        called = cxx.names_in(" ".join(map(self._code, callers))) - set(_FUNCTIONS.values())
        of_kernels = self._includes.reached_from([*usual, f"{SRC}/flash.h"]) or set()
        for name in sorted(others):
            offered, match = cxx.functions_in(self._code(name)), _KERNEL_FILE.fullmatch(name)
            own = (self._includes.reached_from([name]) or {name}) - of_kernels
            if "main" in offered:
                continue
            if name.endswith(".cpp") or any(
                _USES_PYTORCH.search(self._code(each)) for each in own if each.startswith(API)
            ):
                self.of_binding.append(name)
            elif not offered & called:
                self.extra.append(name)
            elif match and _place(match) in self.kernels:
                self.kernels[_place(match)].append(name)
            else:
                self.helpers.append(name)

    def _instances(self, place: Place) -> Iterator[Entry]:
        start = f"{_FUNCTIONS[place.family]}<{_TYPES[place.dtype]}, {place.head_dim}"
        if self._takes_causal[place.family]:
            yield Entry(place, True, False, f"{start}, false>")
            yield Entry(place, False, True, f"{start}, true>")
        else:
            yield Entry(place, True, True, f"{start}>")

    def entries(self, place: Place) -> list[Entry]:
        """Those that a piece's files define. A fork may have kept only one of its two."""
        code = "".join("".join(self._code(name).split()) for name in self.kernels[place])
        every = list(self._instances(place))
        return [each for each in every if "".join(each.function.split()) in code] or every

    def possible_entries(self) -> list[Entry]:
        """Those that flash_api.cpp may call, whether or not a file defines them."""
        places = map(Place._make, product(self._takes_causal, self.head_dims, DTYPES))
        return [entry for place in places for entry in self._instances(place)]
