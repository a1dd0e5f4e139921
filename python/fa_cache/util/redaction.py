"""Makes text safe to show or to save: no secret from a URL, and no terminal control code."""

from __future__ import annotations

import hashlib
import os
import re
from functools import cache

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
_SECRET_NAME = re.compile(
    r"(?i)(\w*_)?(\w*(token|secret|passw(or)?d|passphrase|apikey|credentials?)|key|pass|auth|pat)s?"
    r"(?<!tokens)(?<!keys)|\w+_(pwd|creds)"
)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def redact(text: str) -> str:
    """`text` without the parts of its URLs that can hold a secret."""
    return _STORE_QUERY.sub(r"\1", _QUERY.sub(r"\1", _USER_INFO.sub("", text)))


def printable(text: str) -> str:
    """`text`, which may come from a store, with no secret and no terminal control code."""
    return _CONTROL.sub("?", _CONDA_TOKEN.sub(r"\1TOKEN", redact(text)))


def is_secret(name: str) -> bool:
    """Whether a variable is named as secrets are: MY_TOKEN is, and MAX_TOKEN_LEN is not."""
    return bool(_SECRET_NAME.fullmatch(name))


@cache
def slow_digest(text: str, salt: str) -> str:
    """A digest that takes 16 MB and some 40 ms for each guess."""
    data, start = os.fsencode(text), os.fsencode(salt)
    return hashlib.scrypt(data, salt=start, n=1 << 14, r=8, p=1, dklen=16).hex()
