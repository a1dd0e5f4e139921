"""Ed25519 signatures over manifests. A manifest holds its tarball's SHA-256, so they cover both."""

from __future__ import annotations

import base64
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from fa_cache.model.manifest import NAME, LaterManifest, Manifest
from fa_cache.util import files
from fa_cache.util.errors import UsageError, describe_error

# Keeps a signature from meaning anything outside fa-cache.
_CONTEXT = b"fa-cache manifest\n"
# Keeps a secret key from passing for a public one.
_SECRET = "secret:"
_KEY = re.compile(rf"({NAME}):([A-Za-z0-9+/]{{43}}=)")


def _encode(raw: bytes) -> str:
    return base64.b64encode(raw).decode()


@dataclass(frozen=True)
class PublicKey:
    name: str
    raw: bytes

    def __str__(self) -> str:
        return f"{self.name}:{_encode(self.raw)}"

    def signed(self, manifest: Manifest | LaterManifest) -> bool:
        """Whether `manifest` has a valid signature by this key."""
        from cryptography.exceptions import InvalidSignature
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

        try:
            signature = base64.b64decode(manifest.signatures[self.name], validate=True)
            key = Ed25519PublicKey.from_public_bytes(self.raw)
            key.verify(signature, _CONTEXT + manifest.signed_part)
        except (KeyError, ValueError, InvalidSignature):
            return False
        return True


@dataclass(frozen=True)
class SecretKey:
    name: str
    raw: bytes = field(repr=False)

    @property
    def public(self) -> PublicKey:
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        key = Ed25519PrivateKey.from_private_bytes(self.raw)
        return PublicKey(self.name, key.public_key().public_bytes_raw())

    def signature(self, manifest: Manifest | LaterManifest) -> str:
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        key = Ed25519PrivateKey.from_private_bytes(self.raw)
        return _encode(key.sign(_CONTEXT + manifest.signed_part))

    def sign(self, manifest: Manifest) -> Manifest:
        """`manifest` with this key's signature added."""
        signatures = {**manifest.signatures, self.name: self.signature(manifest)}
        return replace(manifest, signatures=signatures)


def parse_public_keys(texts: Iterable[str]) -> tuple[PublicKey, ...]:
    keys = []
    # No message quotes the text: it may be a secret key, pasted by mistake.
    for position, text in enumerate(" ".join(texts).split(), start=1):
        match = _KEY.fullmatch(text)
        if not match:
            what = "a secret key" if text.startswith(_SECRET) else "not a public key"
            raise UsageError(
                f"entry {position} of trusted-keys is {what}",
                "use the NAME:KEY line that `fa-cache keygen` printed",
            )
        keys.append(PublicKey(match[1], base64.b64decode(match[2])))
    return tuple(keys)


def read_secret_key(path: Path) -> SecretKey:
    fix = "set signing-key to the path of a file that `fa-cache keygen` wrote"
    if _SECRET in str(path):
        raise UsageError("signing-key holds a key, not a path", fix)
    try:
        text = files.read_text(path, errors="replace").strip()
    except OSError as error:
        raise UsageError(f"cannot read the signing key {describe_error(error)}", fix) from None
    match = _KEY.fullmatch(text.removeprefix(_SECRET))
    if not text.startswith(_SECRET) or not match:
        raise UsageError(f"{path} is not a secret key", fix)
    return SecretKey(match[1], base64.b64decode(match[2]))


def create_key(name: str, path: Path) -> PublicKey:
    """Writes a new secret key to `path`, for its owner's eyes only."""
    if not re.fullmatch(NAME, name) or f"{name}:" == _SECRET:
        raise UsageError(f"a key cannot be named {name!r}", "use a name such as team-2026")
    key = SecretKey(name, os.urandom(32))
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise UsageError(
            f"{path} exists", "name another file: a key is never overwritten"
        ) from None
    with os.fdopen(descriptor, "w") as file:
        file.write(f"{_SECRET}{name}:{_encode(key.raw)}\n")
    return key.public
