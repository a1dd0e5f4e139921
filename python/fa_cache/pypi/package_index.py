"""Finds files on the user's package index. docs/installing.md has the rules.

`pip download` would run the project's setup.py, and uv has no such command. So this reads the
indexes itself, with the settings of both.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from fa_cache.pypi import pip_settings, places, uv_settings
from fa_cache.pypi.client import Client
from fa_cache.pypi.pages import Link, links
from fa_cache.pypi.places import Place
from fa_cache.util import files, log, web
from fa_cache.util.errors import FaCacheError, UsageError
from fa_cache.util.redaction import redact

_CHECK_SETTINGS = "check the network, and the index and login in pip's or uv's settings"


def _clients(project: str) -> list[Client]:
    """A client for each place that may have `project`, in the order to ask them."""
    tools = pip, uv = pip_settings.read(), uv_settings.read(project)
    named = uv.places if uv.is_pinned else (*pip.places, *uv.places)
    public = [] if pip.excludes_public or uv.excludes_public else [Place(places.PUBLIC)]
    return [Client(place, tools) for place in (*named, *public)]


def searched_urls(project: str) -> list[str]:
    """The places that would be asked for `project`, in order and with no logins."""
    return [redact(client.place.url) for client in _clients(project)]


def _lacks_project(place: Place, error: OSError) -> bool:
    """Whether `error` only says that an index has no such project."""
    statuses = (404, *place.ignored_statuses)
    return not place.is_flat and web.describe(error) in [f"HTTP {each}" for each in statuses]


def _ends_the_search(place: Place, error: OSError) -> bool:
    """Whether a fault at `place` ends the search. It does for uv, and pip goes on to the next.

    A bucket that needs no login answers 403 for what it lacks, so uv's search goes on after that.
    """
    request = getattr(error, "request", None)
    has_login = "Authorization" in getattr(request, "headers", ())
    return place.tool == "uv" and (has_login or web.describe(error) != "HTTP 403")


def _has_an_sdist(found: list[Link], project: str) -> bool:
    """Whether any of the files is an sdist of `project`. An index of its wheels hides none."""
    name = re.compile(rf"{canonicalize_name(project)}-\d.*-tar-gz")
    return any(name.fullmatch(canonicalize_name(each.name)) for each in found)


def _find(
    project: str, wanted: Callable[[Link], bool], absent: FaCacheError, *, is_hash_known: bool
) -> list[Link]:
    """The `wanted` files of the first place with any. If all answer and lack them, raises `absent`.

    uv stops at the first index that has a project, so that no stranger's file of that name is
    taken. A file whose hash will be checked needs no such care.
    """

    def is_wanted(link: Link) -> bool:
        with suppress(ValueError):  # the name is no sdist's or wheel's
            return wanted(link)
        return False

    answered: list[str] = []
    faults: list[str] = []
    for client in _clients(project):
        place, found = client.place, []
        try:
            found = links(client, project)
        except OSError as error:  # requests' errors are among these
            if not _lacks_project(place, error):
                faults.append(f"{redact(place.url)}: {web.describe(error)}")
                if _ends_the_search(place, error):
                    break
                continue
        if fitting := list(filter(is_wanted, found)):
            for fault in faults:
                log.warn(f"{project} comes from {place.url} after a fault at {fault}")
            return fitting
        answered.append(redact(place.url))
        if place.is_final and not is_hash_known and _has_an_sdist(found, project):
            answered[-1] += ", which has other releases, so uv's index-strategy asks no further"
            break
    outcomes = "; ".join([*faults, *(f"not at {url}" for url in answered)])
    if faults or not answered:
        reason = outcomes or "pip or uv is set to be offline, or to use no index"
        raise FaCacheError(
            f"cannot download {project} ({reason})",
            f"{_CHECK_SETTINGS}, or put the file in a folder of their find-links",
        )
    raise type(absent)(f"{absent.cause} ({outcomes})", absent.fix)


def find_sdist(project: str, version: str, *, is_hash_known: bool = False) -> Link:
    """The `.tar.gz` of a release, wherever pip or uv would look for it."""

    def wanted(link: Link) -> bool:
        release = canonicalize_name(project), Version(version)
        return link.name.endswith(".tar.gz") and parse_sdist_filename(link.name) == release

    # A release whose hash is known exists, so the user has not mistyped it.
    absent = (FaCacheError if is_hash_known else UsageError)(
        f"the package index has no sdist of {project} {version}",
        "if that release exists, have your mirror serve its .tar.gz, or name the path of that "
        "file or of a checkout",
    )
    return _find(project, wanted, absent, is_hash_known=is_hash_known)[0]


def newest_sdist(project: str, allowed: SpecifierSet, python: str = "") -> str:
    """The version that pip would build, of those `allowed`, for a Python such as 3.12."""

    def wanted(link: Link) -> bool:
        name, version = parse_sdist_filename(link.name)
        is_usable = not link.is_yanked and (not python or python in SpecifierSet(link.pythons))
        is_allowed = allowed.contains(version, prereleases=bool(allowed.prereleases))
        is_its_own = name == canonicalize_name(project) and link.name.endswith(".tar.gz")
        return is_usable and is_allowed and is_its_own

    absent = UsageError(
        f"the package index has no sdist of {project}{allowed}",
        "check the name and the version, or name its source as ./FOLDER or git+URL@ref",
    )
    found = _find(project, wanted, absent, is_hash_known=False)
    return str(max(parse_sdist_filename(link.name)[1] for link in found))


def is_for(platform_tag: str, machine: str) -> bool:
    """Whether a wheel's tag is some Linux's on `machine`, or is `machine`, as in `win_amd64`."""
    is_linux = "linux" in platform_tag and platform_tag.endswith(f"_{machine}")
    return is_linux or platform_tag == machine


def find_wheel(project: str, version: str, machine: str) -> Link:
    """A release's wheel that `is_for` that machine. The caller must check its hash."""

    def wanted(link: Link) -> bool:
        found, number, _, tags = parse_wheel_filename(link.name)
        is_release = (found, number) == (canonicalize_name(project), Version(version))
        return is_release and any(is_for(tag.platform, machine) for tag in tags)

    absent = FaCacheError(
        f"the package index has no wheel of {project} {version}",
        "add it to that index, or put it in a folder of pip's or uv's find-links",
    )
    return _find(project, wanted, absent, is_hash_known=True)[0]


def link_to(name: str, url: str) -> Link:
    """A file that is on no index, to be fetched with pip's and uv's logins and certificates."""
    return Link(name, url, "", Client(Place(url), (pip_settings.read(), uv_settings.read())))


def file_names(index: str, project: str) -> list[str]:
    """The names of a project's files on one given index; none if it has no such project."""
    place = Place(index, tool="uv", ignored_statuses=(403,))
    try:
        found = links(Client(place, (pip_settings.read(), uv_settings.read())), project)
    except OSError as error:
        if _lacks_project(place, error):
            return []
        raise FaCacheError(
            f"cannot read the index {redact(index)}: {web.describe(error)}", "check the network"
        ) from None
    return [link.name for link in found]


def _downloading(link: Link) -> Iterator[bytes]:
    try:
        yield from link.client.chunks(link.url)
    except OSError as error:
        raise FaCacheError(
            f"cannot download {redact(link.url)}: {web.describe(error)}",
            f"run the command again, or {_CHECK_SETTINGS}",
        ) from None


def download(link: Link, path: Path) -> None:
    """Saves the file at `link` as `path`."""
    log.say(f"downloading {link.name}")
    with files.naming(path), path.open("wb") as file:
        file.writelines(_downloading(link))
