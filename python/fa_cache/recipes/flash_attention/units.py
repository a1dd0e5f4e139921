"""Sorts the files that a source compiles by the piece that each goes into."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import filterfalse, product
from pathlib import Path
from typing import NamedTuple

from fa_cache.recipes.flash_attention.kinds import DTYPES, Shape
from fa_cache.recipes.shared import cxx
from fa_cache.recipes.shared.sources import CUTLASS
from fa_cache.source.content import Includes

API, SRC = "csrc/flash_attn", "csrc/flash_attn/src"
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
_DEFINES_A_TYPE = re.compile(r"\b(?:struct|class|using|typedef)\b")
# What csrc/common/stubs/ does not provide.
_USES_PYTORCH = re.compile(
    r"\b(?:torch|c10|pybind11)::|\bTORCH_|<torch/(?!csrc/stable/macros)|<ATen/ATen"
    r"|\bat::(?!Philox|cuda::philox|cuda::getCurrentDeviceProperties)"
)


def family_of(name: str) -> str:
    """The family that a file is named for, or "" if it is not named as upstream's kernels are."""
    return _FAMILIES[match["stem"]] if (match := _KERNEL_FILE.fullmatch(name)) else ""


class EntryPoint(NamedTuple):
    """An instance of the function that runs a family, and the calls that it is for."""

    shape: Shape
    serves_plain: bool
    serves_causal: bool
    function: str


def _shape(match: re.Match[str]) -> Shape:
    return Shape(_FAMILIES[match["stem"]], int(match["dim"]), match["dtype"])


class Units:
    """The files that a source's setup.py compiles, less those of a head dim that no call reaches.

    kernels     each kernel piece's files: the plain one, the causal one, then any that they call
    helpers     other files that the launch templates call, so that every kernel piece needs them
    of_binding  those of the rest that need PyTorch, and all host code but flash_api.cpp
    extra       all that is left, such as a family that only a fork has

    The last two also have each helper that they call.
    """

    def __init__(
        self, root: Path, units: Sequence[str], present: Sequence[str], includes: Includes
    ) -> None:
        """`units` are the files to compile, and `present` all that are in upstream's folder."""
        self._root, self._includes = root, includes
        self._header = self._code(f"{SRC}/flash.h")
        self.namespace = cxx.namespace_of("Flash_fwd_params", self._header)
        self.kernels: dict[Shape, list[str]] = {}
        self.helpers: list[str] = []
        self.of_binding: list[str] = []
        self.extra: list[str] = []

        usual = [m for m in map(_KERNEL_FILE.fullmatch, present) if m and not m["variant"]]
        self.head_dims = self._live_head_dims({int(match["dim"]) for match in usual}, units)
        self.dead = {match[0] for match in usual if int(match["dim"]) not in self.head_dims}
        live = set(units) - self.dead
        for match in sorted(usual, key=lambda match: bool(match["causal"])):
            if match[0] in live and _shape(match).family in self._takes_causal:
                self.kernels.setdefault(_shape(match), []).append(match[0])
        if others := live.difference([API_FILE], *self.kernels.values()):
            self._place_others(sorted(others))

    def _code(self, name: str) -> str:
        return cxx.code_of(self._root / name) if (self._root / name).is_file() else ""

    def _live_head_dims(self, with_files: set[int], units: Sequence[str]) -> list[int]:
        """The head dims that a call can reach. Some releases keep the files of a dead one."""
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

    def _called_by(self, callers: Iterable[str], among: Iterable[str]) -> list[str]:
        """The files `among` these that `callers` call, directly or through each other."""
        offers = {name: cxx.functions_in(self._code(name)) for name in among}
        found: set[str] = set()
        new = set(callers)
        while new:
            called = cxx.names_in(" ".join(map(self._code, new))) - set(_FUNCTIONS.values())
            new = {name for name in offers.keys() - found if offers[name] & called}
            found |= new
        return sorted(found)

    def _place_others(self, others: Sequence[str]) -> None:
        usual = [name for each in self.kernels.values() for name in each]
        of_kernels = self._includes.reached_from([*usual, f"{SRC}/flash.h"])

        def with_own_headers(names: Sequence[str]) -> list[str]:
            reached = self._includes.reached_from(names) - of_kernels
            return [name for name in reached if not name.startswith(CUTLASS)]

        def uses_pytorch(name: str) -> bool:
            return any(_USES_PYTORCH.search(self._code(each)) for each in with_own_headers([name]))

        callers = [*usual, *(f"{SRC}/{name}" for name in LAUNCH_TEMPLATES)]
        called = self._called_by(callers, filterfalse(uses_pytorch, others))
        for name in others:
            match = _KERNEL_FILE.fullmatch(name)
            if name not in called:
                is_the_bindings = not name.endswith(".cu") or uses_pytorch(name)
                (self.of_binding if is_the_bindings else self.extra).append(name)
            elif match and _shape(match) in self.kernels:
                self.kernels[_shape(match)].append(name)
            else:
                self.helpers.append(name)
        if self.helpers:
            of_binding = with_own_headers([API_FILE, *self.of_binding])
            self.of_binding += self._called_by(of_binding, self.helpers)
            self.extra += self._called_by(with_own_headers(self.extra), self.helpers)

    def shared_state(self) -> str:
        """A helper with variables that the binding or `extra` would not share with the kernels."""
        shared = (name for name in self.helpers if name in self.of_binding + self.extra)
        return next((name for name in shared if cxx.has_state(self._code(name))), "")

    def includes_for_one_kernel(self, shape: Shape) -> list[str]:
        """The `#include` lines behind which any kernel of a piece compiles as in its own file.

        Empty if its files differ in those, or have more that could change a kernel.
        """
        names = self.kernels.get(shape, [])
        lines = {tuple(cxx.directives_of(self._root / name)) for name in names}
        if len(lines) != 1 or any(_DEFINES_A_TYPE.search(self._code(name)) for name in names):
            return []
        (common,) = lines
        return list(common) if all(re.match(r"#\s*include\b", line) for line in common) else []

    def _instances(self, shape: Shape) -> Iterator[EntryPoint]:
        start = f"{_FUNCTIONS[shape.family]}<{_TYPES[shape.dtype]}, {shape.head_dim}"
        if self._takes_causal[shape.family]:
            yield EntryPoint(shape, True, False, f"{start}, false>")
            yield EntryPoint(shape, False, True, f"{start}, true>")
        else:
            yield EntryPoint(shape, True, True, f"{start}>")

    def entries(self, shape: Shape) -> list[EntryPoint]:
        """The entry points that a piece's files define. A fork may keep only one of the two."""
        code = "".join("".join(self._code(name).split()) for name in self.kernels[shape])
        every = list(self._instances(shape))
        return [each for each in every if "".join(each.function.split()) in code] or every

    def possible_entries(self) -> list[EntryPoint]:
        """The entry points that flash_api.cpp may call, whether or not a file defines them."""
        shapes = map(Shape._make, product(self._takes_causal, self.head_dims, DTYPES))
        return [entry for shape in shapes for entry in self._instances(shape)]
