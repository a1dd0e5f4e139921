"""An sdist that a project can depend on and lock, and that builds into a package's wheel.

It holds the settings and a copy of fa-cache, so it needs no server. cli/sdist_backend.py builds it.
"""

from __future__ import annotations

import gzip
import hashlib
import io
import json
import re
import tarfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fa_cache.config.kept import settings_to_write
from fa_cache.config.locations import cmake_dir
from fa_cache.config.settings import Kept
from fa_cache.config.values import USED, parts_of
from fa_cache.pytorch.interpreter import Environment, Interpreter
from fa_cache.recipes import package_recipe
from fa_cache.session import Session
from fa_cache.source.git import pinned_to
from fa_cache.util import files, log
from fa_cache.util.errors import FaCacheError, UsageError
from fa_cache.util.redaction import printable, redact
from fa_cache.wheels.assemble import labelled, metadata, requirements
from fa_cache.wheels.own_copy import ENGINE_FOLDER, copy_of_fa_cache
from fa_cache.wheels.requests import as_binding_needs, native_after, try_binding

TABLE = "fa-cache-sdist"  # in its pyproject.toml, under `tool`: what no setting can override
# Its build backend. With build isolation off, nobody has installed what fa-cache needs.
_START = """\
import engine
engine.provide_dependencies()
from fa_cache.cli.sdist_backend import *
"""


class Sdist(NamedTuple):
    path: Path
    version: str


def _toml(tables: Mapping[str, Mapping[str, str | list[str]]]) -> bytes:
    """Tables of texts and lists of texts, which TOML writes as JSON does."""
    lines = []
    for title, table in tables.items():
        values = (
            f"{name} = {json.dumps(each, ensure_ascii=False)}" for name, each in table.items()
        )
        lines += [f"[{title}]", *values, ""]
    return "\n".join(lines).encode()


def _write(path: Path, top: str, members: Mapping[str, bytes]) -> None:
    """Writes an archive with no trace of this machine or this moment."""
    with (
        files.atomic_write(path) as file,
        gzip.GzipFile("", "wb", fileobj=file, mtime=0) as stream,
        tarfile.open(fileobj=stream, mode="w") as archive,
    ):
        for name, data in members.items():
            entry = tarfile.TarInfo(f"{top}/{name}")
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))


def _check_source(source: str) -> None:
    """Makes sure that another machine can get `source`, and that naming it shows no secret."""
    fix = "push it, and set source to git+URL@ref"
    if Path(source).is_absolute():
        raise UsageError(f"another machine would not have the source {source}", fix)
    if printable(source) != redact(source):
        raise UsageError(
            "the source's URL has a token in its path, which the sdist would show",
            "use a URL with none, and log in through netrc or git's credential helper",
        )
    if redact(source) != source:
        log.warn(
            "the source's login or query is not kept: where the sdist is installed, a miss needs "
            "a login in netrc or git's credential helper"
        )
    if re.match(r"(git\+)?(file:|/)", source):
        log.warn(f"another machine may not have the source {source}: {fix}")


def _with_its_binding(environment: Environment, session: Session) -> Environment:
    """`environment`, as an `Interpreter` if the sdist needs a native binding. No kernel is got."""
    recipe, environment = (
        package_recipe(session.settings.package),
        as_binding_needs(environment, session),
    )
    if isinstance(environment, Interpreter):
        return environment
    any_arch = replace(session.settings, archs=str(recipe.gpu_archs[0]))
    request = recipe.request(replace(session, settings=any_arch), None, environment)
    try:
        try_binding(request, session)
    except FaCacheError as error:
        if interpreter := native_after(error, environment, session.settings):
            return interpreter
        log.warn(f"whether this source allows the portable binding is not known: {error.cause}")
    return environment


def write_sdist(environment: Environment, session: Session, out: Path, *, has_label: bool) -> Sdist:
    """Writes the sdist for the session's settings into `out`."""
    recipe, settings = package_recipe(session.settings.package), session.as_asked
    _check_source(settings.source)
    if USED in parts_of(settings.kernels):
        fix = "make a wheel of them, or use kernels=on-demand with a store"
        raise UsageError("another machine would not know which kernels were used here", fix)
    wheel, source = recipe.wheel, recipe.open_source(session)
    fixed = {"package": settings.package, "source": pinned_to(settings.source, source.revision)}
    native, label = _with_its_binding(environment, session), ""
    if isinstance(native, Interpreter):
        fixed["torch"], torch = native.distribution, native.torch_requirement
        label = f"torch{native.torch_minor}" if has_label else ""
    else:
        assert recipe.portable_fit
        torch = f">={recipe.portable_fit.oldest_torch}"
    kept = settings_to_write(settings, Kept.SDIST, "where it is installed")
    told = "; ".join(f"{name}={value}" for name, value in (fixed | kept).items())
    no_archs = "" if "archs" in kept else ", and no archs, so each machine gets its own GPUs'"
    log.say(f"the sdist has {told}{no_archs}")

    version = labelled(recipe.version_of(source), label)
    members = {f"backend/{name}": data for name, data in copy_of_fa_cache().items()}
    members["backend/start.py"] = _START.encode()
    members["PKG-INFO"] = metadata(wheel, version, torch).encode()
    members["pyproject.toml"] = _toml(
        {
            "build-system": {
                "requires": (cmake_dir() / "detail" / "requirements.txt").read_text().splitlines(),
                "build-backend": "start",
                "backend-path": ["backend", f"backend/{ENGINE_FOLDER}"],
            },
            "project": {
                "name": wheel.name,
                "version": version,
                "dependencies": requirements(wheel, torch),
            },
            "tool.fa-cache": kept,
            f"tool.{TABLE}": fixed,
        }
    )
    # Its name has no version, or pip would keep the first wheel that it builds, whatever its archs.
    digest = files.digest({n: hashlib.sha256(data).hexdigest() for n, data in members.items()}, 8)
    path = out / f"{wheel.name}_{digest}.tar.gz"
    _write(path, f"{wheel.name}-{version}", members)
    return Sdist(path, version)
