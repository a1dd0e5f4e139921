"""A matrix file, and its cells."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from packaging.utils import canonicalize_name

from fa_cache.config.requirement import PARTS, Spelled, has_a_build, read_any_source
from fa_cache.config.settings import Settings
from fa_cache.config.toml import as_text
from fa_cache.config.values import PACKAGES, parse_package
from fa_cache.recipes import package_at
from fa_cache.target.arch import Arch
from fa_cache.target.archs import archs_in
from fa_cache.target.host import PLATFORMS, Platform, this_platform
from fa_cache.util import wording
from fa_cache.util.errors import UsageError
from fa_cache.util.redaction import redact
from fa_cache.util.toml_file import read_toml

_AXES = {
    "source": r".*\S.*",
    "python": r"3\.\d+t?",
    "torch": r"\d+\.\d+(\.\d+)?|nightly",
    "cuda": r"\d+\.\d+",
    "rocm": r"\d+\.\d+",
    "platform": "|".join(map(str, PLATFORMS)),
}
_KEYS = [*_AXES, "package", "archs", "kernels", "exclude"]


@dataclass(frozen=True, order=True)
class Cell:
    """An environment to import a wheel in, or a `platform` to make one for, or kernels alone."""

    source: str
    vendor: str
    toolkit: str
    python: str = ""
    torch: str = ""
    shared_toolkit: str = ""  # if it shares its source's portable wheel, the CUDA that builds that
    platform: str = ""

    @property
    def has_a_wheel(self) -> bool:
        return bool(self.python or self.platform)

    @property
    def builder(self) -> str:
        """The version of the toolkit that its kernels are built with."""
        return self.shared_toolkit or self.toolkit

    @property
    def name(self) -> str:
        words = [redact(self.source), f"{self.vendor}{self.toolkit}"]
        words += [f"py{self.python}", f"torch{self.torch}"] if self.python else []
        return " ".join(filter(None, [*words, self.platform]))

    @property
    def abi(self) -> str:
        return "cp" + self.python.replace(".", "")

    @property
    def label(self) -> str:
        """PyTorch's name for the toolkit: cu128, rocm6.4."""
        return (
            f"cu{self.toolkit.replace('.', '')}" if self.vendor == "cuda" else f"rocm{self.toolkit}"
        )


@dataclass(frozen=True)
class Matrix:
    axes: Mapping[str, list[str]]
    archs: Mapping[str, tuple[Arch, ...]]  # by vendor
    kernels: str
    exclusions: list[dict[str, list[str]]]
    package: str = ""  # the one that the file names, by that key or by its sources

    def package_under(self, settings: Settings) -> str:
        """The package that the matrix builds: the one that its file names, or else the setting.

        A matrix ignores the `source` setting, so `source = "fork/hopper"` there chooses none.
        """
        return self.package or (Settings if settings.is_package_from_source else settings).package

    def _excluded(self, cell: Cell) -> bool:
        has = {"source": cell.source, "python": cell.python, "torch": cell.torch}
        has |= {cell.vendor: cell.toolkit, "platform": cell.platform or str(this_platform())}
        return any(
            all(has.get(n) in values for n, values in rule.items()) for rule in self.exclusions
        )

    def _cuda_cells(self, source: str, toolkit: str, target: Platform) -> Iterator[Cell]:
        """A wheel can be imported only on this machine's platform."""
        axes, kernels = self.axes, Cell(source, "cuda", toolkit)
        if not axes["python"] and not axes["platform"]:
            yield kernels
            return
        for platform in axes["platform"] or [str(target)]:
            if axes["python"] and platform == str(this_platform()):
                for python, torch in product(axes["python"], axes["torch"]):
                    yield replace(kernels, python=python, torch=torch)
            else:
                yield replace(kernels, platform=platform)

    def cells(self, target: Platform) -> list[Cell]:
        """Every cell that is not excluded. Only CUDA has wheels."""
        axes, every = self.axes, []
        for source, toolkit in product(axes["source"], axes["cuda"]):
            every += list(self._cuda_cells(source, toolkit, target))
        every += [
            Cell(source, "rocm", rocm) for source, rocm in product(axes["source"], axes["rocm"])
        ]
        return [cell for cell in every if not self._excluded(cell)]


def _source(typed: str, where: str) -> Spelled:
    """Reads a source. A relative path stays relative, so that a cell has one name everywhere."""
    try:
        return read_any_source(typed.strip(), Path.cwd())
    except ValueError as error:
        raise UsageError(f"`source` in {where} cannot be {typed!r}", str(error)) from None


def _values(table: Mapping[str, object], name: str, where: str) -> list[str]:
    typed = as_text(table.get(name, []), f"`{name}` in {where}")
    values = list(dict.fromkeys([typed] if isinstance(typed, str) else typed))
    for value in values:
        if not re.fullmatch(_AXES.get(name, ".*"), value):
            examples = (
                f'source = "{Settings.source}", python = "3.12", '
                'torch = "2.9" or "nightly", cuda = "12.8"'
            )
            is_platform = name == "platform"
            fix = (
                f"choose from {', '.join(map(str, PLATFORMS))}"
                if is_platform
                else f"write such as {examples}"
            )
            raise UsageError(f"`{name}` in {where} cannot be {value!r}", fix)
    return values


def _axis(table: Mapping[str, object], name: str, where: str) -> list[str]:
    values = _values(table, name, where)
    plain = (_source(value, where).text for value in values)
    return list(dict.fromkeys(plain)) if name == "source" else values


def _package_named(typed: str, where: str) -> str:
    with suppress(ValueError):
        return parse_package(typed, Path.cwd())
    try:
        return canonicalize_name(typed, validate=True)
    except ValueError:
        raise UsageError(f"`package` in {where} cannot be {typed!r}", "name one package") from None


def _package(table: Mapping[str, object], where: str) -> str:
    """The one package that `package` and the sources name, or "" if none. A URL is not fetched."""
    sources = [_source(value, where) for value in _values(table, "source", where)]
    named = {_package_named(typed, where) for typed in _values(table, "package", where)}
    named |= {source.package for source in sources} - {""}
    if not named:
        folders = (each.text for each in sources if has_a_build(Path(each.text)))
        named = {package_at(folder, Path()) for folder in folders} - set(PACKAGES)
    if len(named) > 1:
        raise UsageError(f"{where} names {' and '.join(sorted(named))}", "write a file for each")
    return min(named, default="")


def _reject_unknown(table: object, known: list[str], where: str) -> Mapping[str, object]:
    if not isinstance(table, dict) or not table:
        raise UsageError(f"{where} must be a table with entries", "docs/filling.md has an example")
    for name in table.keys() - known:
        raise UsageError(f"unknown key `{name}` in {where}", wording.suggest(name, known))
    return table


def read_matrix(path: Path, platforms: str = "") -> Matrix:
    """`platforms`, which are separated by commas or spaces, replace the file's if there are any."""
    table = _reject_unknown(read_toml(path), _KEYS, str(path))
    axes = {name: _axis(table, name, str(path)) for name in _AXES}
    given = {"platform": platforms.replace(",", " ").split()}
    axes["platform"] = _axis(given, "platform", "--platforms") or axes["platform"]
    package = _package(table, str(path))
    is_ours = package in ("", *PACKAGES, *PARTS)
    axes["source"] = axes["source"] or [Settings.source if is_ours else package]
    if not axes["cuda"] + axes["rocm"] or bool(axes["python"]) != bool(axes["torch"]):
        raise UsageError(
            f"{path} is incomplete", "name cuda or rocm, and python together with torch"
        )
    every = archs_in(",".join(_values(table, "archs", str(path))))
    archs = {vendor: tuple(a for a in every if a.vendor == vendor) for vendor in ("cuda", "rocm")}
    for vendor in (vendor for vendor in archs if axes[vendor] and not archs[vendor]):
        raise UsageError(f"{path} names {vendor} and no arch for it", "add it to archs")
    rules = table.get("exclude", [])
    where = f"an `exclude` of {path}"
    tables = [
        _reject_unknown(r, list(_AXES), where)
        for r in (rules if isinstance(rules, list) else [rules])
    ]
    exclusions = [{name: _axis(rule, name, where) for name in rule} for rule in tables]
    kernels = "+".join(_values(table, "kernels", str(path)))
    return Matrix(axes, archs, kernels, exclusions, package)
