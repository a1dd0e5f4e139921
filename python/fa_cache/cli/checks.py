"""The checks of `fa-cache doctor`: what is installed, and what a build here would find."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple

from fa_cache.config.locations import library_dir
from fa_cache.config.settings import Settings
from fa_cache.config.values import FLASH_ATTN, PACKAGES, split_format
from fa_cache.engine import on_demand
from fa_cache.engine.tree import Tree
from fa_cache.local import health
from fa_cache.model import keys
from fa_cache.pypi.installer import has_module
from fa_cache.pypi.package_index import searched_urls
from fa_cache.pytorch.compiler import check_compiler
from fa_cache.pytorch.environment import check_can_run, choose_python, find_environment, probe
from fa_cache.recipes import package_recipe
from fa_cache.recipes.base import PackageRecipe
from fa_cache.recipes.installed import check_archs
from fa_cache.recipes.installed_kernels import InstalledKernels
from fa_cache.session import Session, open_session
from fa_cache.stores.base import AbsentError
from fa_cache.stores.names import MARKER
from fa_cache.target import archs, driver
from fa_cache.target.arch import spell
from fa_cache.target.budget import job_budget
from fa_cache.target.host import target_host
from fa_cache.target.toolchain import Toolchain
from fa_cache.target.toolkit import installed_toolkits
from fa_cache.upkeep.publisher import Publisher
from fa_cache.util import wording
from fa_cache.util.errors import FaCacheError
from fa_cache.util.parallel import in_parallel
from fa_cache.util.programs import output_or_none
from fa_cache.wheels.import_checks import check_import, reinstall_command
from fa_cache.wheels.requests import is_portable


class Check(NamedTuple):
    name: str
    ok: bool
    found: str
    # For an installed package, and for the C API's library:
    version: str = ""
    kernels: InstalledKernels | None = None


def _failed(name: str, error: FaCacheError) -> Check:
    return Check(name, False, error.cause + (f"; {error.fix}" if error.fix else ""))


def _check(name: str, look: Callable[[], str], *, optional: bool = False) -> Check:
    try:
        return Check(name, True, look())
    except FaCacheError as error:
        return Check(name, True, error.cause) if optional else _failed(name, error)


def _gpus() -> str:
    names = [f"{gpu.name} (sm_{gpu.capability})" for gpu in driver.nvidia_gpus()]
    return ", ".join(names + driver.amd_gpus()) or "none"


def _driver() -> str:
    cuda = driver.driver_cuda()
    return driver.describe_driver(cuda) if cuda else "none"


def _host(settings: Settings) -> str:
    host = target_host(settings.target)
    versions = [f"{name} {v}" for name, v in sorted(host.versions.items())]
    return ", ".join([str(host.platform), *versions])


def _archs(settings: Settings) -> str:
    wanted = archs.find_archs(settings.archs)
    unserved = [gpu for gpu in archs.present_archs() if not any(a.runs_on(gpu) for a in wanted)]
    warning = f" (none of which runs on this machine's {spell(unserved)})" if unserved else ""
    return spell(wanted) + warning if wanted else "none given, and no GPU to ask"


def _compiler() -> str:
    path = shutil.which(os.environ.get("CUDAHOSTCXX") or os.environ.get("CXX") or "c++")
    banner = output_or_none([path, "--version"]) if path else None
    return f"{banner.splitlines()[0]} at {path}" if banner else "none: kernels cannot be compiled"


def _torch(python: str | None, settings: Settings) -> Iterator[Check]:
    """PyTorch, and then whether the compiler could build a native binding for it."""
    try:
        check_can_run(environment := find_environment(python))
        found = probe(environment)
    except FaCacheError as error:
        yield _failed("torch", error) if python else Check("torch", True, error.cause)
        return
    abi = f"{found.abi}, C++11 ABI {int(found.cxx11_abi)}"
    yield Check("torch", True, f"{found.torch} for {abi}, in {found.executable}")
    try:
        check_compiler(found, Toolchain())
    except FaCacheError as error:
        if is_portable(settings, found.abi, found.torch):
            yield Check("binding", True, f"only the portable one compiles here: {error.cause}")
        else:
            yield _failed("binding", error)


def _jobs(settings: Settings) -> str:
    budget = job_budget(per_compile=package_recipe(settings.package).memory_per_compile)
    usable = f"{wording.plural(budget.cores, 'core')} and {wording.size(budget.memory)} usable"
    return f"{budget.jobs}, each with {wording.plural(budget.threads, 'nvcc thread')}; {usable}"


def _local_cache(settings: Settings) -> str:
    why_unwritable, why_no_builds = health.examine(settings.dir)
    if why_unwritable:
        return f"{settings.dir} cannot be written ({why_unwritable}), so a fallback cache is used"
    if why_no_builds:
        return f"{settings.dir} keeps pieces, but no builds ({why_no_builds})"
    return str(settings.dir)


def _indexes() -> str:
    return ", then ".join(searched_urls(package_recipe().wheel.name)) or "none"


def _store(session: Session, location: str) -> str:
    catalog = session.open(location)
    if catalog.is_missing_folder:
        raise FaCacheError(f"{catalog.url} does not exist")
    try:
        next(catalog.store.read(MARKER), None)
    except AbsentError as error:
        why = (
            "403: it is empty, or you lack the permissions"
            if error.forbidden
            else "no store is there yet"
        )
        return f"{location} answers" + ("" if split_format(location)[0] else f", but {why}")
    catalog.check_format()
    return f"{catalog.url} answers"


def _publishing(session: Session) -> str:
    return f"to {Publisher(session).target.url}, if it takes writes, which is not tried here"


def _check_first_calls(folder: Path, settings: Settings) -> None:
    """Raises an error if a first call of the install with this record could not compile."""
    saved = on_demand.read(folder)
    theirs = replace(saved.settings, target=settings.target or saved.settings.target)
    ours = dict(os.environ)
    if theirs.mode != "require":
        try:
            os.environ.update(saved.environment())
            package_recipe(saved.package).check_first_calls(saved.record, open_session(theirs))
        except FaCacheError as error:
            raise FaCacheError(
                f"a first call could not compile: {error.cause}", error.fix
            ) from None
        finally:
            os.environ.clear()
            os.environ.update(ours)


def _try_kernels(
    recipe: PackageRecipe, folder: Path, settings: Settings, command: str, python: str = ""
) -> str:
    """Checks that the kernels are for the `archs` setting and the GPUs, and runs one if it can."""
    for gpus in (archs.present_archs(), archs.named_archs(settings.archs)):
        check_archs(recipe, folder, gpus, command)
    if (record := folder / on_demand.FOLDER).is_dir():
        _check_first_calls(record, settings)
    if not driver.nvidia_gpus():
        return "not run: there is no NVIDIA GPU"
    return recipe.try_out(folder, python)


def _c_api(settings: Settings) -> Check:
    try:
        folder = library_dir()
    except FaCacheError:
        return Check("kernel", True, "the C API's library is not here (`fa-cache build` gets it)")

    def look() -> str:
        tried = _try_kernels(package_recipe(), folder, settings, "fa-cache build")
        return f"the C API's library is in {folder}; kernel: {tried}"

    manifests = Tree(folder.parent, lambda _place, _hint: None).manifests()
    version = max((each.source.facts.get(keys.VERSION, "") for each in manifests), default="")
    return _check("kernel", look)._replace(version=version, kernels=InstalledKernels.read(folder))


def _package(package: str, settings: Settings, asked_python: str | None) -> Check:
    recipe = package_recipe(package)
    wheel = recipe.wheel
    try:
        if not has_module(python := choose_python(asked_python), wheel.extension):
            flag = "" if package == settings.package == FLASH_ATTN else f" --package {package}"
            found = f"not installed for {python} (`fa-cache install{flag}` does that)"
            return Check(wheel.name, True, found)
        folder = check_import(wheel, python)
    except FaCacheError as error:
        return _failed(wheel.name, error)
    version = next(
        (each.version for each in distributions(name=wheel.name, path=[str(folder)])), ""
    )
    if not (libraries := folder / wheel.libraries).is_dir():
        return Check(wheel.name, True, f"imports from {folder}, and is not fa-cache's", version)

    def look() -> str:
        command = reinstall_command(folder, wheel, python)
        tried = _try_kernels(recipe, libraries, settings, command, python)
        return f"imports from {folder}; kernel: {tried}"

    kernels = InstalledKernels.read(libraries)
    return _check(wheel.name, look)._replace(version=version, kernels=kernels)


def run_checks(session: Session, python: str | None) -> Iterator[Check]:
    settings = session.settings
    yield from (_package(package, settings, python) for package in PACKAGES)
    yield _c_api(settings)
    yield _check("gpus", _gpus)
    yield _check("driver", _driver)
    yield _check("host", lambda: _host(settings))
    yield _check("archs", lambda: _archs(settings))
    yield _check("toolkits", lambda: "; ".join(map(str, installed_toolkits())) or "none")
    yield _check("host compiler", _compiler)
    yield from _torch(python, settings)
    yield _check("jobs", lambda: _jobs(settings))
    yield _check("local cache", lambda: _local_cache(settings))
    yield _check("package index", _indexes, optional=True)
    yield from in_parallel(lambda at: _check("store", lambda: _store(session, at)), settings.stores)
    if settings.publish:
        yield _check("publish", lambda: _publishing(session))
