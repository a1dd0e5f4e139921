"""Servers on loopback: real ones, and a static web server that can be told to misbehave."""

import json
import os
import re
import socket
import subprocess
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import requests

from support.machine import part


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running(command, url, env=None):
    """Runs a server until the block ends, which begins once `url` answers with less than 500."""
    command, quiet = list(map(str, command)), subprocess.DEVNULL
    with subprocess.Popen(command, env=os.environ | (env or {}), stdout=quiet, stderr=quiet) as it:
        try:
            for _ in range(1200):
                assert it.poll() is None, f"{command} has stopped"
                with suppress(requests.ConnectionError):
                    if requests.get(url, timeout=30).status_code < 500:
                        break
                time.sleep(0.05)
            yield
        finally:
            it.kill()


class Minio:
    USER, PASSWORD = "tests", "not-a-real-secret"

    def __init__(self, port):
        import boto3

        self.endpoint = f"http://127.0.0.1:{port}"
        self.anonymous = {"AWS_ENDPOINT_URL": self.endpoint}
        self.env = {
            **self.anonymous,
            "AWS_ACCESS_KEY_ID": self.USER,
            "AWS_SECRET_ACCESS_KEY": self.PASSWORD,
        }
        self.client = boto3.client(
            "s3",
            endpoint_url=self.endpoint,
            aws_access_key_id=self.USER,
            aws_secret_access_key=self.PASSWORD,
            region_name="us-east-1",
        )

    def bucket(self, public=False):
        """A public one may be read by anyone, but not listed."""
        name = f"b{uuid.uuid4().hex[:12]}"
        self.client.create_bucket(Bucket=name)
        if public:
            policy = (
                '{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Principal": "*", '
                f'"Action": "s3:GetObject", "Resource": "arn:aws:s3:::{name}/*"}}]}}'
            )
            self.client.put_bucket_policy(Bucket=name, Policy=policy)
        return name

    def keys(self, bucket):
        return [
            item["Key"] for item in self.client.list_objects_v2(Bucket=bucket).get("Contents", [])
        ]


@contextmanager
def running_minio(folder):
    minio = Minio(port := free_port())
    quiet = dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
    env = {**quiet, "MINIO_ROOT_USER": Minio.USER, "MINIO_ROOT_PASSWORD": Minio.PASSWORD}
    command = [part("minio"), "--certs-dir", folder / "certs", "server", folder / "data"]
    command += ["--address", f"127.0.0.1:{port}"]
    with running(command, f"{minio.endpoint}/minio/health/cluster", env):
        yield minio


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_HEAD(self):  # uv asks whether it may read a wheel in parts
        self.reply(405)

    def reply(self, status, body=b"", headers=None, cut_at=None):
        self.send_response(status)
        self.send_header(
            "Content-Type", "text/html" if self.path.endswith("/") else "application/octet-stream"
        )
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[:cut_at])
        self.close_connection = cut_at is not None

    def serve(self, data, ranges=True, cut_after=None):
        asked = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        if data is None:
            self.reply(404)
        elif asked and ranges:
            start = int(asked[1])
            headers = {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"}
            self.reply(206, data[start:], headers, cut_after)
        else:
            self.reply(200, data, cut_at=cut_after)

    def do_PUT(self):
        """Only records it."""
        self.server.log.append((self.path.lstrip("/"), dict(self.headers), self.path))
        self.rfile.read(int(self.headers["Content-Length"]))
        self.reply(200)

    def do_GET(self):
        server = self.server
        self.name = unquote(urlsplit(self.path).path).lstrip("/")
        server.log.append((self.name, dict(self.headers), self.path))
        path = server.root / self.name
        path = path / "index.html" if path.is_dir() else path
        with suppress(ConnectionError):
            server.behave(self, path.read_bytes() if path.is_file() else None)


class AnyMethod(Handler):
    """Has `behave` answer every request. Its body is `self.body`."""

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        super().do_GET()

    do_HEAD = do_PUT = do_POST = do_DELETE = do_PROPFIND = do_MKCOL = do_GET

    def reply(self, status, body=b"", headers=None, cut_at=None):
        super().reply(status, b"" if self.command == "HEAD" else body, headers, cut_at)

    def reply_json(self, document, status=200, headers=None):
        self.reply(status, json.dumps(document).encode(), headers)


class WebServer(ThreadingHTTPServer):
    """Set `behave` to a function of the handler and the file's bytes, or None if there is none."""

    request_queue_size = 128

    def __init__(self, root, tls=None, handler=Handler):
        super().__init__(("127.0.0.1", 0), handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.root, self.log, self.behave = Path(root), [], Handler.serve
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, *_):
        pass  # a client that gave up

    def on_blobs(self, behave):
        self.behave = lambda h, data: behave(h, data) if "/blobs/" in h.name else h.serve(data)

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()
