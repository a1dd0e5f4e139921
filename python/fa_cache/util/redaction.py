"""Makes text safe to show or to save: no secret from a URL, and no terminal control code."""

from __future__ import annotations

import re

# A password, even one with a slash that should have been encoded; or a lone token, where no
# user's name belongs.
_USER_INFO = re.compile(
    r"(?<=://)[^/\s:@]*:(?!\d+/)\S*?@(?![^/\s]*@)"
    r"|(?:(?<=http://)|(?<=https://)|(?<=oci://)|(?<=gs://)|(?<=hf://))[^/\s]*@",
    re.IGNORECASE,
)
_QUERY = re.compile(r"(https?://[^\s?]*)\?[^\s'\"]*", re.IGNORECASE)
_STORE_QUERY = re.compile(
    r"(\b(?:oci|gs|az|hf)://[^\s?,;]*)\?(?!anonymous=(?:true|false)(?![^\s,;]))[^\s'\"]*",
    re.IGNORECASE,
)
_CONDA_TOKEN = re.compile(r"(https?://[^\s?]*?/t/)[\w.-]{8,}(?=/)")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def redact(text: str) -> str:
    """`text` without the parts of its URLs that can hold a secret."""
    return _STORE_QUERY.sub(r"\1", _QUERY.sub(r"\1", _USER_INFO.sub("", text)))


def printable(text: str) -> str:
    """`text`, which may come from a store, with no secret and no terminal control code."""
    return _CONTROL.sub("?", _CONDA_TOKEN.sub(r"\1TOKEN", redact(text)))
