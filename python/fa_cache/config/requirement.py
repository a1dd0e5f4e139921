"""Reads a source or a requirement as pip and uv take it. A ValueError says what to type instead."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from fa_cache.config.values import FLASH_ATTN, FLASH_ATTN_3, RELEASE

if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet

_HOPPER = "hopper"  # FlashAttention-3's folder in upstream's repository
# The packages that are a folder of flash-attention's source, and so have its releases.
PARTS = {
    FLASH_ATTN_3: _HOPPER,
    "fused-dense-lib": "csrc/fused_dense_lib",
    "dropout-layer-norm": "csrc/layer_norm",
}
BUILD_FILES = ("setup.py", "pyproject.toml")  # a Python package has either
_EXAMPLE = f"name one release, as in 2.8.3 or {FLASH_ATTN}==2.8.3"
_FILES = (".gz", ".tgz", ".whl", ".zip")
_SUBDIRECTORY = "#subdirectory="
_NAME = r"[A-Za-z0-9][\w.-]*"
_EXTRAS = r"\[[\w\s,.-]*\]"
_NAMED_URL = re.compile(rf"({_NAME})\s*(?:{_EXTRAS})?\s*@\s*(git\+.*|file:.*|[\w+]+://.*|[./~].*)")
_VERSIONED = re.compile(rf"({_NAME})?\s*({_EXTRAS})?[\s(]*([<>]|[=~!]=)")
# Any other `#` may be part of a branch's name.
_FRAGMENT = re.compile(r"#(?=(?:egg|subdirectory|md5|sha\d+)=)")


class Spelled(NamedTuple):
    # A release, a path, `git+URL@ref`, or an sdist's URL with any `#sha256=`. For another package
    # than flash-attention, it may end in `#subdirectory=`, or be such as `mamba-ssm>=2`.
    text: str
    package: str = ""  # if the spelling can mean only one


def split_subdirectory(text: str) -> tuple[str, str]:
    location, _, subdirectory = text.partition(_SUBDIRECTORY)
    return location, subdirectory


def has_a_build(folder: Path) -> bool:
    return any((folder / name).is_file() for name in BUILD_FILES)


def _is_a_source(path: Path) -> bool:
    """Whether a bare name that is also `path` means that, and not a package on the index."""
    marks = (*BUILD_FILES, "csrc/flash_attn", "flash.h", _HOPPER)
    return os.path.isfile(path) or any(os.path.exists(path / mark) for mark in marks)  # noqa: PTH110, PTH113


def is_a_requirement(text: str) -> bool:
    """Whether a `Spelled` text is a name on the package index, perhaps with versions."""
    return bool(re.fullmatch(rf"{_NAME}([<>=~!][^/]*)?", text)) and not _is_a_source(Path(text))


def _refuse_fourth_generation(name: str) -> None:
    if name in ("flash_attn/cute", "flash-attn-4"):
        raise ValueError(
            f"that is FlashAttention-4, which is not supported: fa-cache builds {FLASH_ATTN} and "
            f"{FLASH_ATTN_3}"
        )


def _package_named(typed: str) -> str:
    from packaging.utils import canonicalize_name

    _refuse_fourth_generation(name := canonicalize_name(typed))
    return name


def _on_the_index(text: str) -> Spelled:
    """What a requirement such as `mamba-ssm>=2` means. A bare name of ours names no source."""
    from packaging.requirements import Requirement

    try:
        wanted = Requirement(text if text[0].isalnum() else FLASH_ATTN + text)
    except ValueError:
        raise ValueError(f"{_EXAMPLE}, with none of pip's options") from None
    package = _package_named(wanted.name)
    if package == FLASH_ATTN_3 and wanted.specifier:
        raise ValueError(
            f"{FLASH_ATTN_3} has no sdists: set package to it, and source to a release of "
            f"{FLASH_ATTN} such as 2.8.3, a checkout or git+URL@ref"
        )
    if package in (FLASH_ATTN, *PARTS):
        return Spelled(_release(wanted.specifier) if wanted.specifier else "", package)
    return Spelled(f"{package}{wanted.specifier}", package)


def _release(allowed: SpecifierSet) -> str:
    """The one release of flash-attention that such as `==2.8.3` allows."""
    from packaging.version import Version

    try:
        pins = [Version(s.version) for s in allowed if "==" in s.operator and "*" not in s.version]
    except ValueError:
        raise ValueError(_EXAMPLE) from None
    if not pins:
        raise ValueError(f"a range would change its meaning with each new release: {_EXAMPLE}")
    version = max(pins)
    # To pip, 2.8 and 2.8.0.0 are both 2.8.0. A local label names a build, not a source.
    stage = version.public.removeprefix(version.base_version)
    release = f"{version.major}.{version.minor}.{version.micro}{stage}"
    is_a_release = RELEASE.fullmatch(release) and Version(release) == Version(version.public)
    if not is_a_release or not allowed.contains(version, prereleases=True):
        raise ValueError(f"no release fits that: {_EXAMPLE}")
    return release


def _stated(fragment: str) -> tuple[str, str, str]:
    """Checks what follows a URL's `#`. Returns its `#sha256=…`, package and folder, if any."""
    stated = dict(parse_qsl(fragment))
    folder = Path(stated.pop("subdirectory", "."))
    _refuse_fourth_generation(folder.as_posix())
    if folder.is_absolute() or ".." in folder.parts:
        raise ValueError("#subdirectory= is a path within the source")
    egg = re.match(_NAME, stated.pop("egg", ""))
    package = _package_named(re.sub(r"-\d+\..*", "", egg[0])) if egg else ""  # less its version
    sha256 = stated.pop("sha256", "")
    if stated or not re.fullmatch(r"([0-9a-fA-F]{64})?", sha256):
        raise ValueError("the only hash that is checked is #sha256=, with all 64 digits")
    return sha256 and f"#sha256={sha256.lower()}", package, "/".join(folder.parts)


def _location(address: str, sha256: str) -> str:
    """A path or a URL, less what only pip needs."""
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


def _is_hopper(path: Path) -> bool:
    """Whether `path` is FlashAttention-3's folder, and not a whole checkout of that name."""
    return Path(os.path.abspath(path)).name == _HOPPER and not os.path.isdir(path / "csrc")  # noqa: PTH100, PTH112


def _read(text: str, *, takes_any_name: bool) -> Spelled:
    # An editable's flag, an environment marker and a comment say nothing of which source it is.
    text = re.sub(r"^(-e\s*|--editable[\s=]+)(?=\S)|\s+[#;].*|;\s.*", "", text)
    is_a_name = re.fullmatch(rf"{_NAME}({_EXTRAS})?", text) and not text.endswith(_FILES)
    is_ours = text.lower().replace("_", "-") in (FLASH_ATTN, FLASH_ATTN_3)
    package = ""
    if named := _NAMED_URL.fullmatch(text):
        package, text = _package_named(named[1]), named[2]
    elif _VERSIONED.match(text) or is_ours or (is_a_name and takes_any_name):
        return _on_the_index(text)
    elif re.fullmatch(rf"{RELEASE.pattern}\+[\w.]+", text):
        return _on_the_index(f"=={text}")
    address, fragment = [*_FRAGMENT.split(text, maxsplit=1), ""][:2]
    sha256, egg, folder = _stated(fragment)
    location, package = _location(address, sha256), package or egg
    if folder == _HOPPER and package in ("", FLASH_ATTN, FLASH_ATTN_3):
        return Spelled(location, FLASH_ATTN_3)
    if folder.endswith(f"/{_HOPPER}"):
        raise ValueError(f"write #subdirectory={_HOPPER}: that also finds a vendored copy")
    if folder and package == FLASH_ATTN:  # which is the repository's name too
        package = ""
    return Spelled(location + (folder and _SUBDIRECTORY + folder), package)


def read_requirement(text: str, base: Path, *, takes_any_name: bool = True) -> Spelled:
    """The plain form of `text`. A path that exists below `base` is that, whatever it looks like."""
    if RELEASE.fullmatch(text):
        return Spelled(text)
    is_there = os.path.exists(base / os.path.expanduser(text))  # noqa: PTH110, PTH111
    if takes_any_name and re.fullmatch(_NAME, text):
        is_there = _is_a_source(base / text)
    text, package = Spelled(text) if is_there else _read(text, takes_any_name=takes_any_name)
    is_path = text and "://" not in text and not text.startswith("git+")
    if is_path and _is_hopper(base / os.path.expanduser(text)):  # noqa: PTH111
        return Spelled(text, FLASH_ATTN_3)
    return Spelled(text, package)


def read_any_source(text: str, base: Path) -> Spelled:
    """The same for a text that must name a source, in which a bare name is a path."""
    text, package = read_requirement(text, base, takes_any_name=False)
    if not text:
        raise ValueError(f"a name alone would change its meaning with each new release: {_EXAMPLE}")
    return Spelled(text, "" if package == FLASH_ATTN else package)  # which has both generations


def read_source(text: str, base: Path) -> Spelled:
    """The same for the `source` setting, which is flash-attention's."""
    found = read_any_source(text, base)
    if found.package not in ("", FLASH_ATTN_3) or _SUBDIRECTORY in found.text:
        raise ValueError(
            f"that is not {FLASH_ATTN}: give it to `fa-cache install` with no --source, or name a "
            "fork by its URL or its path alone"
        )
    return found
