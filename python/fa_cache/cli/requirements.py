"""A command's REQUIREMENT, which names the package and its source in one."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from fa_cache.config.requirement import is_a_requirement, read_requirement, split_subdirectory
from fa_cache.config.values import FLASH_ATTN, RELEASE, parse_path
from fa_cache.recipes import package_at
from fa_cache.session import Session
from fa_cache.util import log
from fa_cache.util.errors import UsageError

REQUIREMENT_HELP = (
    "any CUDA package, as pip spells it: a name, a release, a folder or a git URL (default: "
    "flash-attention, as the settings name it)"
)


def _with_a_whole_path(text: str, package: str) -> str:
    location, subdirectory = split_subdirectory(text)
    is_on_the_index = RELEASE.fullmatch(text) or (package and is_a_requirement(text))
    if is_on_the_index or re.match(r"git\+|\w+://", text):
        return text
    path = parse_path(location, Path.cwd())
    if not path.exists():
        raise UsageError(
            f"{path} does not exist", "name a package, a folder, an sdist or git+URL@ref"
        )
    return str(path / subdirectory) if path.is_dir() else str(path) + text.removeprefix(location)


def for_requirement(typed: str, session: Session) -> Session:
    """`session` with the package and the source that `typed` names. This may fetch the source."""
    if not typed.strip():
        raise UsageError("a requirement is empty", "leave it out, or name a package")
    try:
        text, package = read_requirement(typed.strip(), Path.cwd())
    except ValueError as error:
        raise UsageError(f"the requirement cannot be {typed!r}", str(error)) from None
    if re.match(r"[^@;#]*\[.*\]|.*;", typed) and not Path(typed).exists():
        log.warn(f"any extras or marker in {typed} are ignored: add an extra's packages with pip")
    chosen = {"source": _with_a_whole_path(text, package)} if text else {}
    if not package and not RELEASE.fullmatch(text):
        package = package_at(chosen["source"], session.local.sources)
    chosen["package"] = package = package or FLASH_ATTN
    for name in chosen:
        if session.settings.origins.get(name) == f"--{name}":
            raise UsageError(f"{typed} names the {name}, and so does --{name}", "leave out either")
    origins = {**session.settings.origins, **dict.fromkeys(chosen, "the requirement")}
    source = chosen.get("source", session.settings.source)
    settings, as_asked = (
        replace(each, package=package, source=source, origins=origins)
        for each in (session.settings, session.as_asked)
    )
    if text and settings.bundled_variables:  # which are those of the bundle's own source
        settings = replace(settings, bundled_variables={})
    return replace(session, settings=settings, as_asked=as_asked)
