"""A bucket on loopback, with what R2's and Amazon's documentation say of theirs and MinIO lacks."""

import threading
import time
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from support.servers import Handler

_SESSION = """<CreateSessionResult><Credentials><SessionToken>t</SessionToken>
<SecretAccessKey>s</SecretAccessKey><AccessKeyId>a</AccessKeyId>
<Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></CreateSessionResult>"""
_MODIFIED = {"Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}


class _Handler(Handler):
    @property
    def key(self):
        return unquote(urlsplit(self.path).path).lstrip("/").partition("/")[2]

    def refuse(self, status, code):
        self.reply(status, f"<Error><Code>{code}</Code></Error>".encode())

    def do_PUT(self):
        server, data = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if server.is_directory and "Content-MD5" in self.headers:
            return self.refuse(501, "NotImplemented")
        if time.monotonic() - server.written.get(self.key, -9) < server.seconds_between_writes:
            server.refused += 1
            return self.refuse(429, "TooManyRequests")
        server.objects[self.key], server.written[self.key] = data, time.monotonic()
        return self.reply(200)

    def do_DELETE(self):
        self.server.objects.pop(self.key, None)
        self.reply(204)

    def do_HEAD(self):
        data = self.server.objects.get(self.key) if self.key else b""
        headers = {"Content-Length": len(data or b""), "x-amz-bucket-region": "eu-west-1"}
        self.reply(404 if data is None else 200, headers=headers | _MODIFIED)

    def do_GET(self):
        query = parse_qs(urlsplit(self.path).query, keep_blank_values=True)
        if "session" in query:
            self.reply(200, _SESSION.encode())
        elif not self.key:
            self.list(query["prefix"][0], is_second_version="list-type" in query)
        elif self.key in self.server.objects:
            self.serve(self.server.objects[self.key])
        else:
            self.refuse(404, "NoSuchKey")

    def list(self, prefix, is_second_version):
        server = self.server
        if server.is_directory and not (is_second_version and prefix.endswith("/")):
            return self.refuse(400, "InvalidRequest")
        items = [
            f"<Contents><Key>{key}</Key><Size>{len(data)}</Size><ETag>no MD5</ETag>"
            "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
            for key, data in list(server.objects.items())
            if key.startswith(prefix) and not server.cuts_listings
        ]
        more = f"<IsTruncated>{str(server.cuts_listings).lower()}</IsTruncated>"
        body = f"<ListBucketResult>{more}{''.join(items)}</ListBucketResult>"
        return self.reply(200, body.encode())


class Bucket(ThreadingHTTPServer):
    is_directory = cuts_listings = False
    seconds_between_writes = refused = 0

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.objects, self.written = {}, {}
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def named(self, name):
        return f"s3://{name}?endpoint={self.endpoint}&region=us-west-2"
