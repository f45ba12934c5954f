"""A store on loopback that serves one dict of files as S3, GCS, Azure, the Hugging Face Hub and a plain web server.

It answers only what a reader asks. Use it with `from store_support import store`.
"""

import email.utils
import hashlib
import http.server
import itertools
import json
import socket
import threading
import time
import urllib.parse
from typing import NamedTuple
from xml.sax.saxutils import escape

import pytest

_buckets = itertools.count()


class Request(NamedTuple):
    method: str
    name: str  # of the file, or "" for a listing
    range: str | None
    headers: dict


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *arguments):
        pass

    def send(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        kind = "application/xml" if body.startswith(b"<") else "application/octet-stream"
        for name, value in ({"Content_Length": len(body), "Content_Type": kind} | headers).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        url = urllib.parse.urlsplit(self.path)
        self.query, path = dict(urllib.parse.parse_qsl(url.query)), urllib.parse.unquote(url.path)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        before, _, name = path.partition(self.server.bucket)
        kind = {"/": self.s3, "/web/": self.file, "/storage/v1/b/": self.gcs, "/account/": self.azure}
        kind |= {"/api/datasets/user/": self.hub, "/datasets/user/": self.hub_file, "/moved/": self.moved}
        kind.get(before, lambda name: self.send(404))(name.removeprefix("/"))

    do_HEAD = do_POST = do_GET

    def record(self, name):
        wanted = self.headers.get("Range") or self.headers.get("x-ms-range")
        self.server.requests.append(Request(self.command, name, wanted, dict(self.headers) | {"path": self.path}))
        return wanted

    def file(self, name, **headers):
        store, wanted = self.server, self.record(name)
        if status := store.before_read(self):
            return self.send(status, "<Error><Code>Unavailable</Code></Error>")
        if name not in store.files:
            return self.send(404, x_ms_error_code="BlobNotFound")
        data, size = store.files[name], len(store.files[name])
        headers |= {"Last_Modified": email.utils.formatdate(store.times[name], usegmt=True)} if store.dates else {}
        if not (wanted and store.ranges):
            return self.send(200, data, **headers)
        first, last = wanted.removeprefix("bytes=").split("-")
        first, last = int(first), min(int(last or size), size - 1)
        if first >= size:
            return self.send(416, Content_Range=f"bytes */{size}")
        self.send(206, data[first : last + 1], Content_Range=f"bytes {first}-{last}/{size}", **headers)

    def moved(self, name):
        self.send(302, Location=f"/web/{self.server.bucket}/{name}")

    def listed(self, prefix, flat):
        """The files under a prefix, and with `flat` only those right in it, and its folders."""
        self.record("")
        names = sorted(name for name in self.server.files if name.startswith(prefix))
        inner = {name: name[len(prefix) :].partition("/") for name in names}
        folders = sorted({prefix + top + "/" for top, slash, _ in inner.values() if slash and flat})
        return [name for name in names if not (flat and inner[name][1])], folders

    def stamp(self, name):
        return time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(self.server.times[name]))

    def s3(self, name):
        if name:
            return self.file(name)
        names, folders = self.listed(self.query.get("prefix", ""), "delimiter" in self.query)
        size = self.server.size
        items = [
            f"<Contents><Key>{escape(one)}</Key><Size>{size(one)}</Size>"
            f"<LastModified>{self.stamp(one)}</LastModified></Contents>"
            for one in names
        ]
        items += [f"<CommonPrefixes><Prefix>{escape(one)}</Prefix></CommonPrefixes>" for one in folders]
        self.send(200, f"<ListBucketResult><KeyCount>{len(items)}</KeyCount>{''.join(items)}</ListBucketResult>")

    def gcs(self, name):
        def about(one):
            return {
                "bucket": self.server.bucket,
                "name": one,
                "size": self.server.size(one),
                "timeCreated": self.stamp(one),
            }

        if name == "o":
            names, folders = self.listed(self.query.get("prefix", ""), "delimiter" in self.query)
            return self.send(200, {"items": list(map(about, names)), "prefixes": folders})
        if self.query.get("alt") == "media":
            return self.file(name[2:], x_goog_generation=1)
        self.send(*((200, about(name[2:])) if name[2:] in self.server.files else (404, {})))

    def azure(self, name):
        then = "Mon, 01 Jan 2024 00:00:00 GMT"
        if name:
            more = {"x_ms_blob_type": "BlockBlob", "x_ms_creation_time": then, "x_ms_server_encrypted": "true"}
            return self.file(name, ETag='"1"', **more)
        if self.query.get("comp") != "list":  # it asks whether the account has a hierarchical namespace
            return self.send(400, x_ms_error_code="HierarchicalNamespaceNotEnabled")
        names, folders = self.listed(self.query.get("prefix", ""), "delimiter" in self.query)
        items = [
            f"<Blob><Name>{escape(one)}</Name><Properties><Content-Length>{self.server.size(one)}</Content-Length>"
            f"<Last-Modified>{email.utils.formatdate(self.server.times[one], usegmt=True)}</Last-Modified>"
            "<BlobType>BlockBlob</BlobType></Properties></Blob>"
            for one in names
        ]
        items += [f"<BlobPrefix><Name>{escape(one)}</Name></BlobPrefix>" for one in folders]
        self.send(200, f"<EnumerationResults><Blobs>{''.join(items)}</Blobs><NextMarker/></EnumerationResults>")

    def hub(self, name):
        files = self.server.files
        folders = {one[:at] for one in files for at, letter in enumerate(one) if letter == "/"}

        def about(one):
            if one in folders:
                return {"type": "directory", "path": one, "oid": "0"}
            return {"type": "file", "path": one, "size": len(files[one]), "oid": hashlib.sha1(files[one]).hexdigest()}

        what, _, folder = [*name.split("/", 2), "", ""][:3]
        if what == "paths-info":
            asked = (
                urllib.parse.parse_qs(self.body)["paths"] if self.body[:1] != "{" else json.loads(self.body)["paths"]
            )
            return self.send(200, [about(one) for one in asked if one in files or one in folders])
        if what != "tree":
            return self.send(200, {"id": f"user/{self.server.bucket}"})
        if folder and folder not in folders:
            return self.send(404, {}, X_Error_Code="EntryNotFound")
        prefix, deep = f"{folder}/".lstrip("/"), self.query.get("recursive", "").lower() == "true"
        inside = [one for one in sorted({*files, *folders}) if one.startswith(prefix)]
        self.send(200, [about(one) for one in inside if deep or "/" not in one[len(prefix) :]])

    def hub_file(self, name):
        self.file(name.split("/", 2)[2])


class Store(http.server.ThreadingHTTPServer):
    """`before_read` is called with the handler of each read of a file, and may return a status to fail it with."""

    request_queue_size = 256
    ranges = dates = True  # whether it honours ranges, and sends the files' times

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address, self.bucket = f"127.0.0.1:{self.server_port}", f"bucket{next(_buckets)}"
        self.files, self.times, self.requests, self._clock = {}, {}, [], itertools.count(1_700_000_000, 10)
        self.before_read = lambda handler: None
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()

    def handle_error(self, request, address):
        """A reader may hang up at any time."""

    def size(self, name):
        return len(self.files[name])

    def put(self, name, data):
        self.files[name], self.times[name] = data, next(self._clock)

    def upload(self, folder):
        for path in folder.rglob("*"):
            if path.is_file():
                self.put(str(path.relative_to(folder)), path.read_bytes())

    def uri(self, kind, name=""):
        """With keys or none at all, so that no client goes looking for some."""
        bucket, address = self.bucket, self.address
        return {
            "s3": f"s3://user:secret@{bucket}/{name}?endpoint_override={address}&scheme=http&region=us-east-1",
            "gs": f"gs://anonymous@{bucket}/{name}?endpoint_override={address}&scheme=http",
            "abfs": f"abfs://account@{address}/{bucket}/{name}?enable_tls=false&credential_kind=anonymous",
            "hf": f"hf://datasets/user/{bucket}/{name}?endpoint=http://{address}&token=false",
            "http": f"http://{address}/web/{bucket}/{name}",
        }[kind]


@pytest.fixture
def store(monkeypatch):
    for name, value in {"AWS_EC2_METADATA_DISABLED": "true", "no_proxy": "*"}.items():
        monkeypatch.setenv(name, value)
    look_up = socket.getaddrinfo

    def loopback_only(host, *rest, **options):
        assert host == "127.0.0.1", f"a client tried to reach {host}"
        return look_up(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    server = Store()
    yield server
    server.shutdown()
    server.server_close()
