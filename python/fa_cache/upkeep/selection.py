"""Matches a package or a source that a user names, in any spelling that a command prints."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from fa_cache.config.values import parse_package, stored_name
from fa_cache.model.manifest import Manifest
from fa_cache.source.revision import short
from fa_cache.util import log, wording


def stored_package(typed: str, manifests: Iterable[Manifest]) -> str:
    """The name that `manifests` have for the package `typed`. It warns if none is of it.

    Any spelling of a Python package will do, unless an external project has exactly that name.
    """
    held = {each.package for each in manifests}
    if not typed or typed in held:
        return typed
    with suppress(ValueError):
        if (name := stored_name(parse_package(typed, Path()))) in held:
            return name
    from packaging.utils import canonicalize_name

    if (name := canonicalize_name(typed)) in held:
        return name
    if held:
        log.warn(f"no piece is of the package {typed}: {wording.suggest(typed, sorted(held))}")
    return typed


def is_from(manifest: Manifest, source: str) -> bool:
    """Whether a piece is from `source`: `2.8.3`, `060c918`, `git-060c918…` or `uncommitted`."""
    revision = manifest.source.revision
    printed = (short(revision), revision and str(revision))
    return source in printed or manifest.source.is_named(source)
