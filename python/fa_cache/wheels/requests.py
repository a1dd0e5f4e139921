"""The request for a wheel: which binding it has, and with no GPU to ask, which archs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from fa_cache.config.settings import Settings
from fa_cache.config.values import NATIVE
from fa_cache.engine.call import Call
from fa_cache.engine.provide import provide
from fa_cache.engine.report import SilentReporter
from fa_cache.lookup.search import find
from fa_cache.model.piece import Piece
from fa_cache.pytorch.environment import probe
from fa_cache.pytorch.interpreter import Environment, Interpreter
from fa_cache.recipes import wheel_recipe
from fa_cache.recipes.base import NoArchError, PackageRecipe, WheelRequest
from fa_cache.session import Session
from fa_cache.target.arch import TEGRA, Arch, spell
from fa_cache.target.archs import find_archs
from fa_cache.target.host import target_platform, this_platform
from fa_cache.util import files, log
from fa_cache.util.errors import CompileError, FaCacheError, UsageError

Result = TypeVar("Result")


def _check_can_be_native(settings: Settings, why: str) -> None:
    platform = target_platform(settings.target)
    if platform.os == "windows":
        fix = "use Linux or WSL, or what the portable binding serves (docs/installing.md)"
    elif platform != this_platform():
        fix = "make that wheel on such a machine"
    else:
        return
    raise UsageError(f"no native binding can be made for {platform} here, and {why}", fix)


def _native(environment: Environment, settings: Settings, why: str) -> Interpreter:
    _check_can_be_native(settings, why)
    log.say(f"using the native binding, which is for one PyTorch and Python, because {why}")
    return probe(environment)


def is_portable(settings: Settings, abi: str, torch: str) -> bool:
    """Whether a Python, such as cp312, and its PyTorch can have the portable binding."""
    fit = wheel_recipe(settings).portable_fit
    return bool(fit and settings.binding != NATIVE and not fit.why_not_for(abi, torch))


def as_binding_needs(environment: Environment, session: Session) -> Environment:
    """`environment` for a portable binding, or else the `Interpreter` that a native one needs."""
    settings = session.settings
    if not (fit := (recipe := wheel_recipe(settings)).portable_fit):
        is_hopeless = target_platform(settings.target).os == "windows" or not environment.torch
        if is_hopeless and isinstance(recipe, PackageRecipe):
            _check_can_be_native(settings, f"{settings.package} has no other")
        return probe(environment)
    if settings.binding == NATIVE:
        _check_can_be_native(settings, "binding is set to native")
        return probe(environment)
    is_for_here = target_platform(settings.target) == this_platform()
    why = fit.why_not_for(environment.abi, environment.torch) if is_for_here else ""
    return _native(environment, settings, why) if why else environment


def wheel_request(
    session: Session, environment: Environment, call: Call | None = None
) -> WheelRequest:
    """The request for a wheel. With no archs and no GPU, it has each arch that needs no compile."""
    recipe, settings = wheel_recipe(session.settings), session.settings

    def for_archs(archs: str) -> WheelRequest:
        chosen = replace(session, settings=replace(settings, archs=archs))
        return recipe.request(chosen, call, environment)

    if find_archs(settings.archs) or not session.reads_caches or not recipe.gpu_archs:
        return for_archs(settings.archs)
    is_arm = target_platform(settings.target).machine == "aarch64"
    every = {arch for arch in recipe.gpu_archs if is_arm or arch.number not in TEGRA}
    with log.only_warnings():
        plan = find(for_archs(spell(every)), session)

    def served_but_for(missing: Iterable[Piece]) -> set[Arch]:
        return every.difference(*(piece.archs for piece in missing))

    ready = served_but_for(plan.missing) or served_but_for({*plan.missing} - plan.may_be_imported)
    if not ready:
        raise NoArchError
    log.say(
        f"no arch was given and no GPU was found, so this takes all that need no compile: "
        f"{spell(ready)}. The setting archs chooses others"
    )
    return replace(for_archs(spell(ready)), has_default_archs=True)


def try_binding(request: WheelRequest, session: Session) -> None:
    """Gets a fork's portable binding alone, since its failure would stop every other compile."""
    if session.settings.mode != "require" and (binding := request.binding_to_try()):
        with files.temporary(session.local.scratch) as scratch:
            provide(binding, session, scratch, reporter=SilentReporter())


def native_after(
    error: FaCacheError, environment: Environment, settings: Settings
) -> Interpreter | None:
    """What a native binding needs, if `error` is that the portable one does not compile."""
    if not isinstance(error, CompileError) or error.label != "binding":
        return None
    found = re.search(r"(?m)^\s*(.*(?:error:|undefined reference).*)", error.cause)
    complaint = re.sub(r"\S*/(?=\S+:)", "", found[1])[:200] if found else error.fix
    why = f"this source needs more than the portable one has: {complaint}"
    return _native(environment, settings, why)


def with_either_binding(
    request: WheelRequest,
    session: Session,
    work: Callable[[WheelRequest], Result],
    call: Call | None = None,
) -> Result:
    """Does `work` for `request`, or for the native binding if the portable one cannot be had."""
    environment = request.environment
    assert environment

    def request_for(interpreter: Interpreter) -> WheelRequest:
        settings = replace(session.settings, archs=spell(request.archs))
        native = wheel_request(replace(session, settings=settings), interpreter, call)
        return replace(native, has_default_archs=request.has_default_archs)

    def cached_native() -> WheelRequest | None:
        with suppress(FaCacheError):
            _check_can_be_native(session.settings, "")
            native = request_for(probe(environment))
            if not find(native, session).missing:
                return native
        return None

    try:
        try_binding(request, session)
        return work(request)
    except FaCacheError as error:
        if not request.is_portable or isinstance(error, UsageError):
            raise
        session.raise_if_cache_fault(error)
        if interpreter := native_after(error, environment, session.settings):
            native = request_for(interpreter)
        elif environment.cuda and session.reads_caches and (cached := cached_native()):
            log.say("using the native binding, because only that one needs no compile")
            native = cached
        else:
            raise
    return work(native)
