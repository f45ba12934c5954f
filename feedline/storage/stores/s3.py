"""S3 and the stores that speak its protocol."""

import contextlib
import functools
import hashlib
import hmac
import os
import time
import urllib.parse
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from pyarrow import fs

from feedline.storage.requests import Refused
from feedline.storage.stores.arrow import options_of
from feedline.storage.stores.direct import Direct
from feedline.storage.stores.web import Getter

T = TypeVar("T")

_EMPTY_BODY = hashlib.sha256().hexdigest()
_LASTING = ("ACCESS_DENIED", "INVALID_ACCESS_KEY_ID", "SIGNATURE_DOES_NOT_MATCH", "NO_SUCH_BUCKET")


class Keys(NamedTuple):
    access_key: str
    secret_key: str
    token: str | None


@functools.lru_cache(16)
def _signing_key(secret_key: str, scope: str) -> bytes:
    return functools.reduce(
        lambda key, part: hmac.digest(key, part.encode(), "sha256"), scope.split("/"), f"AWS4{secret_key}".encode()
    )


def signed_headers(keys: Keys, region: str, host: str, path: str, now: float) -> dict[str, str]:
    """The headers of a GET without a query, by AWS Signature Version 4. `path` is percent-encoded."""
    moment = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now))
    headers = {"host": host, "x-amz-content-sha256": _EMPTY_BODY, "x-amz-date": moment}
    if keys.token:
        headers["x-amz-security-token"] = keys.token
    names, scope = ";".join(headers), f"{moment[:8]}/{region}/s3/aws4_request"
    request = "\n".join(["GET", path, "", *map(":".join, headers.items()), "", names, _EMPTY_BODY])
    text = "\n".join(["AWS4-HMAC-SHA256", moment, scope, hashlib.sha256(request.encode()).hexdigest()])
    signature = hmac.digest(_signing_key(keys.secret_key, scope), text.encode(), "sha256").hex()
    proof = f"Credential={keys.access_key}/{scope}, SignedHeaders={names}, Signature={signature}"
    return headers | {"authorization": f"AWS4-HMAC-SHA256 {proof}"}


def _source_of_keys(options: dict[str, Any]) -> Callable[[], Any] | None:
    """What gives the present `Keys`, or None for no keys. It is None itself if only Arrow can get them."""
    if options["anonymous"]:
        return lambda: None
    given = Keys(options["access_key"], options["secret_key"], options["session_token"])
    found = Keys(
        *(os.environ.get(f"AWS_{name}", "") for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN"))
    )
    if (keys := given if given.access_key else found).access_key:
        return lambda: keys
    try:
        import botocore.session

        return botocore.session.get_session().get_credentials().get_frozen_credentials
    except Exception:  # it is not installed, or finds none
        return None


class _Signer(Getter):
    browsing = False

    def __init__(self, options: dict[str, Any], keys: Callable[[], Any]) -> None:
        self._keys, self._region = keys, options["region"] or "us-east-1"
        endpoint = options["endpoint_override"] or f"s3.{self._region}.amazonaws.com"
        self._endpoint = urllib.parse.urlsplit(endpoint if "://" in endpoint else f"{options['scheme']}://{endpoint}")
        self._by_host = options["force_virtual_addressing"] or not options["endpoint_override"]

    def prepared(self, path: str) -> tuple[str, dict[str, str]]:
        (scheme, host, prefix, *_), (bucket, _, key) = self._endpoint, path.partition("/")
        if self._by_host and "." not in bucket:
            host, path = f"{bucket}.{host}", key
        path = f"{prefix.rstrip('/')}/{urllib.parse.quote(path)}"
        keys = self._keys()
        return f"{scheme}://{host}{path}", signed_headers(keys, self._region, host, path, time.time()) if keys else {}


@contextlib.contextmanager
def _lasting_failures() -> Iterator[None]:
    """Arrow raises a plain `OSError` for all of them."""
    try:
        yield
    except OSError as error:
        raise Refused(str(error)) if any(code in str(error) for code in _LASTING) else error from None


class S3(Direct):
    """Reads and listings go to a copy of the file system that tries once, since `request` retries them."""

    def __init__(self, filesystem: Any, root: str) -> None:
        make, self._options = filesystem.__reduce__()[0], options_of(filesystem)
        self._writer = make(self._options | {"allow_delayed_open": True})  # a small file takes one request, not three
        once = {"retry_strategy": fs.AwsStandardS3RetryStrategy(max_attempts=1)}
        super().__init__(make(self._options | once), root)
        self.retries = False

    def getter(self) -> Getter | None:
        options = self._options
        elsewhere = not options["endpoint_override"] and any(name.startswith("AWS_ENDPOINT_URL") for name in os.environ)
        if elsewhere or options["role_arn"] or options["proxy_options"]["host"] or options.get("tls_ca_file_path"):
            return None
        return _Signer(options, keys) if (keys := _source_of_keys(options)) else None

    def request(self, call: Callable[[], T]) -> T:
        return super().request(_lasting_failures()(call))

    def for_writing(self, path: str) -> tuple[Any, str]:
        return self._writer, self.inner(path)
