"""Clients of file systems other than this machine's disks. `connect` picks one for a store.

A store is a URI without its path, such as "s3://bucket?region=eu-west-1", or a `Given` file system object.

| Store | Client | Who retries a read |
|---|---|---|
| `s3://`, `s3a://`, `s3n://`, Arrow's `S3FileSystem` | `s3` | feedline |
| `http://`, `https://` | `web` | feedline |
| `gs://`, Arrow's `GcsFileSystem` | `gcs` | feedline; Arrow's client for listings |
| `abfs://`, `hdfs://`, Arrow's other file systems | `arrow` | Arrow's client |
| any other URI, such as `hf://`, and fsspec's file systems | `spec` | feedline, unless the file system does |
"""

import functools
import os
import pickle
import re
import threading
import urllib.parse
import weakref
from typing import Any

from feedline.common.hashing import digest_of
from feedline.storage.stores.base import FOLDER, Client, Info

__all__ = ["FOLDER", "Client", "Given", "Info", "connect", "stays_in_process"]

_ARROWS = ("s3", "gs", "gcs", "abfs", "abfss", "hdfs", "viewfs")
_SECRET = re.compile("key|secret|token|password|credential|header|auth", re.IGNORECASE)
_ONLY_HERE = re.compile(rb"__main__|fsspec\.implementations\.memory")  # in a pickle
_connecting = threading.Lock()


class Given(str):
    """A store that is the user's Arrow or fsspec file system, with its own credentials.

    Its text, "<protocol>://?<hash>", names it in the cache folder. The hash leaves secrets out, so that indexes outlast
    a change of credentials. `rooted` says whether the file system's paths begin with a slash.
    """

    filesystem: Any = None  # the object itself, in the process that was given it
    pid = 0  # that process
    rooted: bool
    pickled: bytes | None  # None if no other process could use it

    @classmethod
    def of(cls, filesystem: Any, rooted: bool) -> "Given":
        if known := _given.get((id(filesystem), rooted)):
            return known
        protocol = getattr(filesystem, "protocol", None) or filesystem.type_name.removeprefix("py::")
        protocol = re.sub(r"[^a-z0-9+.-]", "", (protocol if isinstance(protocol, str) else protocol[0]).lower())
        try:
            pickled = None if _ONLY_HERE.search(whole := pickle.dumps(filesystem)) else whole
        except Exception:  # such as one that holds a connection
            pickled = None
        made_from = _without_secrets(filesystem) if pickled else os.urandom(8)
        store = _given[id(filesystem), rooted] = cls(f"{protocol:f<2}://?{digest_of([made_from])}")
        store.filesystem, store.pid, store.rooted, store.pickled = filesystem, os.getpid(), rooted, pickled
        return store

    @functools.cached_property
    def own_client(self) -> Client:
        return _client_of(self.filesystem, "/" * self.rooted)

    def __reduce__(self) -> tuple[Any, ...]:
        return Given, (str(self),), {"rooted": self.rooted, "pickled": self.pickled}


_given: "weakref.WeakValueDictionary[tuple[int, bool], Given]" = weakref.WeakValueDictionary()


def _without_secrets(value: Any) -> Any:
    """What tells a file system from others: the arguments that it was made with."""
    if hasattr(value, "storage_options"):
        return type(value).__name__, _without_secrets([value.storage_args, value.storage_options])
    if hasattr(value, "type_name"):
        return value.type_name, _without_secrets(value.__reduce__()[1])
    if isinstance(value, dict):
        return sorted((str(key), _without_secrets(one)) for key, one in value.items() if not _SECRET.search(str(key)))
    return [_without_secrets(one) for one in value] if isinstance(value, list | tuple) else repr(value)


def stays_in_process(store: str) -> bool:
    """Whether only this process can reach a store."""
    return store.pickled is None if isinstance(store, Given) else store.lower().startswith("memory://")


def _client_of(filesystem: Any, root: str) -> Client:
    from feedline.storage.stores import arrow, gcs, s3, spec

    if not hasattr(filesystem, "type_name"):
        return spec.Spec(filesystem, root)
    return {"s3": s3.S3, "gcs": gcs.Gcs}.get(filesystem.type_name, arrow.Arrow)(filesystem, root)


def _client_at(uri: str) -> Client:
    scheme, _, rest = uri.partition("://")
    scheme, (host, _, options) = scheme.lower(), rest.partition("?")
    scheme = "s3" if scheme in ("s3a", "s3n") else scheme
    if scheme in ("http", "https"):
        from feedline.storage.stores import web

        return web.Web(f"{scheme}://{host}", options)
    if scheme in _ARROWS:
        from pyarrow import fs

        filesystem, root = fs.FileSystem.from_uri(f"{scheme}://{rest}")
        is_rooted = filesystem.type_name == "hdfs"
        return _client_of(filesystem, "/" if is_rooted else f"{root.strip('/')}/".lstrip("/"))
    from feedline.storage.stores import spec

    return spec.at(f"{scheme.removeprefix('fsspec+')}://{host}", dict(urllib.parse.parse_qsl(options)))


@functools.lru_cache(256)
def _shared(pid: int, uri: str, pickled: bytes | None) -> Client:
    return _client_at(uri) if pickled is None else _client_of(pickle.loads(pickled), uri)


def connect(store: str) -> Client:
    """A store's client, of which each process has one. A fork connects anew, and leaves its parent's alone."""
    with _connecting:
        if not isinstance(store, Given):
            return _shared(os.getpid(), store, None)
        if store.filesystem is not None and (store.pid == os.getpid() or store.pickled is None):
            return store.own_client
        if store.pickled is None:
            raise OSError("its file system cannot be sent to another process. Use config.set_executor('inline').")
        return _shared(os.getpid(), "/" * store.rooted, store.pickled)


def _unlock() -> None:
    global _connecting
    _connecting = threading.Lock()


os.register_at_fork(after_in_child=_unlock)
