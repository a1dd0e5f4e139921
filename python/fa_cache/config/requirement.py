"""Reads a source as pip and uv take it. A ValueError says what to type instead."""

from __future__ import annotations

import os
import re
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from fa_cache.config.values import RELEASE

_PROJECT = "flash-attn"
# Upstream's other packages, by their folder in its repository and by their name.
_OTHER_GENERATIONS = {"hopper": 3, "flash-attn-3": 3, "flash_attn/cute": 4, "flash-attn-4": 4}
_NAME = r"[A-Za-z0-9][\w.-]*"
_EXTRAS = r"\[[\w\s,.-]*\]"
_NAMED_URL = re.compile(rf"({_NAME})\s*(?:{_EXTRAS})?\s*@\s*(git\+.*|file:.*|[\w+]+://.*|[./~].*)")
_VERSIONED = re.compile(rf"({_NAME})?\s*({_EXTRAS})?[\s(]*([<>]|[=~!]=)")
# Any other `#` may be part of a branch's name.
_FRAGMENT = re.compile(r"#(?=(?:egg|subdirectory|md5|sha\d+)=)")


def _refuse_other_generation(name: str) -> None:
    if number := _OTHER_GENERATIONS.get(name):
        raise ValueError(
            f"that is FlashAttention-{number}, which is not supported: fa-cache builds "
            f"FlashAttention-2, the package {_PROJECT} at the top of the repository"
        )


def _check_name(typed: str) -> None:
    from packaging.utils import canonicalize_name

    _refuse_other_generation(name := canonicalize_name(typed))
    if name != _PROJECT:
        raise ValueError(
            f"fa-cache builds {_PROJECT}, not {typed}; give a fork by its URL or its path alone"
        )


def _release(text: str) -> str:
    """The one release that a requirement such as `flash-attn==2.8.3` allows."""
    from packaging.requirements import Requirement
    from packaging.version import Version

    example = f"name one release, as in 2.8.3 or {_PROJECT}==2.8.3"
    try:
        requirement = Requirement(text if text[0].isalnum() else _PROJECT + text)
        allowed = requirement.specifier
        pins = [Version(s.version) for s in allowed if "==" in s.operator and "*" not in s.version]
    except ValueError:
        raise ValueError(f"{example}, with none of pip's options") from None
    _check_name(requirement.name)
    if not pins:
        what = "a range" if allowed else "a name alone"
        raise ValueError(f"{what} would change its meaning with each new release: {example}")
    version = max(pins)
    # To pip, 2.8 and 2.8.0.0 are both 2.8.0. A local label names a build, not a source.
    stage = version.public.removeprefix(version.base_version)
    release = f"{version.major}.{version.minor}.{version.micro}{stage}"
    is_a_release = RELEASE.fullmatch(release) and Version(release) == Version(version.public)
    if not is_a_release or not allowed.contains(version, prereleases=True):
        raise ValueError(f"no release fits that: {example}")
    return release


def _stated_hash(fragment: str) -> str:
    """Checks what follows a URL's `#`, and returns the `#sha256=…` in it, or ""."""
    stated = dict(parse_qsl(fragment))
    folder = Path(stated.pop("subdirectory", ".")).as_posix()
    _refuse_other_generation(folder)
    if folder != ".":
        raise ValueError(f"leave out #subdirectory: {_PROJECT} must be at the top of its source")
    if egg := re.match(_NAME, stated.pop("egg", "")):
        _check_name(re.sub(r"-\d+\..*", "", egg[0]))  # older pips froze a version there
    sha256 = stated.pop("sha256", "")
    if stated or not re.fullmatch(r"([0-9a-fA-F]{64})?", sha256):
        raise ValueError("the only hash that is checked is #sha256=, with all 64 digits")
    return sha256 and f"#sha256={sha256.lower()}"


def _location(text: str) -> str:
    """A path or a URL, less what only pip needs."""
    address, fragment = [*_FRAGMENT.split(text, maxsplit=1), ""][:2]
    sha256 = _stated_hash(fragment)
    if address.startswith("git+"):
        return address
    if re.match(r"(git|ssh)://|https?://[^?]+\.git/?(@|$)|git@[\w.-]+:", address):
        return f"git+{address}"
    is_url = "://" in address or address.startswith("file:")
    path = urlsplit(address).path if is_url else re.sub(rf"{_EXTRAS}$", "", address)
    if path.endswith(".whl"):
        raise ValueError("a wheel is no source: name its release, and the wheel as `prebuilt`")
    if not is_url:
        if sha256:
            raise ValueError("#sha256= needs a URL, such as file:///path")
        return path
    if address.startswith("file:") and not sha256:
        from fa_cache.util.web import file_path

        return str(file_path(address))
    if not re.match("https?://|file:/", address) or not path.endswith((".tar.gz", ".tgz")):
        raise ValueError(
            "name a .tar.gz by its path or http(s) URL, or a repository as git+URL@ref"
        )
    return re.sub("^file:/(?!/)", "file:///", address.partition("#")[0]) + sha256


def plain_source(text: str, base: Path) -> str:
    """`text` as a release, a path, `git+URL@ref`, or an sdist's URL with any `#sha256=`.

    A path that exists below `base` is that path, whatever it looks like.
    """
    if RELEASE.fullmatch(text) or os.path.exists(base / os.path.expanduser(text)):  # noqa: PTH110, PTH111
        return text
    # An editable's flag, an environment marker and a comment say nothing of which source it is.
    text = re.sub(r"^(-e\s*|--editable[\s=]+)(?=\S)|\s+[#;].*|;\s.*", "", text)
    if named := _NAMED_URL.fullmatch(text):
        _check_name(named[1])
        return _location(named[2])
    if _VERSIONED.match(text) or text.lower().replace("_", "-") == _PROJECT:
        return _release(text)
    if re.fullmatch(rf"{RELEASE.pattern}\+[\w.]+", text):
        return _release(f"=={text}")
    return _location(text)
