"""What conda's, mamba's and pixi's settings say of a channel: where it is, and how to reach it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fa_cache.util.errors import DamagedError
from fa_cache.util.web import Route

MIRROR_FIX = (
    "if that is a mirror, it is set in ~/.condarc or a CONDA_ variable: see docs/reference.md"
)
_NOTHING = ("", "~", "null", "none", "false")
_NAMES = (".condarc", "condarc", ".mambarc")


def _settings_files() -> Iterator[Path]:
    """The files that conda and mamba read, with the one that wins first."""
    get, home = os.environ.get, Path(os.path.expanduser("~"))  # noqa: PTH111  (it never raises)
    yield from map(Path, filter(None, map(get, ("MAMBARC", "CONDARC"))))
    config = Path(get("XDG_CONFIG_HOME") or home / ".config")
    installation = get("CONDA_EXE") and Path(os.environ["CONDA_EXE"]).parent.parent
    folders = [get("CONDA_PREFIX"), home, home / ".conda", config / "conda", config / "mamba"]
    folders += [get("MAMBA_ROOT_PREFIX"), get("CONDA_ROOT"), installation, "/etc/conda"]
    for folder in map(Path, filter(None, folders)):
        yield from (folder / name for name in _NAMES)
        yield from sorted(folder.glob("condarc.d/*.y*ml"), reverse=True)


def _read(path: Path) -> Mapping[str, Any]:
    import yaml

    try:
        settings = yaml.load(path.read_bytes(), yaml.BaseLoader)  # every value is text
    except yaml.YAMLError:  # whose text would quote a line, which may hold a password
        raise DamagedError(f"{path} is not valid YAML", "correct it") from None
    return settings if isinstance(settings, dict) else {}


def _settings(**variables: object) -> list[Mapping[str, Any]]:
    """`variables`, and then the settings of each file."""
    return [variables, *(_read(path) for path in _settings_files() if os.path.isfile(path))]  # noqa: PTH113


def _variable(setting: str) -> str | None:
    return os.environ.get(f"CONDA_{setting}") or os.environ.get(f"MAMBA_{setting}")


def _values(settings: list[Mapping[str, Any]], name: str, key: str = "") -> list[str]:
    """The texts that the setting `name` has, or has for `key`, with the one that wins first."""
    found = [each.get(name) for each in settings]
    if key:
        found = [each.get(key) for each in found if isinstance(each, dict)]
    items = [item for each in found for item in (each if isinstance(each, list) else [each])]
    return [
        os.path.expandvars(item).rstrip("/") for item in items if isinstance(item, str) and item
    ]


def _configured(channel: str) -> list[str]:
    """The URLs that conda's and mamba's settings give `channel`, with the most specific first."""
    channels = os.environ.get("CONDA_CHANNELS", "").split(",")
    settings = _settings(channel_alias=_variable("CHANNEL_ALIAS"), channels=channels)
    listed = [*_values(settings, "channels"), *_values(settings, "default_channels")]
    parents = [*_values(settings, "custom_channels", channel), *_values(settings, "channel_alias")]
    found = [
        *_values(settings, "mirrored_channels", channel),
        *_values(settings, "custom_multichannels", channel),
        *(url for url in listed if url.endswith(f"/{channel}")),
        *(f"{parent.removesuffix(f'/{channel}')}/{channel}" for parent in parents),
    ]
    return [each for each in found if "://" in each or Path(each).is_absolute()]  # and not a name


def channel_url(channel: str) -> str:
    """The URL of a channel such as `conda-forge`, or of the user's mirror of it."""
    if mirrors := _configured(channel):
        return mirrors[0]
    from rattler import Channel, Config
    from rattler.exceptions import ConfigError

    url = Channel(channel).base_url.rstrip("/")
    try:
        of_pixi = Config.load_from_default_locations("pixi").mirrors
    except ConfigError:
        raise DamagedError("pixi's config.toml cannot be read", "correct it") from None
    for original, copies in of_pixi.items():
        if f"{url}/".startswith(original.rstrip("/") + "/") and copies:
            return copies[0].rstrip("/") + url.removeprefix(original.rstrip("/"))
    return url


def _verify(text: str) -> bool | str:
    """A value of `ssl_verify`, which is a switch or the path of some CAs."""
    if text.lower() in ("false", "no", "n", "non", "none", "off", "0", "<false>"):
        return False
    is_on = text.lower() in ("true", "yes", "y", "on", "1", "truststore", "<system>", *_NOTHING)
    return is_on or os.path.expanduser(text)  # noqa: PTH111


def route() -> Route:
    """The settings `ssl_verify` and `proxy_servers`."""
    settings = _settings(ssl_verify=_variable("SSL_VERIFY"))
    verify = [*_values(settings, "ssl_verify"), *_values(settings, "verify_ssl"), "true"]
    proxies: dict[str, str] = {}
    for table in reversed([each.get("proxy_servers") for each in settings]):
        for site, url in table.items() if isinstance(table, dict) else ():
            proxies[site] = "" if str(url).lower() in _NOTHING else os.path.expandvars(str(url))
    return Route(_verify(verify[0]), tuple(sorted(proxies.items())))
