"""A real S3-compatible server on loopback. Use it with `from s3_support import bucket, s3_server`."""

import itertools
import logging
import os
import threading

import pytest

# Set on import, so that Ray's workers inherit it whichever test starts them.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

_numbers = itertools.count()


class Server:
    """Moto behind a front that logs requests, and answers the next `failures` reads with an error.

    `fate` may say of each request that it is "refused", or "unanswered": carried out, but answered as if refused.
    """

    def __init__(self):
        from moto.moto_server.werkzeug_app import create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.requests, self.failures = [], 0
        self.fate = lambda: None
        self._moto = create_backend_app("s3")
        self._http = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self.address = f"127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()

    def _answer(self, request, respond):
        self.requests.append((request["REQUEST_METHOD"], request["PATH_INFO"], request.get("HTTP_RANGE")))
        if request["REQUEST_METHOD"] == "GET" and self.failures > 0:
            self.failures -= 1
            respond("503 Slow Down", [("Content-Type", "application/xml")])
            return [b"<Error><Code>SlowDown</Code><Message>Try again.</Message></Error>"]
        if not (fate := self.fate()):
            return self._moto(request, respond)
        if fate == "unanswered":
            b"".join(self._moto(request, lambda *head: None))
        respond("403 Forbidden", [("Content-Type", "application/xml")])  # which no client tries again
        return [b"<Error><Code>AccessDenied</Code><Message>Not now.</Message></Error>"]

    def close(self):
        self._http.shutdown()


class Bucket:
    def __init__(self, server):
        from pyarrow import fs

        self.server, self.name = server, f"bucket{next(_numbers)}"
        self.filesystem = fs.FileSystem.from_uri(self.uri() + "&allow_bucket_creation=true")[0]
        self.filesystem.create_dir(self.name)

    def uri(self, key=""):
        """The URI of a key, a prefix or a glob, with all that a worker needs to reach it."""
        options = f"endpoint_override={self.server.address}&scheme=http&region=us-east-1"
        return f"s3://user:secret@{self.name}/{key}?{options}"

    def put(self, key, data):
        with self.filesystem.open_output_stream(f"{self.name}/{key}", compression=None) as file:
            file.write(data)
        return self.uri(key)

    def upload(self, path, key):
        """Copy a file, or a folder with all that is in it."""
        if path.is_file():
            return self.put(key, path.read_bytes())
        for inner in path.iterdir():
            self.upload(inner, f"{key}/{inner.name}")
        return self.uri(key)

    def contents(self):
        """The bytes of each object, by key."""
        from moto.core import DEFAULT_ACCOUNT_ID
        from moto.s3.models import s3_backends

        objects = s3_backends[DEFAULT_ACCOUNT_ID]["aws"].get_bucket(self.name).keys
        return {key: objects[key].value for key in objects if not key.endswith("/")}

    def reads(self):
        """The key and range of each read of an object so far."""
        prefix = f"/{self.name}/"
        gets = [(path, span) for method, path, span in self.server.requests if method == "GET"]
        return [(path.removeprefix(prefix), span) for path, span in gets if path.startswith(prefix)]


@pytest.fixture(scope="session")
def s3_server():
    pytest.importorskip("moto")
    server = Server()
    yield server
    server.close()


@pytest.fixture
def bucket(s3_server):
    """A new, empty bucket."""
    s3_server.failures, s3_server.fate = 0, lambda: None
    return Bucket(s3_server)
