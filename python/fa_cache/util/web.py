"""HTTP as every part of fa-cache speaks it: bounded retries, and errors in plain words."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from fa_cache.util.parallel import THREADS, TooSlowError, paced

if TYPE_CHECKING:
    import ssl

    import requests

TRIES = 3
CUT = "the connection was cut"
LEAST_BYTES = 1 << 16  # that must arrive in the time that all those tries may take
_PAUSES = 3  # seconds between them, at most
# Where each family of Linux keeps its CAs. A Python from conda or uv looks only in its own folder.
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
)


class Route(NamedTuple):
    """How to reach a server, where another tool's settings say so."""

    verify: bool | str = True  # whether to check its certificate, or the CAs to check it with
    proxies: tuple[tuple[str, str], ...] = ()  # by scheme or `scheme://host`; "" is none

    @property
    def trust(self) -> bool | str:
        """`verify`, or the CAs that the environment names if it names none itself."""
        return (ca_bundle() or True) if self.verify is True else self.verify


def patience(timeout: float) -> float:
    """How long all the tries of one request may take."""
    return TRIES * timeout + _PAUSES


def steady(chunks: Iterator[bytes], timeout: float) -> Iterator[bytes]:
    """Yields a download's `chunks`, and raises TooSlowError if they only trickle."""
    return paced(chunks, patience(timeout), lambda chunk: len(chunk) / LEAST_BYTES)


def system_bundle() -> str | None:
    """The system's file of CA certificates, to which a company adds its own."""
    return next(filter(os.path.isfile, _SYSTEM_BUNDLES), None)


def _system_trust() -> ssl.SSLContext:
    import ssl

    from urllib3.util import create_urllib3_context

    context = create_urllib3_context(verify_flags=ssl.VERIFY_DEFAULT)
    context.load_default_certs()
    if bundle := system_bundle():
        context.load_verify_locations(bundle)
    return context


def session() -> requests.Session:
    """A session that retries, and honours proxy variables and netrc.

    It trusts the system's CAs besides those of requests. No credential follows a redirect to
    another host.
    """
    import requests
    from requests.adapters import HTTPAdapter
    from urllib3 import disable_warnings
    from urllib3.exceptions import InsecureRequestWarning
    from urllib3.util import Retry

    disable_warnings(InsecureRequestWarning)  # no check is skipped unless the user has said so
    trust = cache(_system_trust)

    class Adapter(HTTPAdapter):
        def build_connection_pool_key_attributes(
            self, request: Any, verify: Any, cert: Any = None
        ) -> Any:
            host, pool = super().build_connection_pool_key_attributes(request, verify, cert)
            if verify is True and host["scheme"] == "https":
                return host, {**pool, "ssl_context": trust()}
            return host, pool

    retry = Retry(
        total=TRIES - 1,
        backoff_factor=0.4,
        status_forcelist=(408, 429, 500, 502, 503, 504),
        raise_on_status=False,
        respect_retry_after_header=False,  # it may say an hour, and a compile can start now
    )
    result = requests.Session()
    for scheme in ("http://", "https://"):
        result.mount(scheme, Adapter(max_retries=retry, pool_maxsize=THREADS))
    result.headers["User-Agent"] = "fa-cache"
    return result


def ca_bundle() -> str | None:
    """The file of CA certificates that the environment names, if it does."""
    names = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")
    return next(filter(None, map(os.environ.get, names)), None)


def tls_context() -> ssl.SSLContext:
    """The CAs that a `session` trusts, for a library that has a client of its own."""
    import ssl

    from requests.certs import where  # type: ignore[attr-defined]

    named = ca_bundle()
    context = ssl.create_default_context(cafile=named) if named else _system_trust()
    context.load_verify_locations(named or where())
    return context


def file_path(url: str) -> Path:
    """The path in a `file:` URL."""
    from urllib.request import url2pathname

    parts = urlsplit(url)
    share = "" if parts.netloc in ("", "localhost") else f"//{parts.netloc}"
    return Path(url2pathname(share + parts.path))


def describe(error: BaseException) -> str:
    """What went wrong, without the libraries' nested wording, which can quote a secret URL."""
    if isinstance(error, TooSlowError):
        return str(error)
    response = getattr(error, "response", None)
    if (status := getattr(response, "status_code", 0)) >= 400:
        return f"HTTP {status}"
    text = f"{type(error).__name__} {error} {error.__cause__ or error.__context__}"
    for pattern, meaning in (
        (r"CERTIFICATE_VERIFY", "its certificate is not trusted (SSL_CERT_FILE names your CAs)"),
        (r"CA certificate bundle", "the file of CA certificates does not exist"),
        (r"Proxy(Connection)?Error|InvalidProxyURL", "the proxy cannot be reached"),
        (r"SSL", "TLS failed"),
        (r"(?i)timed out|TimeoutError", "no answer in time"),
        (r"(?i)refused", "connection refused"),
        (r"NameResolution|not known|resolution", "its name cannot be resolved"),
        (r"TooManyRedirects", "too many redirects"),
        (r"IncompleteRead|RemoteProtocolError|ClientPayloadError|ServerDisconnected", CUT),
        (r"(?i)reset|aborted|broken|closed", CUT),
    ):
        if re.search(pattern, text):
            return meaning
    return getattr(error, "strerror", None) or type(error).__name__
