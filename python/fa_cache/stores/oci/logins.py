"""The logins that this user has for a registry, found where Docker looks for them."""

from __future__ import annotations

import base64
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from requests.utils import get_netrc_auth

from fa_cache.util import files, log
from fa_cache.util.errors import FaCacheError, describe_error
from fa_cache.util.programs import output

GHCR = "ghcr.io"
DOCKER_HUB = "registry-1.docker.io"
_DOCKER_HUB_KEY = "https://index.docker.io/v1/"  # what Docker files that login under
_IDENTITY_TOKEN = "<token>"  # as a user's name


class Login(NamedTuple):
    user: str
    secret: str
    origin: str  # as messages name it

    @property
    def is_identity_token(self) -> bool:
        """Whether the secret is no password, but an OAuth 2 refresh token."""
        return self.user == _IDENTITY_TOKEN

    @property
    def basic(self) -> str:
        """It as an Authorization header."""
        return "Basic " + base64.b64encode(os.fsencode(f"{self.user}:{self.secret}")).decode()


def _from_helper(helper: str, key: str, timeout: float) -> Login | None:
    program = f"docker-credential-{helper}"
    try:
        answer = json.loads(output([program, "get"], stdin=key.encode(), seconds=timeout))
        return Login(answer["Username"], answer["Secret"], program) if answer["Secret"] else None
    except FaCacheError as error:
        if "credentials not found" not in error.cause:  # the protocol's words for having none
            log.warn(f"no login for {key} from Docker's helper: {error.cause}")
    except (ValueError, KeyError, TypeError):
        log.warn(f"no login for {key} from {program}: it did not answer as a credential helper")
    return None


def _host_of(key: str) -> str:
    """A key of Docker's file may be a host or a URL."""
    return key.rpartition("://")[2].partition("/")[0].lower()


def _saved(entry: dict[str, Any]) -> Login | None:
    origin = "Docker's saved login"
    if token := entry.get("identitytoken"):
        return Login(_IDENTITY_TOKEN, token, origin)
    user, _, password = base64.b64decode(entry.get("auth", "")).decode().partition(":")
    user, password = user or entry.get("username", ""), password or entry.get("password", "")
    return Login(user, password, origin) if password else None


def _from_docker(host: str, timeout: float) -> list[Login | None]:
    key = _DOCKER_HUB_KEY if host == DOCKER_HUB else host
    folder = os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker")  # noqa: PTH111
    path = Path(folder, "config.json")
    try:
        config = json.loads(files.read_text(path))
        helper = config.get("credHelpers", {}).get(key) or config.get("credsStore")
        entries = config.get("auths", {}).items()
        saved = [_saved(entry) for name, entry in entries if _host_of(name) == _host_of(key)]
    except FileNotFoundError:
        return []
    except (OSError, ValueError, AttributeError, TypeError, RecursionError) as error:
        why = describe_error(error) if isinstance(error, OSError) else f"{path} is damaged"
        log.warn(f"Docker's logins are not used: {why}")
        return []
    return [_from_helper(helper, key, timeout), *saved] if helper else saved


def find_logins(host: str, timeout: float) -> list[Login]:
    """The logins for `host`, in the order in which to try them. This may run a helper."""
    found = _from_docker(host, timeout)
    if host == GHCR and (token := os.environ.get("GITHUB_TOKEN", "").strip()):
        found.append(Login(os.environ.get("GITHUB_ACTOR") or "token", token, "GITHUB_TOKEN"))
    if in_netrc := get_netrc_auth(f"https://{host}"):
        found.append(Login(*in_netrc, "netrc"))
    return [login for login in found if login]


def how_to_log_in(host: str) -> str:
    """The fix for a registry's refusal."""
    if host == GHCR:
        return (
            "set GITHUB_TOKEN, or run `docker login ghcr.io`; to publish, a workflow needs "
            "`packages: write` and a token `write:packages`"
        )
    name = "docker.io" if host == DOCKER_HUB else host
    return f"run `docker login {name}` or `oras login {name}`, or add the host to ~/.netrc"
