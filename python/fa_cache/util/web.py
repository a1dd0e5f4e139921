"""HTTP as every part of fa-cache speaks it: bounded retries, and errors in plain words."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from fa_cache.util.parallel import THREADS

if TYPE_CHECKING:
    import requests

TRIES = 3


def session() -> requests.Session:
    """A session that retries, and honours proxy variables and netrc.

    No credential follows a redirect to another host.
    """
    import requests
    from requests.adapters import HTTPAdapter
    from urllib3.util import Retry

    retry = Retry(
        total=TRIES - 1,
        backoff_factor=0.4,
        status_forcelist=(408, 429, 500, 502, 503, 504),
        raise_on_status=False,
        respect_retry_after_header=False,  # it may say an hour, and a compile can start now
    )
    result = requests.Session()
    for scheme in ("http://", "https://"):
        result.mount(scheme, HTTPAdapter(max_retries=retry, pool_maxsize=THREADS))
    result.headers["User-Agent"] = "fa-cache"
    return result


def ca_bundle() -> str | bool:
    """The file of CA certificates that the environment names, or True for the default ones."""
    names = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")
    return next(filter(None, map(os.environ.get, names)), True)


def file_path(url: str) -> Path:
    """The path in a `file:` URL."""
    from urllib.request import url2pathname

    parts = urlsplit(url)
    share = "" if parts.netloc in ("", "localhost") else f"//{parts.netloc}"
    return Path(url2pathname(share + parts.path))


def describe(error: BaseException) -> str:
    """What went wrong, without the libraries' nested wording, which can quote a secret URL."""
    response = getattr(error, "response", None)
    if (status := getattr(response, "status_code", 0)) >= 400:
        return f"HTTP {status}"
    text = f"{type(error).__name__} {error} {error.__cause__ or error.__context__}"
    for pattern, meaning in (
        (r"CERTIFICATE_VERIFY", "its certificate is not trusted (SSL_CERT_FILE names your CAs)"),
        (r"CA certificate bundle", "the file of CA certificates does not exist"),
        (r"Proxy(Connection)?Error", "the proxy cannot be reached"),
        (r"SSL", "TLS failed"),
        (r"(?i)timed out|TimeoutError", "no answer in time"),
        (r"(?i)refused", "connection refused"),
        (r"NameResolution|not known|resolution", "its name cannot be resolved"),
        (r"TooManyRedirects", "too many redirects"),
        (r"IncompleteRead|(?i:reset|aborted|broken|closed)", "the connection was cut"),
    ):
        if re.search(pattern, text):
            return meaning
    return getattr(error, "strerror", None) or type(error).__name__
