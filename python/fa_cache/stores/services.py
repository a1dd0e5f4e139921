"""The services that are reached through fsspec, and the little in which its libraries differ."""

from __future__ import annotations

import base64
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

from fa_cache.util.redaction import redact

Info = Mapping[str, Any]  # what a library says of a file


class Service(NamedTuple):
    file_system: str  # the library's class, with its module
    logging_in: str  # the fix for a refusal
    url: Callable[[Any, str], str] = lambda system, path: system.url(path)  # of a plain download
    anonymous: Mapping[str, object] = {}  # the options with which it uses no credentials
    options: Mapping[str, object] = {}
    in_one_request: Mapping[str, object] = {}  # the options that keep a read from asking for a size
    md5: Callable[[Info], bytes | None] = lambda _info: None
    hides_absence: bool = False  # behind a 403, from whoever may not list it
    takes_a_login: bool = False  # in its URL


# By the name of fa-cache's extra.
SERVICES = {
    "gs": Service(
        "gcsfs.core.GCSFileSystem",
        "run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS",
        anonymous={"token": "anon"},
        hides_absence=True,
        md5=lambda info: base64.b64decode(info.get("md5Hash", "")),
    ),
    "az": Service(
        "adlfs.AzureBlobFileSystem",
        "set AZURE_STORAGE_CONNECTION_STRING, or AZURE_STORAGE_ACCOUNT_NAME with a key, a SAS "
        "token or `az login`",
        # Its own `url` is signed, and expires.
        url=lambda system, path: f"{redact(system.service_client.url).rstrip('/')}/{quote(path)}",
        anonymous={"anon": True},
        md5=lambda info: info.get("content_settings", {}).get("content_md5"),
    ),
    "hf": Service(
        "huggingface_hub.HfFileSystem",
        "run `hf auth login`, or set HF_TOKEN",
        anonymous={"token": False},
        options={"expand_info": True},  # which has a listing give times
        in_one_request={"block_size": 0},
    ),
    "webdav": Service(
        "webdav4.fsspec.WebdavFileSystem",
        "set FA_CACHE_TOKEN, add the host to ~/.netrc, or put a login in its URL",
        takes_a_login=True,
    ),
}
