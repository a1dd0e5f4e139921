"""Each kind of store, on a server of its own: the real one, where there is one to be had."""

import base64
import tempfile
import uuid
from collections.abc import Callable
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from support import hub, registry
from support.machine import part
from support.servers import free_port, running


@dataclass
class Kind:
    new: Callable[[], str]  # gives the URL of an empty store
    env: dict = field(default_factory=dict)  # of a user who may write it
    secret: str = ""  # that user's
    wrong_login: dict | None = None  # the same variables with another secret, if it checks them
    # Given another server's URL: a store there, and the variables that go with it.
    elsewhere: Callable[[str], tuple[str, dict]] | None = None
    private: Callable[[], str] | None = None  # like `new`, where that is open to the public
    has_plain_urls: bool = True
    plain_login: tuple | None = None  # that a plain download needs


def _name():
    return f"s{uuid.uuid4().hex[:12]}"


def _host(url):
    return url.removeprefix("http://")


@contextmanager
def folder(root, _fixture):
    yield Kind(lambda: str(root / _name()))


@contextmanager
def s3(_root, fixture):
    minio = fixture("minio")
    yield Kind(
        lambda: f"s3://{minio.bucket(public=True)}/fa",
        minio.env,
        minio.PASSWORD,
        {"AWS_SECRET_ACCESS_KEY": "WR0NG"},
        lambda url: ("s3://bucket/fa", {"AWS_ENDPOINT_URL": url}),
    )


@contextmanager
def oci(_root, fixture):
    yield Kind(fixture("registry").repository, elsewhere=lambda u: (f"oci://{_host(u)}/fa", {}))


@contextmanager
def oci_like_ghcr(root, fixture):
    server = fixture("guarded_registry")
    right, wrong = server.logged_in(root / "right"), server.logged_in(root / "wrong", "WR0NG")
    private = partial(server.repository, "private")
    yield Kind(
        server.repository, right, registry.PASSWORD, wrong, private=private, has_plain_urls=False
    )


@contextmanager
def webdav(root, _fixture):
    host, login = f"127.0.0.1:{free_port()}", ("me", "webdav-S3CR3T")
    for name, password in (("right", login[1]), ("wrong", "WR0NG")):
        (root / name).write_text(f"machine 127.0.0.1 login me password {password}")

    def new():
        return f"webdav+http://{host}/{_name()}"

    (root / "data").mkdir()
    command = [part("rclone"), "serve", "webdav", root / "data", "--addr", host]
    command += ["--user", login[0], "--pass", login[1], "--config", root / "none"]
    with running([*command, "--cache-dir", root], f"http://{host}"):
        right, wrong = ({"NETRC": str(root / name)} for name in ("right", "wrong"))
        yield Kind(new, right, login[1], wrong, lambda u: (f"webdav+{u}/fa", {}), plain_login=login)


@contextmanager
def apache(_root, _fixture):
    """WebDAV again. It redirects a folder's name with no slash, and refuses in its own ways."""
    host, program = f"127.0.0.1:{free_port()}", Path(part("apache2"))
    modules = ("mpm_event", "authz_core", "dir", "dav", "dav_fs")
    lines = [
        f"LoadModule {m}_module {program.parents[1]}/lib/apache2/modules/mod_{m}.so"
        for m in modules
    ]
    with tempfile.TemporaryDirectory() as root:  # which another user must be able to reach
        Path(root).chmod(0o777)
        lines += ["ServerName tests", f"Listen {host}", "User nobody", "Group nogroup"]
        lines += [
            f"DocumentRoot {root}",
            f"DefaultRuntimeDir {root}",
            "PidFile pid",
            "ErrorLog log",
        ]
        lines += [f"DavLockDB {root}/locks", f"<Directory {root}>", "Dav On", "</Directory>"]
        Path(root, "config").write_text("\n".join(lines))
        with running([program, "-X", "-d", root, "-f", "config"], f"http://{host}"):
            yield Kind(lambda: f"webdav+http://{host}/{_name()}")


@contextmanager
def az(root, _fixture):
    from azure.storage.blob import BlobServiceClient

    port, key = free_port(), base64.b64encode(b"the account's secret key").decode()
    url = f"http://127.0.0.1:{port}"

    def account(url, key):
        text = f"AccountName=tests;AccountKey={key};BlobEndpoint={url}/tests"
        return {"AZURE_STORAGE_CONNECTION_STRING": text}

    def new(public="blob"):
        with BlobServiceClient.from_connection_string(*account(url, key).values()) as client:
            client.create_container(name := _name(), public_access=public)
        return f"az://{name}/fa"

    command = [part("azurite-blob"), "--blobPort", port, "--inMemoryPersistence", "--silent"]
    command += ["--disableTelemetry", "--skipApiVersionCheck"]
    with running(command, url, {"AZURITE_ACCOUNTS": f"tests:{key}"}):
        yield Kind(
            new,
            account(url, key),
            key,
            account(url, "WR0NGkey"),
            lambda url: ("az://fa/fa", account(url, key)),
            partial(new, None),
        )


@contextmanager
def gs(root, _fixture):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [part("gcp-storage-emulator"), "--data-dir", root, "start", "--in-memory", "--quiet"]
    command += ["--host", "127.0.0.1", "--port", port, "--default-bucket", "tests"]
    with running(command, url):
        yield Kind(
            lambda: f"gs://tests/{_name()}",
            {"STORAGE_EMULATOR_HOST": url},
            elsewhere=lambda url: ("gs://tests/fa", {"STORAGE_EMULATOR_HOST": url}),
        )


@contextmanager
def hf(root, _fixture):
    with closing(hub.Hub(root)) as server:
        yield Kind(
            lambda: f"hf://datasets/tests/{_name()}/fa",
            {"HF_ENDPOINT": server.url, "HF_TOKEN": hub.TOKEN},
            hub.TOKEN,
            {"HF_TOKEN": "hf_WR0NG"},
            lambda url: ("hf://datasets/tests/fa", {"HF_ENDPOINT": url}),
        )


KINDS = {
    each.__name__: each for each in (folder, s3, oci, oci_like_ghcr, webdav, apache, az, gs, hf)
}
