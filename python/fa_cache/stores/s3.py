"""A store in S3, or in any service that speaks its protocol."""

from __future__ import annotations

import base64
import hashlib
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

from fa_cache.stores.base import AbsentError, Can, CutOffError, Entry, StoreError
from fa_cache.util import files, web, wording
from fa_cache.util.errors import UsageError
from fa_cache.util.parallel import THREADS
from fa_cache.util.redaction import redact

_OPTIONS = ["endpoint", "region", "profile", "addressing", "anonymous"]
_PART = 16 * files.CHUNK
_TYPES = {".json": "application/json", ".html": "text/html; charset=utf-8"}
_CREDENTIALS = "check the AWS credentials and the bucket's policy"
_FIXES = {
    "NoSuchBucket": "create the bucket, or check its name and AWS_ENDPOINT_URL",
    "AccessDenied": _CREDENTIALS,
    "InvalidAccessKeyId": f"{_CREDENTIALS}; for a public bucket, add ?anonymous=true",
    "SignatureDoesNotMatch": _CREDENTIALS,
    "ExpiredToken": "log in again; for a public bucket, add ?anonymous=true",
    "SecondLevelDomainForbidden": "add ?addressing=virtual",
}


def _parse_options(query: str) -> dict[str, str]:
    options = dict(parse_qsl(query, keep_blank_values=True))
    for name in options.keys() - _OPTIONS:
        raise UsageError(f"an s3:// store has no option `{name}`", wording.suggest(name, _OPTIONS))
    for name, values in (
        ("addressing", ["auto", "path", "virtual"]),
        ("anonymous", ["true", "false"]),
    ):
        if options.get(name, values[0]) not in values:
            raise UsageError(f"{name} cannot be {options[name]!r}", f"use {' or '.join(values)}")
    return options


class S3Store:
    """`s3://bucket/prefix?endpoint=URL&region=…&profile=…&addressing=virtual&anonymous=true`"""

    can = Can.READ | Can.LIST | Can.WRITE
    folder = None

    def __init__(self, url: str, timeout: float) -> None:
        parts = urlsplit(url)
        if not re.fullmatch(r"[\w.-]+", parts.netloc):
            raise UsageError(
                "an s3:// store starts with its bucket's name and nothing else",
                "write s3://bucket/prefix?endpoint=URL, with credentials in the AWS variables",
            )
        self.bucket = parts.netloc
        self._prefix = "".join(f"{part}/" for part in parts.path.split("/") if part)
        self._options = _parse_options(parts.query)
        self.url = f"s3://{self.bucket}/{self._prefix}".rstrip("/")
        self._timeout = timeout
        self._lock = threading.Lock()
        self._connection: Any = None

    def _connect(self) -> Any:
        import boto3
        from botocore import UNSIGNED
        from botocore.config import Config

        options = self._options
        session = boto3.Session(
            profile_name=options.get("profile"), region_name=options.get("region")
        )
        anonymous = options.get("anonymous") == "true" or session.get_credentials() is None
        addressing: Any = options.get("addressing")
        config = Config(
            connect_timeout=self._timeout,
            read_timeout=self._timeout,
            retries={"mode": "standard", "total_max_attempts": web.TRIES},
            max_pool_connections=THREADS,
            signature_version=UNSIGNED if anonymous else None,
            s3={"addressing_style": addressing} if addressing else None,
            # Many services reject the CRC trailers that boto3 adds unasked, and we check our own.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        bundle = os.environ.get("AWS_CA_BUNDLE") or web.ca_bundle()
        return session.client(
            "s3",
            endpoint_url=options.get("endpoint"),
            config=config,
            verify=bundle if isinstance(bundle, str) else None,
        )

    @contextmanager
    def _client(self, reading: str = "") -> Iterator[Any]:
        """Gives boto3's client, and turns its errors into ours. `reading` may be absent."""
        from boto3.exceptions import Boto3Error
        from botocore import exceptions

        try:
            with self._lock:
                self._connection = self._connection or self._connect()
            yield self._connection
        except (exceptions.ClientError, Boto3Error) as error:
            cause = error if isinstance(error, exceptions.ClientError) else error.__context__
            code = getattr(cause, "response", {}).get("Error", {}).get("Code", "an unknown error")
            if reading and code in ("NoSuchKey", "404", "AccessDenied", "403"):
                raise AbsentError(reading, forbidden=code in ("AccessDenied", "403")) from None
            if code != "InvalidRange":  # which only means that there is no more to read
                raise StoreError(f"{self.url}: it answered {code}", _FIXES.get(code, "")) from None
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
            raise StoreError(f"{self.url}: {web.describe(error)}") from None
        except (exceptions.BotoCoreError, OSError, ValueError) as error:
            raise StoreError(f"{self.url}: {error}") from None
        except Exception as error:  # botocore's parsers raise all sorts on a reply that is not S3's
            raise StoreError(
                f"{self.url}: its reply is not S3's ({type(error).__name__})"
            ) from None

    def read(self, name: str, offset: int = 0) -> Iterator[bytes]:
        from botocore.exceptions import BotoCoreError
        from urllib3.exceptions import HTTPError

        reply = None
        with self._client(reading=name) as client:
            part = {"Range": f"bytes={offset}-"} if offset else {}
            reply = client.get_object(Bucket=self.bucket, Key=self._prefix + name, **part)
        if reply is None:
            return
        skip = 0 if reply.get("ContentRange") else offset
        try:
            for chunk in reply["Body"].iter_chunks(files.CHUNK // 4):
                if skip < len(chunk):
                    yield chunk[skip:]
                skip = max(0, skip - len(chunk))
        except (BotoCoreError, HTTPError, OSError) as error:
            raise CutOffError(f"{self.url}: {web.describe(error)}") from None
        finally:
            reply["Body"].close()

    def write(self, name: str, content: bytes | Path) -> None:
        from boto3.s3.transfer import TransferConfig

        key, suffix = self._prefix + name, Path(name).suffix
        headers = {"ContentType": _TYPES.get(suffix, "application/octet-stream")}
        if suffix in _TYPES:  # an index changes, and a CDN must not keep the old one
            headers["CacheControl"] = "no-cache"
        with self._client() as client:
            if name.endswith("/index.html"):
                # pip asks for the folder, and a bucket's plain address has no index documents.
                with suppress(client.exceptions.ClientError):
                    client.put_object(
                        Bucket=self.bucket,
                        Key=key.removesuffix("index.html"),
                        Body=content,
                        **headers,
                    )
            if isinstance(content, bytes):
                md5 = base64.b64encode(
                    hashlib.md5(content, usedforsecurity=False).digest()
                ).decode()
                client.put_object(
                    Bucket=self.bucket, Key=key, Body=content, ContentMD5=md5, **headers
                )
            else:
                parts = TransferConfig(_PART * 4, max_concurrency=4, multipart_chunksize=_PART)
                client.upload_file(str(content), self.bucket, key, headers, Config=parts)

    def list(self, prefix: str) -> Iterator[Entry]:
        with self._client() as client:
            # The first version, which every service has. One that took a request for the second
            # as the first would cut the listing short, and prune would act on half of it.
            pages = client.get_paginator("list_objects")
            found = [
                item
                for page in pages.paginate(Bucket=self.bucket, Prefix=self._prefix + prefix)
                for item in page.get("Contents", ())
            ]
        for item in found:
            name = item["Key"].removeprefix(self._prefix)
            md5 = item.get("ETag", "").strip('"').lower()  # for a plain upload, on most services
            yield Entry(name, item["Size"], item["LastModified"].timestamp(), md5)

    def delete(self, name: str) -> None:
        with self._client() as client, suppress(client.exceptions.NoSuchKey):
            client.delete_object(Bucket=self.bucket, Key=self._prefix + name)

    def public_url(self, name: str) -> str:
        with self._client() as client:
            endpoint = urlsplit(redact(client.meta.endpoint_url))
        key = quote(self._prefix + name)
        if self._options.get("addressing") == "virtual" or endpoint.netloc.endswith(
            "amazonaws.com"
        ):
            return f"{endpoint.scheme}://{self.bucket}.{endpoint.netloc}/{key}"
        return f"{endpoint.geturl().rstrip('/')}/{self.bucket}/{key}"
